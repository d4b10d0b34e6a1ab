// Lists the versions, and deals a round's tasks out to threads.
//
// Threads last for one call. They are cheap to start, and so none is left to close or to lose in a fork.
// A lone stream gets one thread, because only its skip products could run beside the rest of a step.
#include <pthread.h>

#include "kernel.h"

enum { STACK_BYTES = 1 << 19 };

const Version *const versions[] = {
#if defined(__x86_64__)
    &avx512_version,
    &avx2_version,
#elif defined(__aarch64__)
    &neon_version,
#endif
    &portable_version,
    NULL,
};

// One thread's tasks: every `threads`-th from `first` on.
typedef struct {
  const Version *version;
  const Program *program;
  Task *tasks;
  Int count, first, threads;
  float *scratch;
  pthread_t thread;
  int started;
} Share;

// The tasks go in groups of nearly equal size, since a small last group would share the weights poorly.
static void *do_share(void *argument) {
  const Share *share = argument;
  Int next = share->first, left = (share->count - next + share->threads - 1) / share->threads;
  for (Int groups = (left + GROUP - 1) / GROUP; groups; groups--) {
    Task *tasks[GROUP];
    const Int count = left / groups;
    for (Int s = 0; s < count; s++, next += share->threads) tasks[s] = &share->tasks[next];
    share->version->advance(share->program, tasks, count, share->scratch);
    left -= count;
  }
  return NULL;
}

static void start(Share *share) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, STACK_BYTES);
  share->started = !pthread_create(&share->thread, &attributes, do_share, share);
  pthread_attr_destroy(&attributes);
}

void run_tasks(const Version *version, const Program *program, Task *tasks, Int count, Int threads, float *scratch,
               Int thread_floats) {
  Share shares[MAX_THREADS];
  threads = least(least(threads, count), MAX_THREADS);
  for (Int i = 0; i < threads; i++) {
    shares[i] = (Share){.version = version, .program = program, .tasks = tasks, .count = count,
                        .first = i, .threads = threads, .scratch = scratch + i * thread_floats};
    if (i) start(&shares[i]);
  }
  // The caller does the first share, and any for which there was no thread to be had.
  for (Int i = 0; i < threads; i++) {
    if (shares[i].started) pthread_join(shares[i].thread, NULL);
    else do_share(&shares[i]);
  }
}
