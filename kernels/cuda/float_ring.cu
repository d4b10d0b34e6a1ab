// The float32 ring: the weights stay on the chip, and the samples go round. Plain multiply-adds, so any GPU runs it.
//
// A ring is STAGES blocks with DEPTH layers each, and a block for each of the head's products. It shares its links and
// its turns with ring.cu, but a group is one task: there is no tensor core whose columns others could fill. Many
// tasks follow each other round the ring instead.
//
// A stage's turn:
//   1. Before the message comes: the next turn's fetch; the older taps and the conditioning, which the last fetched.
//   2. For each layer: the newest tap and the gate; a barrier for h; the residual product; a barrier for x, or after
//      the last layer the message.
//   3. Off the sample's path: the skip products with their relay, and the histories.
// The barrier that ends a turn protects what was fetched, and is where a block agrees to leave if a wait has expired.
#include "float_matrix.cuh"
#include "links.cuh"
#include "sampling.cuh"
#include "turns.cuh"

constexpr int STAGES = L / DEPTH, GATE_TILES = 2 * H / TILE_ROWS, OLDER = K - 1;
constexpr int PAST = DEPTH * OLDER * R + C;  // floats that a turn needs of earlier steps and of the conditioner
constexpr int FETCHES = (PAST / 4 + THREADS - 1) / THREADS;
static_assert(GROUP == 1, "a turn is one task's");
static_assert(R % TILE_ROWS == 0 && H % TILE_ROWS == 0 && S % TILE_ROWS == 0 && M % TILE_ROWS == 0 &&
                  O % TILE_ROWS == 0 && C % CHUNK_COLUMNS == 0,
              "matrices must be whole tiles and chunks");

using NewestTap = FloatMatrix<2 * H, R, NEWEST_IN_REGISTERS, NEWEST_IN_SHARED>;
using Residual = FloatMatrix<R, H, RESIDUAL_IN_REGISTERS, RESIDUAL_IN_SHARED>;
using Skip = FloatMatrix<S, H, SKIP_IN_REGISTERS, SKIP_IN_SHARED>;
using OlderTap = FloatMatrix<2 * H, R, OLDER_IN_REGISTERS, OLDER_IN_SHARED>;
using Condition = FloatMatrix<2 * H, C, CONDITION_IN_REGISTERS, CONDITION_IN_SHARED>;
using Hidden = FloatMatrix<M, S, HIDDEN_IN_REGISTERS, HIDDEN_IN_SHARED>;
using Output = FloatMatrix<O, M, OUTPUT_IN_REGISTERS, OUTPUT_IN_SHARED>;

struct StageMemory {
  Inbox<R> messages;
  Inbox<S> relay;
  alignas(16) float x[DEPTH][R], h[DEPTH][H];  // x[0] is not used, since the first layer reads the message
  alignas(16) float past[2][PAST + 4];         // this turn's and the next's
  float gate_bias[DEPTH][2 * H], residual_bias[DEPTH][R], skip_bias[S];
  Task tasks[GROUPS];  // a copy of the ring's tasks, since weights from L2 push the launch's out of L1
  Four weights[DEPTH * (NewestTap::ROOM + Residual::ROOM + Skip::ROOM + OLDER * OlderTap::ROOM + Condition::ROOM) + 1];
};

struct HeadMemory {
  Inbox<S> rectified;
  Inbox<M> hidden;
  alignas(16) float outputs[O];
  Four weights[(Hidden::ROOM > Output::ROOM ? Hidden::ROOM : Output::ROOM) + 1];
};
static_assert(sizeof(StageMemory) <= SHARED_BYTES && sizeof(HeadMemory) <= SHARED_BYTES, "the plan is short of room");

struct Mailboxes {
  Mailbox<R> messages[STAGES];
  Mailbox<S> relay[STAGES], rectified;
  Mailbox<M> hidden;
};
static_assert(sizeof(Mailboxes) == MAILBOX_BYTES, "the host lays the mailboxes out differently");

struct Ring : Turns {
  StageMemory& stage = *(StageMemory*)dynamic_shared_memory();  // a block's shared memory is one or the other
  HeadMemory& head = *(HeadMemory*)dynamic_shared_memory();
  Mailboxes& mailboxes = ((Mailboxes*)launch.mailboxes)[blockIdx.x / BLOCKS];

  DEVICE explicit Ring(const Launch& launch) : Turns(launch) {}

  DEVICE Link<R> messages_to(int to) const {
    return {stage.messages, mailboxes.messages[to], to ? to - 1 : STAGES + 1, to};
  }
  DEVICE Link<S> relay_to(int to) const {
    if (to == STAGES) return {head.rectified, mailboxes.rectified, to - 1, to};
    return {stage.relay, mailboxes.relay[to], to - 1, to};
  }
  DEVICE Link<M> within_head() const { return {head.hidden, mailboxes.hidden, STAGES, STAGES + 1}; }
};

