// The warpgroup that is on every sample's path: the embedding, and each layer's gate and residual product.
//
// While the tensor cores multiply by a layer's newest tap, it records that layer's input and loads the next layer's
// history. While it computes the gate, they multiply by the next layer's older taps and conditioning.
//
// The PTX ISA forbids even reading a product's input registers until that product has been awaited.
#pragma once
#include "warpgroup.cuh"

struct Gates {
  const Block& block;
  Memory& memory = block.memory;
  Receiver<GATES> weights = {memory.packets};
  int slots[2] = {task(0).slot, task(1).slot};  // pointers would take two registers too many
  int left[2] = {block.steps_of(own_task(0)), block.steps_of(own_task(1))};  // steps, this one included
  u64 positions[2] = {task(0).position, task(1).position};
  u32 handed = 0;  // vectors h so far
  float x[R / 2];
  Channels older[OLDER ? OLDER : 1];

  DEVICE const Task& task(int which) const { return block.launch.tasks[block.index_of(own_task(which))]; }
  DEVICE Slot& slot(int which) const { return block.launch.slots[slots[which]]; }

  // Only the thread that wrote a run of a history ever reads it, so none of this needs a barrier.
  DEVICE void fetch_older(int layer) {
#pragma unroll
    for (int which = 0; which < 2; which++) {
      if (layer >= L || left[which] <= 0) continue;
      History history(slot(which), positions[which], layer);
#pragma unroll
      for (int i = 0; i < 2 * OLDER; i++)
        start_copy(&memory.older[layer % 2][i / 2][2 * which + i % 2][own_thread()],
                   (const uint4*)(history.tap(i / 2) + run_start(i % 2)));
    }
    close_copies();
  }

  DEVICE void fetch_for_step(int t) {
    warpgroup_sync();  // no warp's product still reads the last step's conditioning
#pragma unroll
    for (int which = 0; which < 2; which++) {
      if (left[which] <= 0) continue;
      auto from = (const uint4*)block.launch.conditioning_at(block.first + own_task(which), t);
      for (int i = threadIdx.x % 4; i < C / 8; i += 4) start_copy(&memory.conditioning[i][own_task(which)], from + i);
    }
    fetch_older(0), fetch_older(1);
    await_copies<1>(), publish_shared(), warpgroup_sync();
  }

  // Writes a vector to the slot, where dumps read it.
  DEVICE void keep(float* to, Channels& channels, int which) {
#pragma unroll
    for (int i = 0; i < 8; i++) ((float2*)(to + run_start(i / 4)))[i % 4] = unpack(channels.word(which, i));
  }

  DEVICE Channels rounded_x() const {
    Channels rounded;
#pragma unroll
    for (int part = 0; part < 4; part++) rounded.set_part(part, [&](int i) { return pack(x[i], x[i + 1]); });
    return rounded;
  }

  // It rounds x again, because a running product holds the first copy. The pin keeps the two copies apart.
  DEVICE void record(int layer) {
    pin(x);
    Channels input = rounded_x();
#pragma unroll
    for (int which = 0; which < 2; which++) {
      if (left[which] <= 0) continue;
      History history(slot(which), positions[which], layer);
#pragma unroll
      for (int half = 0; K > 1 && half < 2; half++)
        store_streaming((uint4*)(history.tap(0) + run_start(half)), input.run(which, half));
      if (any_overflowed(input.run(which, 0)) | any_overflowed(input.run(which, 1)))
        block.launch.failed[block.first + own_task(which)] = 1;
      if (left[which] == 1) keep(slot(which).input[layer], input, which);
    }
  }

  DEVICE void load_older(int layer) {
    await_copies<1>();
#pragma unroll
    for (int i = 0; i < 4 * OLDER; i++)
      older[i / 4].set_run(i / 2 % 2, i % 2, memory.older[layer % 2][i / 4][i % 4][own_thread()]);
  }

  // The early products are those that do not depend on the newest sample.
  DEVICE void multiply_early(float (&a)[H], int packet) {
    if (packet < OLDER) return void(weights.multiply(a, older[packet], packet));
    int taken = weights.take();
    begin_products();
#pragma unroll
    for (int k = 0; k < 4; k++)
      if (int column = 4 * (packet - OLDER) + k; column < C / 16)
        product(a, describe<TASKS>(shared_address(memory.conditioning), column), weights.columns(taken, k),
                packet || k);
    close_products();
  }

