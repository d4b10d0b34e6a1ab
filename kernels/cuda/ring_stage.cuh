// A block that holds layers. In a turn it prepares, waits for the message, runs its layers and sends the next message;
// then it adds its skip products to the relay, and records the histories.
//
// Every warp takes part in every barrier. One hands each layer's message to the next layer's warps, or joins a layer's
// two parts. Another then protects the messages that the skip products and the histories read.
#pragma once
#include "ring.cuh"

// A lane's part of a message.
template <int WHICH> struct Words {
  int h_at;  // counting from its first word of x
  u32 x[WHICH][RESIDUAL_TILES], h[WHICH];

  // Calls put(which, at, word) for so many of the lane's streams.
  template <typename Put> DEVICE void each(int streams, Put put) const {
#pragma unroll
    for (int which = 0; which < WHICH; which++) {
      if (which >= streams) continue;
#pragma unroll
      for (int i = 0; i < RESIDUAL_TILES; i++) put(which, 8 * i, x[which][i]);
      put(which, h_at, h[which]);
    }
  }
};

template <int N> struct Constant {
  static constexpr int VALUE = N;
};

// One warp's share of a layer.
struct Layer {
  int index, tile, part;
  NewestTap newest;
  Folded folded;
  Residual residual;
  OlderTap older[K > 1 ? K - 1 : 1];
  Condition condition;
  float2 residual_bias[RESIDUAL_TILES];
  float scale;

  // The first layer is sent its own x, and an h of zeros.
  DEVICE void load(const Weights& weights, uint4* room) {
    size_t l = index, before = max(index - 1, 0);
    scale = index ? RESIDUAL_SCALE : 1;
    newest.load(weights.taps + (l * K + K - 1) * 2 * H * R, tile, H / 16, room, part);
    folded.load(weights.folded + l * 2 * H * H, tile, H / 16, room, part);
    residual.load(weights.residual + before * R * H, tile * RESIDUAL_TILES, 1, room, part);
    condition.load(weights.condition + l * 2 * H * C, tile, H / 16, room, part);
#pragma unroll
    for (int k = 0; k < K - 1; k++) older[k].load(weights.taps + (l * K + k) * 2 * H * R, tile, H / 16, room, part);
#pragma unroll
    for (int i = 0; i < RESIDUAL_TILES; i++)
      residual_bias[i] =
          index && !part ? pair_of(weights.residual_bias + before * R, tile * RESIDUAL_TILES + i) : float2{};
  }

  template <int WIDTH> DEVICE const uint4* own_columns(const void* vector) const {
    return (const uint4*)vector + part * (WIDTH / 8 / PARTS);
  }

  // All of the gate's input that does not depend on the newest sample.
  DEVICE void prepare(const Ring& ring, const Turn& turn, Sums (&early)[2]) const {
    const Launch& launch = ring.launch;
#pragma unroll
    for (int half = 0; half < 2; half++) {  // read from L1 each time, to leave the registers to the matrices
      float2 own = pair_of(launch.weights.gate_bias + (index * 2 + half) * H, tile);
      float2 carried = pair_of(launch.weights.folded_bias + (index * 2 + half) * H, tile);
      early[half] = Sums::of(part ? float2{} : float2{fmaf(scale, carried.x, own.x), fmaf(scale, carried.y, own.y)});
    }
    bool live = ring.steps_left(turn, input_stream()) > 0;
    int stream = turn.first + (live ? input_stream() : 0);
    History history = ring.history(stream, turn.t, index);
    condition.apply(early, {own_columns<C>(launch.conditioning_at(stream, turn.t)) + lane_index() % 4, live});
#pragma unroll
    for (int k = 0; k < K - 1; k++) older[k].apply(early, {own_columns<R>(history.tap(k)) + lane_index() % 4, live});

#pragma unroll
    for (int i = 0; HAS_OWN_BIAS && !part && i < 4; i++)
      if (int which = i / 2, half = i % 2; ring.steps_left(turn, output_stream(which)) > 0)
        early[half].add(which, own_bias(launch, turn.first + output_stream(which), turn.t, index, half, tile));
  }

  // The first of this lane's words in a message.
  DEVICE int x_word() const { return output_word(tile * RESIDUAL_TILES); }

