// Turns a task's samples into its signal, in place, as vocoder/model/decoder.py defines it.
#pragma once

#include "filter.h"

// Looks classes up in the table, and undoes mu-law.
static void expand(const Decoder *decoder, float *signal, Int length) {
  for (Int i = 0; i < length && decoder->table; i++) signal[i] = decoder->table[(Int)signal[i]];
  const double growth = log1p(decoder->mu);
  for (Int i = 0; i < length && decoder->mu; i++) {
    signal[i] = (float)copysign(expm1(fabs(signal[i]) * growth) / decoder->mu, signal[i]);
  }
}

// With a step's bands side by side, the filter bank is one filter whose taps depend on the output's place in its step.
// Its last B - 1 taps look ahead, to the higher bands of that step.
static void join_bands(const Filter *synthesis, Int B, float *state, float *signal, Int length, float *joined) {
  join_tail(state + synthesis->tail, synthesis->count - 1, signal, length, joined);
  correlate(synthesis->taps, synthesis->count, 1, joined + B - 1, signal, length);
}

static void de_emphasise(const Decoder *decoder, float *state, float *signal, Int length) {
  const double emphasis = decoder->emphasis, gain = decoder->gain;
  if (!emphasis) {
    for (Int i = 0; i < length; i++) signal[i] *= (float)gain;
    return;
  }
  double sum = load_double(state + decoder->emphasised);
  for (Int i = 0; i < length; i++) {
    sum = signal[i] + emphasis * sum;
    signal[i] = (float)(sum * gain);
  }
  store_double(state + decoder->emphasised, sum);
}

static void decode(const Decoder *decoder, Int B, float *state, float *signal, Int length, float *joined) {
  const Filter *mlsa = &decoder->mlsa;
  expand(decoder, signal, length);
  if (decoder->synthesis.taps) join_bands(&decoder->synthesis, B, state, signal, length, joined);
  de_emphasise(decoder, state, signal, length);
  if (!mlsa->taps) return;
  join_tail(state + mlsa->tail, mlsa->count - 1, signal, length, joined);
  correlate(mlsa->taps, mlsa->count, 0, joined, signal, length);
}
