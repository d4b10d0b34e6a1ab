// The vector types, and the operations on them that each version must define for its own instructions.
//
// A version sets these constants before it includes this file:
//   LANES                     floats in a vector
//   READS_FLOAT16             whether matrices may be float16
//   INPUT_OFFSET              what it adds to each int8 input
//   INTEGER_STRIDE            inputs that `add_products` takes
//   FLOAT_ROWS, INTEGER_ROWS  the most rows of a tile, up to 6
#pragma once

#include "kernel.h"

#define INLINE static inline __attribute__((always_inline))
#define NEVER_INLINE static __attribute__((noinline))

// This marks loops whose bounds become constant once they are inlined. Clang gets no count, because with one it would
// unroll before inlining, and spill every sum.
#ifdef __clang__
#define UNROLLED _Pragma("clang loop unroll(full)")
#else
#define UNROLLED _Pragma("GCC unroll 32")
#endif

typedef float Vector __attribute__((vector_size(4 * LANES)));
typedef int32_t Ints __attribute__((vector_size(4 * LANES)));
typedef uint32_t Bits __attribute__((vector_size(4 * LANES)));

INLINE Vector multiply_add(Vector a, Vector b, Vector c);  // rounded once or twice, as the processor prefers
INLINE Vector load_float16(const void *from);
INLINE Vector at_least(Vector v, float low);  // this and `at_most` keep a NaN
INLINE Vector at_most(Vector v, float high);
INLINE Vector square_root(Vector v);
INLINE Ints larger(Ints a, Ints b);
INLINE Ints spread_largest(Ints v);            // puts the largest lane in every lane
INLINE void store_bytes(uint8_t *to, Ints v);  // stores each lane's lowest byte

// Adds INTEGER_STRIDE inputs' products to the sums of LANES outputs. `weights` lies in an IntegerPanel.
INLINE Ints add_products(Ints sums, const uint8_t *inputs, const int8_t *weights);

// The width in vectors of a tile of so many rows. It must divide PANEL / LANES, and let all the sums fit in registers.
INLINE int tile_width(int format, int rows);

INLINE Vector splat(float value) { return value - (Vector){0}; }
INLINE Vector choose(Ints mask, Vector yes, Vector no) { return (Vector)((mask & (Ints)yes) | (~mask & (Ints)no)); }

INLINE Vector load(const void *from) {
  Vector v;
  __builtin_memcpy(&v, from, sizeof v);
  return v;
}

// Reads only `count` floats, and leaves zeros in the other lanes.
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

// Puts the same four bytes in every lane.
INLINE Ints splat_quad(const uint8_t *from) {
  int32_t quad;
  __builtin_memcpy(&quad, from, sizeof quad);
  return quad + (Ints){0};
}
