// Audio on its way to 16 bits. See vocoder/audio/pcm.py.
#include <math.h>

#include "host.h"

// A float this large has no fraction, so adding it rounds. Unlike rintf, that makes vectors on every processor.
static const float NO_FRACTION = 0x1.8p23f;

int is_within_full_scale(const float *audio, int64_t count) {
  int is_within = 1;
  for (int64_t i = 0; i < count; i++) is_within &= fabsf(audio[i]) <= 1;
  return is_within;
}

void make_pcm(int16_t *pcm, const float *audio, int64_t count) {
  for (int64_t i = 0; i < count; i++) {
    const float bounded = fabsf(audio[i]) < 1 ? audio[i] : copysignf(1, audio[i]);
    const int32_t rounded = (int32_t)((bounded * 32768 + NO_FRACTION) - NO_FRACTION);
    pcm[i] = (int16_t)(rounded - (rounded > INT16_MAX));
  }
}
