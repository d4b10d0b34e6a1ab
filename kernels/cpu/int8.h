// The float arithmetic between integer products. It follows vocoder/backend/int8.py operation for operation, with no
// fused multiply-add: one bit's difference here could round an input the other way, and that would spread.
#pragma once

#include "functions.h"

// A vector as an integer product reads it.
typedef struct {
  float scale;  // what 1 stands for; the largest magnitude is 127
  uint8_t bytes[];
} Quantised;

INLINE Int quantised_floats(Int count) { return 1 + round_up(count, WIDEST) / 4; }

// Magnitudes are compared as integers, because among those a NaN is the largest, and so it is not lost.
INLINE Ints magnitude(Vector v) { return (Ints)v & 0x7FFFFFFF; }

INLINE void quantise(const float *x, Int count, Quantised *to) {
  const Int whole = count & -LANES;
  const Vector rest = whole < count ? load_first(x + whole, count - whole) : splat(0);
  Ints peaks = magnitude(rest);
  for (Int i = 0; i < whole; i += LANES) peaks = larger(peaks, magnitude(load(x + i)));
  const Vector peak = (Vector)spread_largest(peaks), factor = 127 / at_least(peak, 1e-30f);
  const float rounder = 0x1.8p23f + INPUT_OFFSET;  // leaves the nearest whole number in the lowest byte
  for (Int i = 0; i < whole; i += LANES) store_bytes(to->bytes + i, (Ints)(load(x + i) * factor + rounder));
  if (whole < count) store_bytes(to->bytes + whole, (Ints)(rest * factor + rounder));
  // The difference turns an infinite peak into NaN. A gate would saturate on infinity, and so hide the overflow.
  to->scale = peak[0] * (1.f / 127) + (peak[0] - peak[0]);
}

typedef struct {
  Vector numerator, denominator;
} Fraction;

// The division is left to the caller, so that a gate needs only one.
INLINE Fraction tanh_fraction(Vector x) {
  x = clamp(x, 5.2f);
  const Vector square = x * x;
  return (Fraction){((square * 0.051596763f + 8.0573f) * square + 79.103285f) * x,
                    (square + 34.399632f) * square + 79.103285f};
}

INLINE Vector int8_tanh(Vector x) {
  const Fraction t = tanh_fraction(x);
  return t.numerator / t.denominator;
}

// tanh(a) * sigmoid(b), where sigmoid(b) = (1 + tanh(b / 2)) / 2.
INLINE Vector int8_gate(Vector a, Vector b) {
  const Fraction t = tanh_fraction(a), s = tanh_fraction(b * 0.5f);
  return t.numerator * (s.denominator + s.numerator) / (t.denominator * (s.denominator + s.denominator));
}

INLINE Vector int8_gelu(Vector x) { return x * 0.5f * (int8_tanh((x * x * 0.035677408f + 0.79788456f) * x) + 1); }
