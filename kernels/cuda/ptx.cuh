// All inline PTX. The tests' emulator replaces this one file, and runs the rest as it is.
#pragma once

using u32 = unsigned;
using u64 = unsigned long long;

#define DEVICE __device__ __forceinline__

DEVICE void* dynamic_shared_memory() {
  extern __shared__ uint4 memory[];
  return memory;
}

DEVICE u32 shared_address(const void* pointer) { return (u32)__cvta_generic_to_shared(pointer); }

// Returns the value unchanged, but makes ptxas compute it here, because ptxas cannot see through a shuffle. Short of
// registers, it would otherwise recompute an address where that is used: after a wait, and so on a sample's path.
DEVICE int settled(int value) { return __shfl_xor_sync(~0u, value, 0); }

template <typename T> DEVICE T* settled(T* in_shared_memory) {
  return (T*)__cvta_shared_to_generic((u32)settled(shared_address(in_shared_memory)));
}

template <typename T> DEVICE T* settled_global(T* pointer) { return (T*)__shfl_xor_sync(~0u, (u64)pointer, 0); }

// Keeps the compiler from moving a use of these registers across the lines before and after.
template <int N> DEVICE void pin(float (&sums)[N]) {
#pragma unroll
  for (int i = 0; i < N; i++) asm volatile("" : "+f"(sums[i])::"memory");
}

// ---- Arithmetic. A u32 holds two float16 values, the first in its low half.

DEVICE u32 pack(float first, float second) {
  u32 pair;
#if __CUDA_ARCH__ >= 800
  asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(first), "f"(second));
#else
  asm("{.reg .f16 a, b; cvt.rn.f16.f32 a, %1; cvt.rn.f16.f32 b, %2; mov.b32 %0, {a, b};}"
      : "=r"(pair) : "f"(first), "f"(second));
#endif
  return pair;
}

// Packs after a ReLU, which keeps a NaN.
DEVICE u32 rectify(float2 values) {
#if __CUDA_ARCH__ >= 800
  u32 pair;
  asm("cvt.rn.relu.f16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(values.x), "f"(values.y));
  return pair;
#else
  return pack(values.x < 0 ? 0 : values.x, values.y < 0 ? 0 : values.y);
#endif
}

DEVICE float2 unpack(u32 pair) {
  float2 values;
  asm("{.reg .f16 a, b; mov.b32 {a, b}, %2; cvt.f32.f16 %0, a; cvt.f32.f16 %1, b;}"
      : "=f"(values.x), "=f"(values.y) : "r"(pair));
  return values;
}

// Its relative error is 2^-11, as much as rounding the result to float16 adds anyway.
DEVICE float fast_tanh(float x) {
  asm("tanh.approx.f32 %0, %0;" : "+f"(x));
  return x;
}

DEVICE float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// sum += a (16 x 16) times b (16 x 8), by the whole warp.
DEVICE void mma(float (&sum)[4], uint4 a, u32 b0, u32 b1) {
#if __CUDA_ARCH__ >= 800
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
#else
  asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5}, {%8}, {%0,%1,%2,%3};"
      "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%6,%7}, {%9}, {%0,%1,%2,%3};"
#endif
      : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
}

// sum += a (16 x 8) times b (8 x 8), by the whole warp, with float32's range and float16's precision. From Ampere on.
DEVICE void mma_tf32(float (&sum)[4], uint4 a, u32 b0, u32 b1) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
}

DEVICE int warp_max(int value) {
#if __CUDA_ARCH__ >= 800
  return __reduce_max_sync(~0u, value);
#else
  for (int distance = 16; distance; distance /= 2) value = max(value, __shfl_xor_sync(~0u, value, distance));
  return value;
#endif
}

// ---- Barriers.

// __syncthreads(), for warps that reach it from different code. The rings have no barrier for only some of a block's
// warps, because racecheck reports races around those that cannot happen.
#if __CUDA_ARCH__ >= 700
DEVICE void block_sync() { asm volatile("barrier.sync 0;" ::: "memory"); }
#else
DEVICE void block_sync() { __syncthreads(); }
#endif

// ---- Streaming from global memory.

// Loads past L1, for data that would only push something useful out of it. A load marked constant would be moved past
// barriers by ptxas, down to its use, and L1::no_allocate measured an eighth slower.
DEVICE uint4 load_once(const uint4* from) {
  uint4 words;
  asm volatile("ld.global.cg.v4.b32 {%0,%1,%2,%3}, [%4];"
               : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w) : "l"(from) : "memory");
  return words;
}

// Stores data that will not be read until long after L2 has had to let it go.
DEVICE void store_streaming(uint4* to, uint4 words) { __stcs(to, words); }

// A thread's copies to shared memory form groups, each ended by close_copies(). await_copies<N>() waits for all but the
// N newest groups.
#if __CUDA_ARCH__ >= 800
DEVICE void start_copy(uint4* to, const uint4* from) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(to)), "l"(from) : "memory");
}
DEVICE void close_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int N> DEVICE void await_copies() { asm volatile("cp.async.wait_group %0;" ::"n"(N) : "memory"); }
#else
DEVICE void start_copy(uint4* to, const uint4* from) { *to = *from; }
DEVICE void close_copies() {}
template <int N> DEVICE void await_copies() {}
#endif

// ---- Global memory shared with running blocks. Each u64 is read and written whole.

#if __CUDA_ARCH__ >= 700
#define RELAXED "relaxed.gpu"
#else
#define RELAXED "volatile"
#endif

DEVICE void store_relaxed(u64* to, u64 value) {
  asm volatile("st." RELAXED ".global.b64 [%0], %1;" ::"l"(to), "l"(value) : "memory");
}

