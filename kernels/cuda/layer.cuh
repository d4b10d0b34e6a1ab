// The parts of a layer that the tensor-core kernels share.
#pragma once
#include "matrix.cuh"

// This lane's two channels of a tile of a vector.
DEVICE float2 pair_of(const float* vector, int tile) { return load_pair(vector + 2 * output_word(tile)); }

// sigmoid(b) = (1 + tanh(b / 2)) / 2
DEVICE float gate(float a, float b) {
  float half_tanh = 0.5f * fast_tanh(a);
  return fmaf(half_tanh, fast_tanh(0.5f * b), half_tanh);
}

// A layer's input has to be checked, because tanh would hide an infinity in it.
DEVICE bool any_overflowed(uint4 halves) {
  auto carries = [](u32 pair) { return (pair & 0x7C007C00) + 0x04000400; };  // out of a full exponent
  return (carries(halves.x) | carries(halves.y) | carries(halves.z) | carries(halves.w)) & 0x80008000;
}

constexpr bool HAS_OWN_BIAS = SPEAKERS || !C;

// What one task adds to this lane's channels of one half of a gate: its speaker, and its projected conditioning.
DEVICE float2 own_bias(const Launch& launch, int task, int t, int layer, int half, int tile) {
  float2 bias = {};
  if (SPEAKERS) {
    size_t row = (size_t)layer * SPEAKERS + launch.tasks[task].speaker;
    bias = pair_of(launch.weights.speaker_bias + (row * 2 + half) * H, tile);
  }
  if (!C && layer < LAYERS) {
    int channel = 2 * output_word(tile);
    const Half* given = launch.conditioning_at(task, t) + (layer * 2 + half) * GATED + channel;
    if (channel < GATED) bias.x += to_float(given[0]);
    if (channel + 1 < GATED) bias.y += to_float(given[1]);
  }
  return bias;
}
