// What every 64-bit Arm processor has. The NEON version and the portable one share it.
#pragma once

#include "vector.h"

// 16 sums, with their weights and inputs, fit in the 32 registers.
INLINE int tile_width(int format, int rows) { return rows <= 2 ? 8 : 4; }

INLINE Vector multiply_add(Vector a, Vector b, Vector c) { return vfmaq_f32(c, a, b); }
INLINE Vector load_float16(const void *from) { return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(from))); }
INLINE Vector at_least(Vector v, float low) { return vmaxq_f32(v, splat(low)); }
INLINE Vector at_most(Vector v, float high) { return vminq_f32(v, splat(high)); }
INLINE Vector square_root(Vector v) { return vsqrtq_f32(v); }
INLINE Ints larger(Ints a, Ints b) { return vmaxq_s32(a, b); }
INLINE Ints spread_largest(Ints v) { return vdupq_n_s32(vmaxvq_s32(v)); }

INLINE void store_bytes(uint8_t *to, Ints v) {
  const int16x4_t halves = vmovn_s32(v);
  const int8x8_t bytes = vmovn_s16(vcombine_s16(halves, halves));
  __builtin_memcpy(to, &bytes, LANES);
}
