// The version for x86-64 with AVX-512 and its integer dot product, VNNI.
#ifdef __x86_64__

#include <immintrin.h>

#include "system.h"

static int runs_here(void) {
  return __builtin_cpu_supports("avx512vnni") && __builtin_cpu_supports("avx512bw") &&
         __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
}

BEGIN_TARGET("avx512f,avx512vnni,avx512bw,avx512dq,avx512vl,fma")

enum { LANES = 16, READS_FLOAT16 = 1, INPUT_OFFSET = 128, INTEGER_STRIDE = 4, FLOAT_ROWS = 6, INTEGER_ROWS = 6 };

#include "vector.h"

// A tile is a whole panel wide. Six rows then take 29 of the 32 registers: 24 sums, 4 weights and an input.
INLINE int tile_width(int format, int rows) { return 4; }

INLINE Vector multiply_add(Vector a, Vector b, Vector c) { return _mm512_fmadd_ps(a, b, c); }
INLINE Vector load_float16(const void *from) { return _mm512_cvtph_ps(_mm256_loadu_si256(from)); }
INLINE Vector at_least(Vector v, float low) { return _mm512_max_ps(splat(low), v); }
INLINE Vector at_most(Vector v, float high) { return _mm512_min_ps(splat(high), v); }
INLINE Vector square_root(Vector v) { return _mm512_sqrt_ps(v); }
INLINE Ints larger(Ints a, Ints b) { return (Ints)_mm512_max_epi32((__m512i)a, (__m512i)b); }

INLINE Ints spread_largest(Ints v) {
  v = larger(v, (Ints)_mm512_shuffle_i32x4((__m512i)v, (__m512i)v, 0x4E));
  v = larger(v, (Ints)_mm512_shuffle_i32x4((__m512i)v, (__m512i)v, 0xB1));
  v = larger(v, (Ints)_mm512_shuffle_epi32((__m512i)v, 0x4E));
  return larger(v, (Ints)_mm512_shuffle_epi32((__m512i)v, 0xB1));
}

INLINE void store_bytes(uint8_t *to, Ints v) { _mm_storeu_si128((void *)to, _mm512_cvtepi32_epi8((__m512i)v)); }

INLINE Ints add_products(Ints sums, const uint8_t *inputs, const int8_t *weights) {
  return (Ints)_mm512_dpbusd_epi32((__m512i)sums, (__m512i)splat_quad(inputs), (__m512i)load(weights));
}

#include "advance.h"

END_TARGET

const Version avx512_version = {"avx512", runs_here, READS_FLOAT16, INPUT_OFFSET, scratch_floats, advance};

#endif
