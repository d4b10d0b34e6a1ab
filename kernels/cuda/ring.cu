// The ring kernel: the weights stay on the chip, in float16, and the samples go round.
//
// A ring is STAGES stages and a head. A stage is either one block with DEPTH layers, or a TEAM of blocks that divide
// the rows of one layer. The head is a block for each of its products, since one's registers cannot hold both; the
// second also draws the sample and embeds it. Each ring has its own streams, in up to GROUPS groups of 8, and every block gives each group
// a turn at each step. One group leaves most of a ring idle; more groups fill it.
//
// Only the newest tap and the gate delay a sample. Each layer takes the x and h of the layer before, and makes its own
// x and h side by side, since taps[l] x[l] = scale * (taps[l] x[l-1] + folded[l] h[l-1] + folded_bias[l]). So a layer
// costs one barrier. The older taps and the conditioning are multiplied before the message comes, and the skip products
// after the next has gone; their sum follows in a relay of its own.
//
// Barriers: one after each layer protects the message that it wrote. The one that ends a turn makes the history
// visible to the next step, frees the messages, and is where the block agrees to leave if a wait has expired.
#include "conditioner.cuh"
#include "layer.cuh"
#include "links.cuh"
#include "sampling.cuh"

constexpr int WARPS = THREADS / 32, STAGES = L / DEPTH, HEAD = STAGES * TEAM;
constexpr int LAYER_TILES = H / 16 / TEAM;  // of h, in one block; RESIDUAL_TILES of x go with each
constexpr int LAYER_WARPS = LAYER_TILES * PARTS;  // the PARTS warps of a tile divide its matrices' columns
constexpr int LAYER_THREADS = 32 * LAYER_WARPS, RESIDUAL_TILES = R / H;
constexpr int SKIP_WARPS = S / 16 / TEAM / SKIP_TILES;
constexpr int HIDDEN_WARPS = M / 16 / HIDDEN_TILES, OUTPUT_WARPS = O / 16 / OUTPUT_TILES;
constexpr int MESSAGE = (R + H) / 2, RELAY = S / TEAM, RECTIFIED = S / 2, HIDDEN = M / 2;  // words a stream

static_assert(WARPS == GROUP, "a warp does the bookkeeping for one stream of a group");
static_assert(DEPTH * LAYER_WARPS <= WARPS && (DEPTH == 1 || TEAM == 1), "a stage's layers must fit its warps");
static_assert(H % 32 == 0 && R % H == 0 && S % 32 == 0 && M % 32 == 0 && C % 32 == 0, "widths must be whole chunks");
static_assert(PARTS == 1 || (PARTS == 2 && DEPTH == 1 && H % 64 == 0 && C % 64 == 0), "parts must be whole chunks");
static_assert(CLUSTER == 1 || CLUSTER % TEAM == 0, "a team must not straddle clusters");

using NewestTap = Matrix<2, R / 32, NEWEST_IN_REGISTERS, NEWEST_IN_SHARED, PARTS>;
using Folded = Matrix<2, H / 32, FOLDED_IN_REGISTERS, FOLDED_IN_SHARED, PARTS>;
using Residual = Matrix<RESIDUAL_TILES, H / 32, RESIDUAL_IN_REGISTERS, RESIDUAL_IN_SHARED, PARTS>;
using Skip = Matrix<SKIP_TILES, H / 32, SKIP_IN_REGISTERS, SKIP_IN_SHARED>;
using OlderTap = Matrix<2, R / 32, OLDER_IN_REGISTERS, OLDER_IN_SHARED, PARTS>;
using Condition = Matrix<2, C / 32, CONDITION_IN_REGISTERS, CONDITION_IN_SHARED, PARTS>;
using Hidden = Matrix<HIDDEN_TILES, S / 32, HIDDEN_IN_REGISTERS, HIDDEN_IN_SHARED>;
using Output = Matrix<OUTPUT_TILES, M / 32, OUTPUT_IN_REGISTERS, OUTPUT_IN_SHARED>;

constexpr int LAYER_ROOM = NewestTap::SHARED_SIZE + Folded::SHARED_SIZE + Residual::SHARED_SIZE +
                           (K - 1) * OlderTap::SHARED_SIZE + Condition::SHARED_SIZE;