  // Adds the second part's sums to the first's.
  DEVICE void join_parts(Sums (&a)[2], Sums (&update)[RESIDUAL_TILES]) const {
    auto& handed = ((StageMemory*)dynamic_shared_memory())->second_part;
    auto own = [&](int i) -> Sums& { return i < 2 ? a[i] : update[i - 2]; };
    int thread = threadIdx.x % (32 * LAYER_TILES);
#pragma unroll
    for (int i = 0; i < 2 + RESIDUAL_TILES; i++)
      if (part) handed[i][thread] = own(i);
    block_sync();
#pragma unroll
    for (int i = 0; i < 2 + RESIDUAL_TILES; i++)
      if (Sums other = handed[i][thread]; !part) own(i).add(0, other.pair(0)), own(i).add(1, other.pair(1));
  }

  // This lane's words of the next message, for the first WHICH of its two streams.
  template <int WHICH>
  DEVICE Words<WHICH> run(const Turn& turn, const uint4* in, const u32* own_x, const Sums (&early)[2]) const {
    Input<NewestTap::CHUNKS, false> x(own_columns<R>(in), turn.reads);
    Input<Folded::CHUNKS, false> h(own_columns<H>(in + R / 8), turn.reads);
    Sums from_x[2] = {early[0], early[1]}, from_h[2] = {}, update[RESIDUAL_TILES];
    if (RESIDUAL_SCALE != 1) from_x[0] = from_x[1] = {};
#pragma unroll
    for (int i = 0; i < RESIDUAL_TILES; i++) update[i] = Sums::of(residual_bias[i]);
    newest.apply(from_x, x);
    folded.apply(from_h, h);
    residual.apply(update, h);

    Sums a[2];
#pragma unroll
    for (int i = 0; i < 8; i++) {
      float sum = from_x[i / 4].at[i % 4] + from_h[i / 4].at[i % 4];
      a[i / 4].at[i % 4] = RESIDUAL_SCALE != 1 ? fmaf(scale, sum, early[i / 4].at[i % 4]) : sum;
    }
    if (PARTS > 1) join_parts(a, update);

    Words<WHICH> words = {R / 2 - 8 * tile * (RESIDUAL_TILES - 1)};
#pragma unroll
    for (int which = 0; which < WHICH; which++) {
      words.h[which] = pack(gate(a[0].at[which], a[1].at[which]), gate(a[0].at[which + 2], a[1].at[which + 2]));
#pragma unroll
      for (int i = 0; i < RESIDUAL_TILES; i++) {
        float2 before = unpack(own_x[which * Vectors<MESSAGE>::PITCH + 8 * i]), change = update[i].pair(which);
        words.x[which][i] = pack((before.x + change.x) * scale, (before.y + change.y) * scale);
      }
    }
    return words;
  }
};

// One warp's rows of the skip products of all its block's layers.
struct Skips {
  int first_tile;
  Skip matrices[DEPTH];
  float2 bias[SKIP_TILES] = {};

  DEVICE void load(const Weights& weights, size_t first_layer, uint4* room) {
#pragma unroll
    for (int i = 0; i < DEPTH; i++) {
      matrices[i].load(weights.skip + (first_layer + i) * S * H, first_tile, 1, room);
#pragma unroll
      for (int j = 0; j < SKIP_TILES; j++) {
        float2 own = pair_of(weights.skip_bias + (first_layer + i) * S, first_tile + j);
        bias[j] = {bias[j].x + own.x, bias[j].y + own.y};
      }
    }
  }

  // Where a turn's sums come from and go.
  struct Places {
    const uint4* made;
    const u32* earlier;
    Outlet<RELAY, 1> relay;
    Outlet<RECTIFIED, 1> head;
  };

  DEVICE Places places(const Ring& ring, const Turn& turn) const {
    int thread = settled(threadIdx.x), word = 2 * (thread / 32 * SKIP_TILES * 8 + thread % 32 / 4);
    return {
        ring.stage.made[0].input(), ring.relay_to(ring.block).vectors(turn).output(word),
        ring.relay_to(ring.block + TEAM < HEAD ? ring.block + TEAM : ring.block).outlet(turn, output_stream(0), word),
        ring.to_head().outlet(turn, output_stream(0), settled(output_word(first_tile)))};
  }

