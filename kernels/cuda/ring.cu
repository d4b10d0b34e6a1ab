// The ring kernel: the weights stay on the chip, in float16, and the samples go round.
//
// A ring is STAGES stages and a head. A stage is either one block with DEPTH layers, or a TEAM of blocks that divide
// the rows of one layer. Each ring has its own streams, in up to GROUPS groups of 8, and every block gives each group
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
#include "links.cuh"
#include "sampling.cuh"

constexpr int WARPS = THREADS / 32, STAGES = L / DEPTH, HEAD = STAGES * TEAM;
constexpr int LAYER_WARPS = H / 16 / TEAM;  // each makes one tile of h and RESIDUAL_TILES of x
constexpr int RESIDUAL_TILES = R / H;
constexpr int SKIP_WARPS = S / 16 / TEAM / SKIP_TILES;
constexpr int HIDDEN_WARPS = M / 16 / HIDDEN_TILES, OUTPUT_WARPS = O / 16 / OUTPUT_TILES;
constexpr int MESSAGE = (R + H) / 2, RELAY = S / TEAM, RECTIFIED = S / 2;  // words a stream: x and h; floats; halves

static_assert(WARPS == GROUP, "a warp does the bookkeeping for one stream of a group");
static_assert(DEPTH * LAYER_WARPS <= WARPS && (DEPTH == 1 || TEAM == 1), "a stage's layers must fit its warps");
static_assert(H % 32 == 0 && R % H == 0 && S % 32 == 0 && M % 32 == 0 && C % 32 == 0, "widths must be whole chunks");
static_assert(CLUSTER == 1 || CLUSTER % TEAM == 0, "a team must not straddle clusters");

using NewestTap = Matrix<2, R / 32, NEWEST_IN_REGISTERS, NEWEST_IN_SHARED>;
using Folded = Matrix<2, H / 32, FOLDED_IN_REGISTERS, FOLDED_IN_SHARED>;
using Residual = Matrix<RESIDUAL_TILES, H / 32, RESIDUAL_IN_REGISTERS, RESIDUAL_IN_SHARED>;
using Skip = Matrix<SKIP_TILES, H / 32, SKIP_IN_REGISTERS, SKIP_IN_SHARED>;
using OlderTap = Matrix<2, R / 32, OLDER_IN_REGISTERS, OLDER_IN_SHARED>;
using Condition = Matrix<2, C / 32, CONDITION_IN_REGISTERS, CONDITION_IN_SHARED>;
using Hidden = Matrix<HIDDEN_TILES, S / 32, HIDDEN_IN_REGISTERS, HIDDEN_IN_SHARED>;
using Output = Matrix<OUTPUT_TILES, M / 32, OUTPUT_IN_REGISTERS, OUTPUT_IN_SHARED>;

constexpr int LAYER_ROOM = NewestTap::SHARED_SIZE + Folded::SHARED_SIZE + Residual::SHARED_SIZE +
                           (K - 1) * OlderTap::SHARED_SIZE + Condition::SHARED_SIZE;
constexpr int SKIP_ROOM = DEPTH * Skip::SHARED_SIZE;

struct StageMemory {
  Inbox<MESSAGE> messages;
  Inbox<RELAY> relay;
  Vectors<MESSAGE> made[DEPTH];
  uint4 weights[DEPTH * LAYER_WARPS * LAYER_ROOM + SKIP_WARPS * SKIP_ROOM + 1];
};

struct HeadMemory {
  Inbox<RECTIFIED> rectified;
  Vectors<M / 2> hidden;
  Vectors<O> outputs;
  uint4 weights[HIDDEN_WARPS * Hidden::SHARED_SIZE + OUTPUT_WARPS * Output::SHARED_SIZE + 1];
};
static_assert(sizeof(StageMemory) <= SHARED_BYTES && sizeof(HeadMemory) <= SHARED_BYTES, "the plan is short of room");