  // The biases are added here, where the tanh unit leaves time to spare. They would cost more as the sums' start.
  DEVICE void activate(Channels& h, const float (&a)[H], int layer, int part) {
    int channel = run_start(part / 2) + part % 2 * 4;
    Run<float, 4> bias[2][2];  // [which][half of the gate]
#pragma unroll
    for (int i = 0; i < 4; i++) {
      auto& own = bias[i / 2][i % 2] = *(const Run<float, 4>*)(memory.gate_bias[layer] + i % 2 * H + channel);
      if (!SPEAKERS) continue;
      size_t row = (size_t)layer * SPEAKERS + __ldg(&task(i / 2).speaker);
#pragma unroll
      for (int j = 0; j < 4; j++) own.at[j] += block.launch.weights.speaker_bias[(row * 2 + i % 2) * H + channel + j];
    }
    auto gated = [&](int i) {
      int which = i / 2 % 2, j = i % 8 / 4 * 2 + i % 2;
      return gate(a[i] + bias[which][0].at[j], a[H / 2 + i] + bias[which][1].at[j]);
    };
    h.set_part(part, [&](int i) { return pack(gated(i), gated(i + 1)); });
  }

  // `a` holds this layer's early products. If there are MORE layers, `next` is given the next one's.
  template <bool MORE> DEVICE void run_layer(float (&a)[H], float (&next)[H], int layer) {
    Channels input = rounded_x(), h;
    pin(a);
    int newest = weights.multiply(a, input);
    record(layer);
    if (MORE) load_older(layer + 1), pin(next);
    await_products<0>(), pin(a);
    weights.release(newest);

    // A warp that issues products is held up until they start, so it issues a few before each part of the gate.
    int early = weights.place;
#pragma unroll
    for (int part = 0; part < 4; part++) {
      if (MORE && part < EARLY_PACKETS) multiply_early(next, part);
      activate(h, a, layer, part);
    }
    store_gated(h, layer);
    int residual = 0;
    if (MORE) {
      each_with(x, memory.residual_bias[layer], [](float& sum, float bias) { sum += bias; });
      pin(x);
      residual = weights.multiply(x, h);
    }
    arrive_as_warp(memory.h_written + handed++ % 2);  // this comes last, so that the skip product runs second
    weights.pass(SKIP_PACKETS);
    if (!MORE) return;
    fetch_older(layer + 3);
    await_products<1>(), weights.release(early, EARLY_PACKETS);
    await_products<0>(), pin(x), pin(next);
    weights.release(residual);
#pragma unroll
    for (int i = 0; RESIDUAL_SCALE != 1 && i < R / 2; i++) x[i] *= RESIDUAL_SCALE;
  }

  DEVICE void store_gated(Channels& h, int layer) {
    await_phase(memory.h_read + handed % 2, handed / 2 % 2 ^ 1);
#pragma unroll
    for (int part = 0; part < 4; part++) memory.h[handed % 2][part][own_thread()] = h.parts[part];
#pragma unroll
    for (int which = 0; which < 2; which++)
      if (left[which] == 1) keep(slot(which).gated[layer], h, which);
  }

  DEVICE void embed() {
#pragma unroll
    for (int n = 0; n < 4; n++) {
      auto run = memory.recent[own_task(n / 2)].embed<RUN>(block.launch.weights, run_start(n % 2));
#pragma unroll
      for (int i = 0; i < RUN; i++) x[sum_index(n / 2, n % 2, i)] = run.at[i];
    }
  }

  DEVICE void run() {
    static_assert(EARLY_PACKETS <= 4, "each goes with a part of the gate");
    float even[H] = {}, odd[H] = {};
    for (int t = 0; t < block.launch.span; t++) {
      fetch_for_step(t);  // this and the first early products overlap with the other warpgroup's head
      load_older(0);
      int early = weights.place;
      pin(even);
#pragma unroll
      for (int packet = 0; packet < EARLY_PACKETS; packet++) multiply_early(even, packet);
      await_products<0>(), pin(even);
      weights.release(early, EARLY_PACKETS);
      fetch_older(2);
      await_phase(&memory.drawn, t % 2);
      embed();

#pragma unroll 1
      for (int layer = 0; layer + 2 < L; layer += 2)
        run_layer<true>(even, odd, layer), run_layer<true>(odd, even, layer + 1);
      if constexpr (L % 2) run_layer<false>(even, odd, L - 1);
      else run_layer<true>(even, odd, L - 2), run_layer<false>(odd, even, L - 1);
      weights.pass(HEAD_PACKETS);
#pragma unroll
      for (int which = 0; which < 2; which++) left[which]--, positions[which]++;
    }
  }
};
