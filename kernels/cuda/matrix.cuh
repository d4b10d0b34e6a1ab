// Products on the tensor cores, for a group of up to 8 tasks at once: one task in each column of an mma.
//
// A tile is 16 rows of a matrix and a chunk is 32 of its columns. The host orders a tile's rows and columns so that
// vectors can stay in their natural order, two float16 channels to a word:
//   - as an input, lane i reads 4 consecutive words of each chunk, for task i / 4;
//   - as an output, lane i holds word i / 4 of the tile's 8, for tasks 2 * (i % 4) and 2 * (i % 4) + 1.
#pragma once
#include "vectors.cuh"

static_assert(GROUP == 8, "an mma has 8 columns");

// A lane's part of one output tile.
struct alignas(16) Sums {
  float at[4];

  DEVICE static Sums of(float2 pair) { return {{pair.x, pair.x, pair.y, pair.y}}; }
  DEVICE float2 pair(int which) const { return {at[which], at[which + 2]}; }
  DEVICE void add(int which, float2 pair) { at[which] += pair.x, at[which + 2] += pair.y; }
};

// A lane's part of an input vector. Lanes with no task read nothing, which spares a lone task most of its
// shared-memory traffic. What their registers hold reaches only columns that are never stored, so an URGENT input does
// not stop to clear them; the compiler then keeps those registers for it alone.
template <int CHUNKS, bool URGENT> struct Input {
  static constexpr bool HELD = CHUNKS <= 8;
  const uint4* from;
  bool exists;
  uint4 held[HELD && CHUNKS ? CHUNKS : 1];

  DEVICE Input(const uint4* from, bool exists) : from(from), exists(exists) {
#pragma unroll
    for (int chunk = 0; HELD && chunk < CHUNKS; chunk++) {
      if (!URGENT) held[chunk] = {};
      if (exists) held[chunk] = from[4 * chunk];
    }
  }

  DEVICE uint4 operator[](int chunk) const { return HELD ? held[chunk] : exists ? from[4 * chunk] : uint4{}; }
};

// One warp's TILES tiles of a matrix, over one of PARTS ranges of its columns. The first chunks stay in registers, the
// next in shared memory, and the rest are read from L2 each time.
template <int TILES, int ALL_CHUNKS, int IN_REGISTERS, int IN_SHARED, int PARTS = 1> struct Matrix {
  static constexpr int CHUNKS = ALL_CHUNKS / PARTS;
  static constexpr int SHARED_SIZE = TILES * IN_SHARED * 2 * 32;  // uint4s
  uint4 held[IN_REGISTERS ? IN_REGISTERS : 1][TILES][2];
  const uint4 *shared, *global;  // this lane's
  int tile_stride;

  // Takes tiles first, first + stride, ... and advances `room` past the shared memory that it uses.
  DEVICE void load(const Half* matrix, int first, int stride, uint4*& room, int part = 0) {
    global = (const uint4*)matrix + ((size_t)first * ALL_CHUNKS + part * CHUNKS) * 64 + lane_index();
    tile_stride = stride * ALL_CHUNKS * 64;
    shared = room + lane_index();
#pragma unroll
    for (int chunk = 0; chunk < IN_REGISTERS; chunk++)
#pragma unroll
      for (int i = 0; i < TILES * 2; i++) held[chunk][i / 2][i % 2] = from_global(chunk, i / 2, i % 2);
    for (int chunk = 0; chunk < IN_SHARED; chunk++)
#pragma unroll
      for (int i = 0; i < TILES * 2; i++)
        room[(chunk * TILES * 2 + i) * 32 + lane_index()] = from_global(IN_REGISTERS + chunk, i / 2, i % 2);
    room += SHARED_SIZE;
  }

  // sums += this * x. TWO_CHAINS splits each tile's dependent mmas in two, which keeps the tensor cores busy when a
  // warp has few tiles.
  template <bool TWO_CHAINS = false, bool URGENT = false>
  DEVICE void apply(Sums (&sums)[TILES], const Input<CHUNKS, URGENT>& x) const {
    Sums second[TILES] = {};
    auto step = [&](int chunk, auto weights) {
      uint4 b = x[chunk];
#pragma unroll
      for (int tile = 0; tile < TILES; tile++) mma(sums[tile].at, weights(tile, 0), b.x, b.y);
#pragma unroll
      for (int tile = 0; tile < TILES; tile++) mma((TWO_CHAINS ? second : sums)[tile].at, weights(tile, 1), b.z, b.w);
    };
    // The two kinds alternate, so that the tensor cores have work while shared memory is being read.
#pragma unroll
    for (int i = 0; i < IN_REGISTERS || i < IN_SHARED; i++) {
      uint4 fetched[TILES][2];
#pragma unroll
      for (int j = 0; i < IN_SHARED && j < TILES * 2; j++) fetched[j / 2][j % 2] = shared[(i * TILES * 2 + j) * 32];
      if (i < IN_REGISTERS) step(i, [&](int tile, int half) { return held[i][tile][half]; });
      if (i < IN_SHARED) step(IN_REGISTERS + i, [&](int tile, int half) { return fetched[tile][half]; });
    }
#pragma unroll(CHUNKS <= 8 ? 8 : 4)
    for (int chunk = IN_REGISTERS + IN_SHARED; chunk < CHUNKS; chunk++)
      step(chunk, [&](int tile, int half) { return from_global(chunk, tile, half); });
#pragma unroll
    for (int i = 0; TWO_CHAINS && i < TILES * 4; i++) sums[i / 4].at[i % 4] += second[i / 4].at[i % 4];
  }

  DEVICE uint4 from_global(int chunk, int tile, int half) const {
    return __ldg(global + tile * tile_stride + chunk * 64 + half * 32);
  }
};
