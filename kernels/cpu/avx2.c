// The kernel for x86-64 with AVX2, FMA and F16C. Only this file may use them, so one build runs on every processor.
#include "kernel.h"

#ifdef __x86_64__

// Before the target changes, which Clang would apply to their functions too.
#include <float.h>
#include <immintrin.h>
#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <string.h>

#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx2,fma,f16c"))), apply_to = function)
#else
#pragma GCC target("avx2,fma,f16c")
#endif

#define USE_AVX2
#include "network.h"

#ifdef __clang__
#pragma clang attribute pop
#endif

const Routines avx2_routines = {HALVES, scratch_floats, advance};

#endif