struct Mailboxes {
  Mailbox<MESSAGE> messages[STAGES + 1];  // to each stage; a team also gathers its own result from the next one's
  Mailbox<RELAY> relay[HEAD];             // to each block
  Mailbox<RECTIFIED> rectified;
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
    return {t, group, first + group * GROUP, min(count - group * GROUP, GROUP), launch.epoch + t};
  }

  // A stream whose steps are done keeps its column, and nothing that is computed there is stored.
  DEVICE int steps_left(const Turn& turn, int stream) const {
    return stream < turn.width ? __ldg(&launch.streams[turn.first + stream].steps) - turn.t : 0;
  }

  DEVICE Slot& slot(const Turn& turn, int stream) const {
    return launch.slots[__ldg(&launch.streams[turn.first + stream].slot)];
  }

  DEVICE Link<MESSAGE> messages_to(int to) const {
    return {stage.messages, mailboxes.messages[to], to ? (to - 1) * TEAM : HEAD, to * TEAM};
  }
  DEVICE Link<RELAY> relay_to(int to) const { return {stage.relay, mailboxes.relay[to], to - TEAM, to}; }
  DEVICE Link<RECTIFIED> to_head() const { return {head.rectified, mailboxes.rectified, HEAD - 1, HEAD}; }

  // take(turn) returns false if one of its waits expired.
  template <typename Take> DEVICE void each_turn(Take take) const {
    for (int t = 0; t < steps; t++)
      for (int group = 0; group * GROUP < count; group++)
        if (__syncthreads_or(!take(turn(t, group)))) return;
  }
};

DEVICE float2 pair_of(const float* vector, int tile) { return load_pair(vector + 2 * output_word(tile)); }
DEVICE u32 rectify(float2 pair) { return pack(relu(pair.x), relu(pair.y)); }

// One warp's share of a layer.
struct Layer {
  int index, tile;
  NewestTap newest;
  Folded folded;
  Residual residual;
  OlderTap older[K > 1 ? K - 1 : 1];
  Condition condition;
  float2 gate_bias[2], residual_bias[RESIDUAL_TILES];
  float scale;

  // The first layer is sent its own x, and an h of zeros.
  DEVICE void load(const Weights& weights, uint4* room) {
    size_t l = index, before = max(index - 1, 0);
    scale = index ? RESIDUAL_SCALE : 1;
    newest.load(weights.taps + (l * K + K - 1) * 2 * H * R, tile, H / 16, room);
    folded.load(weights.folded + l * 2 * H * H, tile, H / 16, room);
    residual.load(weights.residual + before * R * H, tile * RESIDUAL_TILES, 1, room);
    condition.load(weights.condition + l * 2 * H * C, tile, H / 16, room);
#pragma unroll
    for (int k = 0; k < K - 1; k++) older[k].load(weights.taps + (l * K + k) * 2 * H * R, tile, H / 16, room);
#pragma unroll
    for (int half = 0; half < 2; half++) {
      float2 own = pair_of(weights.gate_bias + (l * 2 + half) * H, tile);
      float2 carried = pair_of(weights.folded_bias + (l * 2 + half) * H, tile);
      gate_bias[half] = {fmaf(scale, carried.x, own.x), fmaf(scale, carried.y, own.y)};
    }
#pragma unroll
    for (int i = 0; i < RESIDUAL_TILES; i++)
      residual_bias[i] = index ? pair_of(weights.residual_bias + before * R, tile * RESIDUAL_TILES + i) : float2{};
  }

  // All of the gate's input that does not depend on the newest sample.
  DEVICE void prepare(const Ring& ring, const Turn& turn, Sums (&early)[2]) const {
    const Launch& launch = ring.launch;
    early[0] = Sums::of(gate_bias[0]), early[1] = Sums::of(gate_bias[1]);
    bool live = ring.steps_left(turn, input_stream()) > 0;
    int stream = turn.first + (live ? input_stream() : 0);
    History history(launch, stream, index, turn.t);
    condition.apply(early, launch.conditioning_at(stream, turn.t), live);
#pragma unroll
    for (int k = 0; k < K - 1; k++) older[k].apply(early, history.tap(k), live);

#pragma unroll
    for (int i = 0; (SPEAKERS || !C) && i < 4; i++) {
      int which = i / 2, half = i % 2, channel = 2 * output_word(tile);
      if (ring.steps_left(turn, output_stream(which)) <= 0) continue;
      stream = turn.first + output_stream(which);
      if (SPEAKERS) {
        size_t row = (size_t)index * SPEAKERS + launch.streams[stream].speaker;
        early[half].add(which, pair_of(launch.weights.speaker_bias + (row * 2 + half) * H, tile));
      }
      if (!C && index < LAYERS) {
        const Half* given = launch.conditioning_at(stream, turn.t) + (index * 2 + half) * GATED + channel;
        early[half].add(which, {channel < GATED ? to_float(given[0]) : 0, channel + 1 < GATED ? to_float(given[1]) : 0});
      }
    }
  }

