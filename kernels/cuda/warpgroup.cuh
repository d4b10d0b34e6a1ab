// What the warpgroup kernel's parts share: its memory, and who holds which values. warpgroup.cu explains the whole.
//
// The 64 tasks are the rows of every product. Thread i of a warpgroup has two of them, 16 * (i / 32) + i % 32 / 4 and
// the one 8 later, and a quarter of their channels. The host orders the matrices so that of each 32 channels that
// quarter is the 8 from 8 * (i % 4) on: one 16-byte run in float16. A product's result, rounded, is then already laid
// out as the next one's input.
#pragma once
#include "layer.cuh"
#include "packets.cuh"
#include "sampling.cuh"

constexpr int TASKS = 64, OLDER = K - 1, RUN = 8;
constexpr int MIXTURE_PITCH = OUTPUTS | 1;  // odd, so that the tasks' outputs lie in different banks
constexpr int CONDITION_PACKETS = (C + PACKET_COLUMNS - 1) / PACKET_COLUMNS, EARLY_PACKETS = OLDER + CONDITION_PACKETS;
constexpr int SKIP_PACKETS = S / PACKET_ROWS, HEAD_PACKETS = (M * S + O * M) / PACKET_SIZE;
static_assert(R == 64 && H == 64, "a layer's matrices must each be one packet");
static_assert(S % 128 == 0 && M % 128 == 0 && O % 128 == 0 && C % 16 == 0 && C, "products must be whole");
static_assert(PLACES >= EARLY_PACKETS + 2, "the gates hold a layer's early packets while they wait for another");

// Which of a thread's sums is value i of its run `run`, for one of its tasks.
constexpr int sum_index(int which, int run, int i) { return 16 * run + i / 2 * 4 + 2 * which + i % 2; }

DEVICE int own_thread() { return threadIdx.x % WARPGROUP; }
DEVICE int own_task(int which) { return own_thread() / 32 * 16 + lane_index() / 4 + 8 * which; }
DEVICE int run_start(int run) { return 32 * run + threadIdx.x % 4 * RUN; }  // its first channel

// Calls take(sum, value) with each of a thread's sums and the vector's value for its channel.
template <int N, typename Take> DEVICE void each_with(float (&sums)[N], const float* vector, Take take) {
#pragma unroll
  for (int run = 0; run < N / 16; run++) {
    auto values = *(const Run<float, RUN>*)(vector + run_start(run));
#pragma unroll
    for (int i = 0; i < 2 * RUN; i++) take(sums[sum_index(i / RUN, run, i % RUN)], values.at[i % RUN]);
  }
}

struct Memory {
  Packets packets;
  uint4 conditioning[C / 8][TASKS];
  // A thread hands these to itself, or to the thread of the same number in the other warpgroup.
  uint4 older[2][OLDER ? OLDER : 1][4][WARPGROUP], h[2][4][WARPGROUP];  // by the layer's parity, and in turn
  float gate_bias[L][2 * H], residual_bias[L][R], skip_bias[S], hidden_bias[M], output_bias[O];
  float mixtures[SAMPLER == SOFTMAX ? 1 : TASKS * MIXTURE_PITCH];  // the head's outputs, for whichever thread draws
  Recent recent[TASKS];
  u64 h_written[2], h_read[2], drawn;
};
static_assert(sizeof(Memory) <= SHARED_BYTES, "the plan is short of room");

// A block's tasks. One whose steps are done keeps its row, and nothing that is computed there is stored.
struct Block {
  const Launch& launch;
  Memory& memory;
  int first, count;

  DEVICE int steps_of(int task) const { return task < count ? __ldg(&launch.tasks[first + task].steps) : 0; }
  DEVICE int index_of(int task) const { return task < count ? first + task : 0; }
  DEVICE Slot& slot_of(int task) const { return launch.slots[__ldg(&launch.tasks[index_of(task)].slot)]; }
};
