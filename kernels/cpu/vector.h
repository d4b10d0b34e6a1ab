// The vector types, for a version that has set LANES. The version then defines the functions that are declared here.
//
// It also sets these:
//   HALVES        whether matrices may be float16
//   INPUT_OFFSET  what it adds to each int8 input
//   STRIDE        inputs that `add_products` takes
//   FLOAT_ROWS, INTEGER_ROWS   the most rows of a tile; 6 at most
#pragma once

#include "kernel.h"

#define INLINE static inline __attribute__((always_inline))
#define APART static __attribute__((noinline))

// For loops whose bounds inlining makes constant. Given a count, Clang would unroll before that, and spill every sum.
#ifdef __clang__
#define UNROLLED _Pragma("clang loop unroll(full)")
#else
#define UNROLLED _Pragma("GCC unroll 32")
#endif

typedef float Vector __attribute__((vector_size(4 * LANES)));
typedef int32_t Ints __attribute__((vector_size(4 * LANES)));
typedef uint32_t Bits __attribute__((vector_size(4 * LANES)));

INLINE Vector multiply_add(Vector a, Vector b, Vector c);  // rounded once or twice, as the processor prefers
INLINE Vector load_halves(const void *from);
INLINE Vector at_least(Vector v, float low);  // both keep a NaN
INLINE Vector at_most(Vector v, float high);
INLINE Vector square_root(Vector v);
INLINE Ints larger(Ints a, Ints b);
INLINE Ints spread_largest(Ints v);             // in every lane
INLINE void store_bytes(uint8_t *to, Ints v);  // each lane's lowest

// Adds STRIDE inputs' products to the sums of LANES outputs. `weights` lies in an IntegerPanel.
INLINE Ints add_products(Ints sums, const uint8_t *inputs, const int8_t *weights);

// Vectors across a tile of so many rows, whose sums must all fit in registers. It divides PANEL / LANES.
INLINE int tile_width(int format, int rows);

INLINE Vector splat(float value) { return value - (Vector){0}; }
INLINE Vector choose(Ints mask, Vector yes, Vector no) { return (Vector)((mask & (Ints)yes) | (~mask & (Ints)no)); }

INLINE Vector load(const void *from) {
  Vector v;
  __builtin_memcpy(&v, from, sizeof v);
  return v;
}

// With zeros in the lanes from `count` on.
INLINE Vector load_first(const float *from, Int count) {
  if (count >= LANES) return load(from);
  Vector v = {0};
  __builtin_memcpy(&v, from, count * sizeof(float));
  return v;
}

INLINE void store(float *to, Vector v) { __builtin_memcpy(to, &v, sizeof v); }
INLINE void copy(float *to, const float *from, Int count) { __builtin_memcpy(to, from, count * sizeof(float)); }
INLINE void clear(float *to, Int count) { __builtin_memset(to, 0, count * sizeof(float)); }

INLINE void add_to(float *restrict to, const float *restrict from, Int count) {
  for (Int i = 0; i < count; i++) to[i] += from[i];
}

// Four bytes, in every lane.
INLINE Ints splat_quad(const uint8_t *from) {
  int32_t quad;
  __builtin_memcpy(&quad, from, sizeof quad);
  return quad + (Ints){0};
}
