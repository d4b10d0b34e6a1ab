// The CPU kernel's data. vocoder/cpu/kernel.py mirrors these structures, and Python owns all the memory behind them.
//
// Weights are shared and read-only. A slot's state belongs to the one task that names it. Each thread has its own
// scratch and its own tasks, so threads meet only when they are joined (but see partner.h).
//
// Every output of a product is one chain of multiply-adds in the order of its inputs, however many rows share the
// pass over the weights. That is why chunks, batches and threads cannot change a stream's bits.
#pragma once

#include <stddef.h>
#include <stdint.h>

enum {
  PANEL = 64,  // outputs that a matrix keeps side by side; every vector that a product writes is padded to this
  GROUP = 16,  // the most streams that share a pass over the weights
  BLOCK = 48,  // rows (streams x steps) whose conditioning and past taps are computed together
  MAX_STAGES = 64,  // of a model, as in vocoder/model/limits.py
};

typedef int64_t Int;

static inline Int padded(Int count) { return (count + PANEL - 1) / PANEL * PANEL; }
static inline Int least(Int a, Int b) { return a < b ? a : b; }
static inline Int most(Int a, Int b) { return a > b ? a : b; }

typedef struct {
  const char *weights;  // [padded(outputs) / PANEL][inputs][PANEL]
  const float *bias;    // [padded(outputs)], or null
  Int outputs, inputs;
  Int itemsize;  // 2 for float16, 4 for float32
} Matrix;

// What a stage's weights hold. Only a dense stage's can be float16.
enum {
  DENSE,    // [U][taps] matrices
  GROUPED,  // [U][taps][inputs of a group][outputs]
  SHARED,   // [U][taps]: each channel is filtered alone, and all alike
};
enum { NO_ACTIVATION, RELU, GELU };

typedef struct {
  Matrix matrix;  // its inputs are one group's
  Int kind, unfold, taps, left, groups, replicate, activation, residual;
  double slope;
} Stage;

typedef struct {
  // The model's stages and the layers' conditioning matrices, which make one more. The last stage gives each layer's
  // gate, biased: [L][padded(2H)]. There are none if the conditioning arrives projected.
  const Stage *stages;
  Int count;
  // If the model's last stage is SHARED it commutes with those matrices, which then run before it, at its inputs'
  // rate. This is that stage at its own width, to report the conditioning vector with; otherwise null.
  const Stage *commuted;
} Conditioner;

typedef struct {
  Matrix past;  // the oldest of K - 1 matrices
  Matrix newest, residual, skip;
  Int dilation;
  Int history, input, gated;  // offsets into a slot's state; step t is in the history's row t % rows
} Layer;

enum { SOFTMAX, LOGISTIC, GAUSSIAN };

typedef struct {
  Int kind, draws;
  double probability_floor, log_scale_floor, low, high;
} Sampler;

typedef struct {
  Int L, K, R, H, S, M, O, C, E, A, B;
  const float *embedding;       // [E][A or 1][R]
  const float *embedding_bias;  // [R]
  const float *gate_bias;       // [L][padded(2H)]
  const float *speaker_bias;    // [speakers][L][padded(2H)], or null
  const Layer *layers;
  Matrix hidden, output;
  Sampler sampler;
  Conditioner conditioner;
  double residual_scale;
  Int embedding_tanh;
  Int conditioning, skip, outputs, recent;  // offsets into a slot's state; the E recent samples are NaN for none
  Int window;                               // the most steps in a task
} Network;

// As in vocoder/engine/backend.py. Samples are int32 classes or float32 scalars.
typedef struct {
  float *state;
  const float *mel;
  const void *forced;
  const float *uniforms;
  void *samples;
  float *outputs;
  Int frames, offset, steps, priming, position, sample, speaker;
  uint64_t seed;
  double temperature;
  Int failed;  // set if an output was not finite
} Task;

// What a thread calls, compiled once for each instruction set.
typedef struct {
  int halves;  // whether it reads float16 matrices
  Int (*scratch_floats)(const Network *network, Int streams);
  // `tasks` are longest first, and no more than `scratch` was sized for.
  void (*advance)(const Network *network, Task *const *tasks, Int count, int spare_core, float *scratch);
} Routines;

extern const Routines portable_routines, avx2_routines;
