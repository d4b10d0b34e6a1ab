// A block that holds layers. In a turn it prepares, waits for the message, runs its layers and sends the next message;
// then it adds its skip products to the relay, and records the histories.
//
// Every warp takes part in every barrier. Every branch is taken, and every address is found, before the wait, so that
// the path of a sample is straight code.
#pragma once
#include "ring_layer.cuh"

// Each warp moves one task's layer inputs to its histories. Every block of a team stores the same values, so that
// it never reads another's.
DEVICE void record(const Ring& ring, const Turn& turn, int first_layer, Vectors<MESSAGE>* made) {
  const Launch& launch = ring.launch;
  int thread = settled(threadIdx.x);  // otherwise ptxas would keep these addresses in registers from turn to turn
  int own = thread / 32, lane = thread % 32;
  int task = turn.first + own, left = ring.steps_left(turn, own);
  if (left <= 0) return;
  for (int i = lane; i < DEPTH * R / 8; i += 32) {
    int depth = i / (R / 8), run = i % (R / 8);
    uint4 x = ((const uint4*)made[depth][own])[run];
    if (any_overflowed(x) && first_layer + depth < LAYERS) launch.failed[task] = 1;
    History history = ring.history(task, turn.t, first_layer + depth);
    if (K > 1) ((uint4*)history.tap(0))[run] = x;
    // The next step's rows are prefetched, because thousands of tasks' histories outgrow L2.
    for (int k = 0; GROUPS > 1 && k < K - 1; k++) prefetch((uint4*)history.tap(k, 1) + run);
  }
  if (GROUPS > 1 && left > 1 && lane < C / 16) prefetch(launch.conditioning_at(task, turn.t + 1) + 16 * lane);
  if (left > 1) return;

  Slot& slot = ring.slot(turn, own);
  for (int i = lane; i < DEPTH * MESSAGE; i += 32) {
    int depth = i / MESSAGE, at = i % MESSAGE, layer = first_layer + depth;
    float* to = at < R / 2 ? slot.input[layer] + 2 * at : slot.gated[layer] + 2 * at - R;
    *(float2*)to = unpack(made[depth][own][at]);
  }
  for (int i = lane; first_layer == 0 && i < CONDITIONING; i += 32)
    slot.conditioning[i] = to_float(launch.conditioning_at(task, turn.t)[i]);
}

// Passes the barriers at which other warps hand over their results.
DEVICE void sit_out(int barriers) {
#pragma unroll
  for (int i = 0; i < barriers; i++) block_sync();
}

template <int N> struct Constant {
  static constexpr int VALUE = N;
};

// Calls run(Constant<value>), for a value below COUNT. It recurses because the compiler would merge a loop's copies.
template <int COUNT, typename Body> DEVICE void for_value(int value, Body run) {
  if (COUNT == 1 || value == COUNT - 1) run(Constant<COUNT - 1>());
  else if constexpr (COUNT > 1) for_value<COUNT - 1>(value, run);
}

// Calls run(Constant<how many of a lane's two tasks may exist>).
template <typename Body> DEVICE void for_width(const Turn& turn, Body run) {
  if (turn.width == 1) run(Constant<1>());
  else run(Constant<2>());
}

struct StageBlock {
  const Ring& ring;
  const Launch& launch = ring.launch;
  StageMemory& memory = ring.stage;
  int stage = ring.block / TEAM, depth = warp_index() / LAYER_WARPS;  // the warp's layer, within the stage
  bool has_layer = DEPTH * LAYER_WARPS == WARPS || depth < DEPTH;
  bool has_skips = SKIP_WARPS == WARPS || warp_index() < SKIP_WARPS;
  bool last = stage + 1 == STAGES;
  Link<MESSAGE> in = ring.messages_to(stage), out = ring.messages_to(stage + 1);
  Link<RELAY> relay = ring.relay_to(ring.block);
  Layer layer;
  Skips skips;

  DEVICE explicit StageBlock(const Ring& ring) : ring(ring) {
    int member = ring.block % TEAM, warp = warp_index();
    layer.index = stage * DEPTH + depth, layer.tile = member * LAYER_TILES + warp % LAYER_TILES;
    layer.part = warp / LAYER_TILES % PARTS;
    skips.first_tile = (member * SKIP_WARPS + warp) * SKIP_TILES;
    // The weights are [DEPTH][LAYER_WARPS][LAYER_ROOM], and then [SKIP_WARPS][SKIP_ROOM].
    if (has_layer) layer.load(launch.weights, memory.weights + warp * LAYER_ROOM);
    if (has_skips)
      skips.load(launch.weights, stage * DEPTH, memory.weights + DEPTH * LAYER_WARPS * LAYER_ROOM + warp * SKIP_ROOM);
  }

  DEVICE void begin(const Turn& turn, Sums (&early)[2]) const {
    in.expect(turn);
    if (stage) relay.expect(turn);
    if (has_layer) layer.prepare(ring, turn, early);
  }

  DEVICE bool end(const Turn& turn, Vectors<MESSAGE>* made, const Skips::Places& places, bool has_relay) const {
    Sums sums[SKIP_TILES] = {};
    if (has_skips) skips.multiply(turn, places, sums);
    bool arrived = has_relay || relay.receive(launch, turn);
    if (has_skips) skips.pass_on(ring, turn, places, sums);
    record(ring, turn, stage * DEPTH, made);
    return arrived;
  }

