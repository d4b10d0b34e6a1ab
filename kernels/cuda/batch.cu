// The batch kernel: for thousands of tasks, or a GPU too small for a ring. Float16, on the tensor cores.
//
// A block owns GROUPS groups of 8 tasks, and waits for no other block. Every weight passes from L2 through its
// registers once a step and serves all its tasks, so the kernel runs as fast as L2 can feed one SM. To keep that flow
// unbroken, a register that has been used is at once reloaded with the next layer's weights.
//
// Four warps compute the gates. The other four keep the residual and skip sums in registers, and move the histories.
//
//                  gate warps                          sum warps
//   phase A(l)     newest tap, gate: h[l]              skip product of h[l-1]; x[l] to its history; fetch for l + 2
//   phase B(l)     older taps and conditioning of l+1  residual product of h[l]: x[l+1]
//
// A barrier ends each phase and protects what it wrote. Then all eight warps compute the head and draw the samples.
#include "layer.cuh"
#include "sampling.cuh"

constexpr int WARPS = THREADS / 32, ROLE_WARPS = WARPS / 2, TASKS = GROUPS * GROUP;
constexpr int GATE_TILES = H / 16 / ROLE_WARPS, RESIDUAL_TILES = R / 16 / ROLE_WARPS, SKIP_TILES = S / 16 / ROLE_WARPS;
constexpr int HIDDEN_TILES = M / 16 / WARPS, OUTPUT_TILES = O / 16 / WARPS;
constexpr int MOVERS = 4;  // threads that move one task's vectors

static_assert(WARPS == GROUP, "a warp draws one task of each group");
static_assert(TASKS * MOVERS <= ROLE_WARPS * 32, "the sum warps must have movers for every task");
static_assert(H % 64 == 0 && R % 64 == 0 && S % 64 == 0 && M % 128 == 0 && O % 128 == 0 && C % 32 == 0,
              "every warp must have the same number of whole tiles");

template <int WORDS> using Batch = Vectors<WORDS>[GROUPS];

struct Memory {
  Batch<R / 2> x, older[2][K > 1 ? K - 1 : 1];  // older, and h, by the layer's parity
  Batch<H / 2> h[2];
  Batch<C / 2> conditioning;
  Batch<M / 2> hidden;
  union {
    Batch<S / 2> rectified;
    Batch<O> outputs;
  };
  // The biases are kept here, because a load from L2 would queue behind a whole layer of weights.
  float gate_bias[L][2 * H], residual_bias[L][R], skip_bias[S];
};
static_assert(sizeof(Memory) <= SHARED_BYTES, "the plan is short of room");

// One warp's tiles w, w + STRIDE, ... of each matrix of a stack. The first HELD chunks are fetched one use ahead.
// Columns from COLUMNS on are padding, and are not fetched.
template <int TILES, int STRIDE, int CHUNKS, int HELD, int COLUMNS = 32 * CHUNKS> struct Streamed {
  using Result = Sums[GROUPS][TILES];
  uint4 held[HELD ? HELD : 1][TILES][2];
  const uint4* stack;

  DEVICE static int tile(int i) { return warp_index() % STRIDE + i * STRIDE; }

  DEVICE void begin(const Half* matrices, int first) {
    stack = (const uint4*)matrices + tile(0) * CHUNKS * 64 + lane_index();
#pragma unroll
    for (int chunk = 0; chunk < HELD; chunk++) fetch(held[chunk], first, chunk);
  }

  DEVICE void fetch(uint4 (&to)[TILES][2], size_t matrix, int chunk) const {
    const uint4* from = stack + (matrix * TILES * STRIDE * CHUNKS + chunk) * 64;
    bool padding = COLUMNS < 32 * CHUNKS && 32 * chunk + lane_index() % 4 * 8 >= COLUMNS;
#pragma unroll
    for (int i = 0; i < TILES * 2; i++)
      to[i / 2][i % 2] = padding ? uint4{} : load_once(from + i / 2 * STRIDE * CHUNKS * 64 + i % 2 * 32);
  }

  // sums += matrix `now` * x. Matrix `next` takes its place, if there is `more`.
  DEVICE void apply(Result& sums, Batch<CHUNKS * 16>& x, int now, int next = 0, bool more = false) {
    auto step = [&](int chunk, const uint4(&weights)[TILES][2]) {
#pragma unroll
      for (int group = 0; group < GROUPS; group++) {
        uint4 b = ((const uint4*)x[group][input_task()])[4 * chunk + lane_index() % 4];
#pragma unroll
        for (int i = 0; i < TILES; i++) mma(sums[group][i].at, weights[i][0], b.x, b.y);
#pragma unroll
        for (int i = 0; i < TILES; i++) mma(sums[group][i].at, weights[i][1], b.z, b.w);
      }
    };
#pragma unroll
    for (int chunk = 0; chunk < HELD; chunk++) {
      step(chunk, held[chunk]);
      if (more) fetch(held[chunk], next, chunk);
    }
#pragma unroll(TILES <= 2 ? 2 : 1)
    for (int chunk = HELD; chunk < CHUNKS; chunk++) {
      uint4 weights[TILES][2];
      fetch(weights, now, chunk);
      step(chunk, weights);
    }
  }

  DEVICE static void start(Result& sums, const float* bias) {
#pragma unroll
    for (int i = 0; i < GROUPS * TILES; i++) sums[i / TILES][i % TILES] = Sums::of(pair_of(bias, tile(i % TILES)));
  }
};

