// Stands in for kernels/cuda/ptx.cuh and CUDA's built-ins, so that a host compiler can build and run the kernels.
//
// Every GPU thread is a coroutine, which yields wherever a real one could wait. That checks layouts, index arithmetic
// and the blocks' protocol; it knows nothing of timing, or of memory ordering.
#pragma once
#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <memory>
#include <vector>

using u32 = unsigned;
using u64 = unsigned long long;
using std::abs;
using std::max;
using std::min;

#define DEVICE inline
#define __global__
#define __constant__ const
#define __launch_bounds__(...)
#define __cluster_dims__(...)

struct alignas(8) float2 {
  float x, y;
};
struct alignas(8) uint2 {
  u32 x, y;
};
struct alignas(16) uint4 {
  u32 x, y, z, w;
};
struct alignas(16) ulonglong2 {
  u64 x, y;
};

namespace emulator {

struct Barrier {
  int waiting = 0, generation = 0;
};
struct Warp {
  Barrier barrier;
  u32 values[2][32][6];
};  // a lane can be one exchange ahead of another, never two
struct alignas(128) Line {
  Line() { std::memset(this, 0xFF, sizeof *this); }
};
struct Copy {
  uint4* to;
  const uint4* from;
  int group;
};
struct Product {
  std::function<void()> run;
  int group;
};
struct Block {
  Barrier barrier, warpgroup;
  bool votes[2];
  std::vector<Line> shared;
  Barrier* cluster;
  uint2 index;
};
struct Thread {
  jmp_buf resume;
  ucontext_t start;
  Block* block;
  Warp* warp;
  uint2 index;
  bool begun, ended;
  std::vector<Copy> copies;
  std::vector<Product> products;
  int groups, product_groups;
};

inline Thread* current;
inline jmp_buf scheduler;
inline int block_size, cluster_size;
inline void (*kernel)(const void*);
inline const void* argument;
extern float halves[1 << 16];  // the value of each float16

inline void yield() {
  if (!_setjmp(current->resume)) _longjmp(scheduler, 1);
}

inline void wait(Barrier& barrier, int count) {
  int generation = barrier.generation;
  if (++barrier.waiting == count) barrier = {0, generation + 1};
  while (barrier.generation == generation) yield();
}

// Every lane's words.
inline auto& exchange(std::initializer_list<u32> words) {
  auto& values = current->warp->values[current->warp->barrier.generation % 2];
  std::copy(words.begin(), words.end(), values[current->index.x % 32]);
  wait(current->warp->barrier, 32);
  return values;
}

inline void fail(const char* message) { std::fputs(message, stderr), std::abort(); }

struct Mbarrier {
  int bytes;
  signed char needed, arrived, phase;
};

inline void count_bytes(u64* word, int bytes, int arrivals) {
  auto& barrier = *(Mbarrier*)word;
  barrier.bytes += bytes, barrier.arrived += arrivals;
  if (barrier.arrived > barrier.needed || barrier.needed < 0) fail("a barrier was armed twice, or never initialised\n");
  if (barrier.arrived == barrier.needed && !barrier.bytes) barrier.arrived = 0, barrier.phase ^= 1;
}

constexpr int RANK_SHIFT = 24;

inline char* in_cluster(u32 address) {
  Block* first = current->block - current->block->index.x % cluster_size;
  if ((address >> RANK_SHIFT) >= u32(cluster_size)) fail("an address lies outside the cluster\n");
  return (char*)first[address >> RANK_SHIFT].shared.data() + address % (1 << RANK_SHIFT);
}

}  // namespace emulator

#define threadIdx (emulator::current->index)
#define blockIdx (emulator::current->block->index)

template <typename Argument> Argument argument_of(void (*kernel)(Argument));

template <typename To, typename From> To bits_as(From from) {
  To to;
  std::memcpy(&to, &from, sizeof to);
  return to;
}
inline u32 __float_as_uint(float x) { return bits_as<u32>(x); }
inline int __float_as_int(float x) { return bits_as<int>(x); }
inline float __uint_as_float(u32 x) { return bits_as<float>(x); }
inline float __int_as_float(int x) { return bits_as<float>(x); }
inline float __fmul_rn(float a, float b) { return a * b; }
inline float __fdividef(float a, float b) { return a / b; }
#define sinpif(x) float(std::sin(M_PI * (x)))
#define cospif(x) float(std::cos(M_PI * (x)))
template <typename T> T __ldg(const T* from) { return *from; }

