// The host's work on many small arrays, which would take NumPy many calls. Each is explained in its Python caller.
#pragma once

#include <stdint.h>

typedef struct {
  int64_t to, from, size;
} Run;

// Copies runs that come to so many bytes, on up to so many cores. See vocoder/backend/copies.py.
void copy_runs(const Run *runs, int64_t bytes, int64_t cores);

// Fades `earlier` into `later`, in place, where the two versions differ least for their loudness.
void make_seam(float *earlier, const float *later, int length);

// `Summary`, in vocoder/intake/summary.py.
typedef struct {
  double least, most, total, squares, steps;
  int has_zero, is_loud;
} Summary;

// Frames of a mel. They lie one after another, or else their bins do.
typedef struct {
  const float *values;
  int64_t frames, bins;
  int is_frames_first;
} Block;

Summary summarise(Block block, const float *harmless, int64_t groups);

int is_within_full_scale(const float *audio, int64_t count);
void make_pcm(int16_t *pcm, const float *audio, int64_t count);