constexpr int SKIP_ROOM = DEPTH * Skip::SHARED_SIZE;
constexpr int HIDDEN_ROOM = HIDDEN_WARPS * Hidden::SHARED_SIZE, OUTPUT_ROOM = OUTPUT_WARPS * Output::SHARED_SIZE;
constexpr int HEAD_ROOM = HIDDEN_ROOM > OUTPUT_ROOM ? HIDDEN_ROOM : OUTPUT_ROOM;

struct StageMemory {
  Inbox<MESSAGE> messages;
  Inbox<RELAY> relay;
  Vectors<MESSAGE> made[DEPTH];
  Sums second_part[2 + RESIDUAL_TILES][PARTS > 1 ? 32 * LAYER_TILES : 1];
  uint4 weights[DEPTH * LAYER_WARPS * LAYER_ROOM + SKIP_WARPS * SKIP_ROOM + 1];
};

struct HeadMemory {
  Inbox<RECTIFIED> rectified;
  Inbox<HIDDEN> hidden;
  Vectors<O> outputs;
  uint4 weights[HEAD_ROOM + 1];
};
static_assert(sizeof(StageMemory) <= SHARED_BYTES && sizeof(HeadMemory) <= SHARED_BYTES, "the plan is short of room");

struct Mailboxes {
  Mailbox<MESSAGE> messages[STAGES + 1];  // to each stage; a team also gathers its own result from the next one's
  Mailbox<RELAY> relay[HEAD];             // to each block
  Mailbox<RECTIFIED> rectified;
  Mailbox<HIDDEN> hidden;
};
static_assert(sizeof(Mailboxes) == MAILBOX_BYTES, "the host lays the mailboxes out differently");

// A block's view of its ring.
struct Ring {
  const Launch& launch;
  StageMemory& stage;  // a block's shared memory is one or the other
  HeadMemory& head;
  Mailboxes& mailboxes;
  int block, first, count, steps = 0;

  DEVICE explicit Ring(const Launch& launch)
      : launch(launch), stage(*(StageMemory*)dynamic_shared_memory()), head(*(HeadMemory*)dynamic_shared_memory()),
        mailboxes(((Mailboxes*)launch.mailboxes)[blockIdx.x / BLOCKS]), block(blockIdx.x % BLOCKS),
        first(blockIdx.x / BLOCKS * launch.per_ring), count(min(launch.per_ring, launch.count - first)) {
    for (int i = lane_index(); i < count; i += 32) steps = max(steps, launch.streams[first + i].steps);
    steps = warp_max(steps);
  }

  DEVICE Turn turn(int t, int group) const {
    int width = min(count - group * GROUP, GROUP);
    return {t, group, first + group * GROUP, width, launch.epoch + t,
            settled(input_stream() < width), settled(width - output_stream(0))};
  }

  // A stream whose steps are done keeps its column, and nothing that is computed there is stored.
  DEVICE int steps_left(const Turn& turn, int stream) const {
    return stream < turn.width ? __ldg(&launch.streams[turn.first + stream].steps) - turn.t : 0;
  }

  DEVICE Slot& slot(const Turn& turn, int stream) const {
    return launch.slots[__ldg(&launch.streams[turn.first + stream].slot)];
  }

  DEVICE History history(int stream, int t, int layer) const {
    return {launch.slots[__ldg(&launch.streams[stream].slot)], __ldg(&launch.streams[stream].position) + t, layer};
  }

  DEVICE Link<MESSAGE> messages_to(int to) const {
    return {stage.messages, mailboxes.messages[to], to ? (to - 1) * TEAM : HEAD + 1, to * TEAM};
  }
  DEVICE Link<RELAY> relay_to(int to) const { return {stage.relay, mailboxes.relay[to], to - TEAM, to}; }
  DEVICE Link<RECTIFIED> to_head() const { return {head.rectified, mailboxes.rectified, HEAD - 1, HEAD}; }
  DEVICE Link<HIDDEN> within_head() const { return {head.hidden, mailboxes.hidden, HEAD, HEAD + 1}; }

  // take(turn) returns false if one of its waits expired.
  template <typename Take> DEVICE void each_turn(Take take) const {
    for (int t = 0; t < steps; t++)
      for (int group = 0; group * GROUP < count; group++)
        if (__syncthreads_or(!take(turn(t, group)))) return;
  }
};

// Calls take(which, tile) for each pair of outputs that this lane holds for a stream that exists.
template <int TILES, typename Take> DEVICE void each_output(const Turn& turn, Take take) {
#pragma unroll
  for (int i = 0; i < 2 * TILES; i++)
    if (i / TILES < turn.writes) take(i / TILES, i % TILES);
}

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

