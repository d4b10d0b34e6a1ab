// A second core for a lone stream. It sums the skip products, which no later layer needs, one layer behind the first.
//
// The stream's own thread never waits for it, so a partner that has lost its core costs nothing. If the sum is late
// the stream makes it too, in the same order and so with the same bits, and goes on alone until the partner catches up.
//
// `handed` and `summed` count layers since the call began. While they are equal the stream's thread owns `gated` and
// `skip`. Otherwise the partner owns `skip`, and both may read the layers of `gated` that have been handed over.
#pragma once

#include <sched.h>
#include <stdatomic.h>

#include "product.h"
#include "thread.h"

enum {
  STOP = -1,      // as `handed`
  STARTING = -1,  // as `summed`
  SPINS = 1000,   // many layers' time; after these the partner offers its core to any thread that wants one
};

typedef struct {
  _Alignas(128) _Atomic Int handed;
  _Alignas(128) _Atomic Int summed;
  _Alignas(128) const Network *network;  // null if there is no partner
  float *gated;                          // [L][padded(H)]
  float *skip;                           // [padded(S)]
  pthread_t thread;
} Partner;

INLINE void relax(void) {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("isb");
#endif
}

INLINE void add_skip(const Partner *partner, Int layer, float *skip) {
  const float *gated = partner->gated + layer * padded(partner->network->H);
  add_product(&partner->network->layers[layer].skip, &gated, &skip, 1);
}

static void *sum_skips(void *argument) {
  Partner *partner = argument;
  const Network *network = partner->network;
  for (Int summed = 0;; summed++) {
    const Int layer = summed % network->L;
    if (!layer) atomic_store_explicit(&partner->summed, summed, memory_order_release);
    Int handed;
    for (Int spins = 0; (handed = atomic_load_explicit(&partner->handed, memory_order_acquire)) == summed; spins++) {
      if (spins < SPINS) relax();
      else sched_yield();
    }
    if (handed == STOP) return NULL;
    if (!layer) memset(partner->skip, 0, padded(network->S) * sizeof(float));
    add_skip(partner, layer, partner->skip);
  }
}

static void start_partner(Partner *partner, const Network *network) {
  atomic_init(&partner->handed, 0);
  atomic_init(&partner->summed, STARTING);
  partner->network = network;
  if (!start_thread(&partner->thread, sum_skips, partner)) partner->network = NULL;
}

static void stop_partner(Partner *partner) {
  if (!partner->network) return;
  atomic_store_explicit(&partner->handed, STOP, memory_order_relaxed);
  pthread_join(partner->thread, NULL);
}

INLINE int partner_is_free(Partner *partner) {
  return partner->network && atomic_load_explicit(&partner->summed, memory_order_acquire) ==
                                 atomic_load_explicit(&partner->handed, memory_order_relaxed);
}

INLINE void hand_over(Partner *partner, Int layer, const float *gated) {
  const Int H = partner->network->H, handed = atomic_load_explicit(&partner->handed, memory_order_relaxed);
  memcpy(partner->gated + layer * padded(H), gated, H * sizeof(float));
  atomic_store_explicit(&partner->handed, handed + 1, memory_order_release);
}

// Sums into `skip`, which is zero, until either thread has the whole sum.
static void take_back(Partner *partner, float *skip) {
  for (Int layer = 0; layer < partner->network->L; layer++) {
    if (partner_is_free(partner)) {
      memcpy(skip, partner->skip, partner->network->S * sizeof(float));
      return;
    }
    add_skip(partner, layer, skip);
  }
}
