// Functions of a vector of floats, each to within a few roundings.
#pragma once

#include "vector.h"

// exp(x) = power * (1 + rest), for |x| <= 87.
typedef struct {
  Vector power, rest;
} Exponential;

INLINE Exponential exponential(Vector x) {
  const float rounder = 0x1.8p23f + 127;  // leaves the nearest whole number, with a float's bias, in the low bits
  Vector biased = multiply_add(x, splat(1.44269504f), splat(rounder));
  Vector r = multiply_add(biased - rounder, splat(-0.693147181f), x);
  Vector series = multiply_add(r, splat(1.f / 720), splat(1.f / 120));
  series = multiply_add(r, series, splat(1.f / 24));
  series = multiply_add(r, series, splat(1.f / 6));
  series = multiply_add(r, series, splat(1.f / 2));
  return (Exponential){(Vector)((Bits)biased << 23), multiply_add(r * r, series, r)};
}

// `x` must not be positive. A result that would be subnormal becomes 0.
INLINE Vector exp_of_negative(Vector x) {
  Exponential e = exponential(at_least(x, -86));
  return choose(x < -86, splat(0), multiply_add(e.power, e.rest, e.power));
}

INLINE Vector clamp(Vector x, float bound) { return at_most(at_least(x, -bound), bound); }

// exp(x) + offset, which is accurate even near 0. It saturates early enough that two results have a finite product.
INLINE Vector exp_plus(Vector x, float offset) {
  Exponential e = exponential(clamp(x, 40));
  return multiply_add(e.power, e.rest, e.power + offset);
}

// `x` must be positive, and not subnormal.
INLINE Vector logarithm(Vector x) {
  const Ints twos = (Ints)((Bits)x - 0x3F3504F3) >> 23;  // leaves a mantissa from the root of 1/2 to the root of 2
  const Vector mantissa = (Vector)((Bits)x - ((Bits)twos << 23));
  const Vector s = (mantissa - 1) / (mantissa + 1), square = s * s;  // log(mantissa) = 2 atanh(s)
  Vector series = splat(2.f / 9);
  UNROLLED for (int n = 7; n > 0; n -= 2) series = multiply_add(series, square, splat(2.f / n));
  return multiply_add(__builtin_convertvector(twos, Vector), splat(0.693147181f), s * series);
}

// cos(2 pi turns), for turns from 0 to 1.
INLINE Vector cosine(Vector turns) {
  const Vector from_half = (Vector)((Bits)(turns - 0.5f) & 0x7FFFFFFF);
  const Vector angle = (from_half - 0.25f) * 6.28318531f, square = angle * angle;  // the result is this angle's sine
  Vector series = splat(1);
  UNROLLED for (int n = 10; n > 0; n -= 2) series = multiply_add(series, square * (-1.f / (n * (n + 1))), splat(1));
  return angle * series;
}

// tanh(a) * sigmoid(b), with one division.
INLINE Vector gate(Vector a, Vector b) {
  Vector grown = exp_plus(a + a, -1);
  Vector gated = grown / ((grown + 2) * exp_plus(-b, 1));
  return multiply_add(a + b, splat(0), gated);  // infinity times 0 is NaN, so saturating hides no overflow
}

INLINE Vector hyperbolic_tangent(Vector x) { return gate(x, splat(40)); }

INLINE Vector gelu(Vector x) {
  return x / exp_plus(x * multiply_add(x * x, splat(-1.59576912f * 0.044715f), splat(-1.59576912f)), 1);
}
