// What the host and the kernels share. vocoder/cuda/storage.py mirrors these structures.
//
// config.h is written for each model, and holds nothing but numbers. Its L, K, R, H, S, M, O, C, E, A and B are those
// of vocoder.model.Shape, padded as the kernel needs. Padding is zeros, and produces zeros.
#pragma once
#include "ptx.cuh"
#include "config.h"

struct Half {
  unsigned short bits;
};

template <bool NARROW> struct Number {
  using Type = float;
};
template <> struct Number<true> {
  using Type = Half;
};
using Weight = Number<HALF_WEIGHTS>::Type;
using Activation = Number<HALF_ACTIVATIONS>::Type;  // of histories and conditioning; sums are always float

DEVICE float to_float(float value) { return value; }
DEVICE float to_float(Half value) { return unpack(value.bits).x; }
DEVICE float2 load_pair(const float* from) { return *(const float2*)from; }
DEVICE float2 load_pair(const Half* from) { return unpack(*(const u32*)from); }
DEVICE void assign(float& to, float value) { to = value; }
DEVICE void assign(Half& to, float value) { to.bits = pack(value, 0); }

// Values that are loaded or stored as one.
template <typename T, int N> struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Run {
  T at[N];
};

DEVICE bool is_finite(float value) { return fabsf(value) <= 3.4028234e38f; }
DEVICE float relu(float value) { return value < 0 ? 0 : value; }  // fmaxf would hide a NaN

DEVICE int lane_index() { return threadIdx.x % 32; }
DEVICE int warp_index() { return threadIdx.x / 32; }

template <typename T> DEVICE void copy_as_block(T* to, const T* from, int count) {
  for (int i = threadIdx.x; i < count; i += THREADS) to[i] = from[i];
}

// One utterance's state between launches. All zeros is the state before its first step.
struct Slot {
  u32 recent[24];  // the last E samples, oldest first, each XORed with its START sample
  u32 sample[8];   // the last step's
  float emphasis, dc, unused[2];
  // The last step's values. The general kernel works in these; the others write only what dumps show.
  float conditioning[CONDITIONING];
  float input[L][R];
  float gated[L][H];
  float skip[S];
  float rectified[S], hidden[M];
  float outputs[O];
  float unjoined[SYNTHESIS_ROOM], unshaped[SHAPER_ROOM], unenveloped[ENVELOPE_ROOM];  // each filter's newest inputs
  float unmatched[MATCHER_ROOM];  // sample t is at t modulo the size
  // Layer l has (K - 1) * DILATIONS[l] rows, from HISTORY_STARTS[l]. They are aligned because a row that straddled two
  // cache lines would cost more traffic.
  alignas(128) Activation history[HISTORY_ROWS][R];
};
static_assert(sizeof(Slot) == SLOT_BYTES, "the host lays a slot out differently");

enum Flag { FORCED = 1, GIVEN_UNIFORMS = 2, KEEPS_OUTPUTS = 8, AUDIBLE = 16, PRIMING = 32, FIRST = 64, LAST = 128 };

// Some steps of one utterance: TASK, in vocoder/backend/interface.py. The kernels number a launch's tasks from 0.
struct alignas(16) Task {
  u64 position;  // steps taken before this launch, priming included
  u64 sample;    // the number of its first sample
  u64 seed;
  int slot, steps;
  float temperature;
  int speaker;
  int flags;
  int first_frame, frames;         // its part of the launch's mel
  int offset;                      // of its first step, among the conditioner's outputs for those frames
  int first_audio, audio_samples;  // its part of the launch's audio
};

struct Weights {
  const Weight* embedding;  // [E][A or 1][R]
  const float* embedding_bias;
  const Weight* taps;          // [L][K] of 2H x R
  const Weight* condition;     // [L] of 2H x C
  const float* gate_bias;      // [L][2H]
  const float* speaker_bias;   // [L][SPEAKERS][2H]
  const Weight* residual;      // [L] of R x H
  const float* residual_bias;  // [L][R]
  const Weight* skip;          // [L] of S x H
  const float* skip_bias;      // [L][S]
  const Weight* hidden;        // M x S
  const float* hidden_bias;
  const Weight* output;  // O x M
  const float* output_bias;
  const Weight* folded;      // [L] of 2H x H: layer l's newest tap times layer l - 1's residual
  const float* folded_bias;  // [L][2H]: the same tap times that residual's bias
};

struct Launch {
  Weights weights;
  Slot* slots;
  const Task* tasks;
  const Activation* conditioning;  // [task][span][CONDITIONING]
  const float* uniforms;           // [task][span][B][DRAWS]
  u32* samples;                    // [task][span][B] classes or floats; holds the forced ones on entry
  float* outputs;                  // [span][OUTPUTS] of the one task that KEEPS_OUTPUTS
  int* expired;                    // set by a block that gives up waiting for another
  int* failed;                     // [task]: set where a value was not finite
  void* mailboxes;
  u64 patience;  // nanoseconds that a block waits for another
  int count;     // of tasks
  int span;      // the most steps that any has
  u32 epoch;     // steps of all earlier launches, plus one: tells a fresh message from a stale one
  int per_ring;  // tasks of each ring but the last

  DEVICE size_t step_index(int task, int t) const { return (size_t)task * span + t; }
  DEVICE size_t sample_index(int task, int t, int band) const { return step_index(task, t) * B + band; }

  DEVICE const Activation* conditioning_at(int task, int t, int flags) const {
    return conditioning + step_index(task, flags & PRIMING ? 0 : t) * CONDITIONING;
  }

  DEVICE const Activation* conditioning_at(int task, int t) const {
    return conditioning_at(task, t, __ldg(&tasks[task].flags));
  }
};

// One layer's history in one slot, at one step.
struct History {
  Activation (*rows)[R];
  int dilation, now;

  DEVICE History(Slot& slot, u64 position, int layer)
      : rows(slot.history + HISTORY_STARTS[layer]),
        dilation(DILATIONS[layer]),
        now(K == 1 ? 0 : HISTORIES_ARE_POWERS_OF_2 ? position & (size() - 1) : position % (u32)size()) {}

  DEVICE int size() const { return (K - 1) * dilation; }

  // What tap k < K - 1 sees. The step's own input then replaces tap 0's.
  DEVICE Activation* tap(int k, int steps_ahead = 0) const {
    int row = now + steps_ahead + k * dilation;
    return rows[row < size() ? row : row - size()];
  }
};
