// The ring kernel: the weights stay on the chip, in float16, and the samples go round.
//
// A ring is STAGES stages and a head. A stage is either one block with DEPTH layers, or a TEAM of blocks that divide
// the rows of one layer. The head is a block for each of its products, since one's registers cannot hold both; the
// second also draws the sample and embeds it. Each ring has its own tasks, in up to GROUPS groups of 8, and every
// block gives each group a turn at each step. One group leaves most of a ring idle; more groups fill it.
//
// Only the newest tap and the gate delay a sample. Each layer takes the x and h of the layer before, and makes its own
// x and h side by side, since taps[l] x[l] = scale * (taps[l] x[l-1] + folded[l] h[l-1] + folded_bias[l]). So a layer
// costs one barrier. The older taps and the conditioning are multiplied before the message comes, and the skip products
// after the next has gone; their sum follows in a relay of its own.
//
// The barrier that ends a turn makes the history visible to the next step, frees the messages, and is where a block
// agrees to leave if a wait has expired.
#include "ring_head.cuh"
#include "ring_stage.cuh"

extern "C" __global__ void CLUSTER_ATTRIBUTE __launch_bounds__(THREADS, 1) generate(const Launch launch) {
  Ring ring(launch);
  if constexpr (CLUSTER > 1) {
    if (ring.block < HEAD) ring.stage.messages.init(), ring.stage.relay.init(), ring.stage.made.init();
    else ring.head.rectified.init(), ring.head.hidden.init();
    cluster_sync();
  }
  if (ring.block < HEAD) run_stage(ring);
  else if (ring.block == HEAD) run_hidden(ring);
  else if (ring.block == HEAD + 1) run_output(ring);  // any later blocks only fill the last cluster
  if constexpr (CLUSTER > 1) cluster_sync();          // no block's shared memory may vanish under another's stores
}
