// The version for 64-bit Arm with the dot product of Armv8.2.
#ifdef __aarch64__

#include "system.h"

#if defined(__ARM_FEATURE_DOTPROD)  // as on all of Apple's processors
static int runs_here(void) { return 1; }
#elif defined(__linux__)
#include <sys/auxv.h>
static int runs_here(void) { return !!(getauxval(AT_HWCAP) & HWCAP_ASIMDDP); }
#else
static int runs_here(void) { return 0; }
#endif

#if defined(__clang__)
BEGIN_TARGET("dotprod")
#elif defined(__ARM_FEATURE_DOTPROD)
BEGIN_TARGET("+dotprod")
#else
BEGIN_TARGET("arch=armv8.2-a+dotprod")
#endif

enum { LANES = 4, READS_FLOAT16 = 1, INPUT_OFFSET = 0, INTEGER_STRIDE = 4, FLOAT_ROWS = 4, INTEGER_ROWS = 4 };

#include "arm.h"

// This is assembly, because older Clangs declare the intrinsic only if the whole file is compiled for it.
INLINE Ints add_products(Ints sums, const uint8_t *inputs, const int8_t *weights) {
  float quad;  // a float is loaded straight into a vector's first lane
  memcpy(&quad, inputs, sizeof quad);
  __asm__("sdot %0.4s, %1.16b, %2.4b[0]" : "+w"(sums) : "w"(load(weights)), "w"(quad));
  return sums;
}

#include "advance.h"

END_TARGET

const Version neon_version = {"neon", runs_here, READS_FLOAT16, INPUT_OFFSET, scratch_floats, advance};

#endif
