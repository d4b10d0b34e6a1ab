// The warpgroup that sums the skip products, a layer behind the gates, and then runs the head and draws the samples.
// All of that stays in its registers, but for a mixture's outputs.
#pragma once
#include "warpgroup.cuh"

// The last matrix is ordered so that a thread has a quarter of each task's outputs, all consecutive.
constexpr int EACH = O / 4;
DEVICE int first_output() { return threadIdx.x % 4 * EACH; }

struct Outputs {
  float sums[O / PACKET_ROWS][64];

  DEVICE float& at(int which, int i) { return sums[i / 32][i % 32 / 2 * 4 + 2 * which + i % 2]; }

  template <typename T, typename Join> DEVICE static T across_quad(T value, Join join) {
    value = join(value, __shfl_xor_sync(~0u, value, 1));
    return join(value, __shfl_xor_sync(~0u, value, 2));
  }

  // `draw_class` in sampling.cuh, for four threads.
  DEVICE int draw_class(int which, Dice dice) {
    constexpr int N = OUTPUTS;
    constexpr int RUNS = ((N < EACH ? N : EACH) + RUN - 1) / RUN;
    auto logit = [&](int i) { return N == O || first_output() + i < N ? at(which, i) : -3e38f; };
    float top = -3e38f, through[RUNS], own = 0;
#pragma unroll
    for (int i = 0; i < RUNS * RUN; i++) top = fmaxf(top, logit(i));
    top = across_quad(top, [](float a, float b) { return fmaxf(a, b); });
    auto weight = [&](float logit) {
      float relative = fast_exp2((logit - top) * dice.sharpness);
      return PROBABILITY_FLOOR > 0 && relative < PROBABILITY_FLOOR ? 0 : relative;
    };
#pragma unroll
    for (int i = 0; i < RUNS * RUN; i++) through[i / RUN] = own += weight(logit(i));
    float neighbour = __shfl_xor_sync(~0u, own, 1), other_pair = __shfl_xor_sync(~0u, own + neighbour, 2);
    int thread = settled(threadIdx.x);
    float before = (thread & 1 ? neighbour : 0) + (thread & 2 ? other_pair : 0);
    float threshold = fmaxf(fmaf(dice.uniform, own + neighbour + other_pair, -before), 0);

    // There are no registers for every cumulative sum, so those of the run that holds the choice are found again.
    int choice = 0;
    float sum = 0, logits[RUN];
#pragma unroll
    for (int i = 0; i < RUNS * RUN; i++)
      if (int run = i / RUN; !run) logits[i] = logit(i);
      else if (through[run - 1] <= threshold) choice = run * RUN, sum = through[run - 1], logits[i % RUN] = logit(i);
#pragma unroll
    for (int i = 0; i < RUN; i++) choice += (sum += weight(logits[i])) <= threshold;
    choice = choice < RUNS * RUN ? min(first_output() + choice, N - 1) : N - 1;
    return across_quad(choice, [](int a, int b) { return min(a, b); });
  }

  DEVICE void store(int which, float* to) {
#pragma unroll
    for (int i = 0; i < EACH; i++)
      if (first_output() + i < OUTPUTS) to[first_output() + i] = at(which, i);
  }

  DEVICE bool are_finite(int which) {
    float zeros[4] = {};
#pragma unroll
    for (int i = 0; i < EACH; i++) zeros[i % 4] = fmaf(at(which, i), 0, zeros[i % 4]);
    return zeros[0] + zeros[1] + zeros[2] + zeros[3] == 0;
  }
};

struct SumsAndHead {
  const Block& block;
  const Launch& launch = block.launch;
  Memory& memory = block.memory;
  Receiver<SUMS> weights = {memory.packets};
  u32 taken = 0;  // vectors h so far

  template <int TILES> DEVICE static void pin_all(float (&sums)[TILES][64]) {
#pragma unroll
    for (int tile = 0; tile < TILES; tile++) pin(sums[tile]);
  }

  // The next matrix times x. Each packet is released as soon as the one after it has been started.
  template <int TILES, int CHUNKS>
  DEVICE void multiply(float (&sums)[TILES][64], const Channels (&x)[CHUNKS], bool adds = false) {
    int earlier = 0;
    pin_all(sums);
#pragma unroll
    for (int i = 0; i < TILES * CHUNKS; i++) {
      int packet = weights.multiply(sums[i / CHUNKS], x[i % CHUNKS], adds || i % CHUNKS);
      if (i) await_products<1>(), weights.release(earlier);
      earlier = packet;
    }
    await_products<0>(), pin_all(sums);
    weights.release(earlier);
  }

  template <int TILES> DEVICE static void add_to_all(float (&sums)[TILES][64], const float* bias) {
#pragma unroll
    for (int tile = 0; tile < TILES; tile++)
      each_with(sums[tile], bias + tile * PACKET_ROWS, [](float& sum, float value) { sum += value; });
  }

  template <int TILES> DEVICE static void rectify_all(Channels (&to)[2 * TILES], const float (&sums)[TILES][64]) {
#pragma unroll
    for (int n = 0; n < 8 * TILES; n++) {
      const float* chunk = sums[n / 8] + n / 4 % 2 * 32;
      to[n / 4].set_part(n % 4, [&](int i) { return rectify({chunk[i], chunk[i + 1]}); });
    }
  }