template <int N> struct Constant { static constexpr int VALUE = N; };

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
      residual_bias[i] = index && !part ? pair_of(weights.residual_bias + before * R, tile * RESIDUAL_TILES + i) : float2{};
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
    barrier_sync(1, LAYER_THREADS);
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
    return {ring.stage.made[0].input(), ring.relay_to(ring.block).vectors(turn).output(word),
            ring.relay_to(ring.block + TEAM < HEAD ? ring.block + TEAM : ring.block).outlet(turn, output_stream(0), word),
            ring.to_head().outlet(turn, output_stream(0), settled(output_word(first_tile)))};
  }

  DEVICE void multiply(const Turn& turn, const Places& places, Sums (&sums)[SKIP_TILES]) const {
#pragma unroll
    for (int j = 0; j < SKIP_TILES; j++) sums[j] = Sums::of(bias[j]);
#pragma unroll
    for (int i = 0; i < DEPTH; i++)
      matrices[i].template apply<(SKIP_TILES < 2)>(sums, {places.made + i * sizeof(Vectors<MESSAGE>) / 16 + R / 8, turn.reads > 0});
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
    each_output<SKIP_TILES>(turn, [&](int which, int j) { places.head.send(which, 8 * j, rectify(sums[j].pair(which))); });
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
  int thread = settled(threadIdx.x), own = thread / 32, lane = thread % 32;  // or its addresses would take registers for good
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
  if (has_skips) skips.load(launch.weights, stage * DEPTH, memory.weights + DEPTH * LAYER_WARPS * LAYER_ROOM + warp * SKIP_ROOM);

  Link<MESSAGE> in = ring.messages_to(stage), out = ring.messages_to(stage + 1);
  Link<RELAY> relay = ring.relay_to(ring.block);
  bool last = stage + 1 == STAGES;
  // The last stage's sum is on the path of a sample, so its first layer's warps fetch the relay while the others work.
  // Elsewhere that would put each stage's products on the relay's own path, and it would fall behind.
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
    const uint4 *message = source.input();
    const u32 *own_x = source.output(layer.x_word());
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
        if (i) barrier_sync(i, 2 * LAYER_THREADS);
        else arrived = in.receive<LAYER_THREADS>(launch, turn);
        auto words = layer.run<decltype(which_count)::VALUE>(turn, message, own_x, early);
        if (i == DEPTH - 1) {
          words.each(stored, [&](int which, int at, u32 word) { onward.store(which, at, word); });
          if (TEAM > 1 || CLUSTER < BLOCKS) words.each(posted, [&](int which, int at, u32 word) { onward.post(which, at, word); });
        }
        if (TEAM == 1)
          words.each(kept, [&](int which, int at, u32 word) { result[which * Vectors<MESSAGE>::PITCH + at] = word; });
        if (i < DEPTH - 1) barrier_arrive(i + 1, 2 * LAYER_THREADS);
      }
    };
    if (turn.width == 1) run_layer(Constant<1>());
    else run_layer(Constant<2>());

    if (relay_first && own_depth == 0) arrived &= relay.receive<LAYER_THREADS>(launch, turn);
    if (TEAM > 1) places = skips.places(ring, turn);  // it has time now, and no registers to spare before
    if (TEAM == 1 || LAYER_WARPS < WARPS) __syncthreads();
    if (TEAM > 1) arrived &= out.mailbox.collect<THREADS>(launch, turn, memory.made[0]);
    Sums sums[SKIP_TILES] = {};
    if (has_skips) skips.multiply(turn, places, sums);
    if (stage && !relay_first) arrived &= relay.receive(launch, turn);
    if (has_skips) skips.pass_on(ring, turn, places, sums);
    record(ring, turn, stage * DEPTH);
    return arrived;
  });
}

// One warp's rows of one of the head's products.
template <typename Product, int TILES, int USED_WARPS> struct Dense {
  Product matrix;
  float2 bias[TILES];
  bool has_rows = USED_WARPS == WARPS || warp_index() < USED_WARPS;

  DEVICE Dense(const Half* weights, const float* biases, uint4* room) {
    if (!has_rows) return;
    room += warp_index() * Product::SHARED_SIZE;
    matrix.load(weights, warp_index() * TILES, 1, room);
#pragma unroll
    for (int i = 0; i < TILES; i++) bias[i] = pair_of(biases, warp_index() * TILES + i);
  }

  // Calls put(which, tile, pair) for each pair of outputs.
  template <typename Put> DEVICE void run(const Turn& turn, const uint4* in, Put put) const {
    if (USED_WARPS < WARPS && !has_rows) return;
    Sums sums[TILES];
#pragma unroll
    for (int i = 0; i < TILES; i++) sums[i] = Sums::of(bias[i]);
    matrix.template apply<(TILES < 2), true>(sums, {in, turn.reads > 0});
    each_output<TILES>(turn, [&](int which, int tile) { put(which, tile, sums[tile].pair(which)); });
  }
};

