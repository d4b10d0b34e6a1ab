// One warp's share of a ring's layers: the products on a sample's path, and the skip products off it.
#pragma once
#include "ring.cuh"

// A lane's part of a message.
template <int WHICH> struct Words {
  int h_at;  // counting from its first word of x
  u32 x[WHICH][RESIDUAL_TILES], h[WHICH];

  // Calls put(which, at, word) for so many of the lane's tasks.
  template <typename Put> DEVICE void each(int tasks, Put put) const {
#pragma unroll
    for (int which = 0; which < WHICH; which++) {
      if (which >= tasks) continue;
#pragma unroll
      for (int i = 0; i < RESIDUAL_TILES; i++) put(which, 8 * i, x[which][i]);
      put(which, h_at, h[which]);
    }
  }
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
    bool live = ring.steps_left(turn, input_task()) > 0;
    int task = turn.first + (live ? input_task() : 0);
    History history = ring.history(task, turn.t, index);
    condition.apply(early, {own_columns<C>(launch.conditioning_at(task, turn.t)) + lane_index() % 4, live});
#pragma unroll
    for (int k = 0; k < K - 1; k++) older[k].apply(early, {own_columns<R>(history.tap(k)) + lane_index() % 4, live});

#pragma unroll
    for (int i = 0; HAS_OWN_BIAS && !part && i < 4; i++)
      if (int which = i / 2, half = i % 2; ring.steps_left(turn, output_task(which)) > 0)
        early[half].add(which, own_bias(launch, turn.first + output_task(which), turn.t, index, half, tile));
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

  // This lane's words of the next message, for the first WHICH of its two tasks.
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

    // A message is [x: R / 2 words][h: H / 2 words]. This lane's x begins RESIDUAL_TILES times as far in as its h.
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

  DEVICE Places places(const Ring& ring, const Turn& turn, Vectors<MESSAGE>* made) const {
    // The relay is [S / TEAM] floats: [warp][SKIP_TILES][8 pairs of lanes / 4][2].
    int thread = settled(threadIdx.x), word = 2 * (thread / 32 * SKIP_TILES * 8 + thread % 32 / 4);
    return {
        made->input(), ring.relay_to(ring.block).vectors(turn).output(word),
        ring.relay_to(ring.block + TEAM < HEAD ? ring.block + TEAM : ring.block).outlet(turn, output_task(0), word),
        ring.to_head().outlet(turn, output_task(0), settled(output_word(first_tile)))};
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
      if (ring.steps_left(turn, output_task(which)) == 1)
        ((float2*)ring.slot(turn, output_task(which)).skip)[output_word(first_tile + j)] = sums[j].pair(which);
    });
  }
};