template <int WORDS> DEVICE const float* arriving(const Link<WORDS>& link, const Turn& turn) {
  link.expect(turn);
  return (const float*)link.vectors(turn)[0];
}

// One thread's share of a layer.
struct Layer {
  NewestTap newest;
  Residual residual;
  Skip skip;
  OlderTap older[OLDER ? OLDER : 1];
  Condition condition;

  DEVICE void load(const Weights& weights, size_t l, Four*& room) {
    newest.load(weights.taps + (l * K + OLDER) * 2 * H * R, room);
    residual.load(weights.residual + l * R * H, room);
    skip.load(weights.skip + l * S * H, room);
#pragma unroll
    for (int k = 0; k < OLDER; k++) older[k].load(weights.taps + (l * K + k) * 2 * H * R, room);
    condition.load(weights.condition + l * 2 * H * C, room);
  }
};

DEVICE History history(const Ring& ring, const Task& task, int t, int depth) {
  return {ring.launch.slots[task.slot], task.position + t, ring.block * DEPTH + depth};
}

// What a turn needs from global memory. It is asked for a turn ahead, since it comes from L2 or further.
struct Fetched {
  int side = 0;                        // of `past`, for the latest that was started
  float bias[DEPTH][GATE_TILES] = {};  // two threads of a quad fetch the speaker's and the projected one

  // Calls take(at) for this thread's parts of the PAST floats: [DEPTH][OLDER][R], and then [C].
  template <typename Take> DEVICE static void each_part(Take take) {
    int thread = settled(threadIdx.x);  // otherwise ptxas would keep these addresses in registers from turn to turn
#pragma unroll
    for (int i = 0; i < FETCHES; i++)
      if (int at = 4 * (i * THREADS + thread); at < PAST) take(at);
  }

  DEVICE static int depth_of(int at) { return at / (OLDER ? OLDER * R : 1); }

  DEVICE void start(const Ring& ring, int group, int t) {
    const Launch& launch = ring.launch;
    const Task& task = ring.stage.tasks[group];
    side ^= 1;
    if (t >= task.steps) return;
    const float* conditioning = launch.conditioning_at(ring.first + group, t, task.flags);
    each_part([&](int at) {
      int depth = depth_of(at);
      const float* from = conditioning + (at - (PAST - C));
      if (at < PAST - C) from = history(ring, task, t, depth).tap(at / R - depth * OLDER) + at % R;
      start_copy((uint4*)(ring.stage.past[side] + at), (const uint4*)from);
    });
    close_copies();
#pragma unroll
    for (int i = 0; i < DEPTH * GATE_TILES; i++) {
      int layer = ring.block * DEPTH + i / GATE_TILES, row = i % GATE_TILES * TILE_ROWS + quad_index();  // of [2][H]
      const float* from = nullptr;
      if (SPEAKERS && quad_lane() == 1)
        from = launch.weights.speaker_bias + ((size_t)layer * SPEAKERS + task.speaker) * 2 * H + row;
      if (!C && quad_lane() == 2 && layer < LAYERS && row % H < GATED)
        from = conditioning + (layer * 2 + row / H) * GATED + row % H;  // [LAYERS][2][GATED]
      if (from) bias[i / GATE_TILES][i % GATE_TILES] = *from;
    }
  }
};

// Stores the layers' inputs in their histories. Every thread that will fetch a column stores it, so that it needs no
// barrier to see it.
DEVICE void record(const Ring& ring, const Turn& turn, const float* message) {
  const Task& task = ring.stage.tasks[turn.group];
  Slot& slot = ring.launch.slots[task.slot];
  int left = task.steps - turn.t, first_layer = ring.block * DEPTH;
  if (left <= 0) return;
  int thread = settled(threadIdx.x);
  auto input = [&](int depth) { return depth ? ring.stage.x[depth] : message; };
  Fetched::each_part([&](int at) {
    if (int depth = Fetched::depth_of(at); at < PAST - C)
      *(Four*)(history(ring, task, turn.t, depth).tap(0) + at % R) = *(Four*)(input(depth) + at % R);
  });
  for (int i = THREADS - 1 - thread; i < DEPTH * R; i += THREADS) {  // the last warps have least else to do
    float x = input(i / R)[i % R];
    if (!is_finite(x) && first_layer + i / R < LAYERS) ring.launch.failed[turn.first] = 1;  // tanh would hide it
    if (left == 1) slot.input[first_layer + i / R][i % R] = x;
  }
  if (left > 1) return;
  for (int i = thread; i < DEPTH * H; i += THREADS) slot.gated[first_layer + i / H][i % H] = ring.stage.h[i / H][i % H];
  for (int i = thread; ring.block == 0 && i < CONDITIONING; i += THREADS)
    slot.conditioning[i] = ring.launch.conditioning_at(turn.first, turn.t)[i];
}