DEVICE void run_hidden(const Ring& ring) {
  const Weights& weights = ring.launch.weights;
  Dense<Hidden, HIDDEN_TILES, HIDDEN_WARPS> hidden(weights.hidden, weights.hidden_bias, ring.head.weights);
  Link<RECTIFIED> in = ring.to_head();
  ring.each_turn([&](const Turn& turn) {
    in.expect(turn);
    const uint4* rectified = in.vectors(turn).input();
    auto onward = ring.within_head().outlet(turn, output_stream(0), output_word(warp_index() * HIDDEN_TILES));
    bool arrived = in.receive(ring.launch, turn);
    hidden.run(turn, rectified, [&](int which, int tile, float2 pair) { onward.send(which, 8 * tile, rectify(pair)); });
    return arrived;
  });
}

DEVICE void run_output(const Ring& ring) {
  const Launch& launch = ring.launch;
  const Weights& weights = launch.weights;
  HeadMemory& memory = ring.head;
  Dense<Output, OUTPUT_TILES, OUTPUT_WARPS> output(weights.output, weights.output_bias, memory.weights);
  Link<HIDDEN> in = ring.within_head();
  Link<MESSAGE> out = ring.messages_to(0);
  int lane = settled(lane_index()), own = warp_index();  // this warp's stream in each group

  auto begin_step = [&](const Outlet<MESSAGE, TEAM>& outlet, const Recent& recent) {
#pragma unroll
    for (int at = 0; at < MESSAGE; at += 32) {
      float2 x = at < R / 2 && (at + 32 <= R / 2 || at + lane < R / 2) ? recent.embed(weights, at + lane) : float2{};
      if (at + 32 <= MESSAGE || at + lane < MESSAGE) outlet.send(0, at, pack(x.x, x.y));
    }
  };
  for (int group = 0; group * GROUP + own < ring.count; group++) {
    Turn turn = ring.turn(0, group);
    begin_step(out.outlet<TEAM>(turn, own, lane), Recent(ring.slot(turn, own)));
  }

  ring.each_turn([&](const Turn& turn) {
    in.expect(turn);
    int left = settled(ring.steps_left(turn, own));
    Step step(launch, turn.first + (own < turn.width ? own : 0), turn.t);
    const uint4* hidden = in.vectors(turn).input();
    u32* outputs_out = memory.outputs.output(2 * output_word(own * OUTPUT_TILES));
    const float* outputs = (const float*)settled(memory.outputs[own]);
    auto onward = out.outlet<TEAM>(turn, own, lane);
    onward.tag++;
    bool goes_on = settled(own < turn.width && turn.t + 1 < ring.steps);

    bool arrived = in.receive(launch, turn);
    output.run(turn, hidden, [&](int which, int tile, float2 pair) {
      *(float2*)(outputs_out + which * Vectors<O>::PITCH + 16 * tile) = pair;
    });
    __syncthreads();
    if (left > 0) step.accept(draw(outputs, lane, step.dice));
    if (goes_on) begin_step(onward, step.recent);
    if (left > 0) step.finish<32>(outputs, lane);
    return arrived;
  });
}

extern "C" __global__ void CLUSTER_ATTRIBUTE __launch_bounds__(THREADS, 1) generate(const Launch launch) {
  Ring ring(launch);
  if constexpr (CLUSTER > 1) {
    if (ring.block < HEAD) ring.stage.messages.init(), ring.stage.relay.init();
    else ring.head.rectified.init(), ring.head.hidden.init();
    cluster_sync();
  }
  if (ring.block < HEAD) run_stage(ring);
  else if (ring.block == HEAD) run_hidden(ring);
  else if (ring.block == HEAD + 1) run_output(ring);  // any later blocks only fill the last cluster
  if constexpr (CLUSTER > 1) cluster_sync();  // no block's shared memory may vanish under another's stores
}