  DEVICE void sum_skips(float (&sums)[SKIP_PACKETS][64]) {
    add_to_all(sums, memory.skip_bias);
    weights.pass(EARLY_PACKETS);
#pragma unroll 1
    for (int layer = 0; layer < L; layer++, taken++) {
      Channels h[1];
      await_phase(memory.h_written + taken % 2, taken / 2 % 2);
#pragma unroll
      for (int part = 0; part < 4; part++) h[0].parts[part] = memory.h[taken % 2][part][own_thread()];
      arrive_as_warp(memory.h_read + taken % 2);
      weights.pass(1);
      if (layer + 1 < L) weights.pass(EARLY_PACKETS + 1);
      multiply(sums, h, true);
    }
  }

  // Writes the last step's values to the slot, where dumps read them.
  DEVICE void keep(float (&skip)[SKIP_PACKETS][64], int which, int t) {
    Slot& slot = block.slot_of(own_task(which));
#pragma unroll
    for (int i = 0; i < S / 4; i++)
      slot.skip[run_start(i / RUN) + i % RUN] = skip[i / 32][sum_index(which, i % 32 / RUN, i % RUN)];
#pragma unroll 1
    for (int i = threadIdx.x % 4; i < C; i += 4)
      slot.conditioning[i] = to_float(launch.conditioning_at(block.first + own_task(which), t)[i]);
  }

  // Threads 0 and 2 of a quad draw for its first task, and the others for its second. Each has every other band.
  static constexpr int OWN_BANDS = (B + 1) / 2;
  DEVICE static int drawn_task() { return settled(own_task(threadIdx.x % 2)); }
  DEVICE static int own_band(int i) { return (threadIdx.x % 4 / 2 + 2 * i) % B; }
  DEVICE static bool keeps_task() { return threadIdx.x % 4 < 2; }

  DEVICE Samples draw(Outputs& outputs, const Dice (&dice)[OWN_BANDS]) {
    int quad = settled(threadIdx.x) % 32 / 4 * 4;
    if constexpr (SAMPLER == SOFTMAX) {
      u32 first = outputs.draw_class(0, dice[0].of_lane(quad));
      u32 second = outputs.draw_class(1, dice[0].of_lane(quad + 1));
      return {dice[0].unless_forced(threadIdx.x % 2 ? second : first)};
    } else {
#pragma unroll
      for (int which = 0; which < 2; which++) outputs.store(which, memory.mixtures + own_task(which) * MIXTURE_PITCH);
      __syncwarp();
      const float* mixtures = memory.mixtures + drawn_task() * MIXTURE_PITCH;
      u32 own[OWN_BANDS];
#pragma unroll
      for (int i = 0; i < OWN_BANDS; i++) own[i] = dice[i].unless_forced(draw_scalar(mixtures, own_band(i), dice[i]));
      Samples samples;
#pragma unroll
      for (int band = 0; band < B; band++)
        samples.at[band] = __shfl_sync(~0u, own[band / 2], quad + threadIdx.x % 2 + band % 2 * 2);
      return samples;
    }
  }

  DEVICE void run() {
    if (int own = drawn_task(); keeps_task()) memory.recent[own] = Recent(block.slot_of(own));
    arrive_as_warp(&memory.drawn);
    for (int t = 0; t < launch.span; t++) {
      Dice dice[OWN_BANDS];
#pragma unroll
      for (int i = 0; i < OWN_BANDS; i++) dice[i] = Dice::roll(launch, block.index_of(drawn_task()), t, own_band(i));
      float skip[SKIP_PACKETS][64] = {}, hidden[M / PACKET_ROWS][64];
      Channels rectified[S / 64], activated[M / 64];
      Outputs outputs;
      sum_skips(skip);
#pragma unroll
      for (int which = 0; which < 2; which++)
        if (t == block.steps_of(own_task(which)) - 1) keep(skip, which, t);
      // The biases come after the products. Before, they would hold registers that the last result still needs.
      rectify_all(rectified, skip);
      multiply(hidden, rectified), add_to_all(hidden, memory.hidden_bias);
      rectify_all(activated, hidden);
      multiply(outputs.sums, activated);
#pragma unroll
      for (int i = 0; i < 2 * EACH; i++) outputs.at(i % 2, i / 2) += memory.output_bias[first_output() + i / 2];

      Samples samples = draw(outputs, dice);
      int own = drawn_task();
      if (keeps_task()) memory.recent[own].push(samples);
      arrive_as_warp(&memory.drawn);

      if (keeps_task() && t < block.steps_of(own)) {
        Step step(launch, block.first + own, t);
        step.recent.push(samples);
        step.store();
      }
#pragma unroll
      for (int which = 0; which < 2; which++) {
        int task = settled(own_task(which)), left = block.steps_of(task) - t;
        if (left <= 0) continue;
        if (!outputs.are_finite(which)) launch.failed[block.first + task] = 1;
        if (left == 1) outputs.store(which, block.slot_of(task).outputs);
        if (__ldg(&launch.tasks[block.first + task].flags) & KEEPS_OUTPUTS)
          outputs.store(which, launch.outputs + (size_t)t * OUTPUTS);
      }
    }
  }
};
