// Random numbers and the draws made with them, as vocoder/backend/sampling.py defines them.
#pragma once

#include "functions.h"

enum { DRAWN = 64 };  // samples whose random numbers are made together, in vectors

typedef struct {
  float choice[DRAWN];  // the uniform that picks a class or a component
  float noise[DRAWN];   // the deviation from the mean, before it is scaled
} Randoms;

// Philox4x32-10, keyed by the seed and counting by sample.
static void philox_uniforms(uint64_t seed, uint64_t first_sample, float uniforms[3][DRAWN]) {
  for (int i = 0; i < DRAWN; i++) {
    uint32_t a = (uint32_t)(first_sample + i), b = (uint32_t)((first_sample + i) >> 32), c = 0, d = 0;
    uint32_t low = (uint32_t)seed, high = (uint32_t)(seed >> 32);
    UNROLLED for (int round = 0; round < 10; round++, low += 0x9E3779B9, high += 0xBB67AE85) {
      const uint64_t first = (uint64_t)a * 0xD2511F53, second = (uint64_t)c * 0xCD9E8D57;
      a = (uint32_t)(second >> 32) ^ b ^ low, b = (uint32_t)second;
      c = (uint32_t)(first >> 32) ^ d ^ high, d = (uint32_t)first;
    }
    const uint32_t words[3] = {a, b, c};
    UNROLLED for (int n = 0; n < 3; n++) uniforms[n][i] = ((float)(int32_t)(words[n] >> 9) + 0.5f) * 0x1p-23f;
  }
}

INLINE Vector unit_noise(Int kind, Vector second, Vector third) {
  if (kind == GAUSSIAN) return square_root(-2 * logarithm(second)) * cosine(third);
  return clamp(logarithm(second / (1 - second)), 11.5129154f);  // as if the uniform kept 1e-5 from 0 and 1
}

// Makes the random numbers of DRAWN samples, from number `first` on, of the `total` that the task has.
static void make_randoms(const Sampler *sampler, const Task *task, Int first, Int total, Randoms *randoms) {
  float uniforms[3][DRAWN];
  philox_uniforms(task->seed, (uint64_t)(task->sample + first), uniforms);
  for (Int i = 0; task->uniforms && i < least(DRAWN, total - first); i++) {
    for (Int n = 0; n < sampler->draws; n++) uniforms[n][i] = task->uniforms[(first + i) * sampler->draws + n];
  }
  copy(randoms->choice, uniforms[0], DRAWN);
  for (int i = 0; i < DRAWN && sampler->kind != SOFTMAX; i += LANES) {
    store(randoms->noise + i, unit_noise(sampler->kind, load(uniforms[1] + i), load(uniforms[2] + i)));
  }
}

// `values` is read in whole vectors, so it must be padded with finite numbers.
INLINE int all_finite(const float *values, Int count) {
  Ints faults = {0};
  for (Int i = 0; i < count; i += LANES) faults |= load(values + i) * 0 != 0;
  return !spread_largest(faults & 1)[0];
}

INLINE float greatest(const float *values, Int count) {
  float peak = values[0];
  Int i = 0;
  if (count >= 2 * LANES) {
    Vector peaks = splat(peak);
    for (; i + LANES <= count; i += LANES) peaks = choose(load(values + i) > peaks, load(values + i), peaks);
    for (int lane = 0; lane < LANES; lane++) peak = peaks[lane] > peak ? peaks[lane] : peak;
  }
  for (; i < count; i++) peak = values[i] > peak ? values[i] : peak;
  return peak;
}

// Returns the first index whose cumulative probability exceeds the uniform. The `logits` must be finite, and are read
// in whole vectors. `weights` is scratch for as many, padded.
INLINE Int choose_index(const float *logits, Int count, double temperature, float floor, float uniform,
                        float *weights) {
  const float peak = greatest(logits, count);
  Int index = 0;
  if (temperature == 0) {
    while (logits[index] != peak) index++;
    return index;
  }
  const float sharpness = temperature > 1 / FLT_MAX ? (float)(1 / temperature) : FLT_MAX;
  for (Int i = 0; i < count; i += LANES) {
    const Vector weight = exp_of_negative(at_most(load(logits + i) - peak, 0) * sharpness);
    store(weights + i, choose(weight < floor, splat(0), weight));
  }
  double total = 0, sum = 0;
  for (Int i = 0; i < count; i++) total += weights[i];
  for (Int i = 0; i < count - 1; i++) {  // counting to the end is faster than a branch that cannot be predicted
    sum += weights[i];
    index += sum <= uniform * total;
  }
  return index;
}

INLINE float bounded(float value, float low, float high) { return value < low ? low : value > high ? high : value; }

// Draws a class or a scalar from one sample's `count` finite outputs.
INLINE float draw(const Sampler *sampler, const float *outputs, Int count, double temperature, float choice,
                  float noise, float *room) {
  if (sampler->kind == SOFTMAX) {
    return (float)choose_index(outputs, count, temperature, (float)sampler->probability_floor, choice, room);
  }
  // The outputs are the components' logits, then their means, then their log-scales. A lone component may lack a logit.
  const Int logits = count / 3, components = most(logits, 1);
  const Int component = logits ? choose_index(outputs, logits, temperature, 0, choice, room) : 0;
  const float *mean = outputs + logits + component;
  const float log_scale = bounded(mean[components], (float)sampler->log_scale_floor, INFINITY);
  const float scale = (float)temperature * expf(log_scale < 80 ? log_scale : 80);
  return bounded(*mean + scale * noise, (float)sampler->low, (float)sampler->high);
}
