// One stage of the conditioner, for every stream of a launch.
//
// A thread owns WIDTH columns (each a step of the unfolding and an output channel) for TILE consecutive input steps.
// It adds its products in one fixed order, so a value does not depend on where the utterance was cut.
#pragma once
#include "launch.cuh"

enum StageActivation { NONE, RELU, GELU };

struct Stage {
  const Stream* streams;
  int* failed;
  const float* weight;  // [taps][inputs / groups][unfold * outputs]
  const float* bias;
  const float* input;  // [frame][rate][inputs], the streams' frames end to end
  void* output;        // the same for the next stage; from the last, Launch::conditioning
  int inputs, outputs, taps, left, unfold, groups, replicate, activation, residual;
  float slope;
  int rate;  // input steps a frame
  int span;  // the launch's in the last stage, 0 in the others
};

template <int WIDTH>
struct alignas(4 * WIDTH) Floats {
  float at[WIDTH];
};

template <int WIDTH>
DEVICE void convolve(const Stage& stage, const float* input, int length, int first, int column,
                     Floats<WIDTH> (&sums)[TILE]) {
  int columns = stage.unfold * stage.outputs, inputs = stage.inputs / stage.groups;
  const float* weight = stage.weight + column;
  input += column % stage.outputs / (stage.outputs / stage.groups) * inputs;
  for (int tap = 0; tap < stage.taps; tap++) {
    const Floats<WIDTH>* rows[TILE];
    bool inside[TILE];
#pragma unroll
    for (int i = 0; i < TILE; i++) {
      int step = first + i - stage.left + tap, nearest = min(max(step, 0), length - 1);
      rows[i] = (const Floats<WIDTH>*)(input + (size_t)nearest * stage.inputs);
      inside[i] = step == nearest || stage.replicate;
    }
#pragma unroll 2
    for (int j = 0; j < inputs / WIDTH; j++, weight += (size_t)WIDTH * columns) {
      Floats<WIDTH> weights[WIDTH];
#pragma unroll
      for (int v = 0; v < WIDTH; v++) weights[v] = *(const Floats<WIDTH>*)(weight + (size_t)v * columns);
#pragma unroll
      for (int i = 0; i < TILE; i++) {
        Floats<WIDTH> x = rows[i][j];
#pragma unroll
        for (int n = 0; n < WIDTH * WIDTH; n++)
          if (int v = n / WIDTH, c = n % WIDTH; inside[i])
            sums[i].at[c] = fmaf(weights[v].at[c], x.at[v], sums[i].at[c]);
      }
    }
  }
}

DEVICE float activate(const Stage& stage, float y) {
  if (stage.activation == GELU) return __fmul_rn(y / 2, 1 + tanhf(0.79788456f * y * fmaf(0.044715f * y, y, 1)));
  return stage.activation == RELU && y < 0 ? __fmul_rn(y, stage.slope) : y;
}

// blockIdx.y is the stream.
template <int WIDTH>
DEVICE void run_columns(const Stage& stage) {
  Stream stream = stage.streams[blockIdx.y];
  int columns = stage.unfold * stage.outputs, length = stream.frames * stage.rate;
  int wanted = stream.flags & PRIMING ? 1 : stream.steps;
  int begin = stage.span ? stream.offset / stage.unfold : 0;
  int end = stage.span ? (stream.offset + wanted - 1) / stage.unfold + 1 : length;
  u64 own = ((u64)blockIdx.x * STAGE_THREADS + threadIdx.x) * WIDTH;
  int column = own % (u32)columns, first = begin + own / (u32)columns * TILE, channel = column % stage.outputs;
  if (first >= end) return;

  size_t earlier_steps = (size_t)stream.first_frame * stage.rate;
  const float* input = stage.input + earlier_steps * stage.inputs;
  Floats<WIDTH> sums[TILE] = {}, bias = *(const Floats<WIDTH>*)(stage.bias + channel);
  convolve(stage, input, length, first, column, sums);

#pragma unroll
  for (int i = 0; i < TILE; i++) {
    if (first + i >= end) break;
    Floats<WIDTH> y;
#pragma unroll
    for (int c = 0; c < WIDTH; c++) {
      y.at[c] = activate(stage, sums[i].at[c] + bias.at[c]);
      if (stage.residual) y.at[c] += input[(size_t)(first + i) * stage.inputs + channel + c];
    }

    int t = (first + i) * stage.unfold + column / stage.outputs - stream.offset;
    if (!stage.span) {
      *(Floats<WIDTH>*)((float*)stage.output + (earlier_steps + first + i) * columns + column) = y;
    } else if (0 <= t && t < wanted) {
#pragma unroll
      for (int c = 0; c < WIDTH; c++) {
        Activation stored;
        assign(stored, y.at[c]);
        ((Activation*)stage.output)[((size_t)blockIdx.y * stage.span + t) * CONDITIONING + channel + c] = stored;
        if (!is_finite(to_float(stored))) stage.failed[blockIdx.y] = 1;
      }
    }
  }
}

extern "C" __global__ void __launch_bounds__(STAGE_THREADS) condition_1(const Stage stage) { run_columns<1>(stage); }

// For a stage whose groups' inputs and outputs come in fours. Sharing each load among four columns doubles its speed.
extern "C" __global__ void __launch_bounds__(STAGE_THREADS, 2) condition_4(const Stage stage) { run_columns<4>(stage); }