  DEVICE void multiply(const Turn& turn, const Places& places, Sums (&sums)[SKIP_TILES]) const {
#pragma unroll
    for (int j = 0; j < SKIP_TILES; j++) sums[j] = Sums::of(bias[j]);
#pragma unroll
    for (int i = 0; i < DEPTH; i++)
      matrices[i].template apply<(SKIP_TILES < 2)>(
          sums, {places.made + i * sizeof(Vectors<MESSAGE>) / 16 + R / 8, turn.reads > 0});
  }

  // Adds the earlier stages' sum, and sends it to the next stage or the head.
  DEVICE void pass_on(const Ring& ring, const Turn& turn, const Places& places, Sums (&sums)[SKIP_TILES]) const {
    if (ring.block >= TEAM)
      each_output<SKIP_TILES>(turn, [&](int which, int j) {
        sums[j].add(which, *(const float2*)(places.earlier + which * Vectors<RELAY>::PITCH + 16 * j));
      });
    if (ring.block + TEAM < HEAD)
      return each_output<SKIP_TILES>(turn, [&](int which, int j) {
        float2 pair = sums[j].pair(which);
        places.relay.send(which, 16 * j, uint2{__float_as_uint(pair.x), __float_as_uint(pair.y)});
      });
    each_output<SKIP_TILES>(turn,
                            [&](int which, int j) { places.head.send(which, 8 * j, rectify(sums[j].pair(which))); });
    each_output<SKIP_TILES>(turn, [&](int which, int j) {
      if (ring.steps_left(turn, output_stream(which)) == 1)
        ((float2*)ring.slot(turn, output_stream(which)).skip)[output_word(first_tile + j)] = sums[j].pair(which);
    });
  }
};

// Each warp moves one stream's layer inputs to its histories. Every block of a team stores the same values, so that
// it never reads another's.
DEVICE void record(const Ring& ring, const Turn& turn, int first_layer) {
  const Launch& launch = ring.launch;
  int thread = settled(threadIdx.x), own = thread / 32,
      lane = thread % 32;  // or its addresses would take registers for good
  int stream = turn.first + own, left = ring.steps_left(turn, own);
  if (left <= 0) return;
  for (int i = lane; i < DEPTH * R / 8; i += 32) {
    int depth = i / (R / 8), run = i % (R / 8);
    uint4 x = ((const uint4*)ring.stage.made[depth][own])[run];
    if (any_overflowed(x) && first_layer + depth < LAYERS) launch.failed[stream] = 1;
    History history = ring.history(stream, turn.t, first_layer + depth);
    if (K > 1) ((uint4*)history.tap(0))[run] = x;
    // Thousands of streams' histories outgrow L2.
    for (int k = 0; GROUPS > 1 && k < K - 1; k++) prefetch((uint4*)history.tap(k, 1) + run);
  }
  if (GROUPS > 1 && left > 1 && lane < C / 16) prefetch(launch.conditioning_at(stream, turn.t + 1) + 16 * lane);
  if (left > 1) return;

  Slot& slot = ring.slot(turn, own);
  for (int i = lane; i < DEPTH * MESSAGE; i += 32) {
    int depth = i / MESSAGE, at = i % MESSAGE, layer = first_layer + depth;
    float* to = at < R / 2 ? slot.input[layer] + 2 * at : slot.gated[layer] + 2 * at - R;
    *(float2*)to = unpack(ring.stage.made[depth][own][at]);
  }
  for (int i = lane; ring.block == 0 && i < CONDITIONING; i += 32)
    slot.conditioning[i] = to_float(launch.conditioning_at(stream, turn.t)[i]);
}

// Passes the barriers at which other warps hand over their results.
DEVICE void sit_out(int barriers) {
#pragma unroll
  for (int i = 0; i < barriers; i++) block_sync();
}