// This avoids tanh.approx, which is good to 2^-11 only.
DEVICE float gate(float a, float b) { return __fdividef(tanhf(a), 1 + fast_exp2(-1.44269504f * b)); }

template <int ROWS> DEVICE void send(const Outlet<ROWS, 1>& outlet, OwnRows<ROWS>& rows) {
  rows.each([&](float value, int past) { outlet.send(0, past, __float_as_uint(value)); });
}

template <int ROWS> DEVICE Outlet<ROWS, 1> outlet_of(const Link<ROWS>& link, const Turn& turn) {
  return link.outlet(turn, 0, OwnRows<ROWS>::first_row());
}

DEVICE void run_stage(const Ring& ring) {
  const Launch& launch = ring.launch;
  StageMemory& memory = ring.stage;
  Layer layers[DEPTH];
  int first_layer = ring.block * DEPTH;
  Four* room = memory.weights;
#pragma unroll
  for (int depth = 0; depth < DEPTH; depth++) layers[depth].load(launch.weights, first_layer + depth, room);
  copy_as_block((float*)memory.gate_bias, launch.weights.gate_bias + first_layer * 2 * H, DEPTH * 2 * H);
  copy_as_block((float*)memory.residual_bias, launch.weights.residual_bias + first_layer * R, DEPTH * R);
  copy_as_block(memory.tasks, launch.tasks + ring.first, ring.count);
  for (int i = threadIdx.x; i < S; i += THREADS)
    memory.skip_bias[i] =
        reduce<DEPTH>([&](int at) { return launch.weights.skip_bias[(first_layer + at) * S + i]; }, Add());
  bool last = ring.block + 1 == STAGES;
  Link<R> in = ring.messages_to(ring.block), out = ring.messages_to(last ? ring.block : ring.block + 1);
  Link<S> relay_in = ring.relay_to(ring.block), relay_out = ring.relay_to(ring.block + 1);
  // Polling L2 too soon slows the relay down. The last stage's is on the path of a sample, and cannot wait.
  bool relay_later = CLUSTER == 1 && !last;
  __syncthreads();
  Fetched fetched;
  fetched.start(ring, 0, 0), await_copies<0>();
  __syncthreads();

  ring.each_turn([&](const Turn& turn) {
    const float *message = arriving(in, turn), *earlier = ring.block ? arriving(relay_in, turn) : nullptr;
    const float* past = memory.past[fetched.side];
    float a[DEPTH][GATE_TILES];
#pragma unroll
    for (int i = 0; i < DEPTH * GATE_TILES; i++) {
      int depth = i / GATE_TILES, tile = i % GATE_TILES;
      a[depth][tile] =
          quad_lane() ? fetched.bias[depth][tile] : memory.gate_bias[depth][tile * TILE_ROWS + quad_index()];
    }
    // A lone task's next turn needs what this one records, so only with several tasks can it be fetched now.
    bool wraps = turn.group + 1 == ring.count;
    if (ring.count > 1) fetched.start(ring, wraps ? 0 : turn.group + 1, turn.t + wraps);
#pragma unroll
    for (int depth = 0; depth < DEPTH; depth++) {
#pragma unroll
      for (int k = 0; k < OLDER; k++) layers[depth].older[k].apply(a[depth], past + (depth * OLDER + k) * R);
      layers[depth].condition.apply(a[depth], past + PAST - C);
      pin(a[depth]);
    }
    auto onward = outlet_of(out, turn);
    bool arrived = in.receive(launch, turn);

#pragma unroll
    for (int depth = 0; depth < DEPTH; depth++) {
      const float* x = depth ? memory.x[depth] : message;
      layers[depth].newest.apply(a[depth], x);
#pragma unroll
      for (int i = 0; i < GATE_TILES / 2; i++) {
        float h = gate(quad_total(a[depth][i]), quad_total(a[depth][GATE_TILES / 2 + i]));
        if (!quad_lane()) memory.h[depth][i * TILE_ROWS + quad_index()] = h;
      }
      OwnRows<R> next;
      next.add(memory.residual_bias[depth]), next.add(x);
      __syncthreads();
      if (depth + 1 == DEPTH && last) break;
      next.add_product(layers[depth].residual, memory.h[depth]);
      next.each([&](float& value, int past) {
        value *= RESIDUAL_SCALE;
        if (depth + 1 < DEPTH) memory.x[depth + 1][next.first_row() + past] = value;
      });
      if (depth + 1 < DEPTH) __syncthreads();
      else send(onward, next);
    }

    auto look_back_and_ahead = [&] {
      record(ring, turn, message);
      if (ring.count == 1) fetched.start(ring, 0, turn.t + 1);
    };
    if (relay_later) look_back_and_ahead();
    float shares[S / TILE_ROWS] = {};
#pragma unroll
    for (int depth = 0; depth < DEPTH; depth++) layers[depth].skip.apply(shares, memory.h[depth]);
    OwnRows<S> sums;
    sums.add(memory.skip_bias), sums.add_shares(shares);
    auto relay = outlet_of(relay_out, turn);
    if (ring.block) arrived &= relay_in.receive(launch, turn), sums.add(earlier);
    if (last) {
      bool is_kept = memory.tasks[turn.group].steps == turn.t + 1;
      sums.each([&](float& value, int past) {
        if (is_kept) ring.slot(turn, 0).skip[sums.first_row() + past] = value;
        value = relu(value);
      });
    }
    send(relay, sums);
    if (!relay_later) look_back_and_ahead();
    await_copies<0>();
    return arrived;
  });
}

