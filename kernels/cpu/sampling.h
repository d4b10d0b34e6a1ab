// Random numbers and the draws made with them, as vocoder/engine/sampling.py defines them.
#pragma once

#include <float.h>
#include <math.h>

#include "vector.h"

// Philox4x32-10, keyed by the seed and counting by sample.
static void philox_uniforms(uint64_t seed, uint64_t sample, float uniforms[4]) {
  uint32_t words[4] = {(uint32_t)sample, (uint32_t)(sample >> 32), 0, 0};
  uint32_t low = (uint32_t)seed, high = (uint32_t)(seed >> 32);
  for (int round = 0; round < 10; round++, low += 0x9E3779B9, high += 0xBB67AE85) {
    uint64_t first = (uint64_t)words[0] * 0xD2511F53, second = (uint64_t)words[2] * 0xCD9E8D57;
    words[0] = (uint32_t)(second >> 32) ^ words[1] ^ low, words[1] = (uint32_t)second;
    words[2] = (uint32_t)(first >> 32) ^ words[3] ^ high, words[3] = (uint32_t)first;
  }
  for (int i = 0; i < 4; i++) uniforms[i] = ((float)(words[i] >> 9) + 0.5f) * 0x1p-23f;
}

// Of a padded vector.
static int all_finite(const float *values, Int count) {
  Mask finite = ~(Mask){0};
  for (Int i = 0; i < count; i += LANES) finite &= load(values + i) * 0 == 0;
  for (int lane = 1; lane < LANES; lane++) finite[0] &= finite[lane];
  return finite[0];
}

// The first of the finite `logits` whose cumulative probability exceeds the uniform. `weights` is padded scratch.
static Int choose_index(const float *logits, Int count, double temperature, double floor, float uniform,
                        float *weights) {
  memcpy(weights, logits, count * sizeof(float));
  for (Int i = count; i % LANES; i++) weights[i] = -INFINITY;
  Vector peaks = load(weights);
  for (Int i = LANES; i < count; i += LANES) peaks = choose(load(weights + i) > peaks, load(weights + i), peaks);
  float peak = peaks[0];
  for (int lane = 1; lane < LANES; lane++) peak = peaks[lane] > peak ? peaks[lane] : peak;

  Int index = 0;
  if (temperature == 0) {
    while (logits[index] != peak) index++;
    return index;
  }
  const float sharpness = (float)fmin(1 / temperature, FLT_MAX);
  for (Int i = 0; i < count; i += LANES) {
    Vector weight = exp_of_negative((load(weights + i) - peak) * sharpness);
    store(weights + i, choose(weight < (float)floor, splat(0), weight));
  }
  double total = 0;
  for (Int i = 0; i < count; i++) total += weights[i];
  for (double sum = weights[0]; sum <= uniform * total && index < count - 1;) sum += weights[++index];
  return index;
}

static double unit_noise(Int kind, const float *uniforms) {
  if (kind == GAUSSIAN) return sqrt(-2 * log(uniforms[1])) * cos(6.283185307179586 * uniforms[2]);
  const double margin = 1e-5, uniform = fmin(fmax(uniforms[1], margin), 1 - margin);
  return log(uniform / (1 - uniform));
}

// A class or a scalar, from the head's O finite outputs.
static float draw(const Sampler *sampler, const float *outputs, Int O, double temperature, const float *uniforms,
                  float *scratch) {
  if (sampler->kind == SOFTMAX) {
    return (float)choose_index(outputs, O, temperature, sampler->probability_floor, uniforms[0], scratch);
  }
  const Int logits = O / 3, components = most(logits, 1);
  const Int component = logits ? choose_index(outputs, logits, temperature, 0, uniforms[0], scratch) : 0;
  const float *mean = outputs + logits + component;
  const double scale = temperature * exp(fmin(fmax(mean[components], sampler->log_scale_floor), 80));
  return (float)fmin(fmax(*mean + scale * unit_noise(sampler->kind, uniforms), sampler->low), sampler->high);
}
