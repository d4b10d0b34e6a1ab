// The warpgroup kernel: for thousands of tasks on Hopper. Float16, on the tensor cores.
//
// A block owns 64 tasks, and waits for no other block. Every weight passes from L2 through its shared memory once a
// step. Activations stay in registers from one product to the next. Its three warpgroups never meet at a barrier:
//
//   gates    embeds the sample; for each layer, the gate and the residual product    warpgroup_gates.cuh
//   sums     for each layer, the skip product; then the head, and the draws          warpgroup_sums.cuh
//   sender   one thread, which copies the weights in as places come free             packets.cuh
//
// The gates hand each layer's h to the sums, and the sums hand back the samples, through shared memory.
#include "warpgroup_gates.cuh"
#include "warpgroup_sums.cuh"

// Sends the matrices in the order of their use. Both readers count the packets in the same order.
DEVICE void send_weights(const Block& block) {
  const Weights& weights = block.launch.weights;
  Sender sender = {block.memory.packets};
  auto send_early = [&](int layer) {
    for (int k = 0; k < OLDER; k++) sender.send<2 * H, R>(GATES, weights.taps + (layer * K + k) * 2 * H * R);
    sender.send<2 * H, C>(GATES, weights.condition + layer * 2 * H * C);
  };
  for (int t = 0; t < block.launch.span; t++) {
    send_early(0);
#pragma unroll 1
    for (int layer = 0; layer < L; layer++) {
      sender.send<2 * H, R>(GATES, weights.taps + (layer * K + OLDER) * 2 * H * R);
      if (layer + 1 < L) send_early(layer + 1), sender.send<R, H>(GATES, weights.residual + layer * R * H);
      sender.send<S, H>(SUMS, weights.skip + layer * S * H);
    }
    sender.send<M, S>(SUMS, weights.hidden), sender.send<O, M>(SUMS, weights.output);
  }
}

DEVICE void set_up(const Weights& weights, Memory& memory) {
  copy_as_block((float*)memory.gate_bias, weights.gate_bias, L * 2 * H);
  copy_as_block((float*)memory.residual_bias, weights.residual_bias, L * R);
  copy_as_block(memory.hidden_bias, weights.hidden_bias, M), copy_as_block(memory.output_bias, weights.output_bias, O);
  for (int i = threadIdx.x; i < S; i += THREADS)
    memory.skip_bias[i] = reduce<L>([&](int layer) { return weights.skip_bias[layer * S + i]; }, Add());
  if (!threadIdx.x) {
    memory.packets.init();
    for (int i = 0; i < 2; i++)
      init_barrier(memory.h_written + i, WARPS_A_GROUP), init_barrier(memory.h_read + i, WARPS_A_GROUP);
    init_barrier(&memory.drawn, WARPS_A_GROUP);
    publish_shared();
  }
  __syncthreads();
}

extern "C" __global__ void __launch_bounds__(THREADS, 1) generate(const Launch launch) {
  int first = blockIdx.x * TASKS;
  Block block = {launch, *(Memory*)dynamic_shared_memory(), first, min(launch.count - first, TASKS)};
  set_up(launch.weights, block.memory);

  int role = __shfl_sync(~0u, threadIdx.x / WARPGROUP, 0);  // the shuffle tells ptxas that a warp has one role
  if (role == GATES) {
    grow_registers<240>();
    Gates{block}.run();
  } else if (role == SUMS) {
    grow_registers<240>();
    SumsAndHead{block}.run();
  } else {
    shrink_registers<24>();
    if (!own_thread()) send_weights(block);
  }
}