// Calls take(group, which, i) for each pair of outputs that this lane holds of TILES tiles.
template <int TILES, typename Take> DEVICE void each_output(Take take) {
#pragma unroll
  for (int n = 0; n < GROUPS * 2 * TILES; n++) take(n / (2 * TILES), n / TILES % 2, n % TILES);
}

template <int WORDS> DEVICE u32* vector_of(Batch<WORDS>& batch, int task) {
  return batch[task / GROUP][task % GROUP];
}

// A block's tasks. One whose steps are done keeps its column, and nothing that is computed there is stored.
struct Block {
  const Launch& launch;
  Memory& memory;
  int first, count;

  DEVICE int steps_of(int task) const { return task < count ? __ldg(&launch.tasks[first + task].steps) : 0; }
  DEVICE Slot& slot_of(int task) const { return launch.slots[__ldg(&launch.tasks[first + task].slot)]; }
};

// One thread's share of moving a task's vectors between shared and global memory. Only the sum warps have any.
struct Mover {
  Memory& memory;
  int task = threadIdx.x / MOVERS - ROLE_WARPS * 32 / MOVERS, part = threadIdx.x % MOVERS, steps;
  Slot* slot;
  u64 position;

  DEVICE explicit Mover(const Block& block)
      : memory(block.memory),
        steps(task < 0 ? 0 : block.steps_of(task)),
        slot(&block.slot_of(steps ? task : 0)),
        position(steps ? block.launch.tasks[block.first + task].position : 0) {}

  template <int WORDS> DEVICE void fetch(Batch<WORDS>& to, const Half* from) const {
#pragma unroll
    for (int i = 0; i < WORDS / 4; i += MOVERS)
      start_copy((uint4*)vector_of(to, task) + i + part, (const uint4*)from + i + part);
  }

  DEVICE void fetch_older(int layer, int t) const {
    if (t < steps && layer < L) {
      History history(*slot, position + t, layer);
#pragma unroll
      for (int k = 0; k < K - 1; k++) fetch(memory.older[layer % 2][k], history.tap(k));
    }
    close_copies();
  }

  DEVICE void fetch_for_step(const Block& block, int t) const {
    if (t < steps) fetch(memory.conditioning, block.launch.conditioning_at(block.first + task, t));
    fetch_older(0, t), fetch_older(1, t);
  }

  DEVICE void record(const Block& block, int layer, int t) const {
    if (t >= steps) return;
    History history(*slot, position + t, layer);
#pragma unroll
    for (int i = 0; i < R / 8; i += MOVERS) {
      uint4 x = ((const uint4*)vector_of(memory.x, task))[i + part];
      if (any_overflowed(x)) block.launch.failed[block.first + task] = 1;
      if (K > 1) ((uint4*)history.tap(0))[i + part] = x;
    }
    capture(slot->input[layer], memory.x, t);
  }

  template <int WORDS> DEVICE void capture(float* to, Batch<WORDS>& from, int t) const {
#pragma unroll 1
    for (int i = part; t == steps - 1 && i < WORDS; i += MOVERS) ((float2*)to)[i] = unpack(vector_of(from, task)[i]);
  }
};

