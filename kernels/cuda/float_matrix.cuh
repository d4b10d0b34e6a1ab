// A float32 matrix times one vector, by a whole block.
//
// A tile is 64 rows and a chunk is 16 columns. A quad, of four neighbouring threads, has one row of each tile, and each
// of its threads has four columns of each chunk. More threads to a row would need more shuffles to add up; fewer would
// each read more of the vector.
#pragma once
#include "launch.cuh"

constexpr int QUAD = 4, TILE_ROWS = THREADS / QUAD, CHUNK_COLUMNS = 4 * QUAD;
using Four = Run<float, 4>;

DEVICE int quad_index() { return threadIdx.x / QUAD; }
DEVICE int quad_lane() { return threadIdx.x % QUAD; }

// The first chunks stay in registers, the next in shared memory, and the rest are read from L2 each time.
template <int ROWS, int COLUMNS, int IN_REGISTERS, int IN_SHARED> struct FloatMatrix {
  static constexpr int TILES = ROWS / TILE_ROWS, CHUNKS = COLUMNS / CHUNK_COLUMNS;
  static constexpr int ROOM = IN_SHARED * TILES * THREADS;
  Four held[IN_REGISTERS ? IN_REGISTERS : 1][TILES];
  const Four *shared, *global;  // this thread's, of [chunk][tile][thread]

  // Advances `room` past the shared memory that it uses.
  DEVICE void load(const float* matrix, Four*& room) {
    global = (const Four*)matrix + threadIdx.x, shared = room + threadIdx.x;
#pragma unroll
    for (int i = 0; i < IN_REGISTERS * TILES; i++) held[i / TILES][i % TILES] = global[i * THREADS];
#pragma unroll 1
    for (int at = 0; at < ROOM; at += THREADS)
      start_copy((uint4*)room + at + threadIdx.x, (const uint4*)global + IN_REGISTERS * TILES * THREADS + at);
    close_copies(), await_copies<0>();
    room += ROOM;
  }

  // Adds this thread's columns. With few tiles each has two chains of sums, or every product would wait for the last.
  DEVICE void apply(float (&sums)[TILES], const float* x) const {
    constexpr bool TWO_CHAINS = TILES < 4;
    float second[TILES] = {};
    auto step = [&](int chunk, auto weights) {
      Four inputs = ((const Four*)x)[chunk * QUAD + quad_lane()];
#pragma unroll
      for (int tile = 0; tile < TILES; tile++) {
        Four row = weights(tile);
#pragma unroll
        for (int i = 0; i < 4; i++) {
          float& sum = (TWO_CHAINS && i % 2 ? second : sums)[tile];
          sum = fmaf(row.at[i], inputs.at[i], sum);
        }
      }
    };
    // The two kinds alternate, so that there are products to do while shared memory is being read.
#pragma unroll
    for (int i = 0; i < IN_REGISTERS || i < IN_SHARED; i++) {
      if (i < IN_REGISTERS) step(i, [&](int tile) { return held[i][tile]; });
      if (i < IN_SHARED) step(IN_REGISTERS + i, [&](int tile) { return shared[(i * TILES + tile) * THREADS]; });
    }
#pragma unroll(TILES < 8 ? 8 / TILES : 1)
    for (int chunk = IN_REGISTERS + IN_SHARED; chunk < CHUNKS; chunk++)
      step(chunk, [&](int tile) { return global[(chunk * TILES + tile) * THREADS]; });
#pragma unroll
    for (int tile = 0; TWO_CHAINS && tile < TILES; tile++) sums[tile] += second[tile];
  }
};

// Every thread of the quad gets the same bits.
DEVICE float quad_total(float share) {
  share += __shfl_xor_sync(~0u, share, 1);
  return share + __shfl_xor_sync(~0u, share, 2);
}

// A value for each of a thread's own rows: thread i of a quad owns its rows of tiles i, i + 4 and so on.
template <int ROWS> struct OwnRows {
  static constexpr int TILES = ROWS / TILE_ROWS, COUNT = (TILES + QUAD - 1) / QUAD;
  float at[COUNT] = {};

  DEVICE static int first_row() { return quad_lane() * TILE_ROWS + quad_index(); }

  // Calls take(value, rows past the first).
  template <typename Take> DEVICE void each(Take take) {
#pragma unroll
    for (int i = 0; i < COUNT; i++)
      if (TILES % QUAD == 0 || QUAD * i + quad_lane() < TILES) take(at[i], i * THREADS);
  }

  DEVICE void add(const float* vector) {
    each([&](float& value, int past) { value += vector[first_row() + past]; });
  }

  // Adds up the quad's shares. In each exchange a thread keeps half of the rows, and gives the others away.
  DEVICE void add_shares(const float (&shares)[TILES]) {
    auto share = [&](int tile) { return tile < TILES ? shares[tile] : 0; };
    auto exchange = [](float low, float high, int bit) {
      bool is_high = threadIdx.x & bit;
      return (is_high ? high : low) + __shfl_xor_sync(~0u, is_high ? low : high, bit);
    };
#pragma unroll
    for (int i = 0; i < COUNT; i++)
      at[i] += TILES == 1 ? quad_total(shares[0])
                          : exchange(exchange(share(4 * i), share(4 * i + 1), 1),
                                     exchange(share(4 * i + 2), share(4 * i + 3), 1), 2);
  }

  template <typename Matrix> DEVICE void add_product(const Matrix& matrix, const float* x) {
    float shares[TILES] = {};
    matrix.apply(shares, x);
    add_shares(shares);
  }
};
