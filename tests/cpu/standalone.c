// The kernel as a program, for an emulator or a sanitizer. See standalone.py, which sends it one call on each line.
#include <fcntl.h>
#include <inttypes.h>
#include <sanitizer/asan_interface.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "kernel.h"

enum { LINE = 64, GAP = 256 };  // as in standalone.py

// Has AddressSanitizer guard the gaps around the arrays from `gap` on. Returns the gap that no array follows yet.
static char *guard_new_arrays(char *gap) {
  for (Int size; (size = *(Int *)gap - 1) >= 0; gap += GAP + round_up(size, LINE) + GAP) {
    ASAN_POISON_MEMORY_REGION(gap, GAP);
    ASAN_POISON_MEMORY_REGION(gap + GAP + size, round_up(size, LINE) - size + GAP);
  }
  return gap;
}

// Its arguments are the shared memory's file, address and size.
int main(int count, char **words) {
  char *memory = (char *)strtoull(words[2], NULL, 10);
  const size_t size = strtoull(words[3], NULL, 10);
  if (mmap(memory, size, PROT_READ | PROT_WRITE, MAP_SHARED, open(words[1], O_RDWR), 0) != memory) return 1;
  for (const Version *const *v = versions; *v; v++) {
    printf("%s,%d,%d,%d ", (*v)->name, (*v)->runs_here(), (*v)->reads_float16, (*v)->input_offset);
  }
  for (char call; puts(""), fflush(stdout), scanf(" %c", &call) == 1;) {
    Int n[7];
    for (int i = 0; i < (call == 'r' ? 7 : 4); i++) {
      if (scanf("%" SCNd64, &n[i]) != 1) return 1;
    }
    memory = guard_new_arrays(memory);
    if (call == 'r') run_tasks(versions[n[0]], (Program *)n[1], (Task *)n[2], n[3], n[4], (float *)n[5], n[6]);
    else printf("%" PRId64, versions[n[0]]->scratch_floats((Program *)n[1], n[2], n[3]));
  }
}