DEVICE void run_gates(const Block& block, int t) {
  const Weights& weights = block.launch.weights;
  Memory& memory = block.memory;
  Streamed<2 * GATE_TILES, ROLE_WARPS, C / 32, CONDITION_HELD, CONDITION_COLUMNS> condition;
  Streamed<2 * GATE_TILES, ROLE_WARPS, R / 32, TAP_HELD> taps[K];  // tanh's tiles, then sigmoid's
  condition.begin(weights.condition, 0);
#pragma unroll
  for (int k = 0; k < K; k++) taps[k].begin(weights.taps, k);

  for (int layer = 0; layer < L; layer++) {
    bool more = layer + 1 < L;
    Sums a[GROUPS][2 * GATE_TILES];
    condition.start(a, memory.gate_bias[layer]);
    condition.apply(a, memory.conditioning, layer, layer + 1, more);
#pragma unroll
    for (int k = 0; k < K - 1; k++)
      taps[k].apply(a, memory.older[layer % 2][k], layer * K + k, (layer + 1) * K + k, more);
    if (HAS_OWN_BIAS)
      each_output<2 * GATE_TILES>([&](int group, int which, int i) {
        if (int task = group * GROUP + output_task(which); t < block.steps_of(task))
          a[group][i].add(which, own_bias(block.launch, block.first + task, t, layer, i / GATE_TILES,
                                          condition.tile(i % GATE_TILES)));
      });
    block_sync();

    taps[K - 1].apply(a, memory.x, layer * K + K - 1, (layer + 2) * K - 1, more);
    each_output<GATE_TILES>([&](int group, int which, int i) {
      float2 first = a[group][i].pair(which), second = a[group][GATE_TILES + i].pair(which);
      memory.h[layer % 2][group][output_task(which)][output_word(condition.tile(i))] =
          pack(gate(first.x, second.x), gate(first.y, second.y));
    });
    block_sync();
  }
}

DEVICE void run_sums(const Block& block, const Mover& mover, int t) {
  const Weights& weights = block.launch.weights;
  Memory& memory = block.memory;
  Streamed<RESIDUAL_TILES, ROLE_WARPS, H / 32, RESIDUAL_HELD> residual;
  Streamed<SKIP_TILES, ROLE_WARPS, H / 32, SKIP_HELD> skip;
  residual.begin(weights.residual, 0), skip.begin(weights.skip, 0);
  auto x_word = [&](int group, int which, int i) -> u32& {
    return memory.x[group][output_task(which)][output_word(residual.tile(i))];
  };
  float2 x[GROUPS][2][RESIDUAL_TILES];
  Sums sums[GROUPS][SKIP_TILES];
  each_output<RESIDUAL_TILES>(
      [&](int group, int which, int i) { x[group][which][i] = unpack(x_word(group, which, i)); });
  skip.start(sums, memory.skip_bias);
  block_sync();
  mover.record(block, 0, t), mover.fetch_older(2, t);
  block_sync();

  for (int layer = 0; layer < L; layer++) {
    bool more = layer + 1 < L;
    if (more) {
      Sums update[GROUPS][RESIDUAL_TILES];
      residual.start(update, memory.residual_bias[layer]);
      residual.apply(update, memory.h[layer % 2], layer, layer + 1, true);
      each_output<RESIDUAL_TILES>([&](int group, int which, int i) {
        float2 change = update[group][i].pair(which), &own = x[group][which][i];
        own = {(own.x + change.x) * RESIDUAL_SCALE, (own.y + change.y) * RESIDUAL_SCALE};
        x_word(group, which, i) = pack(own.x, own.y);
      });
      block_sync();
      mover.record(block, layer + 1, t), mover.fetch_older(layer + 3, t);
    }
    skip.apply(sums, memory.h[layer % 2], layer, layer + 1, more);
    mover.capture(mover.slot->gated[layer], memory.h[layer % 2], t);
    await_copies<1>();
    if (more) block_sync();
  }

  each_output<SKIP_TILES>([&](int group, int which, int i) {
    memory.rectified[group][output_task(which)][output_word(skip.tile(i))] = rectify(sums[group][i].pair(which));
  });
  if (!warp_max(t == block.steps_of(lane_index()) - 1)) return;
  each_output<SKIP_TILES>([&](int group, int which, int i) {
    if (int task = group * GROUP + output_task(which); t == block.steps_of(task) - 1)
      ((float2*)block.slot_of(task).skip)[output_word(skip.tile(i))] = sums[group][i].pair(which);
  });
  for (int i = mover.part; t == mover.steps - 1 && i < CONDITIONING; i += MOVERS)
    mover.slot->conditioning[i] = to_float(block.launch.conditioning_at(block.first + mover.task, t)[i]);
}

