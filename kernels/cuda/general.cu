// The general kernel: any model, in either precision, on any GPU.
//
// A block owns one task, and waits for no other block. Matrices are row-major and are read from L2 at every step;
// LANES threads share each row. Activations are floats, and live in the slot, so no width is too large. A barrier
// follows each product, and protects the vector that it wrote.
#include "sampling.cuh"

constexpr int LANES = R >= 256 ? 32 : 8, ROWS_AT_ONCE = THREADS / LANES;
static_assert(R % 8 == 0 && H % 8 == 0 && S % 8 == 0 && M % 8 == 0 && O % 8 == 0 && C % 8 == 0,
              "rows are read 8 values at a time, and a warp's threads must all have a row or all have none");

// This thread's share of a row's product with x.
template <int COLUMNS> DEVICE float share(const Weight* matrix, size_t row, const float* x) {
  float sum = 0;
#pragma unroll 4
  for (int run = threadIdx.x % LANES; run < COLUMNS / 8; run += LANES) {
    auto weights = ((const Run<Weight, 8>*)(matrix + row * COLUMNS))[run];
    auto inputs = ((const Run<float, 8>*)x)[run];
#pragma unroll
    for (int i = 0; i < 8; i++) sum = fmaf(to_float(weights.at[i]), inputs.at[i], sum);
  }
  return sum;
}

DEVICE float total(float share) {
#pragma unroll
  for (int distance = LANES / 2; distance; distance /= 2) share += __shfl_xor_sync(~0u, share, distance);
  return share;
}

// Calls take(row, product) once for each row.
template <int ROWS, int COLUMNS, typename Take> DEVICE void product(const Weight* matrix, const float* x, Take take) {
  for (int row = threadIdx.x / LANES; row < ROWS; row += ROWS_AT_ONCE) {
    float sum = total(share<COLUMNS>(matrix, row, x));
    if (threadIdx.x % LANES == 0) take(row, sum);
  }
}

DEVICE void run_gate(const Weights& weights, Slot& slot, const History& history, int layer, int speaker) {
  for (int channel = threadIdx.x / LANES; channel < H; channel += ROWS_AT_ONCE) {
    float a[2];
#pragma unroll
    for (int half = 0; half < 2; half++) {
      size_t row = half * H + channel;
      float sum = share<C>(weights.condition, (size_t)layer * 2 * H + row, slot.conditioning);
#pragma unroll(K > 2 ? 1 : K)  // unrolled, more taps spill registers
      for (int k = 0; k < K; k++)
        sum += share<R>(weights.taps, ((size_t)layer * K + k) * 2 * H + row,
                        k < K - 1 ? history.tap(k) : slot.input[layer]);
      a[half] = total(sum) + weights.gate_bias[layer * 2 * H + row];
      if (SPEAKERS) a[half] += weights.speaker_bias[((size_t)layer * SPEAKERS + speaker) * 2 * H + row];
      if (!C && channel < GATED) a[half] += slot.conditioning[(layer * 2 + half) * GATED + channel];
    }
    if (threadIdx.x % LANES == 0) slot.gated[layer][channel] = tanhf(a[0]) / (1 + expf(-a[1]));
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, 1) generate(const Launch launch) {
  const Weights& weights = launch.weights;
  int index = blockIdx.x;
  Task task = launch.tasks[index];
  Slot& slot = launch.slots[task.slot];

  for (int t = 0; t < task.steps; t++) {
    for (int i = threadIdx.x; i < R / 2; i += THREADS) ((float2*)slot.input[0])[i] = Recent(slot).embed(weights, i);
    for (int i = threadIdx.x; i < CONDITIONING; i += THREADS)
      slot.conditioning[i] = launch.conditioning_at(index, t)[i];
    for (int i = threadIdx.x; i < S; i += THREADS) slot.skip[i] = 0;
    __syncthreads();

    for (int layer = 0; layer < L; layer++) {
      History history(slot, task.position + t, layer);
      run_gate(weights, slot, history, layer, task.speaker);
      __syncthreads();

      const float *x = slot.input[layer], *h = slot.gated[layer];
      for (int i = threadIdx.x; i < R; i += THREADS) {
        if (K > 1) history.tap(0)[i] = x[i];
        if (!is_finite(x[i])) launch.failed[index] = 1;  // tanh would hide an infinity
      }
      if (layer + 1 < L)
        product<R, H>(weights.residual + (size_t)layer * R * H, h, [&](int row, float sum) {
          slot.input[layer + 1][row] = (x[row] + sum + weights.residual_bias[layer * R + row]) * RESIDUAL_SCALE;
        });
      product<S, H>(weights.skip + (size_t)layer * S * H, h, [&](int row, float sum) {
        slot.skip[row] += sum + weights.skip_bias[layer * S + row];
        if (layer == L - 1) slot.rectified[row] = relu(slot.skip[row]);
      });
      __syncthreads();
    }

    product<M, S>(weights.hidden, slot.rectified,
                  [&](int row, float sum) { slot.hidden[row] = relu(sum + weights.hidden_bias[row]); });
    __syncthreads();
    product<O, M>(weights.output, slot.hidden,
                  [&](int row, float sum) { slot.outputs[row] = sum + weights.output_bias[row]; });
    __syncthreads();
    if (warp_index() == 0) {
      Step step(launch, index, t);
      step.recent.push(draw(slot.outputs, lane_index(), Dice::roll(launch, index, t, lane_index() % B)));
      __syncwarp();
      step.finish<32>(slot.outputs, lane_index());
    }
    __syncthreads();
  }
}
