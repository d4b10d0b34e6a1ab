// Threads last for one call: that costs little beside the call, and leaves none to idle, to close or to lose in a fork.
#pragma once

#include <pthread.h>

enum { STACK_BYTES = 1 << 19 };

// Returns 0 if there is no thread to be had, which callers must survive.
static inline int start_thread(pthread_t *thread, void *(*function)(void *), void *argument) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, STACK_BYTES);
  const int started = !pthread_create(thread, &attributes, function, argument);
  pthread_attr_destroy(&attributes);
  return started;
}