inline void __syncwarp() { emulator::exchange({}); }
inline bool __syncthreads_or(bool vote) {
  auto& block = *emulator::current->block;
  bool& result = block.votes[block.barrier.generation % 2];
  result = vote || (block.barrier.waiting && result);
  emulator::wait(block.barrier, emulator::block_size);
  return result;
}
inline void __syncthreads() { __syncthreads_or(false); }

template <typename T> T __shfl_sync(u32, T value, int lane) {
  return bits_as<T>(emulator::exchange({bits_as<u32>(value)})[lane][0]);
}
template <typename T> T __shfl_xor_sync(u32 mask, T value, int distance) {
  return __shfl_sync(mask, value, threadIdx.x % 32 ^ distance);
}
template <typename T> T __shfl_up_sync(u32 mask, T value, int distance) {
  int lane = threadIdx.x % 32;
  return __shfl_sync(mask, value, lane < distance ? lane : lane - distance);
}

inline void* dynamic_shared_memory() { return emulator::current->block->shared.data(); }

template <typename T> T settled(T value) { return __syncwarp(), value; }
template <typename T> T* settled_global(T* pointer) { return settled(pointer); }

template <int N> void pin(float (&)[N]) {}

inline u32 pack(float first, float second) {
  return bits_as<unsigned short>(_Float16(first)) | u32(bits_as<unsigned short>(_Float16(second))) << 16;
}
inline u32 rectify(float2 values) { return pack(values.x < 0 ? 0 : values.x, values.y < 0 ? 0 : values.y); }
inline float2 unpack(u32 pair) { return {emulator::halves[pair & 0xFFFF], emulator::halves[pair >> 16]}; }
inline float fast_tanh(float x) { return std::tanh(x); }
inline float fast_exp2(float x) { return std::exp2(x); }

// The fragments of mma.m16n8k16, as the PTX manual lays them out.
inline void mma(float (&sum)[4], uint4 a, u32 b0, u32 b1) {
  auto& lanes = emulator::exchange({a.x, a.y, a.z, a.w, b0, b1});
  int lane = threadIdx.x % 32;
  for (int i = 0; i < 4; i++) {
    int row = lane / 4 + i / 2 * 8, column = lane % 4 * 2 + i % 2;
    for (int k = 0; k < 16; k += 2) {
      float2 weights = unpack(lanes[row % 8 * 4 + k % 8 / 2][row / 8 + k / 8 * 2]);
      float2 inputs = unpack(lanes[column * 4 + k % 8 / 2][4 + k / 8]);
      sum[i] += weights.x * inputs.x + weights.y * inputs.y;
    }
  }
}

inline void mma_tf32(float (&sum)[4], uint4 a, u32 b0, u32 b1) {
  auto& lanes = emulator::exchange({a.x, a.y, a.z, a.w, b0, b1});
  int lane = threadIdx.x % 32;
  for (int i = 0; i < 4; i++) {
    int row = lane / 4 + i / 2 * 8, column = lane % 4 * 2 + i % 2;
    for (int k = 0; k < 8; k++)
      sum[i] += __uint_as_float(lanes[row % 8 * 4 + k % 4][row / 8 + k / 4 * 2] & ~0x1FFFu) *
                __uint_as_float(lanes[column * 4 + k % 4][4 + k / 4] & ~0x1FFFu);
  }
}

inline int warp_max(int value) {
  for (auto& lane : emulator::exchange({u32(value)})) value = max(value, int(lane[0]));
  return value;
}

inline void block_sync() { __syncthreads(); }

inline uint4 load_once(const uint4* from) { return *from; }
inline void store_streaming(uint4* to, uint4 words) { *to = words; }

// A copy spoils its destination at once, and lands as late as it may.
inline void start_copy(uint4* to, const uint4* from) {
  *to = {~0u, ~0u, ~0u, ~0u};
  emulator::current->copies.push_back({to, from, emulator::current->groups});
}
inline void close_copies() { emulator::current->groups++; }
template <int N> void await_copies() {
  auto& copies = emulator::current->copies;
  for (; !copies.empty() && copies[0].group < emulator::current->groups - N; copies.erase(copies.begin()))
    *copies[0].to = *copies[0].from;
}

