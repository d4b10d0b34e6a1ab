// The system's headers. A version includes them before it changes the target, which Clang would apply to them too.
#pragma once

#include <float.h>
#include <math.h>
#include <string.h>

#if defined(__x86_64__)
#include <pmmintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

#include "kernel.h"

#define PRAGMA(text) _Pragma(#text)

// Only the functions between these may use the named instructions, so one build runs on every processor.
#ifdef __clang__
#define BEGIN_TARGET(names) PRAGMA(clang attribute push(__attribute__((target(names))), apply_to = function))
#define END_TARGET PRAGMA(clang attribute pop)
#else
#define BEGIN_TARGET(names) PRAGMA(GCC push_options) PRAGMA(GCC target(names))
#define END_TARGET PRAGMA(GCC pop_options)
#endif
