// For a model with no conditioner: copies each task's projected conditioning, from wherever and however it lies on
// the device, into Launch::conditioning.
//
// A thread takes one value for TILE consecutive steps. PyTorch's layout has time last, so it uses all of each sector
// that it reads, and a warp's stores are consecutive.
#pragma once
#include "launch.cuh"

enum Kind { FLOAT32, FLOAT16, BFLOAT16, FLOAT64 };

// [steps][LAYERS][2 * GATED]
struct Source {
  const char* address;
  long long step, layer, channel;  // strides, in bytes
  long long kind;

  DEVICE float at(int t, int column) const {
    const char* value = address + t * step + column / (2 * GATED) * layer + column % (2 * GATED) * channel;
    if (kind == FLOAT32) return *(const float*)value;
    if (kind == FLOAT64) return *(const double*)value;
    return kind == FLOAT16 ? to_float(*(const Half*)value) : __uint_as_float((u32)((const Half*)value)->bits << 16);
  }
};

struct Gather {
  const Task* tasks;
  int* failed;
  const Source* sources;
  Activation* conditioning;
  int span;
};

#ifdef USES_gather
// blockIdx.y is the task.
extern "C" __global__ void __launch_bounds__(SIDE_THREADS) gather(const Gather gather) {
  constexpr int COLUMNS = LAYERS * 2 * GATED;
  Task task = gather.tasks[blockIdx.y];
  Source source = gather.sources[blockIdx.y];
  int own = blockIdx.x * SIDE_THREADS + threadIdx.x, column = own % COLUMNS, first = own / COLUMNS * TILE;
  int wanted = task.flags & PRIMING ? 1 : task.steps;
  float values[TILE];
#pragma unroll
  for (int i = 0; i < TILE; i++) values[i] = first + i < wanted ? source.at(task.offset + first + i, column) : 0;
#pragma unroll
  for (int i = 0; i < TILE; i++) {
    Activation stored;
    assign(stored, values[i]);
    if (!is_finite(to_float(stored))) gather.failed[blockIdx.y] = 1;
    if (first + i < wanted)
      gather.conditioning[((size_t)blockIdx.y * gather.span + first + i) * CONDITIONING + column] = stored;
  }
}
#endif
