// The two ends of a step: drawing its B samples from the head's outputs, and embedding them for the next step.
// vocoder/backend/sampling.py is the reference.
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

// Joins term(FIRST) and those after it, called in order. Up to 32 are joined as a tree, which is quicker.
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
  // The scan takes three rounds rather than five, because independent shuffles cost little more than one.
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

using Samples = Run<u32, B>;  // of one step: classes, or floats' bits

// Collects a step's samples. Band b's is the `own` of lane first + b * stride. The whole warp takes part.
DEVICE Samples from_lanes(u32 own, int first = 0, int stride = 1) {
  Samples samples;
#pragma unroll
  for (int band = 0; band < B; band++) samples.at[band] = B == 1 ? own : __shfl_sync(~0u, own, first + band * stride);
  return samples;
}

// The last E samples, oldest first. A class of -1 is no sample.
struct Recent {
  u32 samples[E];

  DEVICE explicit Recent(const Slot& slot) {
#pragma unroll
    for (int tap = 0; tap < E; tap++) samples[tap] = slot.recent[tap] ^ START[tap];
  }

  DEVICE void push(Samples step) {
#pragma unroll
    for (int tap = 0; tap < E; tap++) samples[tap] = tap + B < E ? samples[tap + B] : step.at[tap % B];
  }

  // N channels of the first layer's input, from `first` on.
  template <int N> DEVICE Run<float, N> embed(const Weights& weights, int first) const {
    auto x = *(const Run<float, N>*)(weights.embedding_bias + first);
#pragma unroll
    for (int tap = 0; tap < E; tap++) {
      int row = A ? tap * A + max((int)samples[tap], 0) : tap;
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

// All of one sample's draw that need not wait for the head's outputs.
struct Dice {
  float sharpness, uniform, noise;
  bool is_forced;
  u32 forced;

  DEVICE static Dice roll(const Launch& launch, int index, int t, int band) {
    Task task = launch.tasks[index];
    size_t place = launch.sample_index(index, t, band);
    Dice dice = {};
    dice.is_forced = task.flags & (FORCED | PRIMING);
    dice.forced = task.flags & FORCED ? launch.samples[place] : START[E - B + band];

    uint4 words = philox(task.sample + t * B + band, task.seed);
    float draws[3] = {to_uniform(words.x), to_uniform(words.y), to_uniform(words.z)};
    if (task.flags & GIVEN_UNIFORMS)
      for (int i = 0; i < DRAWS; i++) draws[i] = launch.uniforms[place * DRAWS + i];

    // Greedy is the same arithmetic: only the likeliest keep any weight, and a uniform of 0 takes the first.
    dice.sharpness = fminf(1.44269504f / task.temperature, 3e38f);
    dice.uniform = task.temperature > 0 ? fminf(draws[0], 1 - 0x1p-20f) : 0;  // the cap allows for the total's rounding
    if (SAMPLER == LOGISTIC) {
      float below = fmaxf(draws[1], LOGISTIC_MARGIN), above = fmaxf(1 - draws[1], LOGISTIC_MARGIN);
      dice.noise = task.temperature * logf(below / above);
    } else if (SAMPLER == GAUSSIAN) {
      dice.noise = task.temperature * sqrtf(-2 * logf(draws[1])) * cospif(2 * draws[2]);
    }
    return dice;
  }

  // What a softmax needs of another lane's dice.
  DEVICE Dice of_lane(int lane) const { return {__shfl_sync(~0u, sharpness, lane), __shfl_sync(~0u, uniform, lane)}; }

  DEVICE u32 unless_forced(u32 drawn) const { return is_forced ? forced : drawn; }
};

// The whole warp draws one class. A softmax has one band.
DEVICE u32 draw_class(const float* outputs, int lane, Dice dice) {
  return choose<OUTPUTS>(outputs, lane, dice.sharpness, PROBABILITY_FLOOR, dice.uniform);
}

// One thread draws one band's sample, and returns its bits. A mixture has too few components to keep a warp busy.
DEVICE u32 draw_scalar(const float* outputs, int band, Dice dice) {
  constexpr int EACH = OUTPUTS / B, COMPONENTS = (EACH + 1) / 3, FIRST_MEAN = EACH - 2 * COMPONENTS;
  const float* own = outputs + band * EACH;
  int component = 0;
  if constexpr (COMPONENTS > 1) {
    float top = reduce<COMPONENTS>([&](int i) { return own[i]; }, [](float a, float b) { return fmaxf(a, b); });
    auto weight = [&](int i) { return fast_exp2((own[i] - top) * dice.sharpness); };
    float threshold = dice.uniform * reduce<COMPONENTS>(weight, Add()), cumulative = 0;
    component = reduce<COMPONENTS - 1>([&](int i) { return int((cumulative += weight(i)) <= threshold); }, Add());
  }
  float scale = expf(fminf(fmaxf(own[FIRST_MEAN + COMPONENTS + component], LOG_SCALE_FLOOR), 80));
  return __float_as_uint(fminf(fmaxf(fmaf(scale, dice.noise, own[FIRST_MEAN + component]), LOWEST), HIGHEST));
}

// A whole warp draws one task's step. Each lane has the dice of band lane % B.
DEVICE Samples draw(const float* outputs, int lane, Dice dice) {
  if constexpr (SAMPLER == SOFTMAX) return from_lanes(dice.unless_forced(draw_class(outputs, lane, dice)));
  else return from_lanes(dice.unless_forced(draw_scalar(outputs, lane % B, dice)));
}

// Step t of one task, as any one thread sees it. Its samples are pushed into `recent` before it is finished.
struct Step {
  const Launch& launch;
  int index, t, flags;
  bool last;
  Slot& slot;
  Recent recent;

  DEVICE Step(const Launch& launch, int index, int t)
      : launch(launch),
        index(index),
        t(t),
        flags(launch.tasks[index].flags),
        last(t == launch.tasks[index].steps - 1),
        slot(launch.slots[launch.tasks[index].slot]),
        recent(slot) {}

  // Checks the outputs, and stores the samples. PARTS threads share this. They must all have constructed their Step and
  // rolled their dice by now, and a barrier must come before the task's next.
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
#pragma unroll
    for (int band = 0; band < B; band++)
      slot.sample[band] = launch.samples[launch.sample_index(index, t, band)] = recent.samples[E - B + band];
  }
};