  // Calls put(stream, at, word) for this warp's part of the next message.
  template <typename Put> DEVICE void run(const Turn& turn, Vectors<MESSAGE>& in, const Sums (&early)[2], Put put) const {
    const u32* x = in[input_stream()];
    bool has_stream = input_stream() < turn.width;
    Sums from_x[2] = {}, from_h[2] = {}, update[RESIDUAL_TILES];
#pragma unroll
    for (int i = 0; i < RESIDUAL_TILES; i++) update[i] = Sums::of(residual_bias[i]);
    newest.apply(from_x, x, has_stream);
    folded.apply(from_h, x + R / 2, has_stream);
    residual.apply(update, x + R / 2, has_stream);

    auto gate = [&](int i) {
      auto a = [&](int half) { return fmaf(scale, from_h[half].at[i], fmaf(scale, from_x[half].at[i], early[half].at[i])); };
      float half_tanh = 0.5f * fast_tanh(a(0));
      return fmaf(half_tanh, fast_tanh(0.5f * a(1)), half_tanh);  // sigmoid(a) = (1 + tanh(a / 2)) / 2
    };
#pragma unroll
    for (int which = 0; which < 2; which++) {
      int stream = output_stream(which);
      if (stream >= turn.width) break;
#pragma unroll
      for (int i = 0; i < RESIDUAL_TILES; i++) {
        int at = output_word(tile * RESIDUAL_TILES + i);
        float2 before = unpack(in[stream][at]), change = update[i].pair(which);
        put(stream, at, pack((before.x + change.x) * scale, (before.y + change.y) * scale));
      }
      put(stream, R / 2 + output_word(tile), pack(gate(which), gate(which + 2)));
    }
  }
};

// One warp's rows of the skip products of all its block's layers.
struct Skips {
  int first_tile;
  Skip matrices[DEPTH];
  float2 bias[SKIP_TILES] = {};

  DEVICE void load(const Weights& weights, int first_layer, uint4* room) {
#pragma unroll
    for (int i = 0; i < DEPTH; i++) {
      size_t l = first_layer + i;
      matrices[i].load(weights.skip + l * S * H, first_tile, 1, room);
#pragma unroll
      for (int j = 0; j < SKIP_TILES; j++) {
        float2 own = pair_of(weights.skip_bias + l * S, first_tile + j);
        bias[j] = {bias[j].x + own.x, bias[j].y + own.y};
      }
    }
  }

  DEVICE void multiply(const Ring& ring, const Turn& turn, Sums (&sums)[SKIP_TILES]) const {
#pragma unroll
    for (int j = 0; j < SKIP_TILES; j++) sums[j] = Sums::of(bias[j]);
#pragma unroll
    for (int i = 0; i < DEPTH; i++)
      matrices[i].apply(sums, ring.stage.made[i][input_stream()] + R / 2, input_stream() < turn.width);
  }

  // Adds the earlier stages' sum, and sends it to the next stage or the head.
  DEVICE void pass_on(const Ring& ring, const Turn& turn, Sums (&sums)[SKIP_TILES]) const {
    bool last = ring.block + TEAM >= HEAD;
    auto each = [&](auto take) {
#pragma unroll
      for (int i = 0; i < 2 * SKIP_TILES; i++)
        if (output_stream(i / SKIP_TILES) < turn.width) take(i / SKIP_TILES, output_stream(i / SKIP_TILES), i % SKIP_TILES);
    };
    auto relay_word = [&](int j) { return 2 * output_word(warp_index() * SKIP_TILES + j); };
    if (ring.block >= TEAM)
      each([&](int which, int stream, int j) {
        sums[j].add(which, *(const float2*)(ring.relay_to(ring.block).vectors(turn)[stream] + relay_word(j)));
      });
    if (!last) {
      each([&](int which, int stream, int j) {
        float2 pair = sums[j].pair(which);
        ring.relay_to(ring.block + TEAM).send(turn, stream, relay_word(j), uint2{__float_as_uint(pair.x), __float_as_uint(pair.y)});
      });
      return;
    }
    each([&](int which, int stream, int j) {
      ring.to_head().send(turn, stream, output_word(first_tile + j), rectify(sums[j].pair(which)));
    });
    each([&](int which, int stream, int j) {
      if (ring.steps_left(turn, stream) == 1)
        ((float2*)ring.slot(turn, stream).skip)[output_word(first_tile + j)] = sums[j].pair(which);
    });
  }
};