DEVICE void run_stage(const Ring& ring) {
  const Launch& launch = ring.launch;
  StageMemory& memory = ring.stage;
  int stage = ring.block / TEAM, member = ring.block % TEAM, warp = warp_index(), depth = warp / LAYER_WARPS;
  bool has_layer = DEPTH * LAYER_WARPS == WARPS || depth < DEPTH, has_skips = SKIP_WARPS == WARPS || warp < SKIP_WARPS;

  Layer layer;
  layer.index = stage * DEPTH + depth, layer.tile = member * LAYER_TILES + warp % LAYER_TILES;
  layer.part = warp / LAYER_TILES % PARTS;
  if (has_layer) layer.load(launch.weights, memory.weights + warp * LAYER_ROOM);
  Skips skips;
  skips.first_tile = (member * SKIP_WARPS + warp) * SKIP_TILES;
  if (has_skips)
    skips.load(launch.weights, stage * DEPTH, memory.weights + DEPTH * LAYER_WARPS * LAYER_ROOM + warp * SKIP_ROOM);

  Link<MESSAGE> in = ring.messages_to(stage), out = ring.messages_to(stage + 1);
  Link<RELAY> relay = ring.relay_to(ring.block);
  bool last = stage + 1 == STAGES;
  // The last stage's sum is on the path of a sample, so its first layer's warps fetch the relay while the others work.
  // Elsewhere, or through L2, that puts more on the relay's own path than it can make up.
  bool relay_first = DEPTH > 1 && stage && last && relay.in_cluster();

  ring.each_turn([&](const Turn& turn) {
    in.expect(turn);
    if (stage) relay.expect(turn);
    if (TEAM > 1) {  // or ptxas keeps what it derives from these in registers, which a team's matrices need
      layer.index = settled(layer.index), layer.tile = settled(layer.tile), layer.part = settled(layer.part);
      skips.first_tile = settled(skips.first_tile);
    }
    Sums early[2] = {};
    if (has_layer) layer.prepare(ring, turn, early);
    int own_depth = settled(depth);
    Vectors<MESSAGE>& source = depth && has_layer ? memory.made[depth - 1] : in.vectors(turn);
    const uint4* message = source.input();
    const u32* own_x = source.output(layer.x_word());
    u32* result = memory.made[has_layer ? depth : 0].output(layer.x_word());
    auto onward = out.outlet<TEAM>(turn, output_stream(0), layer.x_word());
    Skips::Places places;
    if (TEAM == 1) places = skips.places(ring, turn);
    int kept = PARTS == 1 ? turn.writes : settled(layer.part ? 0 : turn.writes);
    int stored = settled(onward.in_cluster && !last ? kept : 0);
    int posted = settled(TEAM > 1 || (!onward.in_cluster && !last) ? kept : 0);
    bool arrived = true;

    // Every branch is taken before the wait, so that the path of a sample is straight code.
    auto run_layer = [&](auto which_count) {
#pragma unroll
      for (int i = 0; i < DEPTH; i++) {
        if (own_depth != i) continue;
        if (i == 0) arrived = in.receive(launch, turn);
        sit_out(i);
        auto words = layer.run<decltype(which_count)::VALUE>(turn, message, own_x, early);
        if (i == DEPTH - 1) {
          words.each(stored, [&](int which, int at, u32 word) { onward.store(which, at, word); });
          if (TEAM > 1 || CLUSTER < BLOCKS)
            words.each(posted, [&](int which, int at, u32 word) { onward.post(which, at, word); });
        }
        if (TEAM == 1)
          words.each(kept, [&](int which, int at, u32 word) { result[which * Vectors<MESSAGE>::PITCH + at] = word; });
        sit_out(DEPTH - 1 - i);
      }
    };
    if (LAYER_WARPS < WARPS && own_depth && !in.in_cluster()) arrived = in.receive(launch, turn);
    if (DEPTH * LAYER_WARPS < WARPS && own_depth >= DEPTH) sit_out(DEPTH * PARTS - 1);
    else if (turn.width == 1) run_layer(Constant<1>());
    else run_layer(Constant<2>());

    if (relay_first && own_depth == 0) arrived &= relay.receive(launch, turn);
    if (TEAM > 1) places = skips.places(ring, turn);  // it has time now, and no registers to spare before
    if (TEAM == 1 || LAYER_WARPS < WARPS) __syncthreads();
    if (TEAM > 1) arrived &= out.mailbox.collect(launch, turn, memory.made[0]);
    Sums sums[SKIP_TILES] = {};
    if (has_skips) skips.multiply(turn, places, sums);
    if (stage && !relay_first) arrived &= relay.receive(launch, turn);
    if (has_skips) skips.pass_on(ring, turn, places, sums);
    record(ring, turn, stage * DEPTH);
    return arrived;
  });
}