inline void store_relaxed(u64* to, u64 value) { *to = value; }
inline void store_relaxed(u64* to, u64 first, u64 second) { *(ulonglong2*)to = {first, second}; }
inline ulonglong2 load_relaxed(const u64* from) { return emulator::yield(), *(const ulonglong2*)from; }
inline void prefetch(const void*) {}
inline u64 nanoseconds() { return std::chrono::steady_clock::now().time_since_epoch().count(); }

inline u32 shared_address(const void* pointer) { return (const char*)pointer - (char*)dynamic_shared_memory(); }
inline u32 remote_address(const void* pointer, int rank) {
  return rank << emulator::RANK_SHIFT | shared_address(pointer);
}
inline void cluster_sync() {
  emulator::wait(*emulator::current->block->cluster, emulator::cluster_size * emulator::block_size);
}
inline void init_barrier(u64* barrier, int arrivals = 1) { *(emulator::Mbarrier*)barrier = {0, char(arrivals)}; }
inline void arrive(u64* barrier) { emulator::count_bytes(barrier, 0, 1); }
inline void expect_bytes(u64* barrier, int bytes) { emulator::count_bytes(barrier, bytes, 1); }
inline bool phase_ended(u64* barrier, int parity) {
  return emulator::yield(), ((emulator::Mbarrier*)barrier)->phase != parity;
}
inline void acquire_remote() {}
inline bool remote_phase_ended(u64* barrier, int parity) { return phase_ended(barrier, parity); }
template <typename Words> void store_remote(u32 to, u32 barrier, Words words) {
  *(Words*)emulator::in_cluster(to) = words;
  emulator::count_bytes((u64*)emulator::in_cluster(barrier), -int(sizeof words), 0);
}

inline void warpgroup_sync() { emulator::wait(emulator::current->block->warpgroup, 128); }
template <int N> void grow_registers() {}
template <int N> void shrink_registers() {}
inline void publish_shared() {}

// It lands at once, while a product reads as late as it may: so a place that is released too soon shows.
inline void bulk_copy(void* to, const void* from, int bytes, u64* barrier) {
  std::memcpy(to, from, bytes);
  emulator::count_bytes(barrier, -bytes, 0);
}

inline void begin_products() {}
inline void close_products() { emulator::current->product_groups++; }
template <int N> void await_products() {
  auto& products = emulator::current->products;
  for (; !products.empty() && products[0].group < emulator::current->product_groups - N;
       products.erase(products.begin()))
    products[0].run();
}

namespace emulator {

// Columns k and k + 1 of a row, as the PTX manual lays out a K-major matrix with no swizzle.
inline float2 described(u64 descriptor, int row, int k) {
  auto field = [&](int bit) { return (descriptor >> bit & 0x3FFF) * 16; };
  size_t at = field(0) + k / 8 * field(16) + row / 8 * field(32) + row % 8 * 16 + k % 8 * 2;
  return unpack(*(u32*)((char*)dynamic_shared_memory() + at));
}

// a(which, k) is columns k and k + 1 of one of the thread's two rows.
template <int N, typename A> void start_product(float (&sums)[N], A a, u64 b, bool adds) {
  auto run = [&sums, a, b, adds] {
    if (!adds) std::fill_n(sums, N, 0);
    for (int k = 0; k < 16; k += 2) {
      float2 inputs[2] = {a(0, k), a(1, k)};
      for (int i = 0; i < N; i++) {
        float2 weights = described(b, i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2, k), x = inputs[i / 2 % 2];
        sums[i] += weights.x * x.x + weights.y * x.y;
      }
    }
  };
  current->products.push_back({run, current->product_groups});
}

}  // namespace emulator

template <bool ADDS, int N> void wgmma(float (&sums)[N], uint4 a, u64 b) {
  auto& lanes = emulator::exchange({a.x, a.y, a.z, a.w});
  u32 quad[4][4];
  for (int i = 0; i < 16; i++) quad[i / 4][i % 4] = lanes[threadIdx.x % 32 / 4 * 4 + i / 4][i % 4];
  emulator::start_product(
      sums, [quad](int which, int k) { return unpack(quad[k % 8 / 2][which + k / 8 * 2]); }, b, ADDS);
}

template <bool ADDS, int N> void wgmma(float (&sums)[N], u64 a, u64 b) {
  int row = threadIdx.x % 128 / 32 * 16 + threadIdx.x % 32 / 4;
  emulator::start_product(sums, [=](int which, int k) { return emulator::described(a, row + 8 * which, k); }, b, ADDS);
}
