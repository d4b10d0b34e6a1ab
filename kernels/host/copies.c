// A round's copies, shared among threads that last for one call.
#include <pthread.h>
#include <string.h>

#include "host.h"

// One thread cannot take the page faults of new results as fast as a GPU speaks.
enum { MOST_THREADS = 8, BYTES_A_THREAD = 1 << 21 };

typedef struct {
  const Run *first, *end;
  pthread_t thread;
  int started;
} Share;

static void *copy_share(void *argument) {
  const Share *share = argument;
  for (const Run *run = share->first; run < share->end; run++) {
    if (run->size) memcpy((void *)(uintptr_t)run->to, (const void *)(uintptr_t)run->from, (size_t)run->size);
  }
  return NULL;
}

void copy_runs(const Run *run, int64_t bytes, int64_t cores) {
  Share shares[MOST_THREADS];
  int64_t threads = 1, dealt = 0;
  while (threads < MOST_THREADS && threads < cores && (threads + 1) * BYTES_A_THREAD <= bytes) threads++;
  for (int i = 0; i < threads; i++) {
    shares[i].first = run;
    while (dealt < bytes * (i + 1) / threads) dealt += run++->size;
    shares[i].end = run;
    shares[i].started = i && !pthread_create(&shares[i].thread, NULL, copy_share, &shares[i]);
  }
  // The caller does the first share, and any for which there was no thread to be had.
  for (int i = 0; i < threads; i++) {
    if (shares[i].started) pthread_join(shares[i].thread, NULL);
    else copy_share(&shares[i]);
  }
}
