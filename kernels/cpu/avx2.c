// The version for x86-64 with AVX2, FMA and F16C.
#ifdef __x86_64__

#include <cpuid.h>
#include <immintrin.h>

#include "system.h"

static int runs_here(void) {
  unsigned eax, ebx, ecx, edx;
  // Older compilers' __builtin_cpu_supports does not know F16C.
  const int f16c = __get_cpuid(1, &eax, &ebx, &ecx, &edx) && ecx & bit_F16C;
  return f16c && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
}

BEGIN_TARGET("avx2,fma,f16c")

enum { LANES = 8, READS_FLOAT16 = 1, INPUT_OFFSET = 128, INTEGER_STRIDE = 8, FLOAT_ROWS = 6, INTEGER_ROWS = 1 };

#include "vector.h"

// It takes eight independent sums to hide a multiply-add's latency. 12 sums, 2 weights and an input fill the registers.
// Integer products are slow enough that the first cache keeps up with them, so their rows need not share loads.
INLINE int tile_width(int format, int rows) { return rows == 1 ? 8 : rows <= 3 ? 4 : 2; }

INLINE Vector multiply_add(Vector a, Vector b, Vector c) { return _mm256_fmadd_ps(a, b, c); }
INLINE Vector load_float16(const void *from) { return _mm256_cvtph_ps(_mm_loadu_si128(from)); }
INLINE Vector at_least(Vector v, float low) { return _mm256_max_ps(splat(low), v); }
INLINE Vector at_most(Vector v, float high) { return _mm256_min_ps(splat(high), v); }
INLINE Vector square_root(Vector v) { return _mm256_sqrt_ps(v); }
INLINE Ints larger(Ints a, Ints b) { return (Ints)_mm256_max_epi32((__m256i)a, (__m256i)b); }

INLINE Ints spread_largest(Ints v) {
  v = larger(v, (Ints)_mm256_permute2x128_si256((__m256i)v, (__m256i)v, 1));
  v = larger(v, (Ints)_mm256_shuffle_epi32((__m256i)v, 0x4E));
  return larger(v, (Ints)_mm256_shuffle_epi32((__m256i)v, 0xB1));
}

INLINE void store_bytes(uint8_t *to, Ints v) {
  const __m256i lowest = _mm256_shuffle_epi8((__m256i)v, _mm256_set1_epi32(0x0C080400));
  _mm_storel_epi64((void *)to, _mm_unpacklo_epi32(_mm256_castsi256_si128(lowest), _mm256_extracti128_si256(lowest, 1)));
}

// Four products meet in each 16-bit sum. The weights were rounded so that they cannot overflow it.
INLINE Ints add_products(Ints sums, const uint8_t *inputs, const int8_t *weights) {
  const __m256i first = _mm256_maddubs_epi16((__m256i)splat_quad(inputs), (__m256i)load(weights));
  const __m256i second = _mm256_maddubs_epi16((__m256i)splat_quad(inputs + 4), (__m256i)load(weights + 4 * PANEL));
  return sums + (Ints)_mm256_madd_epi16(_mm256_add_epi16(first, second), _mm256_set1_epi16(1));
}

#include "advance.h"

END_TARGET

const Version avx2_version = {"avx2", runs_here, READS_FLOAT16, INPUT_OFFSET, scratch_floats, advance};

#endif
