// How a group's vectors travel from one block of a ring to another.
//
// Inside a cluster the sender stores into the receiver's shared memory, and a barrier there counts the bytes.
// Otherwise it stores into a mailbox in L2, each word beside the step's number, and the receiver polls for that number;
// so neither side needs a fence. Every group has a place of its own, and nothing needs acknowledging: a group's next
// message cannot be sent until its last has been used and has gone round the ring.
#pragma once
#include "vectors.cuh"

// Bounds one wait. Giving up sets a flag, which ends every other block's wait too. A trap would be simpler, but
// would end CUDA for the whole process.
struct Patience {
  u32 polls = 0;
  u64 began = 0;

  DEVICE bool exhausted(const Launch& launch) {
    if (__builtin_expect(++polls % 256, 1)) return false;
    volatile int& expired = *launch.expired;
    if (!began) began = nanoseconds();
    else if (nanoseconds() - began > launch.patience) expired = 1;
    return expired;
  }
};

template <int WORDS> struct alignas(16) Mailbox {
  u64 entries[GROUPS][GROUP * WORDS];

  // The whole block waits for the turn's words and copies them. False if this thread gave up.
  DEVICE bool collect(const Launch& launch, const Turn& turn, Vectors<WORDS>& into) const {
    constexpr int STRIDE = 2 * THREADS, POLLS = 4, BATCH = TEAM > 1 ? 2 : 4;
    const u64* from = entries[turn.group];
    int first = settled(2 * threadIdx.x), words = turn.width * WORDS;
    auto fresh = [&](ulonglong2 pair) { return pair.x >> 32 == turn.tag && pair.y >> 32 == turn.tag; };
    auto place = [&](int at) { return (uint2*)(into[at / WORDS] + at % WORDS); };
    bool arrived = true;
    Patience patience;

    // Until the message comes, a thread polls one pair, or idle blocks would flood L2. For a lone task that is all.
    uint2* first_place = settled(place(min(first, words - 2)));
    if (first < words) {
      ulonglong2 pair;
      auto poll = [&] {  // it polls several times, since counting every poll would slow them
#pragma unroll
        for (int i = 0; i < POLLS; i++)
          if (fresh(pair = load_relaxed(from + first))) return true;
        return false;
      };
      while (!poll() && (arrived = !patience.exhausted(launch))) continue;
      *first_place = {(u32)pair.x, (u32)pair.y};
    }
    for (first += STRIDE; GROUP * WORDS > STRIDE && first < words && arrived; arrived = !patience.exhausted(launch)) {
      ulonglong2 pairs[BATCH] = {};
      bool complete = true;
#pragma unroll
      for (int i = 0; i < BATCH; i++)
        if (first + STRIDE * i < words) pairs[i] = load_relaxed(from + first + STRIDE * i);
#pragma unroll
      for (int i = 0; i < BATCH; i++)
        if (int at = first + STRIDE * i; at < words)
          complete &= fresh(pairs[i]), *place(at) = {(u32)pairs[i].x, (u32)pairs[i].y};
      if (complete) first += STRIDE * BATCH;
    }
    __syncthreads();
    return arrived;
  }
};

constexpr int INBOXES = CLUSTER > 1 ? GROUPS : 1;

template <int WORDS, int PLACES = INBOXES> struct Inbox {
  Vectors<WORDS> vectors[PLACES];
  u64 barriers[PLACES];

  DEVICE void init() {
    for (int i = threadIdx.x; i < PLACES; i += THREADS) init_barrier(barriers + i);
  }
};

// One thread's way to send a turn's words, from a given word of a given task on. It goes to the RECEIVERS blocks if
// they are in this cluster, and otherwise to their mailbox.
template <int WORDS, int RECEIVERS> struct Outlet {
  bool in_cluster;
  u64* entries;
  u32 tag;
  u32 words[RECEIVERS], barriers[RECEIVERS];  // addresses in the cluster

  template <typename Words> DEVICE void send(int task, int at, Words value) const {
    if (in_cluster) store(task, at, value);
    else post(task, at, value);
  }

  template <typename Words> DEVICE void store(int task, int at, Words value) const {
    if constexpr (CLUSTER > 1) {
#pragma unroll
      for (int i = 0; i < RECEIVERS; i++)
        store_remote(words[i] + 4 * (task * Vectors<WORDS>::PITCH + at), barriers[i], value);
    }
  }

  DEVICE u64 entry(u32 word) const { return (u64)tag << 32 | word; }
  DEVICE void post(int task, int at, u32 word) const { store_relaxed(entries + task * WORDS + at, entry(word)); }
  DEVICE void post(int task, int at, uint2 pair) const {
    store_relaxed(entries + task * WORDS + at, entry(pair.x), entry(pair.y));
  }
};

// Both ends of a link describe it alike. Blocks are numbered within their ring.
template <int WORDS, int PLACES = INBOXES> struct Link {
  Inbox<WORDS, PLACES>& inbox;  // every block has it at the same address
  Mailbox<WORDS>& mailbox;
  int from, to;

  DEVICE bool in_cluster() const { return CLUSTER == BLOCKS || (CLUSTER > 1 && from / CLUSTER == to / CLUSTER); }

  template <int RECEIVERS = 1> DEVICE Outlet<WORDS, RECEIVERS> outlet(const Turn& turn, int task, int at) const {
    u64* entries = mailbox.entries[turn.group] + task * WORDS + at;
    // Only this layout has a register to spare for the address.
    if (CLUSTER == 1 && GROUP > 1 && TEAM == 1) entries = settled_global(entries);
    Outlet<WORDS, RECEIVERS> outlet = {in_cluster(), entries, turn.tag};
    if constexpr (CLUSTER > 1) {
#pragma unroll
      for (int i = 0; i < RECEIVERS; i++) {
        outlet.words[i] = settled(remote_address(vectors(turn)[task] + at, to % CLUSTER + i));
        outlet.barriers[i] = settled(remote_address(inbox.barriers + turn.group, to % CLUSTER + i));
      }
    }
    return outlet;
  }

  // It is called once a turn, and well before receive(), to keep it off the path of a sample.
  DEVICE void expect(const Turn& turn) const {
    if constexpr (CLUSTER > 1)
      if (in_cluster() && threadIdx.x == 0) expect_bytes(inbox.barriers + turn.group, turn.width * WORDS * 4);
  }

  DEVICE Vectors<WORDS>& vectors(const Turn& turn) const { return inbox.vectors[CLUSTER > 1 ? turn.group : 0]; }

  // Each waits until vectors(turn) is full, if the link is of its kind. False if this thread gave up.
  DEVICE bool receive_from_cluster(const Launch& launch, const Turn& turn) const {
    bool arrived = true;
    if constexpr (CLUSTER > 1) {
      Patience patience;
      while (in_cluster() && !remote_phase_ended(inbox.barriers + turn.group, turn.t % 2) &&
             (arrived = !patience.exhausted(launch)))
        continue;
      acquire_remote();
    }
    return arrived;
  }

  // The whole block must reach this in one place.
  DEVICE bool receive_through_l2(const Launch& launch, const Turn& turn) const {
    return in_cluster() || mailbox.collect(launch, turn, vectors(turn));
  }

  DEVICE bool receive(const Launch& launch, const Turn& turn) const {
    return in_cluster() ? receive_from_cluster(launch, turn) : receive_through_l2(launch, turn);
  }
};
