// How a group's vectors travel from one block of a ring to another.
//
// Inside a cluster the sender stores into the receiver's shared memory, and a barrier there counts the bytes.
// Otherwise it stores into a mailbox in L2, each word beside the step's number, and the receiver polls for that number;
// so neither side needs a fence. Every group has a place of its own, and nothing needs acknowledging: a group's next
// message cannot be sent until its last has been used and has gone round the ring.
#pragma once
#include "matrix.cuh"

// One group's visit to a block, for one step.
struct Turn {
  int t, group;
  int first, width;  // its streams
  u32 tag;
};

// Bounds one wait. Giving up sets a flag, which ends every other block's wait too. A trap would be simpler, but
// would end CUDA for the whole process.
struct Patience {
  u32 polls = 0;
  u64 began = 0;

  DEVICE bool exhausted(const Launch& launch) {
    if (++polls % 256) return false;
    volatile int& expired = *launch.expired;
    if (!began) began = nanoseconds();
    else if (nanoseconds() - began > launch.patience) expired = 1;
    return expired;
  }
};

template <int WORDS> struct alignas(16) Mailbox {
  u64 entries[GROUPS][GROUP * WORDS];

  DEVICE static u64 entry(const Turn& turn, u32 word) { return (u64)turn.tag << 32 | word; }

  DEVICE void post(const Turn& turn, int stream, int at, u32 word) {
    store_relaxed(entries[turn.group] + stream * WORDS + at, entry(turn, word));
  }

  DEVICE void post(const Turn& turn, int stream, int at, uint2 words) {
    store_relaxed(entries[turn.group] + stream * WORDS + at, entry(turn, words.x), entry(turn, words.y));
  }

  // The whole block waits for the turn's words and copies them. False if this thread gave up.
  DEVICE bool collect(const Launch& launch, const Turn& turn, Vectors<WORDS>& into) const {
    constexpr int PAIRS = (GROUP * WORDS / 2 + THREADS - 1) / THREADS, BATCH = PAIRS < 4 ? PAIRS : 4;
    const u64* from = entries[turn.group];
    int words = turn.width * WORDS;
    auto fresh = [&](ulonglong2 pair) { return pair.x >> 32 == turn.tag && pair.y >> 32 == turn.tag; };
    bool arrived = true;
    for (int first = 2 * threadIdx.x; first < words && arrived; first += 2 * THREADS * BATCH) {
      ulonglong2 pairs[BATCH];
      Patience patience;
      // While nothing has come, only the first pair is polled, or idle blocks would flood L2.
      for (bool begun = true;; begun = fresh(pairs[0])) {
        bool complete = true;
#pragma unroll
        for (int i = 0; i < BATCH; i++)
          if (i == 0 || (begun && first + 2 * THREADS * i < words)) pairs[i] = load_relaxed(from + first + 2 * THREADS * i);
#pragma unroll
        for (int i = 0; i < BATCH; i++)
          if (i == 0 || first + 2 * THREADS * i < words) complete &= fresh(pairs[i]);
        if (complete || !(arrived = !patience.exhausted(launch))) break;
      }
#pragma unroll
      for (int i = 0; i < BATCH; i++)
        if (int at = first + 2 * THREADS * i; at < words)
          *(uint2*)(into[at / WORDS] + at % WORDS) = {(u32)pairs[i].x, (u32)pairs[i].y};
    }
    __syncthreads();
    return arrived;
  }
};

constexpr int INBOXES = CLUSTER > 1 ? GROUPS : 1;

template <int WORDS> struct Inbox {
  Vectors<WORDS> vectors[INBOXES];
  u64 barriers[INBOXES];

  DEVICE void init() {
    for (int i = threadIdx.x; i < INBOXES; i += THREADS) init_barrier(barriers + i);
  }
};

// Both ends of a link describe it alike. Blocks are numbered within their ring.
template <int WORDS> struct Link {
  Inbox<WORDS>& inbox;  // every block has it at the same address
  Mailbox<WORDS>& mailbox;
  int from, to;

  DEVICE bool in_cluster() const { return CLUSTER == BLOCKS || (CLUSTER > 1 && from / CLUSTER == to / CLUSTER); }

  // To the RECEIVERS blocks from `to` on, which share a cluster and a mailbox.
  template <int RECEIVERS = 1, typename Words> DEVICE void send(const Turn& turn, int stream, int at, Words words) const {
    if constexpr (CLUSTER > 1) {
      if (in_cluster()) {
#pragma unroll
        for (int i = 0; i < RECEIVERS; i++) {
          u32 remote = remote_address(&inbox, to % CLUSTER + i) - shared_address(&inbox);
          store_remote(remote + shared_address(inbox.vectors[turn.group][stream] + at),
                       remote + shared_address(inbox.barriers + turn.group), words);
        }
        return;
      }
    }
    mailbox.post(turn, stream, at, words);
  }

  // Once a turn, and well before receive(), to keep it off the path of a sample.
  DEVICE void expect(const Turn& turn) const {
    if constexpr (CLUSTER > 1)
      if (in_cluster() && threadIdx.x == 0) expect_bytes(inbox.barriers + turn.group, turn.width * WORDS * 4);
  }

  DEVICE Vectors<WORDS>& vectors(const Turn& turn) const { return inbox.vectors[CLUSTER > 1 ? turn.group : 0]; }

  // The whole block waits until vectors(turn) is full. False if this thread gave up.
  DEVICE bool receive(const Launch& launch, const Turn& turn) const {
    if constexpr (CLUSTER > 1) {
      if (in_cluster()) {
        for (Patience patience; !phase_ended(inbox.barriers + turn.group, turn.t % 2);)
          if (patience.exhausted(launch)) return false;
        return true;
      }
    }
    return mailbox.collect(launch, turn, vectors(turn));
  }
};
