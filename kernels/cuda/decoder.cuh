// From the network's samples to audio. vocoder/model/decoder.py and vocoder/backend/envelope.py are the references.
#pragma once
#include "signal.cuh"

// The gain comes here rather than later, since all the filters between are linear.
DEVICE float expanded(const Finish& finish, u32 sample) {
  float level = A ? finish.table[sample] : __uint_as_float(sample);
  if (float mu = MU) level = copysignf(expm1f(fabsf(level) * log1pf(mu)) / mu, level);
  return level * GAIN;
}

// Sample t of the sum of the bands' filters.
DEVICE float joined(const Finish& finish, const float* samples, int t) {
  float sum = 0;
#pragma unroll 4
  for (int tap = t % B; tap < SYNTHESIS_TAPS; tap += B) {
    Run<float, B> weights = finish.synthesis[tap], step = *(const Run<float, B>*)(samples + t - tap);
#pragma unroll
    for (int band = 0; band < B; band++) sum = fmaf(weights.at[band], step.at[band], sum);
  }
  return sum;
}

DEVICE float shaped(const Finish& finish, const float* signal, int t) {
  float sum = 0;
  for (int tap = 0; tap < SHAPER_TAPS; tap++) sum = fmaf(finish.response[tap], signal[t - tap], sum);
  return sum;
}

DEVICE void decode(const Finish& finish, Slot& slot, Signal& signal) {
  const u32* samples = finish.samples + (size_t)blockIdx.x * finish.span * B;
  signal.map([&](int t) { return expanded(finish, samples[t]); });
  if (SYNTHESIS_TAPS) {
    signal.recall(slot.unjoined);
    signal.map([&](int t) { return joined(finish, signal.now, t); });
  }
  if (EMPHASIS != 0) signal.recur(slot.emphasis, [](float& last, float x) { return last = fmaf(EMPHASIS, last, x); });
  if (SHAPER_TAPS) {
    signal.recall(slot.unshaped);
    signal.map([&](int t) { return shaped(finish, signal.now, t); });
  }
}

#if ENVELOPED
// The filters of two neighbouring frames.
struct Envelope {
  float2 taps[ENVELOPE_TAPS];  // the earlier frame's, and the later one's
  float magnitudes[BINS];

  // The later frame becomes the earlier. The first barrier also ends all reading of the old taps.
  DEVICE void move_to(const Finish& finish, const Task& task, int frame) {
    bool audible = false;
    for (int band = threadIdx.x; band < BINS; band += SIDE_THREADS) {
      float level = level_of(finish, task, frame, band);
      audible |= level > LOWEST_LOG + SILENT_WITHIN;
      magnitudes[band] = expf(fminf(fmaxf(level / POWER, -LOG_MAGNITUDE_BOUND), LOG_MAGNITUDE_BOUND));
    }
    audible = __syncthreads_or(audible);
    for (int tap = threadIdx.x; tap < ENVELOPE_TAPS; tap += SIDE_THREADS) {
      float sum = 0;
#pragma unroll 16
      for (int band = 0; band < BINS; band++)
        sum = fmaf(magnitudes[band], __ldg(finish.envelope + band * ENVELOPE_TAPS + tap), sum);
      taps[tap] = {taps[tap].y, audible ? sum : 0};
    }
    __syncthreads();
  }

  // Of the sample at `newest`, which lies `past` samples after the earlier frame's centre.
  DEVICE float filtered(const float* newest, int past) const {
    float earlier = 0, later = 0;
#pragma unroll 16
    for (int tap = 0; tap < ENVELOPE_TAPS; tap++)
      earlier = fmaf(taps[tap].x, newest[-tap], earlier), later = fmaf(taps[tap].y, newest[-tap], later);
    return fmaf(later - earlier, past * (1.0f / HOP), earlier);
  }
};

DEVICE void apply_envelope(const Finish& finish, const Task& task, Slot& slot, Signal& signal) {
  Envelope& envelope = finish.workspace<Envelope>();
  int first = task.offset * B - FIRST_CENTRE;  // the signal's first sample, counted from the centre of frame 0
  int frame = floor_divide(first, HOP);
  signal.recall(slot.unenveloped);
  envelope.move_to(finish, task, frame);
  for (int centre = frame * HOP - first; centre < signal.count; centre += HOP) {
    envelope.move_to(finish, task, ++frame);
    for (int t = max(centre, 0) + threadIdx.x; t < min(centre + HOP, signal.count); t += SIDE_THREADS)
      signal.next[t] = envelope.filtered(signal.now + t, t - centre);
  }
  signal.advance();
}
#endif
