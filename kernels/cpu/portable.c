// The version for any little-endian processor, in the compiler's own 128-bit vectors.
#include "system.h"

enum { LANES = 4, INPUT_OFFSET = 0, INTEGER_STRIDE = 8, FLOAT_ROWS = 4, INTEGER_ROWS = 4 };

#ifdef __aarch64__

enum { READS_FLOAT16 = 1 };

#include "arm.h"

#else

enum { READS_FLOAT16 = 0 };  // widening float16 without an instruction for it costs more than it saves

#include "vector.h"

// Eight sums suit 16 registers. Integer products need more temporaries, so their tiles are half as wide.
INLINE int tile_width(int format, int rows) {
  const int vectors = rows == 1 ? 8 : rows == 2 ? 4 : 2;
  return format == INT8 ? vectors / 2 : vectors;
}

INLINE Vector multiply_add(Vector a, Vector b, Vector c) { return a * b + c; }
INLINE Vector load_float16(const void *from) { __builtin_trap(); }
INLINE Vector at_least(Vector v, float low) { return choose(v < low, splat(low), v); }
INLINE Vector at_most(Vector v, float high) { return choose(v > high, splat(high), v); }
INLINE Vector square_root(Vector v) { return (Vector){sqrtf(v[0]), sqrtf(v[1]), sqrtf(v[2]), sqrtf(v[3])}; }
INLINE Ints larger(Ints a, Ints b) { return (Ints)choose(a > b, (Vector)a, (Vector)b); }
INLINE Ints spread_largest(Ints v) { return (int32_t)most(most(v[0], v[1]), most(v[2], v[3])) + (Ints){0}; }

INLINE void store_bytes(uint8_t *to, Ints v) {
  for (int lane = 0; lane < LANES; lane++) to[lane] = (uint8_t)v[lane];
}

#endif

typedef int16_t Shorts __attribute__((vector_size(4 * LANES)));
typedef uint16_t ShortBits __attribute__((vector_size(4 * LANES)));

INLINE Shorts low_bytes(Ints v) { return (Shorts)((ShortBits)v << 8) >> 8; }
INLINE Shorts high_bytes(Ints v) { return (Shorts)v >> 8; }
INLINE Shorts pairs(Ints x, Ints w) { return low_bytes(x) * low_bytes(w) + high_bytes(x) * high_bytes(w); }

// Four products meet in each 16-bit sum, as they do in AVX2.
INLINE Ints add_products(Ints sums, const uint8_t *inputs, const int8_t *weights) {
  const Ints both = (Ints)(pairs(splat_quad(inputs), (Ints)load(weights)) +
                           pairs(splat_quad(inputs + 4), (Ints)load(weights + 4 * PANEL)));
  return sums + ((Ints)((Bits)both << 16) >> 16) + (both >> 16);
}

#include "advance.h"

static int runs_here(void) { return 1; }

const Version portable_version = {"portable", runs_here, READS_FLOAT16, INPUT_OFFSET, scratch_floats, advance};
