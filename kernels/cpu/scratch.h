// Divides a thread's scratch into parts. With no memory it only counts, and that is how the scratch gets its size.
#pragma once

#include "vector.h"

typedef struct {
  float *memory;
  Int used;
} Scratch;

// Each part is padded. A gap follows it, so that AddressSanitizer can see a part overrun.
INLINE float *take(Scratch *scratch, Int floats) {
  const Int gap = 16, start = scratch->used;
  scratch->used += padded(floats) + gap;
  if (!scratch->memory) return NULL;
#ifdef __SANITIZE_ADDRESS__
  ASAN_UNPOISON_MEMORY_REGION(scratch->memory + start, padded(floats) * sizeof(float));
  ASAN_POISON_MEMORY_REGION(scratch->memory + scratch->used - gap, gap * sizeof(float));
#endif
  return scratch->memory + start;
}
