// The two ends of a step: drawing a sample from the head's outputs, and embedding it for the next step.
// vocoder/engine/sampling.py is the reference.
#pragma once
#include "launch.cuh"

enum SamplerKind { SOFTMAX, LOGISTIC, GAUSSIAN };

// Philox4x32-10 (Salmon et al., 2011).
DEVICE uint4 philox(u64 counter, u64 key) {
  uint4 words = {(u32)counter, (u32)(counter >> 32), 0, 0};
  u32 low = key, high = key >> 32;
#pragma unroll
  for (int round = 0; round < 10; round++, low += 0x9E3779B9, high += 0xBB67AE85) {
    u64 first = words.x * 0xD2511F53ull, second = words.z * 0xCD9E8D57ull;
    words = {(u32)(second >> 32) ^ words.y ^ low, (u32)second, (u32)(first >> 32) ^ words.w ^ high, (u32)first};
  }
  return words;
}

DEVICE float to_uniform(u32 word) { return ((word >> 9) + 0.5f) * 0x1p-23f; }

// Maps a float's bits to an int of the same order, and back.
DEVICE int ordered(int bits) { return bits ^ (bits >> 31 & 0x7FFFFFFF); }

struct Add {
  template <typename T> DEVICE T operator()(T a, T b) const { return a + b; }
};

// Joins term(FIRST) and those after it, called in order. Few enough are joined as a tree, which is quicker than a
// chain.
template <int COUNT, int FIRST = 0, typename Term, typename Join> DEVICE auto reduce(Term term, Join join) {
  if constexpr (COUNT > 1 && COUNT <= 32) {
    auto earlier = reduce<COUNT / 2, FIRST>(term, join);
    return join(earlier, reduce<COUNT - COUNT / 2, FIRST + COUNT / 2>(term, join));
  } else {
    auto joined = term(FIRST);
    for (int i = 1; i < COUNT; i++) joined = join(joined, term(FIRST + i));
    return joined;
  }
}

// The first of N choices whose cumulative probability exceeds the uniform, found by the whole warp. Each lane has
// consecutive choices.
template <int N> DEVICE int choose(const float* logits, int lane, float sharpness, float floor, float uniform) {
  constexpr int EACH = (N + 31) / 32;
  auto logit = [&](int i) {
    if (N % 128) return lane * EACH + i < N ? logits[lane * EACH + i] : -3e38f;
    uint4 four = ((const uint4*)logits)[lane * EACH / 4 + i / 4];
    return __uint_as_float(i % 4 == 0 ? four.x : i % 4 == 1 ? four.y : i % 4 == 2 ? four.z : four.w);
  };
  float top = reduce<EACH>(logit, [](float a, float b) { return fmaxf(a, b); });
  top = __int_as_float(ordered(warp_max(ordered(__float_as_int(top)))));

  auto weight = [&](int i) {
    float relative = fast_exp2((logit(i) - top) * sharpness);
    return floor > 0 && relative < floor ? 0 : relative;
  };
  float own = reduce<EACH>(weight, Add()), through = own;
  // A scan in three rounds, not five and a broadcast: shuffles that do not wait for each other cost little more than
  // one.
#pragma unroll
  for (int distance = 1; distance <= 4; distance *= 4) {
    auto earlier = [&](int i) {
      float value = __shfl_up_sync(~0u, through, (i + 1) * distance);
      return lane >= (i + 1) * distance ? value : 0;
    };
    through += reduce<3>(earlier, Add());
  }
  float total = __shfl_sync(~0u, through, 15);
  if (N > 16) {
    float earlier = __shfl_up_sync(~0u, through, 16);
    total += __shfl_sync(~0u, through, 31), through += lane >= 16 ? earlier : 0;
  }
  float threshold = uniform * total - (through - own);

  // Rounding can leave the threshold just under zero, where a choice of no weight must still not win.
  threshold = fabsf(fmaxf(threshold, 0));  // without a sign, floats compare as their bits do
  float cumulative = 0;
  auto exceeds = [&](int i) { return (__float_as_uint(threshold) - __float_as_uint(cumulative += weight(i))) >> 31; };
  int exceeding = reduce<EACH>(exceeds, Add());
  return min(-warp_max(exceeding ? exceeding - (lane + 1) * EACH : -N), N - 1);
}

// The last E samples, oldest first. A class of -1 is no sample.
struct Recent {
  u32 samples[E];

  DEVICE explicit Recent(const Slot& slot) {
#pragma unroll
    for (int tap = 0; tap < E; tap++) samples[tap] = slot.recent[tap] ^ START[tap];
  }

  DEVICE void push(u32 sample) {
#pragma unroll
    for (int tap = 0; tap < E; tap++) samples[tap] = tap + 1 < E ? samples[tap + 1] : sample;
  }

  // N channels of the first layer's input, from `first` on.
  template <int N> DEVICE Run<float, N> embed(const Weights& weights, int first) const {
    auto x = *(const Run<float, N>*)(weights.embedding_bias + first);
#pragma unroll
    for (int tap = 0; tap < E; tap++) {
      int row = A ? tap * A + max((int)samples[tap], 0) : 0;
      float factor = A ? (int)samples[tap] >= 0 : __uint_as_float(samples[tap]);
      auto entry = *(const Run<Weight, N>*)(weights.embedding + (size_t)row * R + first);
#pragma unroll
      for (int i = 0; i < N; i++) x.at[i] = fmaf(factor, to_float(entry.at[i]), x.at[i]);
    }
#pragma unroll
    for (int i = 0; EMBEDDING_TANH && i < N; i++) x.at[i] = tanhf(x.at[i]);
    return x;
  }

