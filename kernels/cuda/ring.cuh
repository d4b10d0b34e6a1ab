// What the blocks of a ring share: its sizes, the layout of their memory, and their links. ring.cu explains the whole.
#pragma once
#include "layer.cuh"
#include "links.cuh"
#include "turns.cuh"

constexpr int WARPS = THREADS / 32, STAGES = L / DEPTH, HEAD = STAGES * TEAM;
constexpr int LAYER_TILES = H / 16 / TEAM;        // of h, in one block; RESIDUAL_TILES of x go with each
constexpr int LAYER_WARPS = LAYER_TILES * PARTS;  // the PARTS warps of a tile divide its matrices' columns
constexpr int RESIDUAL_TILES = R / H;
constexpr int SKIP_WARPS = S / 16 / TEAM / SKIP_TILES;
constexpr int HIDDEN_WARPS = M / 16 / HIDDEN_TILES, OUTPUT_WARPS = O / 16 / OUTPUT_TILES;
constexpr int MESSAGE = (R + H) / 2, RELAY = S / TEAM, RECTIFIED = S / 2, HIDDEN = M / 2;  // words a task

static_assert(WARPS == GROUP, "a warp does the bookkeeping for one task of a group");
static_assert(DEPTH * LAYER_WARPS <= WARPS && (DEPTH == 1 || TEAM == 1), "a stage's layers must fit its warps");
static_assert(H % 32 == 0 && R % H == 0 && S % 32 == 0 && M % 32 == 0 && C % 32 == 0, "widths must be whole chunks");
static_assert(PARTS == 1 || (PARTS == 2 && DEPTH == 1 && H % 64 == 0 && C % 64 == 0), "parts must be whole chunks");
static_assert(CLUSTER == 1 || CLUSTER % TEAM == 0, "a team must not straddle clusters");

using NewestTap = Matrix<2, R / 32, NEWEST_IN_REGISTERS, NEWEST_IN_SHARED, PARTS>;
using Folded = Matrix<2, H / 32, FOLDED_IN_REGISTERS, FOLDED_IN_SHARED, PARTS>;
using Residual = Matrix<RESIDUAL_TILES, H / 32, RESIDUAL_IN_REGISTERS, RESIDUAL_IN_SHARED, PARTS>;
using Skip = Matrix<SKIP_TILES, H / 32, SKIP_IN_REGISTERS, SKIP_IN_SHARED>;
using OlderTap = Matrix<2, R / 32, OLDER_IN_REGISTERS, OLDER_IN_SHARED, PARTS>;
using Condition = Matrix<2, C / 32, CONDITION_IN_REGISTERS, CONDITION_IN_SHARED, PARTS>;
using Hidden = Matrix<HIDDEN_TILES, S / 32, HIDDEN_IN_REGISTERS, HIDDEN_IN_SHARED>;
using Output = Matrix<OUTPUT_TILES, M / 32, OUTPUT_IN_REGISTERS, OUTPUT_IN_SHARED>;

constexpr int LAYER_ROOM = NewestTap::SHARED_SIZE + Folded::SHARED_SIZE + Residual::SHARED_SIZE +
                           (K - 1) * OlderTap::SHARED_SIZE + Condition::SHARED_SIZE;
constexpr int SKIP_ROOM = DEPTH * Skip::SHARED_SIZE;
constexpr int HIDDEN_ROOM = HIDDEN_WARPS * Hidden::SHARED_SIZE, OUTPUT_ROOM = OUTPUT_WARPS * Output::SHARED_SIZE;
constexpr int HEAD_ROOM = HIDDEN_ROOM > OUTPUT_ROOM ? HIDDEN_ROOM : OUTPUT_ROOM;

// A stage keeps the message that each of its layers made. A team in a cluster sends that to its own blocks, and uses
// two places in alternate turns. Two are enough, since each turn needs every block's part of the turn before.
constexpr int MADE = TEAM > 1 && CLUSTER > 1 ? 2 : DEPTH;

struct StageMemory {
  Inbox<MESSAGE> messages;
  Inbox<RELAY> relay;
  Inbox<MESSAGE, MADE> made;
  Sums second_part[2 + RESIDUAL_TILES][PARTS > 1 ? 32 * LAYER_TILES : 1];
  uint4 weights[DEPTH * LAYER_WARPS * LAYER_ROOM + SKIP_WARPS * SKIP_ROOM + 1];
};

struct HeadMemory {
  Inbox<RECTIFIED> rectified;
  Inbox<HIDDEN> hidden;
  Vectors<O> outputs;
  uint4 weights[HEAD_ROOM + 1];
};
static_assert(sizeof(StageMemory) <= SHARED_BYTES && sizeof(HeadMemory) <= SHARED_BYTES, "the plan is short of room");

struct Mailboxes {
  Mailbox<MESSAGE> messages[STAGES + 1];  // to each stage; without clusters, a team also reads the next one's
  Mailbox<RELAY> relay[HEAD];             // to each block
  Mailbox<RECTIFIED> rectified;
  Mailbox<HIDDEN> hidden;
};
static_assert(sizeof(Mailboxes) == MAILBOX_BYTES, "the host lays the mailboxes out differently");

// A block's view of its ring.
struct Ring : Turns {
  StageMemory& stage;  // a block's shared memory is one or the other
  HeadMemory& head;
  Mailboxes& mailboxes;

  DEVICE explicit Ring(const Launch& launch)
      : Turns(launch),
        stage(*(StageMemory*)dynamic_shared_memory()),
        head(*(HeadMemory*)dynamic_shared_memory()),
        mailboxes(((Mailboxes*)launch.mailboxes)[blockIdx.x / BLOCKS]) {}

  DEVICE Link<MESSAGE> messages_to(int to) const {
    return {stage.messages, mailboxes.messages[to], to ? (to - 1) * TEAM : HEAD + 1, to * TEAM};
  }
  DEVICE Link<MESSAGE, MADE> within_team(int of) const {
    return {stage.made, mailboxes.messages[of + 1], of * TEAM, of * TEAM};
  }
  DEVICE Link<RELAY> relay_to(int to) const { return {stage.relay, mailboxes.relay[to], to - TEAM, to}; }
  DEVICE Link<RECTIFIED> to_head() const { return {head.rectified, mailboxes.rectified, HEAD - 1, HEAD}; }
  DEVICE Link<HIDDEN> within_head() const { return {head.hidden, mailboxes.hidden, HEAD, HEAD + 1}; }
};

// Calls take(which, tile) for each pair of outputs that this lane holds for a task that exists.
template <int TILES, typename Take> DEVICE void each_output(const Turn& turn, Take take) {
#pragma unroll
  for (int i = 0; i < 2 * TILES; i++)
    if (i / TILES < turn.writes) take(i / TILES, i % TILES);
}
