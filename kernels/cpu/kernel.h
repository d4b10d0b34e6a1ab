// The CPU kernel's data. vocoder/cpu/kernel.py mirrors these structures, and Python owns all the memory behind them.
//
// Weights are shared and read-only. A slot's state belongs to the one task that names it. Each thread has its own
// scratch and its own tasks, so threads meet only when they are joined.
//
// Every sum is taken in one fixed order, however many rows share the pass over the weights. That is why chunks,
// batches and threads cannot change a stream's bits.
//
// The capital letters are the network's sizes, as in `Shape` of vocoder/model:
//   L layers, of K taps each        R residual channels    H gated channels    S skip channels
//   M hidden channels of the head   O outputs of a step    C conditioning channels, or 0 if it arrives projected
//   E samples that are embedded     A classes, or 0 for scalar samples         B samples of a step, one for each band
// U is a stage's `unfold`: the rows that it makes from each row of its input.
#pragma once

#include <stddef.h>
#include <stdint.h>

enum {
  PANEL = 64,       // outputs that a matrix keeps side by side; every vector that a product writes is padded to this
  WIDEST = 16,      // floats in the widest vector of any version
  GROUP = 16,       // the most streams that share a pass over the weights
  BLOCK = 48,       // the most rows (streams x steps) whose conditioning and past taps are computed together
  MAX_STAGES = 64,  // of a model, as in vocoder/model/limits.py
  MAX_TAPS = 16,    // of an interpolator, as in vocoder/backend/int8.py
  MAX_THREADS = 256,
};

typedef int64_t Int;

static inline Int round_up(Int count, Int unit) { return (count + unit - 1) & -unit; }  // `unit` is a power of two
static inline Int padded(Int count) { return round_up(count, PANEL); }
static inline Int least(Int a, Int b) { return a < b ? a : b; }
static inline Int most(Int a, Int b) { return a > b ? a : b; }
static inline Int within(Int value, Int low, Int high) { return most(low, least(value, high)); }

// A matrix's format. UNFUSED is float32 whose products are rounded before they are added, so that NumPy can repeat it.
enum { FLOAT32, FLOAT16, UNFUSED, INT8 };

typedef struct {
  const char *weights;  // [padded(outputs) / PANEL] panels, each [inputs][PANEL] floats or an IntegerPanel
  const float *bias;    // [padded(outputs)], or null
  Int outputs, inputs, format;
} Matrix;

typedef struct {
  float scales[PANEL];
  int32_t starts[PANEL];  // what each sum starts from, which cancels the version's `input_offset`
  int8_t weights[];       // [round_up(inputs, WIDEST) / 4][PANEL][4]
} IntegerPanel;

// A stage's kind, which sets the shape of its weights. Only a dense stage's weights can be other than float32.
enum {
  DENSE,    // [U][taps] matrices
  GROUPED,  // [U][taps][inputs of a group][outputs]
  SHARED,   // [U][taps]: each channel is filtered alone, and all alike
};
enum { NO_ACTIVATION, RELU, GELU };

typedef struct {
  Matrix matrix;  // `inputs` counts the channels of one group
  Int kind, unfold, taps, left, groups, replicate, activation, residual;
  double slope;
} Stage;

typedef struct {
  const Stage *stages;
  Int count;          // 0 if the conditioning arrives projected
  Int interpolates;   // whether the last stage is a linear SHARED one, which then runs after the projection
  Matrix projection;  // all the layers' conditioning matrices; its outputs are [L][padded(2H)]
} Conditioner;

typedef struct {
  Matrix past;  // the oldest tap's matrix, which those of the other K - 2 past taps follow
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
  Int embedding_tanh, int8;
  Int block;                                // rows (streams x steps) of a block, up to BLOCK
  Int conditioning, skip, outputs, recent;  // offsets into a slot's state; the E recent samples are NaN for none
} Network;

// A causal filter. Its `count - 1` latest inputs are kept at the offset `tail` of a slot's state.
typedef struct {
  const float *taps;  // from the oldest input's to the newest's; null if there is no filter
  Int count, tail;
} Filter;

typedef struct {
  const float *table;  // [A], or null
  Filter synthesis;    // [count][WIDEST]: see `join_bands`
  Filter mlsa;
  double mu, emphasis, gain;
  Int emphasised;  // the offset of a double in a slot's state: the de-emphasis's last output
} Decoder;

// `Levels`, `Envelope` and `Matcher` hold the constants of the classes of those names in vocoder/backend.
typedef struct {
  const float *slope, *intercept;  // [padded(bins)]
  Int bins, logarithm, power;
  double floor, lowest, highest;
} Levels;

typedef struct {
  Matrix filters;  // from a frame's magnitudes to its taps; with no weights if the model has no envelope
  Int centre, tail;
  double silence, bound;
} Envelope;

typedef struct {
  const int32_t *starts, *columns;  // a row's entries lie from its start to the next row's
  const float *weights;
} Sparse;

// See hartley.h.
typedef struct {
  const float *roots;     // [2][size]: the real and the imaginary parts of exp(-2 pi i n / size)
  const float *twiddles;  // [passes of radix 2][2][size / 2]
  const int32_t *places;  // [size]: where the passes leave each frequency
  Int size;
} Transform;

typedef struct {
  const float *taper, *fade;  // [length]; null without mel matching
  Sparse bands, spread;
  Transform transform;
  Int start, length, lag, delay, held;
  Int samples, mean;  // offsets into a slot's state: the `held` newest samples, and a double for their DC
  double dc_rate, epsilon, addend, most_gain;
} Matcher;

// The finisher is all that lies between the network's samples and the audio.
typedef struct {
  Decoder decoder;
  Levels levels;
  Envelope envelope;
  Matcher matcher;
  Int hop, priming;
} Finisher;

typedef struct {
  Network network;
  Finisher finisher;
} Program;

enum { AUDIBLE = 16, PRIMING = 32, LAST = 128 };

// vocoder/backend/interface.py explains the flags and the fields. Samples are int32 classes or float32 scalars.
typedef struct {
  float *state;
  const float *mel;
  const void *forced;
  const float *uniforms;
  void *samples;
  float *outputs, *audio;
  Int frames, offset, steps, flags, position, sample, speaker, audio_samples;
  uint64_t seed;
  double temperature;
  Int failed;  // set if an output was not finite
} Task;

// The kernel, compiled for one instruction set. `reads_float16` and `input_offset` tell Python how to pack the weights.
typedef struct {
  const char *name;
  int (*runs_here)(void);
  int reads_float16;  // whether its matrices may be float16
  int input_offset;   // what it adds to each int8 input, if its instructions need those unsigned
  Int (*scratch_floats)(const Program *program, Int streams, Int steps);
  // `tasks` are longest first, and no more or longer than `scratch` was sized for.
  void (*advance)(const Program *program, Task *const *tasks, Int count, float *scratch);
} Version;

extern const Version portable_version, avx2_version, avx512_version, neon_version;
extern const Version *const versions[];  // those of this build, fastest first, and then null

// Does the tasks, which are longest first. Each thread has `thread_floats` of the scratch.
void run_tasks(const Version *version, const Program *program, Task *tasks, Int count, Int threads, float *scratch,
               Int thread_floats);
