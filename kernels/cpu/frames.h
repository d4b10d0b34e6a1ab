// What a task's mel says about its audio, as vocoder/backend/frames.py defines it.
#pragma once

#include "functions.h"

// A task's part of its utterance's signal.
typedef struct {
  const Task *task;
  float *signal;
  Int first, length;  // in samples
  Int origin;         // the utterance's frame with which the task's mel begins
} Stretch;

INLINE Int floor_divide(Int a, Int b) { return a / b - (a % b < 0); }

INLINE Vector clip_level(const Levels *levels, Vector logs) {
  return at_most(at_least(logs, (float)levels->lowest), (float)levels->highest);
}

// Writes the natural logarithms of one frame's bands, padded. A frame beyond the mel repeats the nearest one.
static void read_levels(const Levels *levels, const Stretch *stretch, Int frame, float *logs) {
  const Task *task = stretch->task;
  const float *values = task->mel + within(frame - stretch->origin, 0, task->frames - 1) * levels->bins;
  for (Int i = 0; i < levels->bins; i += LANES) {
    Vector v = load_first(values + i, levels->bins - i) * load(levels->slope + i) + load(levels->intercept + i);
    if (!levels->logarithm) v = logarithm(at_least(v, (float)levels->floor));
    store(logs + i, clip_level(levels, v));
  }
}