DEVICE bool any_overflowed(uint4 halves) {
  auto carries = [](u32 pair) { return (pair & 0x7C007C00) + 0x04000400; };  // out of a full exponent
  return (carries(halves.x) | carries(halves.y) | carries(halves.z) | carries(halves.w)) & 0x80008000;
}

// Each warp moves one stream's layer inputs to its histories. Every block of a team stores the same values, so that
// it never reads another's.
DEVICE void record(const Ring& ring, const Turn& turn, int first_layer) {
  const Launch& launch = ring.launch;
  int stream = turn.first + warp_index(), left = ring.steps_left(turn, warp_index());
  if (left <= 0) return;
  for (int i = lane_index(); i < DEPTH * R / 8; i += 32) {
    int depth = i / (R / 8), run = i % (R / 8);
    uint4 x = ((const uint4*)ring.stage.made[depth][warp_index()])[run];
    if (any_overflowed(x) && first_layer + depth < LAYERS) launch.failed[stream] = 1;  // tanh would hide it
    History history(launch, stream, first_layer + depth, turn.t);
    if (K > 1) ((uint4*)history.tap(0))[run] = x;
    // Thousands of streams' histories outgrow L2.
    for (int k = 0; GROUPS > 1 && k < K - 1; k++) prefetch((uint4*)history.tap(k, 1) + run);
  }
  if (GROUPS > 1 && left > 1 && lane_index() < C / 16) prefetch(launch.conditioning_at(stream, turn.t + 1) + 16 * lane_index());
  if (left > 1) return;

  Slot& slot = ring.slot(turn, warp_index());
  for (int i = lane_index(); i < DEPTH * MESSAGE; i += 32) {
    int depth = i / MESSAGE, at = i % MESSAGE, layer = first_layer + depth;
    float* to = at < R / 2 ? slot.input[layer] + 2 * at : slot.gated[layer] + 2 * at - R;
    *(float2*)to = unpack(ring.stage.made[depth][warp_index()][at]);
  }
  for (int i = lane_index(); ring.block == 0 && i < CONDITIONING; i += 32)
    slot.conditioning[i] = to_float(launch.conditioning_at(stream, turn.t)[i]);
}

DEVICE void run_stage(const Ring& ring) {
  const Launch& launch = ring.launch;
  StageMemory& memory = ring.stage;
  int stage = ring.block / TEAM, member = ring.block % TEAM, warp = warp_index(), depth = warp / LAYER_WARPS;
  bool has_layer = DEPTH * LAYER_WARPS == WARPS || depth < DEPTH, has_skips = SKIP_WARPS == WARPS || warp < SKIP_WARPS;

  Layer layer;
  layer.index = stage * DEPTH + depth, layer.tile = member * LAYER_WARPS + warp % LAYER_WARPS;
  if (has_layer) layer.load(launch.weights, memory.weights + warp * LAYER_ROOM);
  Skips skips;
  skips.first_tile = (member * SKIP_WARPS + warp) * SKIP_TILES;
  if (has_skips) skips.load(launch.weights, stage * DEPTH, memory.weights + DEPTH * LAYER_WARPS * LAYER_ROOM + warp * SKIP_ROOM);

  Link<MESSAGE> in = ring.messages_to(stage), out = ring.messages_to(stage + 1);
  Link<RELAY> relay = ring.relay_to(ring.block);
  bool sends = stage + 1 < STAGES;

  ring.each_turn([&](const Turn& turn) {
    in.expect(turn);
    if (stage) relay.expect(turn);
    Sums early[2];
    if (has_layer) layer.prepare(ring, turn, early);
    bool arrived = in.receive(launch, turn);

#pragma unroll
    for (int i = 0; i < DEPTH; i++) {
      if (depth == i)
        layer.run(turn, i ? memory.made[i - 1] : in.vectors(turn), early, [&](int stream, int at, u32 word) {
          if (i == DEPTH - 1 && sends) out.send<TEAM>(turn, stream, at, word);
          if (TEAM == 1) memory.made[i][stream][at] = word;
          else if (!sends || out.in_cluster()) out.mailbox.post(turn, stream, at, word);
        });
      if (TEAM == 1) __syncthreads();
      else arrived &= out.mailbox.collect(launch, turn, memory.made[0]);
    }

    Sums sums[SKIP_TILES];
    if (has_skips) skips.multiply(ring, turn, sums);
    if (stage) arrived &= relay.receive(launch, turn);
    if (has_skips) skips.pass_on(ring, turn, sums);
    record(ring, turn, stage * DEPTH);
    return arrived;
  });
}

