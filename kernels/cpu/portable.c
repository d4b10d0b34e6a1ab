// The kernel for any processor, in the compiler's own 128-bit vectors.
#include "network.h"

const Routines portable_routines = {HALVES, scratch_floats, advance};
