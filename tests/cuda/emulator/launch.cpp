// Runs a grid's threads as coroutines. No kernel changes this part, so it is compiled once and linked with each.
#include "ptx.cuh"

namespace emulator {

float halves[1 << 16];

__attribute__((constructor)) static void fill_halves() {
  for (u32 bits = 0; bits < 1 << 16; bits++) halves[bits] = bits_as<_Float16>((unsigned short)bits);
}

static void run_together(std::vector<uint2> indices, int shared_bytes) {
  constexpr size_t STACK = 1 << 16;
  std::vector<Barrier> clusters(indices.size());
  std::vector<Block> blocks(indices.size());
  std::vector<Warp> warps(indices.size() * block_size / 32);
  std::vector<Thread> threads(indices.size() * block_size);
  static std::vector<std::unique_ptr<char[]>> stacks;
  while (stacks.size() < threads.size()) stacks.emplace_back(new char[STACK]);
  for (size_t i = 0; i < blocks.size(); i++)  // shared memory starts as NaNs
    blocks[i] = {
        {}, {}, {}, std::vector<Line>((shared_bytes + 127) / 128), &clusters[i / cluster_size], indices[i]};
  ucontext_t prototype;
  getcontext(&prototype);
  for (size_t i = 0; i < threads.size(); i++) {
    Thread& thread = threads[i];
    thread.block = &blocks[i / block_size], thread.warp = &warps[i / 32], thread.index = {u32(i % block_size), 0};
    thread.start = prototype;
    thread.start.uc_stack = {stacks[i].get(), 0, STACK};
    makecontext(&thread.start, [] { kernel(argument), current->ended = true, _longjmp(scheduler, 1); }, 0);
  }
  auto resume = [](Thread& thread) __attribute__((noinline)) {
    current = &thread;
    if (_setjmp(scheduler)) return;
    if (thread.begun) _longjmp(thread.resume, 1);
    thread.begun = true;
    setcontext(&thread.start);
  };
  // A warp runs until it is stuck, so warps drift as far apart as their barriers allow.
  for (bool running = true; running;) {
    running = false;
    for (size_t w = 0; w < warps.size(); w++)
      for (int generation = -1; generation != warps[w].barrier.generation;) {
        generation = warps[w].barrier.generation;
        for (size_t i = 32 * w; i < 32 * w + 32; i++)
          if (!threads[i].ended) running = true, resume(threads[i]);
      }
  }
}

}  // namespace emulator

extern "C" void emulate(void (*kernel)(const void*), const void* argument, u32 columns, u32 rows, int threads,
                        int shared_bytes, int cluster, u32 together) {
  emulator::kernel = kernel, emulator::argument = argument, emulator::block_size = threads,
  emulator::cluster_size = cluster;
  for (u32 row = 0; row < rows; row++)
    for (u32 first = 0; first < columns; first += together) {
      std::vector<uint2> indices;
      for (u32 column = first; column < min(first + together, columns); column++) indices.push_back({column, row});
      emulator::run_together(indices, shared_bytes);
    }
}