// One warp's rows of one of the head's products.
template <typename Product, int TILES, int USED_WARPS> struct Dense {
  Product matrix;
  float2 bias[TILES];

  DEVICE static bool has_rows() { return USED_WARPS == WARPS || warp_index() < USED_WARPS; }

  DEVICE Dense(const Half* weights, const float* biases, uint4* room) {
    if (!has_rows()) return;
    room += warp_index() * Product::SHARED_SIZE;
    matrix.load(weights, warp_index() * TILES, 1, room);
#pragma unroll
    for (int i = 0; i < TILES; i++) bias[i] = pair_of(biases, warp_index() * TILES + i);
  }

  // Calls put(stream, word, pair) for each pair of outputs.
  template <int WORDS, typename Put> DEVICE void run(const Turn& turn, Vectors<WORDS>& in, Put put) const {
    if (!has_rows()) return;
    Sums sums[TILES];
#pragma unroll
    for (int i = 0; i < TILES; i++) sums[i] = Sums::of(bias[i]);
    matrix.template apply<(TILES < 2)>(sums, in[input_stream()], input_stream() < turn.width);
#pragma unroll
    for (int i = 0; i < 2 * TILES; i++)
      if (int which = i / TILES; output_stream(which) < turn.width)
        put(output_stream(which), output_word(warp_index() * TILES + i % TILES), sums[i % TILES].pair(which));
  }
};

DEVICE void run_head(const Ring& ring) {
  const Launch& launch = ring.launch;
  const Weights& weights = launch.weights;
  HeadMemory& memory = ring.head;
  Dense<Hidden, HIDDEN_TILES, HIDDEN_WARPS> hidden(weights.hidden, weights.hidden_bias, memory.weights);
  Dense<Output, OUTPUT_TILES, OUTPUT_WARPS> output(weights.output, weights.output_bias,
                                                   memory.weights + HIDDEN_WARPS * Hidden::SHARED_SIZE);
  Link<RECTIFIED> in = ring.to_head();
  Link<MESSAGE> out = ring.messages_to(0);
  int own = warp_index();  // this warp's stream in each group

  auto begin_step = [&](const Turn& turn, const Recent& recent) {
#pragma unroll
    for (int first = 0; first < MESSAGE; first += 32) {
      int at = first + lane_index();
      float2 x = at < R / 2 ? recent.embed(weights, at) : float2{};
      if (at < MESSAGE) out.send<TEAM>(turn, own, at, pack(x.x, x.y));
    }
  };
  for (int group = 0; group * GROUP + own < ring.count; group++)
    begin_step(ring.turn(0, group), Recent(ring.slot(ring.turn(0, group), own)));

  ring.each_turn([&](const Turn& turn) {
    in.expect(turn);
    bool live = ring.steps_left(turn, own) > 0;
    Step step(launch, turn.first + (own < turn.width ? own : 0), turn.t);
    bool arrived = in.receive(launch, turn);

    hidden.run(turn, in.vectors(turn), [&](int stream, int at, float2 pair) { memory.hidden[stream][at] = rectify(pair); });
    __syncthreads();
    output.run(turn, memory.hidden, [&](int stream, int at, float2 pair) { ((float2*)memory.outputs[stream])[at] = pair; });
    __syncthreads();
    if (own >= turn.width) return arrived;

    const float* outputs = (const float*)__builtin_assume_aligned(memory.outputs[own], 16);
    if (live) step.draw(outputs);
    if (turn.t + 1 < ring.steps) begin_step(ring.turn(turn.t + 1, turn.group), step.recent);
    if (live) step.finish(outputs);
    return arrived;
  });
}

extern "C" __global__ void CLUSTER_ATTRIBUTE __launch_bounds__(THREADS, 1) generate(const Launch launch) {
  Ring ring(launch);
  if constexpr (CLUSTER > 1) {
    if (ring.block < HEAD) ring.stage.messages.init(), ring.stage.relay.init();
    else ring.head.rectified.init();
    cluster_sync();
  }
  if (ring.block < HEAD) run_stage(ring);
  else if (ring.block == HEAD) run_head(ring);  // any later blocks only fill the last cluster
  if constexpr (CLUSTER > 1) cluster_sync();    // no block's shared memory may vanish under another's stores
}
