// A vector of floats, and the functions of one. All that depends on the instruction set is in this file's first half.
#pragma once

#include <string.h>

#include "kernel.h"

#define INLINE static inline __attribute__((always_inline))

// For loops whose bounds inlining makes constant. Given a count, Clang would unroll before that, and spill every sum.
#ifdef __clang__
#define UNROLLED _Pragma("clang loop unroll(full)")
#else
#define UNROLLED _Pragma("GCC unroll 16")
#endif

// HALVES: whether matrices may be float16. Widening one without an instruction for it costs more than it saves.
#if defined(USE_AVX2)
enum { LANES = 8, HALVES = 1 };
#elif defined(__aarch64__)
enum { LANES = 4, HALVES = 1 };
#else
enum { LANES = 4, HALVES = 0 };
#endif

typedef float Vector __attribute__((vector_size(4 * LANES)));
typedef int32_t Mask __attribute__((vector_size(4 * LANES)));
typedef uint32_t Bits __attribute__((vector_size(4 * LANES)));

INLINE Vector splat(float value) { return value - (Vector){0}; }
INLINE Vector choose(Mask mask, Vector yes, Vector no) { return (Vector)((mask & (Mask)yes) | (~mask & (Mask)no)); }

INLINE Vector load(const void *from) {
  Vector v;
  memcpy(&v, from, sizeof v);
  return v;
}

INLINE void store(float *to, Vector v) { memcpy(to, &v, sizeof v); }

#if defined(USE_AVX2)

INLINE Vector multiply_add(Vector a, Vector b, Vector c) { return _mm256_fmadd_ps(a, b, c); }
INLINE Vector load_halves(const void *from) { return _mm256_cvtph_ps(_mm_loadu_si128(from)); }
INLINE Vector at_least(Vector v, float low) { return _mm256_max_ps(splat(low), v); }  // both keep a NaN
INLINE Vector at_most(Vector v, float high) { return _mm256_min_ps(splat(high), v); }

#else

INLINE Vector at_least(Vector v, float low) { return choose(v < low, splat(low), v); }
INLINE Vector at_most(Vector v, float high) { return choose(v > high, splat(high), v); }

#if defined(__aarch64__)
#include <arm_neon.h>

INLINE Vector multiply_add(Vector a, Vector b, Vector c) { return vfmaq_f32(c, a, b); }
INLINE Vector load_halves(const void *from) { return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(from))); }

#else

INLINE Vector multiply_add(Vector a, Vector b, Vector c) { return a * b + c; }
INLINE Vector load_halves(const void *from) { __builtin_trap(); }

#endif
#endif

// exp(x) = power * (1 + rest), to about one rounding, for |x| <= 87.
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

// Of x <= 0. What would be subnormal is 0.
INLINE Vector exp_of_negative(Vector x) {
  Exponential e = exponential(at_least(x, -86));
  return choose(x < -86, splat(0), multiply_add(e.power, e.rest, e.power));
}

// exp(x) + offset, accurate even where that is near 0. Saturates early enough that two results have a finite product.
INLINE Vector exp_plus(Vector x, float offset) {
  Exponential e = exponential(at_most(at_least(x, -40), 40));
  return multiply_add(e.power, e.rest, e.power + offset);
}

// tanh(a) * sigmoid(b), with one division.
INLINE Vector gate(Vector a, Vector b) {
  Vector grown = exp_plus(a + a, -1);
  Vector gated = grown / ((grown + 2) * exp_plus(-b, 1));
  return multiply_add(a + b, splat(0), gated);  // NaN for an overflow, which saturating would hide
}

INLINE Vector hyperbolic_tangent(Vector x) { return gate(x, splat(40)); }

INLINE Vector gelu(Vector x) {
  return x / exp_plus(x * multiply_add(x * x, splat(-1.59576912f * 0.044715f), splat(-1.59576912f)), 1);
}