DEVICE void run_hidden(const Ring& ring) {
  Hidden hidden;
  OwnRows<M> bias;
  Four* room = ring.head.weights;
  hidden.load(ring.launch.weights.hidden, room), bias.add(ring.launch.weights.hidden_bias);
  Link<S> in = ring.relay_to(STAGES);
  ring.each_turn([&](const Turn& turn) {
    const float* rectified = arriving(in, turn);
    auto onward = outlet_of(ring.within_head(), turn);
    bool arrived = in.receive(ring.launch, turn);
    OwnRows<M> sums = bias;
    sums.add_product(hidden, rectified);
    sums.each([](float& value, int) { value = relu(value); });
    send(onward, sums);
    return arrived;
  });
}

// Two warps draw the same samples. The first embeds them and sends that on, while the second stores them.
DEVICE void run_output(const Ring& ring) {
  const Launch& launch = ring.launch;
  Output output;
  OwnRows<O> bias;
  Four* room = ring.head.weights;
  output.load(launch.weights.output, room), bias.add(launch.weights.output_bias);
  Link<M> in = ring.within_head();
  Link<R> out = ring.messages_to(0);
  int lane = lane_index(), warp = warp_index();
  auto begin_step = [&](const Outlet<R, 1>& outlet, const Recent& recent) {
#pragma unroll
    for (int at = 0; at < R; at += 64) {
      float2 x = recent.embed(launch.weights, at / 2 + lane);
      outlet.send(0, at, uint2{__float_as_uint(x.x), __float_as_uint(x.y)});
    }
  };
  for (int group = warp; group < ring.count; group += THREADS / 32) {
    Turn turn = ring.turn(0, group);
    begin_step(out.outlet(turn, 0, 2 * lane), Recent(ring.slot(turn, 0)));
  }

  ring.each_turn([&](const Turn& turn) {
    const float* hidden = arriving(in, turn);
    bool live = ring.steps_left(turn, 0) > 0;
    Step step(launch, turn.first, live ? turn.t : 0);
    Dice dice = Dice::roll(launch, step.index, step.t, lane % B);
    auto onward = out.outlet(turn, 0, 2 * lane);
    onward.tag++;
    bool arrived = in.receive(launch, turn);
    OwnRows<O> sums = bias;
    sums.add_product(output, hidden);
    sums.each([&](float value, int past) { ring.head.outputs[sums.first_row() + past] = value; });
    __syncthreads();
    if (warp < 2 && live) step.recent.push(draw(ring.head.outputs, lane, dice));
    if (warp == 0 && turn.t + 1 < launch.span) begin_step(onward, step.recent);
    if (warp == 1 && live) step.finish<32>(ring.head.outputs, lane);
    return arrived;
  });
}

extern "C" __global__ void CLUSTER_ATTRIBUTE __launch_bounds__(THREADS, 1) generate(const Launch launch) {
  Ring ring(launch);
  if constexpr (CLUSTER > 1) {
    if (ring.block < STAGES) ring.stage.messages.init(), ring.stage.relay.init();
    else ring.head.rectified.init(), ring.head.hidden.init();
    cluster_sync();
  }
  if (ring.block < STAGES) run_stage(ring);
  else if (ring.block == STAGES) run_hidden(ring);
  else if (ring.block == STAGES + 1) run_output(ring);  // any later blocks only fill the last cluster
  if constexpr (CLUSTER > 1) cluster_sync();            // no block's shared memory may vanish under another's stores
}