DEVICE void store_relaxed(u64* to, u64 first, u64 second) {
  asm volatile("st." RELAXED ".global.v2.b64 [%0], {%1,%2};" ::"l"(to), "l"(first), "l"(second) : "memory");
}

DEVICE ulonglong2 load_relaxed(const u64* from) {
  ulonglong2 pair;
  asm volatile("ld." RELAXED ".global.v2.b64 {%0,%1}, [%2];" : "=l"(pair.x), "=l"(pair.y) : "l"(from) : "memory");
  return pair;
}

DEVICE void prefetch(const void* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

DEVICE u64 nanoseconds() {
  u64 now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

// ---- Clusters, and barriers in shared memory. Only kernels planned for Hopper call these.

// The address of the same variable in another block of the cluster.
DEVICE u32 remote_address(const void* pointer, int rank) {
  u32 address;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(address) : "r"(shared_address(pointer)), "r"(rank));
  return address;
}

DEVICE void cluster_sync() {
  asm volatile("fence.mbarrier_init.release.cluster; barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

// A phase of the barrier ends after so many calls of arrive or expect_bytes, once the bytes expected have come too.
DEVICE void init_barrier(u64* barrier, int arrivals = 1) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(barrier)), "r"(arrivals) : "memory");
}

DEVICE void arrive(u64* barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(barrier)) : "memory");
}

DEVICE void expect_bytes(u64* barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
               ::"r"(shared_address(barrier)), "r"(bytes) : "memory");
}

// Sleeps for a while if the phase of this parity has not ended.
DEVICE bool phase_ended(u64* barrier, int parity) {
  u32 ended;
  asm volatile("{.reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.b32 %0, 1, 0, p;}"
               : "=r"(ended) : "r"(shared_address(barrier)), "r"(parity) : "memory");
  return ended;
}

// The same, for bytes from another block, which may be read after acquire_remote(). Before CUDA 12.8 there is only a
// plain acquire at the cluster's scope, which also empties L1.
#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1208
#define REMOTE_ORDER "relaxed"
DEVICE void acquire_remote() { asm volatile("fence.acquire.sync_restrict::shared::cluster.cluster;" ::: "memory"); }
#else
#define REMOTE_ORDER "acquire"
DEVICE void acquire_remote() {}
#endif

DEVICE bool remote_phase_ended(u64* barrier, int parity) {
  u32 ended;
  asm volatile("{.reg .pred p; mbarrier.try_wait.parity." REMOTE_ORDER ".cluster.shared::cta.b64 p, [%1], %2;"
               "selp.b32 %0, 1, 0, p;}"
               : "=r"(ended) : "r"(shared_address(barrier)), "r"(parity) : "memory");
  return ended;
}

DEVICE void store_remote(u32 to, u32 barrier, u32 word) {
  asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b32 [%0], %2, [%1];"
               ::"r"(to), "r"(barrier), "r"(word));
}

DEVICE void store_remote(u32 to, u32 barrier, uint2 words) {
  asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v2.b32 [%0], {%2,%3}, [%1];"
               ::"r"(to), "r"(barrier), "r"(words.x), "r"(words.y));
}

// ---- Warpgroups, of four warps. Only Hopper has these, as sm_90a.

DEVICE void warpgroup_sync() { asm volatile("barrier.sync 1, 128;" ::: "memory"); }

template <int N> DEVICE void grow_registers() { asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(N)); }
template <int N> DEVICE void shrink_registers() { asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(N)); }

// The barrier counts the bytes as they land.
DEVICE void bulk_copy(void* to, const void* from, int bytes, u64* barrier) {
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
               ::"r"(shared_address(to)), "l"(from), "r"(bytes), "r"(shared_address(barrier)) : "memory");
}

// Lets bulk copies and products see what this thread has written to shared memory.
DEVICE void publish_shared() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// Products run in the background, in groups. begin_products() comes after the last write to any of their registers.
DEVICE void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void close_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int N> DEVICE void await_products() { asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(N) : "memory"); }

#define SUMS_4(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define SUMS_32(i) SUMS_4(i), SUMS_4(i + 4), SUMS_4(i + 8), SUMS_4(i + 12), SUMS_4(i + 16), SUMS_4(i + 20), \
                   SUMS_4(i + 24), SUMS_4(i + 28)
#define FIRST_32 "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,%21,%22,%23,%24,%25," \
                 "%26,%27,%28,%29,%30,%31"
#define FIRST_64 FIRST_32 ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47,%48,%49,%50,%51,%52," \
                          "%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"

// sums += a (64 x 16) times the transpose of b (64 or 128 x 16); unless it ADDS, that replaces the sums. A u64
// describes a matrix in shared memory.
template <bool ADDS> DEVICE void wgmma(float (&sums)[32], uint4 a, u64 b) {
  asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16 {" FIRST_32 "}, "
               "{%32,%33,%34,%35}, %36, %37, 1, 1, 0;"
               : SUMS_32(0) : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(b), "n"(+ADDS));
}

template <bool ADDS> DEVICE void wgmma(float (&sums)[64], uint4 a, u64 b) {
  asm volatile("wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 {" FIRST_64 "}, "
               "{%64,%65,%66,%67}, %68, %69, 1, 1, 0;"
               : SUMS_32(0), SUMS_32(32) : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(b), "n"(+ADDS));
}

template <bool ADDS> DEVICE void wgmma(float (&sums)[64], u64 a, u64 b) {
  asm volatile("wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 {" FIRST_64 "}, %64, %65, %66, 1, 1, 0, 0;"
               : SUMS_32(0), SUMS_32(32) : "l"(a), "l"(b), "n"(+ADDS));
}
