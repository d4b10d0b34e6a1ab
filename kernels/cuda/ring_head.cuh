// The head's two blocks. The second has a barrier between its product and the draws, one warp for each task.
#pragma once
#include "ring.cuh"
#include "sampling.cuh"

// One warp's rows of one of the head's products.
template <typename Product, int TILES, int USED_WARPS> struct Dense {
  Product matrix;
  float2 bias[TILES];
  bool has_rows = USED_WARPS == WARPS || warp_index() < USED_WARPS;

  DEVICE Dense(const Half* weights, const float* biases, uint4* room) {
    if (!has_rows) return;
    room += warp_index() * Product::SHARED_SIZE;
    matrix.load(weights, warp_index() * TILES, 1, room);
#pragma unroll
    for (int i = 0; i < TILES; i++) bias[i] = pair_of(biases, warp_index() * TILES + i);
  }

  // Calls put(which, tile, pair) for each pair of outputs.
  template <typename Put> DEVICE void run(const Turn& turn, const uint4* in, Put put) const {
    if (USED_WARPS < WARPS && !has_rows) return;
    Sums sums[TILES];
#pragma unroll
    for (int i = 0; i < TILES; i++) sums[i] = Sums::of(bias[i]);
    matrix.template apply<(TILES < 2), true>(sums, {in, turn.reads > 0});
    each_output<TILES>(turn, [&](int which, int tile) { put(which, tile, sums[tile].pair(which)); });
  }
};

DEVICE void run_hidden(const Ring& ring) {
  const Weights& weights = ring.launch.weights;
  Dense<Hidden, HIDDEN_TILES, HIDDEN_WARPS> hidden(weights.hidden, weights.hidden_bias, ring.head.weights);
  Link<RECTIFIED> in = ring.to_head();
  ring.each_turn([&](const Turn& turn) {
    in.expect(turn);
    const uint4* rectified = in.vectors(turn).input();
    auto onward = ring.within_head().outlet(turn, output_task(0), output_word(warp_index() * HIDDEN_TILES));
    bool arrived = in.receive(ring.launch, turn);
    hidden.run(turn, rectified, [&](int which, int tile, float2 pair) { onward.send(which, 8 * tile, rectify(pair)); });
    return arrived;
  });
}

DEVICE void run_output(const Ring& ring) {
  const Launch& launch = ring.launch;
  const Weights& weights = launch.weights;
  HeadMemory& memory = ring.head;
  Dense<Output, OUTPUT_TILES, OUTPUT_WARPS> output(weights.output, weights.output_bias, memory.weights);
  Link<HIDDEN> in = ring.within_head();
  Link<MESSAGE> out = ring.messages_to(0);
  int lane = settled(lane_index()), own = warp_index();  // this warp's task in each group

  auto begin_step = [&](const Outlet<MESSAGE, TEAM>& outlet, const Recent& recent) {
#pragma unroll
    for (int at = 0; at < MESSAGE; at += 32) {
      float2 x = at < R / 2 && (at + 32 <= R / 2 || at + lane < R / 2) ? recent.embed(weights, at + lane) : float2{};
      if (at + 32 <= MESSAGE || at + lane < MESSAGE) outlet.send(0, at, pack(x.x, x.y));
    }
  };
  for (int group = 0; group * GROUP + own < ring.count; group++) {
    Turn turn = ring.turn(0, group);
    begin_step(out.outlet<TEAM>(turn, own, lane), Recent(ring.slot(turn, own)));
  }

  ring.each_turn([&](const Turn& turn) {
    in.expect(turn);
    int left = settled(ring.steps_left(turn, own));
    Step step(launch, turn.first + (own < turn.width ? own : 0), turn.t);
    Dice dice = Dice::roll(launch, step.index, step.t, lane % B);
    const uint4* hidden = in.vectors(turn).input();
    u32* outputs_out = memory.outputs.output(2 * output_word(own * OUTPUT_TILES));
    const float* outputs = (const float*)settled(memory.outputs[own]);
    auto onward = out.outlet<TEAM>(turn, own, lane);
    onward.tag++;
    bool goes_on = settled(own < turn.width && turn.t + 1 < launch.span);

    bool arrived = in.receive(launch, turn);
    output.run(turn, hidden, [&](int which, int tile, float2 pair) {
      *(float2*)(outputs_out + which * Vectors<O>::PITCH + 16 * tile) = pair;
    });
    __syncthreads();
    if (left > 0) step.recent.push(draw(outputs, lane, dice));
    if (goes_on) begin_step(onward, step.recent);
    if (left > 0) step.finish<32>(outputs, lane);
    return arrived;
  });
}
