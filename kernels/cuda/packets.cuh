// How the warpgroup kernel's weights pass through shared memory.
//
// A packet is up to 128 rows and 64 columns of a matrix, stored as [column / 8][row][8], which is what wgmma reads. One
// thread copies the packets into a circle of PLACES, in the order in which a step uses them. Each is for one of two
// warpgroups, which waits for it, multiplies by it and releases its place. Sharing each copy between two SMs
// measured no faster: what a full GPU waits for is the histories.
#pragma once
#include "launch.cuh"

constexpr int PACKET_ROWS = 128, PACKET_COLUMNS = 64, PACKET_SIZE = PACKET_ROWS * PACKET_COLUMNS;
constexpr int WARPGROUP = 128, WARPS_A_GROUP = WARPGROUP / 32;
enum Reader { GATES, SUMS };

// This wait needs no time limit. The thread that ends it is in the same block, and waits for nothing outside that.
DEVICE void await_phase(u64* barrier, int parity) {
  while (!phase_ended(barrier, parity)) continue;
}

DEVICE void arrive_as_warp(u64* barrier) {
  __syncwarp();
  if (!lane_index()) arrive(barrier);
}

// The wgmma descriptor of the 16 columns from 16 * k on, in a matrix of so many rows that is stored as a packet is.
template <int ROWS> DEVICE u64 describe(u32 address, int k) {
  constexpr u64 TO_NEXT_COLUMNS = ROWS, TO_NEXT_ROWS = 8;  // eight of either, in units of 16 bytes
  return (TO_NEXT_ROWS << 32) | (u32)(TO_NEXT_COLUMNS << 16 | (address % (1 << 18) / 16 + 2 * ROWS * k));
}

template <int N, typename Input> DEVICE void product(float (&sums)[N], Input a, u64 b, bool adds) {
  if (adds) wgmma<true>(sums, a, b);
  else wgmma<false>(sums, a, b);
}

// A thread's part of 64 channels in float16, as the inputs of four products.
struct Channels {
  uint4 parts[4];

  // Word `index` of the thread's 8 for one of its two tasks.
  DEVICE u32& word(int which, int index) {
    uint4& part = parts[index / 2];
    return index % 2 ? (which ? part.w : part.z) : (which ? part.y : part.x);
  }

  DEVICE uint4 run(int which, int half) {
    return {word(which, 4 * half), word(which, 4 * half + 1), word(which, 4 * half + 2), word(which, 4 * half + 3)};
  }

  DEVICE void set_run(int which, int half, uint4 words) {
    word(which, 4 * half) = words.x, word(which, 4 * half + 1) = words.y;
    word(which, 4 * half + 2) = words.z, word(which, 4 * half + 3) = words.w;
  }

  // pair(i) makes a word of sums i and i + 1, among 32.
  template <typename Pair> DEVICE void set_part(int part, Pair pair) {
    parts[part] = {pair(8 * part), pair(8 * part + 2), pair(8 * part + 4), pair(8 * part + 6)};
  }
};

struct Packets {
  alignas(128) Half places[PLACES][PACKET_SIZE];
  // Each reader has barriers of its own. With shared ones, a parity could not tell it whose packet had come.
  u64 filled[2][PLACES], released[PLACES];

  DEVICE void init() {
    for (int place = 0; place < PLACES; place++) {
      init_barrier(&filled[GATES][place]), init_barrier(&filled[SUMS][place]);
      init_barrier(released + place, WARPS_A_GROUP);
    }
  }
};

DEVICE int place_after(int place, int count) {
  place += count % PLACES;
  return place < PLACES ? place : place - PLACES;
}

struct Sender {
  Packets& packets;
  int place = 0, lap = 1;  // a barrier's phase before its first counts as ended

  // The matrix is stored as [row / 128][column / 8][row % 128][8].
  template <int ROWS, int COLUMNS> DEVICE void send(Reader reader, const Half* matrix) {
    constexpr int HEIGHT = ROWS < PACKET_ROWS ? ROWS : PACKET_ROWS;
#pragma unroll 1
    for (int row = 0; row < ROWS; row += HEIGHT)
#pragma unroll 1
      for (int column = 0; column < COLUMNS; column += PACKET_COLUMNS) {
        int bytes = 2 * HEIGHT * min(COLUMNS - column, PACKET_COLUMNS);
        await_phase(packets.released + place, lap);
        expect_bytes(&packets.filled[reader][place], bytes);
        bulk_copy(packets.places[place], matrix + row * COLUMNS + column * HEIGHT, bytes,
                  &packets.filled[reader][place]);
        place = place_after(place, 1), lap ^= !place;
      }
  }
};

template <Reader READER> struct Receiver {
  Packets& packets;
  int place = 0;     // of the next packet, whoever that is for
  u32 parities = 0;  // a bit for each place

  DEVICE void pass(int others) { place = place_after(place, others); }

  // Waits for the next packet, and returns its place.
  DEVICE int take() {
    int taken = place;
    await_phase(&packets.filled[READER][taken], parities >> taken & 1);
    parities ^= 1 << taken, pass(1);
    return taken;
  }

  template <int ROWS = PACKET_ROWS> DEVICE u64 columns(int taken, int k) const {
    return describe<ROWS>(shared_address(packets.places) + taken * sizeof(packets.places[0]), k);
  }

  // Starts sums += x times the next packet, of 64 columns, as a group of its own. Returns the packet's place.
  template <int N> DEVICE int multiply(float (&sums)[N], const Channels& x, bool adds = true) {
    int taken = take();
    begin_products();
#pragma unroll
    for (int k = 0; k < PACKET_COLUMNS / 16; k++) product(sums, x.parts[k], columns<2 * N>(taken, k), adds || k);
    close_products();
    return taken;
  }

  // Gives so many places back to the sender. The products that read them must have ended.
  DEVICE void release(int first, int count = 1) const {
#pragma unroll
    for (int i = 0; i < count; i++) arrive_as_warp(packets.released + place_after(first, i));
  }
};
