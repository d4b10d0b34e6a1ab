// All that the check on a mel needs to know of a block of it.
#include <math.h>

#include "host.h"

enum { POOLED = 8, SAMPLED = 8 };  // as in vocoder/mel/bands.py and vocoder/intake/summary.py

// Values are taken in rows of so many, each with sums of its own. The compiler makes vectors of those, and no sum
// grows long enough to lose its precision.
enum { ROW = 256 };

static void add_values(Summary *summary, const float *values, int64_t count) {
  float least[ROW], most[ROW], total[ROW] = {0}, squares[ROW] = {0};
  const int width = count < ROW ? (int)count : ROW;
  for (int i = 0; i < width; i++) least[i] = most[i] = values[i];
  for (const float *row = values; row < values + count; row += ROW) {
    const int length = values + count - row < ROW ? (int)(values + count - row) : ROW;
    for (int i = 0; i < length; i++) {
      least[i] = row[i] < least[i] ? row[i] : least[i];
      most[i] = row[i] > most[i] ? row[i] : most[i];
      total[i] += row[i], squares[i] += row[i] * row[i];
    }
  }
  for (int i = 0; i < width; i++) {
    summary->least = least[i] < summary->least ? least[i] : summary->least;
    summary->most = most[i] > summary->most ? most[i] : summary->most;
    summary->total += total[i], summary->squares += squares[i];
  }
  if (isnan(summary->squares)) summary->least = summary->most = NAN;  // only a NaN's square is one
}

// It is inlined, so that the step which is 1 becomes a constant.
static inline __attribute__((always_inline)) void add_frames(Summary *summary, Block block, int64_t frame_step,
                                                             int64_t bin_step, const float *harmless, int64_t groups) {
  int has_zero = 0, is_loud = 0;
  for (int64_t frame = 0; frame < block.frames; frame++) has_zero |= block.values[frame * frame_step] == 0;
  for (int64_t group = 0; group < groups; group++) {
    const float *first = block.values + group * POOLED * bin_step, most = POOLED * harmless[group];
    for (int64_t frame = 0; frame < block.frames; frame++) {
      float sum = 0;
      for (int bin = 0; bin < POOLED; bin++) sum += first[frame * frame_step + bin * bin_step];
      is_loud |= sum > most;
    }
  }
  double steps = 0, sampled = 0;
  for (int64_t frame = 0; frame < block.frames; frame += SAMPLED, sampled++) {
    const float *values = block.values + frame * frame_step;
    float own = 0;
    for (int64_t bin = 1; bin < block.bins; bin++) own += fabsf(values[bin * bin_step] - values[(bin - 1) * bin_step]);
    steps += own;
  }
  summary->has_zero = has_zero, summary->is_loud = is_loud, summary->steps = steps * (double)block.frames / sampled;
}

Summary summarise(Block block, const float *harmless, int64_t groups) {
  Summary summary = {.least = INFINITY, .most = -INFINITY};
  add_values(&summary, block.values, block.frames * block.bins);
  if (block.is_frames_first) add_frames(&summary, block, block.bins, 1, harmless, groups);
  else add_frames(&summary, block, 1, block.frames, harmless, groups);
  return summary;
}
