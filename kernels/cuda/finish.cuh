// From a launch's decoded samples to its audio: an MLSA filter, and then mel matching, where the model has them.
// vocoder/model/decoder.py and vocoder/engine/matching.py are the references. Step::store has already removed DC.
//
// A block has one stream, and takes its frames in turn. The samples that later frames will change stay in the slot. A
// barrier follows every pass over those, or over the spectrum.
#pragma once
#include "launch.cuh"

struct Sparse {
  const int *starts, *columns;
  const float* weights;

  template <typename Value> DEVICE float row_times(int row, Value value) const {
    float sum = 0;
    for (int i = starts[row], end = starts[row + 1]; i < end; i++) sum = fmaf(weights[i], value(columns[i]), sum);
    return sum;
  }
};

struct Finish {
  const Stream* streams;
  Slot* slots;
  const float* mel;
  const float* audio;  // [stream][span]
  float* heard;        // the streams', end to end
  void* spectra;       // [stream], where they are too large for shared memory
  const float *response, *taper, *fade, *slope, *intercept;
  Sparse bands, spread;
  int span;
};

// Sample t of a stream's utterance, after the MLSA filter. This launch made those from `made` on.
DEVICE float shaped(const Finish& finish, const Slot& slot, long long made, long long t) {
  const float* audio = finish.audio + (size_t)blockIdx.x * finish.span;
  if (SHAPER_TAPS == 1) return audio[t - made];
  float sum = 0;
  for (int k = 0; k < SHAPER_TAPS && k <= t; k++)
    sum = fmaf(finish.response[k], t - k >= made ? audio[t - k - made] : slot.unshaped[(t - k) % SHAPER_ROOM], sum);
  return sum;
}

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

// One stream's matching. Samples are counted from a frame near the launch's first, so that they fit an int.
struct Matching {
  const Finish& finish;
  const Stream& stream;
  float* held;
  long long origin;  // the utterance's frame that is frame 0 here, which is the first of the stream's mel
  int turn;          // where sample 0 is held

  DEVICE float& sample(int t) const { return held[(u32)(t + turn) % MATCHER_ROOM]; }

  // Reflected at the utterance's ends. It has made the samples before `made`.
  DEVICE float seen(int t, int made) const {
    int first = max(-origin * HOP, -(1ll << 29)), last = made - 1 - first, period = 2 * max(last, 1);
    if (t < first || t >= made) t = first + min(period / 2 - abs(abs(t - first) % period - period / 2), last);
    return sample(t);
  }

  DEVICE void match(int frame, int made) const {
    if (origin + frame < 0) return;
    Spectra& memory = SPECTRA_ARE_SHARED ? *(Spectra*)dynamic_shared_memory() : ((Spectra*)finish.spectra)[blockIdx.x];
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
    const float* values = finish.mel + (size_t)(stream.first_frame + min(frame, stream.frames - 1)) * BINS;
    for (int band = threadIdx.x; band < BINS; band += SIDE_THREADS) {
      auto clipped = [](float log) { return fminf(fmaxf(log, LOWEST_LOG), HIGHEST_LOG); };
      float found = logf(finish.bands.row_times(band, [&](int i) { return spare[i].x; }) + ADDEND + 1e-35f);
      float wanted = fmaf(values[band], finish.slope[band], finish.intercept[band]);
      float error = clipped(LOGARITHM ? wanted : logf(fmaxf(wanted, 1e-35f))) - clipped(found);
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

DEVICE int floor_divide(int a, int b) { return a / b - (a % b < 0); }

DEVICE void give_audio(const Finish& finish, const Stream& stream, Slot& slot, long long made, float* heard) {
  long long origin = (made - stream.offset) / HOP;
  Matching matching = {finish, stream, slot.unmatched, origin};
  matching.turn = origin * HOP % MATCHER_ROOM + 2 * MATCHER_ROOM;  // no sample that is held lies further back
  int end = stream.offset + stream.steps, given = max(stream.offset / HOP - DELAY + origin, 0ll) * HOP - origin * HOP;
  auto give = [&](int stop) {
    for (int t = given + threadIdx.x; t < stop; t += SIDE_THREADS) heard[t - given] = matching.sample(t);
    if (stop > given) heard += stop - given, given = stop;
  };
  // After the frames whose windows are complete come, at the utterance's end, those that are centred inside it.
  int last_frame = end / HOP - 1 - LAG;
  if (stream.flags & LAST) last_frame = max(last_frame, floor_divide(end - WINDOW_START - WINDOW / 2, HOP));
  for (int frame = stream.offset / HOP - LAG, now = stream.offset; frame <= last_frame || now < end; frame++) {
    int complete = (frame + LAG + 1) * HOP, stop = min(complete, end);
    for (int t = now + threadIdx.x; t < stop; t += SIDE_THREADS)
      matching.sample(t) = shaped(finish, slot, made, origin * HOP + t);
    now = stop;
    __syncthreads();
    if (frame <= last_frame) matching.match(frame, now);
    if (now == complete) give(now - DELAY * HOP);
  }
  if (stream.flags & LAST) give(end);
}
#else
DEVICE void give_audio(const Finish& finish, const Stream& stream, Slot& slot, long long made, float* heard) {
  for (int t = threadIdx.x; t < stream.steps; t += SIDE_THREADS) heard[t] = shaped(finish, slot, made, made + t);
}
#endif

extern "C" __global__ void __launch_bounds__(SIDE_THREADS) finish(const Finish finish) {
  Stream stream = finish.streams[blockIdx.x];
  if (!(stream.flags & AUDIBLE)) return;
  Slot& slot = finish.slots[stream.slot];
  long long made = stream.position - PRIMING_STEPS;
  give_audio(finish, stream, slot, made, finish.heard + stream.first_heard);
  if (SHAPER_TAPS == 1) return;
  __syncthreads();
  for (int t = max(stream.steps - SHAPER_ROOM, 0) + threadIdx.x; t < stream.steps; t += SIDE_THREADS)
    slot.unshaped[(made + t) % SHAPER_ROOM] = finish.audio[(size_t)blockIdx.x * finish.span + t];
}
