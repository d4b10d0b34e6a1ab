// Causal filters, which make a vector of consecutive outputs at a time.
#pragma once

#include "vector.h"

// A filter keeps the sums of so many outputs in registers. So it may read and write as many past the signal's end.
enum { RUN = 8 * LANES };

enum { PHASES = 8 };  // the most bands that a network has

// y[i] = the sum of taps[k] * x[i + k]. If they are `phased`, each tap is a row of weights that repeats every PHASES.
INLINE void correlate(const float *taps, Int count, int phased, const float *x, float *y, Int length) {
  for (Int i = 0; i < length; i += RUN) {
    Vector sums[RUN / LANES] = {0};
    for (Int k = 0; k < count; k++) {
      UNROLLED for (int v = 0; v < RUN / LANES; v++) {
        const Vector tap = phased ? load(taps + k * WIDEST + v * LANES % PHASES) : splat(taps[k]);
        sums[v] = multiply_add(tap, load(x + i + k + v * LANES), sums[v]);
      }
    }
    UNROLLED for (int v = 0; v < RUN / LANES; v++) store(y + i + v * LANES, sums[v]);
  }
}

// Lays a stream's `kept` latest values and its new ones end to end in `joined`, and keeps the latest of them all.
static void join_tail(float *tail, Int kept, const float *signal, Int length, float *joined) {
  copy(joined, tail, kept);
  copy(joined + kept, signal, length);
  clear(joined + kept + length, RUN + WIDEST);
  copy(tail, joined + length, kept);
}

// A recursive filter's sum is a double, which these keep among a slot's floats.
INLINE double load_double(const float *from) {
  double value;
  memcpy(&value, from, sizeof value);
  return value;
}

INLINE void store_double(float *to, double value) { memcpy(to, &value, sizeof value); }