  DEVICE float2 embed(const Weights& weights, int pair) const {
    auto x = embed<2>(weights, 2 * pair);
    return {x.at[0], x.at[1]};
  }
};

// All of a draw that need not wait for the head's outputs.
struct Dice {
  float sharpness, uniform, noise;

  DEVICE Dice of_lane(int lane) const {
    return {__shfl_sync(~0u, sharpness, lane), __shfl_sync(~0u, uniform, lane), __shfl_sync(~0u, noise, lane)};
  }
};

constexpr int COMPONENTS = (OUTPUTS + 1) / 3, FIRST_MEAN = OUTPUTS - 2 * COMPONENTS;  // of a mixture

DEVICE u32 draw_from_component(float mean, float log_scale, Dice dice) {
  float scale = expf(fminf(fmaxf(log_scale, LOG_SCALE_FLOOR), 80));
  return __float_as_uint(fminf(fmaxf(fmaf(scale, dice.noise, mean), LOWEST), HIGHEST));
}

// A class, or a float's bits. The whole warp takes part.
DEVICE u32 draw(const float* outputs, int lane, Dice dice) {
  if (SAMPLER == SOFTMAX) return choose<OUTPUTS>(outputs, lane, dice.sharpness, PROBABILITY_FLOOR, dice.uniform);
  int component = COMPONENTS > 1 ? choose<COMPONENTS>(outputs, lane, dice.sharpness, 0, dice.uniform) : 0;
  return draw_from_component(outputs[FIRST_MEAN + component], outputs[FIRST_MEAN + COMPONENTS + component], dice);
}

// Step t of one stream, as any one thread sees it.
struct Step {
  const Launch& launch;
  int index, t, flags;
  bool last;
  Slot& slot;
  Recent recent;
  Dice dice = {};
  float emphasis, dc;
  u32 sample;

  DEVICE Step(const Launch& launch, int index, int t)
      : launch(launch), index(index), t(t), slot(launch.slots[launch.streams[index].slot]), recent(slot) {
    Stream stream = launch.streams[index];
    flags = stream.flags, last = t == stream.steps - 1, emphasis = slot.emphasis, dc = MATCHED ? slot.dc : 0;
    sample = flags & FORCED ? launch.samples[launch.step_index(index, t)] : START[E - 1];

    uint4 words = philox(stream.sample + t, stream.seed);
    float draws[3] = {to_uniform(words.x), to_uniform(words.y), to_uniform(words.z)};
    if (flags & GIVEN_UNIFORMS)
      for (int i = 0; i < DRAWS; i++) draws[i] = launch.uniforms[launch.step_index(index, t) * DRAWS + i];

    // Greedy is the same arithmetic: only the likeliest keep any weight, and a uniform of 0 takes the first.
    dice.sharpness = fminf(1.44269504f / stream.temperature, 3e38f);
    dice.uniform = stream.temperature > 0 ? fminf(draws[0], 1 - 0x1p-20f) : 0;  // keeps clear of the total's rounding
    if (SAMPLER == LOGISTIC) {
      float below = fmaxf(draws[1], LOGISTIC_MARGIN), above = fmaxf(1 - draws[1], LOGISTIC_MARGIN);
      dice.noise = stream.temperature * logf(below / above);
    } else if (SAMPLER == GAUSSIAN) {
      dice.noise = stream.temperature * sqrtf(-2 * logf(draws[1])) * cospif(2 * draws[2]);
    }
  }

  DEVICE void accept(u32 drawn) {
    if (!(flags & (FORCED | PRIMING))) sample = drawn;
    recent.push(sample);
  }

  // Checks the outputs, and decodes and stores the sample. PARTS threads share this. They must all have constructed
  // their Step by now, and a barrier must come before the stream's next.
  template <int PARTS> DEVICE void finish(const float* outputs, int part) const {
    float zero = 0;  // unless an output is not finite
#pragma unroll 8
    for (int i = 0; i < OUTPUTS; i += PARTS)
      if (i + part < OUTPUTS) zero = fmaf(outputs[i + part], 0, zero);
    if (zero != 0) launch.failed[index] = 1;
#pragma unroll 1
    for (int i = part; (last || flags & KEEPS_OUTPUTS) && i < OUTPUTS; i += PARTS) {
      if (flags & KEEPS_OUTPUTS) launch.outputs[(size_t)t * OUTPUTS + i] = outputs[i];
      if (last) slot.outputs[i] = outputs[i];
    }
    if (!part) store();
  }

  DEVICE void store() const {
#pragma unroll
    for (int tap = 0; tap < E; tap++) slot.recent[tap] = recent.samples[tap] ^ START[tap];
    slot.sample = launch.samples[launch.step_index(index, t)] = sample;
    if (flags & PRIMING) return;
    float level = A ? launch.weights.table[sample] : __uint_as_float(sample);
    if (float mu = MU) level = copysignf(expm1f(fabsf(level) * log1pf(mu)) / mu, level);
    slot.emphasis = level = fmaf(EMPHASIS, emphasis, level);
    level = __fmul_rn(level, GAIN);
    if (MATCHED) level -= slot.dc = fmaf(DC_RATE, level - dc, dc);
    launch.audio[launch.step_index(index, t)] = level;
  }
};
