// One stage of the conditioner, for every stream of a launch.
//
// A thread owns one column (a step of the unfolding and an output channel) for TILE consecutive input steps. It adds
// its products in one fixed order, so a value does not depend on where the utterance was cut.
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

// Reads the input WIDTH values at a time.
template <int WIDTH>
DEVICE void convolve(const Stage& stage, const float* input, int length, int first, int column, float (&sums)[TILE]) {
  struct alignas(4 * WIDTH) Values {
    float at[WIDTH];
  };
  int columns = stage.unfold * stage.outputs, width = stage.inputs / stage.groups;
  const float* weight = stage.weight + column;
  input += column % stage.outputs / (stage.outputs / stage.groups) * width;
  for (int tap = 0; tap < stage.taps; tap++) {
    const Values* rows[TILE];
    bool inside[TILE];
#pragma unroll
    for (int i = 0; i < TILE; i++) {
      int step = first + i - stage.left + tap, nearest = min(max(step, 0), length - 1);
      rows[i] = (const Values*)(input + (size_t)nearest * stage.inputs);
      inside[i] = step == nearest || stage.replicate;
    }
#pragma unroll 2
    for (int j = 0; j < width / WIDTH; j++, weight += (size_t)WIDTH * columns) {
      float weights[WIDTH];
#pragma unroll
      for (int v = 0; v < WIDTH; v++) weights[v] = __ldg(weight + (size_t)v * columns);
#pragma unroll
      for (int i = 0; i < TILE; i++) {
        Values x = rows[i][j];
#pragma unroll
        for (int v = 0; v < WIDTH; v++)
          if (inside[i]) sums[i] = fmaf(weights[v], x.at[v], sums[i]);
      }
    }
  }
}

// blockIdx.y is the stream.
extern "C" __global__ void __launch_bounds__(STAGE_THREADS) condition(const Stage stage) {
  Stream stream = stage.streams[blockIdx.y];
  int columns = stage.unfold * stage.outputs, length = stream.frames * stage.rate;
  int wanted = stream.flags & PRIMING ? 1 : stream.steps;
  int begin = stage.span ? stream.offset / stage.unfold : 0;
  int end = stage.span ? (stream.offset + wanted - 1) / stage.unfold + 1 : length;
  u64 thread = (u64)blockIdx.x * STAGE_THREADS + threadIdx.x;
  int column = thread % (u32)columns, first = begin + thread / (u32)columns * TILE, channel = column % stage.outputs;
  if (first >= end) return;

  size_t earlier_steps = (size_t)stream.first_frame * stage.rate;
  const float* input = stage.input + earlier_steps * stage.inputs;
  float sums[TILE] = {};
  if (stage.inputs / stage.groups % 4 == 0) convolve<4>(stage, input, length, first, column, sums);
  else convolve<1>(stage, input, length, first, column, sums);

  float bias = stage.bias[channel];
#pragma unroll
  for (int i = 0; i < TILE; i++) {
    if (first + i >= end) break;
    float y = sums[i] + bias;
    if (stage.activation == RELU && y < 0) y = __fmul_rn(y, stage.slope);
    if (stage.activation == GELU) y = __fmul_rn(y / 2, 1 + tanhf(0.79788456f * y * fmaf(0.044715f * y, y, 1)));
    if (stage.residual) y += input[(size_t)(first + i) * stage.inputs + channel];

    int t = (first + i) * stage.unfold + column / stage.outputs - stream.offset;
    if (!stage.span) {
      ((float*)stage.output)[(earlier_steps + first + i) * columns + column] = y;
    } else if (0 <= t && t < wanted) {
      Activation stored;
      assign(stored, y);
      ((Activation*)stage.output)[((size_t)blockIdx.y * stage.span + t) * CONDITIONING + channel] = stored;
      if (!is_finite(to_float(stored))) stage.failed[blockIdx.y] = 1;
    }
  }
}