// One product of the head. Its weights are fetched before the barrier that its input waits for.
template <int TILES, int HELD, int WORDS, typename Put>
DEVICE void dense(const Half* weights, const float* bias, Batch<WORDS>& in, Put put) {
  Streamed<TILES, WARPS, WORDS / 16, HELD> matrix;
  Sums sums[GROUPS][TILES];
  matrix.start(sums, bias);
  matrix.begin(weights, 0);
  __syncthreads();
  matrix.apply(sums, in, 0);
  each_output<TILES>([&](int group, int which, int i) {
    put(group, output_task(which), output_word(matrix.tile(i)), sums[group][i].pair(which));
  });
}

// Warp w draws task w of every group. Its lanes take turns at those tasks for what one thread can do.
constexpr int LANES_A_TASK = 32 / GROUPS;
static_assert(B <= LANES_A_TASK, "each band is drawn by a lane of its own");
DEVICE int drawn_task() { return lane_index() % GROUPS * GROUP + warp_index(); }
DEVICE int drawn_part() { return lane_index() / GROUPS; }

// The samples of the lane's task. Each lane has the dice of band drawn_part() % B.
DEVICE Samples draw_own(Memory& memory, Dice dice) {
  u32 drawn = 0;
  if constexpr (SAMPLER == SOFTMAX) {
#pragma unroll
    for (int group = 0; group < GROUPS; group++) {
      u32 sample = draw_class((const float*)memory.outputs[group][warp_index()], lane_index(), dice.of_lane(group));
      if (lane_index() % GROUPS == group) drawn = sample;
    }
  } else {
    drawn = draw_scalar((const float*)vector_of(memory.outputs, drawn_task()), drawn_part() % B, dice);
  }
  return from_lanes(dice.unless_forced(drawn), lane_index() % GROUPS, GROUPS);
}

DEVICE void embed(const Block& block, const Recent& recent) {
#pragma unroll 4
  for (int i = drawn_part(); i < R / 2; i += LANES_A_TASK) {
    float2 x = recent.embed(block.launch.weights, i);
    vector_of(block.memory.x, drawn_task())[i] = pack(x.x, x.y);
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, 1) generate(const Launch launch) {
  const Weights& weights = launch.weights;
  Memory& memory = *(Memory*)dynamic_shared_memory();
  int first = blockIdx.x * TASKS;
  Block block = {launch, memory, first, min(launch.count - first, TASKS)};
  Mover mover(block);
  int steps = warp_max(block.steps_of(lane_index()));
  int own_steps = drawn_part() < LANES_A_TASK ? block.steps_of(drawn_task()) : 0;

  copy_as_block((float*)memory.gate_bias, weights.gate_bias, L * 2 * H);
  copy_as_block((float*)memory.residual_bias, weights.residual_bias, L * R);
  for (int i = threadIdx.x; i < S; i += THREADS)
    memory.skip_bias[i] = reduce<L>([&](int layer) { return weights.skip_bias[layer * S + i]; }, Add());
  mover.fetch_for_step(block, 0);
  if (own_steps) embed(block, Recent(block.slot_of(drawn_task())));

  for (int t = 0; t < steps; t++) {
    await_copies<0>();
    __syncthreads();
    if (warp_index() < ROLE_WARPS) run_gates(block, t);
    else run_sums(block, mover, t);
    mover.fetch_for_step(block, t + 1);

    dense<HIDDEN_TILES, HIDDEN_HELD>(
        weights.hidden, weights.hidden_bias, memory.rectified,
        [&](int group, int task, int at, float2 pair) { memory.hidden[group][task][at] = rectify(pair); });
    dense<OUTPUT_TILES, OUTPUT_HELD>(
        weights.output, weights.output_bias, memory.hidden,
        [&](int group, int task, int at, float2 pair) { ((float2*)memory.outputs[group][task])[at] = pair; });
    Step step(launch, first + (own_steps ? drawn_task() : 0), t);
    Dice dice = Dice::roll(launch, step.index, t, drawn_part() % B);
    __syncthreads();

    step.recent.push(draw_own(memory, dice));
    if (t >= own_steps) continue;
    embed(block, step.recent);
    step.finish<LANES_A_TASK>((const float*)vector_of(memory.outputs, drawn_task()), drawn_part());
  }
}