  // The block has DEPTH whole layers. A barrier follows each, and hands its message to the next layer's warps.
  DEVICE bool plain_turn(const Turn& turn) const {
    Sums early[2] = {};
    begin(turn, early);
    int own_depth = settled(depth);
    Vectors<MESSAGE>* made = memory.made.vectors;
    Vectors<MESSAGE>& source = depth && has_layer ? made[depth - 1] : in.vectors(turn);
    const uint4* message = source.input();
    const u32* own_x = source.output(layer.x_word());
    u32* result = made[has_layer ? depth : 0].output(layer.x_word());
    constexpr int PITCH = Vectors<MESSAGE>::PITCH;  // between its two tasks
    auto onward = out.outlet(turn, output_task(0), layer.x_word());
    Skips::Places places = skips.places(ring, turn, made);
    int stored = settled(onward.in_cluster && !last ? turn.writes : 0);
    int posted = settled(!onward.in_cluster && !last ? turn.writes : 0);

    bool arrived;
    for_width(turn, [&](auto tasks) {
      arrived = in.receive_through_l2(launch, turn);
      if (DEPTH * LAYER_WARPS < WARPS && own_depth >= DEPTH) return sit_out(DEPTH - 1);
      for_value<DEPTH>(own_depth, [&](auto known_depth) {
        constexpr int i = decltype(known_depth)::VALUE;
        if (i == 0) arrived &= in.receive_from_cluster(launch, turn);
        sit_out(i);
        auto words = layer.run<decltype(tasks)::VALUE>(turn, message, own_x, early);
        if (i == DEPTH - 1) words.each(stored, [&](int which, int at, u32 word) { onward.store(which, at, word); });
        if (i == DEPTH - 1 && CLUSTER < BLOCKS)
          words.each(posted, [&](int which, int at, u32 word) { onward.post(which, at, word); });
        words.each(turn.writes, [&](int which, int at, u32 word) { result[which * PITCH + at] = word; });
        sit_out(DEPTH - 1 - i);
      });
    });

    // The last stage's sum is on the path of a sample, so its first layer's warps fetch the relay while the others
    // work. In other stages, or through L2, that would delay the relay by more than it saves.
    bool relay_first = DEPTH > 1 && stage && last && relay.in_cluster();
    if (relay_first && own_depth == 0) arrived &= relay.receive_from_cluster(launch, turn);
    __syncthreads();
    return end(turn, made, places, !stage || relay_first) && arrived;
  }

  // A team's link to itself has two places, which it uses in alternate turns. This numbers them as if they were groups.
  DEVICE Turn by_turns(Turn turn) const {
    int taken = turn.t * ((ring.count + GROUP - 1) / GROUP) + turn.group;
    if (CLUSTER > 1) turn.t = taken / 2, turn.group = taken % 2;
    return turn;
  }

  // The block has some rows of one layer. A barrier joins its PARTS. For the skip products and the histories it needs
  // the whole team's result: in a cluster the team sends it to itself, and otherwise reads the next stage's mailbox.
  DEVICE bool team_turn(const Turn& turn) {
    // These are worked out again, or ptxas would keep what it derives from them in registers that the matrices need.
    // No register is spare, so small changes here can cause a spill or cost 4%. Time `r9y9-128` after any.
    skips.first_tile = settled(skips.first_tile), layer.tile = settled(layer.tile);
    layer.index = stage = settled(stage);
    if (PARTS > 1) layer.part = settled(layer.part);
    Link<MESSAGE, MADE> team = ring.within_team(stage);
    team.expect(by_turns(turn));
    Sums early[2] = {};
    begin(turn, early);
    bool sits_out = LAYER_WARPS < WARPS && settled(depth);
    const uint4* message = in.vectors(turn).input();
    const u32* own_x = in.vectors(turn).output(layer.x_word());
    auto onward = out.outlet<TEAM>(turn, output_task(0), layer.x_word());
    if (CLUSTER > 1) onward.entries = settled_global(onward.entries);
    int kept = PARTS == 1 ? turn.writes : settled(layer.part ? 0 : turn.writes);
    int sent = settled(CLUSTER > 1 && last ? 0 : kept);

    bool arrived;
    for_width(turn, [&](auto tasks) {
      arrived = in.receive_through_l2(launch, turn);
      if (sits_out) return sit_out(PARTS - 1);
      arrived &= in.receive_from_cluster(launch, turn);
      auto words = layer.run<decltype(tasks)::VALUE>(turn, message, own_x, early);
      if (onward.in_cluster) words.each(sent, [&](int which, int at, u32 word) { onward.store(which, at, word); });
      else words.each(sent, [&](int which, int at, u32 word) { onward.post(which, at, word); });
      auto back = team.outlet<TEAM>(by_turns(turn), output_task(0), layer.x_word());
      words.each(kept, [&](int which, int at, u32 word) { back.store(which, at, word); });
    });

    Vectors<MESSAGE>* made = &team.vectors(by_turns(turn));
    // The places are found only now, when the block has time to spare. Earlier it had no registers for them.
    Skips::Places places = skips.places(ring, turn, made);
    if (LAYER_WARPS < WARPS) __syncthreads();
    arrived &= team.receive(launch, by_turns(turn));
    return end(turn, made, places, !stage) && arrived;
  }
};

DEVICE void run_stage(const Ring& ring) {
  StageBlock block(ring);
  ring.each_turn([&](const Turn& turn) {
    if constexpr (TEAM == 1) return block.plain_turn(turn);
    else return block.team_turn(turn);
  });
}
