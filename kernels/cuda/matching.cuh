// Mel matching. vocoder/backend/matching.py is the reference.
//
// A block takes its task's frames in turn. The samples that later frames will change stay in the slot. A barrier
// follows every pass over those, or over the spectrum.
#pragma once
#include "signal.cuh"

#if MATCHED
struct Spectra {
  float2 values[2][FFT];
  float errors[BINS];
};

DEVICE float2 times(float2 a, float2 b) { return {fmaf(a.x, b.x, -a.y * b.y), fmaf(a.x, b.y, a.y * b.x)}; }

DEVICE float2 clockwise(float turns) { return {cospif(2 * turns), -sinpif(2 * turns)}; }

constexpr int radix_of(int size) {
  if (size % 4 == 0) return 4;
  int factor = 2;
  while (size % factor && factor < size) factor++;
  return factor;
}

// Stockham's transform of any size, from transforms of DONE points on. Returns whichever array holds the result.
template <int DONE = 1> DEVICE float2* transform(float2* from, float2* to) {
  if constexpr (DONE >= FFT) {
    return from;
  } else {
    constexpr int RADIX = radix_of(FFT / DONE), STRIDE = FFT / RADIX, SIZE = DONE * RADIX;
    for (int i = threadIdx.x; RADIX == 4 && i < STRIDE; i += SIDE_THREADS) {
      float2 w = clockwise(i % DONE * (1.0f / SIZE)), w2 = times(w, w), *out = to + i / DONE * SIZE + i % DONE;
      float2 a = from[i], b = times(from[i + STRIDE], w), c = times(from[i + 2 * STRIDE], w2);
      float2 d = times(from[i + 3 * STRIDE], times(w2, w));
      out[0] = {(a.x + c.x) + (b.x + d.x), (a.y + c.y) + (b.y + d.y)};
      out[DONE] = {(a.x - c.x) + (b.y - d.y), (a.y - c.y) - (b.x - d.x)};
      out[2 * DONE] = {(a.x + c.x) - (b.x + d.x), (a.y + c.y) - (b.y + d.y)};
      out[3 * DONE] = {(a.x - c.x) - (b.y - d.y), (a.y - c.y) + (b.x - d.x)};
    }
    for (int i = threadIdx.x; RADIX != 4 && i < FFT; i += SIDE_THREADS) {
      float2 sum = from[i / SIZE * DONE + i % DONE];
#pragma unroll 1
      for (u32 t = 1; t < RADIX; t++) {
        float2 w = clockwise(t * (i % SIZE) % SIZE * (1.0f / SIZE));
        float2 term = times(from[i / SIZE * DONE + i % DONE + t * STRIDE], w);
        sum = {sum.x + term.x, sum.y + term.y};
      }
      to[i] = sum;
    }
    __syncthreads();
    return transform<SIZE>(to, from);
  }
}

// One task's matching. Samples are counted from a frame near the launch's first, so that they fit an int.
struct MatchingState {
  const Finish& finish;
  const Task& task;
  float* held;
  long long origin;  // the utterance's frame that is frame 0 here, which is the first of the task's mel
  int turn;          // where sample 0 is held

  DEVICE float& sample(int t) const { return held[(u32)(t + turn) % MATCHER_ROOM]; }

  // Sample t as an analysis sees it: reflected at the utterance's start, and at `made`, where its samples end so far.
  DEVICE float seen(int t, int made) const {
    int first = max(-origin * HOP, -(1ll << 29)), last = made - 1 - first, period = 2 * max(last, 1);
    if (t < first || t >= made) t = first + min(period / 2 - abs(abs(t - first) % period - period / 2), last);
    return sample(t);
  }

  DEVICE void match(int frame, int made) const {
    if (origin + frame < 0) return;
    Spectra& memory = finish.workspace<Spectra>();
    int start = frame * HOP + WINDOW_START;
    for (int i = threadIdx.x; i < FFT; i += SIDE_THREADS)
      memory.values[0][i] = {i < WINDOW ? seen(start + i, made) * finish.taper[i] : 0, 0};
    __syncthreads();
    float2* spectrum = transform(memory.values[0], memory.values[1]);
    float2* spare = memory.values[spectrum == memory.values[0]];

    for (int i = threadIdx.x; i <= FFT / 2; i += SIDE_THREADS) {
      float energy = fmaf(spectrum[i].x, spectrum[i].x, fmaf(spectrum[i].y, spectrum[i].y, EPSILON));
      spare[i].x = POWER == 2 ? energy : sqrtf(energy);
    }
    __syncthreads();
    for (int band = threadIdx.x; band < BINS; band += SIDE_THREADS) {
      float found = logf(finish.bands.row_times(band, [&](int i) { return spare[i].x; }) + ADDEND + 1e-35f);
      float error = level_of(finish, task, frame, band) - within_recipe(found);
      memory.errors[band] = fminf(fmaxf(error / POWER, -MOST_GAIN), MOST_GAIN);
    }
    __syncthreads();

    // Only the change goes back, and as its conjugate, which makes the same transform the inverse.
    for (int i = threadIdx.x; i <= FFT / 2; i += SIDE_THREADS) {
      float change = expm1f(finish.spread.row_times(i, [&](int band) { return memory.errors[band]; })) / FFT;
      float2 value = {spectrum[i].x * change, spectrum[i].y * change};
      spectrum[(FFT - i) % FFT] = value, spectrum[i] = {value.x, -value.y};
    }
    __syncthreads();
    const float2* correction = transform(spectrum, spare);
    for (int i = threadIdx.x; i < WINDOW; i += SIDE_THREADS)
      if (int t = start + i; origin * HOP + t >= 0 && t < made)
        sample(t) = fmaf(finish.fade[i], correction[i].x, sample(t));
    __syncthreads();
  }
};

// Writes the audio that has become final to `audio`.
DEVICE void match_mel(const Finish& finish, const Task& task, Slot& slot, const Signal& signal, float* audio) {
  signal.recur(slot.dc, [](float& mean, float x) { return x - (mean = fmaf(DC_RATE, x - mean, mean)); });
  int begin = task.offset * B, end = begin + signal.count;
  long long origin = ((long long)task.position - PRIMING_STEPS - task.offset) * B / HOP;
  MatchingState matching = {finish, task, slot.unmatched, origin};
  matching.turn = origin * HOP % MATCHER_ROOM + 2 * MATCHER_ROOM;  // no sample that is held lies further back
  int given = max(begin / HOP - DELAY + origin, 0ll) * HOP - origin * HOP;
  auto give = [&](int stop) {
    for (int t = given + threadIdx.x; t < stop; t += SIDE_THREADS) audio[t - given] = matching.sample(t);
    if (stop > given) audio += stop - given, given = stop;
  };
  // After the frames whose windows are complete come, at the utterance's end, those that are centred inside it.
  int last_frame = end / HOP - 1 - LAG;
  if (task.flags & LAST) last_frame = max(last_frame, floor_divide(end - WINDOW_START - WINDOW / 2, HOP));
  for (int frame = begin / HOP - LAG, now = begin; frame <= last_frame || now < end; frame++) {
    int complete = (frame + LAG + 1) * HOP, stop = min(complete, end);
    for (int t = now + threadIdx.x; t < stop; t += SIDE_THREADS) matching.sample(t) = signal.now[t - begin];
    now = stop;
    __syncthreads();
    if (frame <= last_frame) matching.match(frame, now);
    if (now == complete) give(now - DELAY * HOP);
  }
  if (task.flags & LAST) give(end);
}
#endif
