// Mel matching, as vocoder/backend/matching.py defines it. It gives the task the audio that has become final.
#pragma once

#include "filter.h"
#include "frames.h"
#include "hartley.h"
#include "scratch.h"

typedef struct {
  float *tapered, *spectrum, *transform[3];
  float *frequencies;     // each one's strength, and later its gain
  float *wanted, *found;  // for each band; `found` later holds its gain's logarithm
} MatchingRoom;

static void lay_out_matching(const Finisher *finisher, MatchingRoom *room, Scratch *scratch) {
  const Int size = finisher->matcher.transform.size;
  room->tapered = take(scratch, size), room->spectrum = take(scratch, size);
  for (int part = 0; part < 3; part++) room->transform[part] = take(scratch, size);
  room->frequencies = take(scratch, size / 2 + 1);
  room->wanted = take(scratch, finisher->levels.bins), room->found = take(scratch, finisher->levels.bins);
}

// y = matrix x, padded with zeros.
static void multiply_sparse(const Sparse *matrix, Int height, const float *x, float *y) {
  for (Int row = 0; row < height; row++) {
    float sum = 0;
    for (Int n = matrix->starts[row]; n < matrix->starts[row + 1]; n++) {
      sum += matrix->weights[n] * x[matrix->columns[n]];
    }
    y[row] = sum;
  }
  clear(y + height, padded(height) - height);
}

// Multiplies `room->spectrum` by the wanted bands over its own. The Hartley transform has frequency k at k and -k.
static void correct_spectrum(const Finisher *finisher, const MatchingRoom *room) {
  const Matcher *matcher = &finisher->matcher;
  const Levels *levels = &finisher->levels;
  const Int size = matcher->transform.size, count = size / 2 + 1;
  const float epsilon = (float)matcher->epsilon;
  float *restrict spectrum = room->spectrum, *restrict frequencies = room->frequencies;
  frequencies[0] = spectrum[0] * spectrum[0] + epsilon;
  for (Int k = 1; k < count; k++) {
    frequencies[k] = (spectrum[k] * spectrum[k] + spectrum[size - k] * spectrum[size - k]) / 2 + epsilon;
  }
  if (levels->power == 1) {
    for (Int k = 0; k < count; k += LANES) store(frequencies + k, square_root(load(frequencies + k)));
  }

  multiply_sparse(&matcher->bands, levels->bins, frequencies, room->found);
  for (Int i = 0; i < levels->bins; i += LANES) {
    const Vector found = clip_level(levels, logarithm(load(room->found + i) + (float)(matcher->addend + 1e-35)));
    store(room->found + i, clamp((load(room->wanted + i) - found) / (float)levels->power, (float)matcher->most_gain));
  }
  multiply_sparse(&matcher->spread, count, room->found, frequencies);
  for (Int k = 0; k < count; k += LANES) store(frequencies + k, exp_plus(load(frequencies + k), 0));
  for (Int k = 0; k < count; k++) spectrum[k] *= frequencies[k];
  for (Int k = count; k < size; k++) spectrum[k] *= frequencies[size - k];
}

// Corrects one frame of `held`, which begins with sample number `oldest`. It reads no sample from number `made` on,
// even if the task has made more, so that the audio does not depend on where tasks end.
static void match_frame(const Finisher *finisher, Int frame, float *held, Int oldest, Int made,
                        const MatchingRoom *room) {
  const Matcher *matcher = &finisher->matcher;
  const Int size = matcher->transform.size, length = matcher->length, start = frame * finisher->hop + matcher->start;
  // The window's samples from `first` to `end` exist. The others are reflected at the utterance's ends.
  const Int first = within(-start, 0, length), end = within(made - start, first, length);
  const Int place = start - oldest, turn = most(made - 1, 1);
  float *restrict tapered = room->tapered;
  if (end - first == length) {
    copy(tapered, held + place, length);
  } else {
    for (Int i = 0; i < length; i++) {
      const Int time = most(start + i, -start - i) % (2 * turn), reflected = least(time, 2 * turn - time);
      tapered[i] = held[within(reflected, oldest, made - 1) - oldest];
    }
  }
  for (Int i = 0; i < length; i++) tapered[i] *= matcher->taper[i];
  copy(room->spectrum, tapered, length);
  clear(room->spectrum + length, size - length);

  hartley(&matcher->transform, room->spectrum, room->transform);
  correct_spectrum(finisher, room);
  hartley(&matcher->transform, room->spectrum, room->transform);
  const float scale = 1.f / (float)size;
  for (Int i = first; i < end; i++) held[place + i] += matcher->fade[i] * (room->spectrum[i] * scale - tapered[i]);
}

static void remove_dc(const Matcher *matcher, const Stretch *stretch) {
  const double rate = matcher->dc_rate;
  float *signal = stretch->signal, *kept = stretch->task->state + matcher->mean;
  double mean = load_double(kept);
  for (Int i = 0; i < stretch->length; i++) {
    mean = mean * (1 - rate) + rate * signal[i];
    signal[i] = (float)(signal[i] - mean);
  }
  store_double(kept, mean);
}

static void match_mel(const Finisher *finisher, const Stretch *stretch, float *held, const MatchingRoom *room) {
  const Matcher *matcher = &finisher->matcher;
  const Task *task = stretch->task;
  const Int hop = finisher->hop, before = stretch->first, made = before + stretch->length;
  const Int oldest = before - matcher->held;
  remove_dc(matcher, stretch);
  copy(held, task->state + matcher->samples, matcher->held);
  copy(held + matcher->held, stretch->signal, stretch->length);

  Int end = made / hop - matcher->lag;
  if (task->flags & LAST) {  // no more samples will come, so every frame that is centred among these is matched now
    end = most(end, floor_divide(made - matcher->start - matcher->length / 2, hop) + 1);
  }
  for (Int frame = most(before / hop - matcher->lag, 0); frame < end; frame++) {
    read_levels(&finisher->levels, stretch, frame, room->wanted);
    match_frame(finisher, frame, held, oldest, least((frame + matcher->lag + 1) * hop, made), room);
  }
  const Int given = most(before / hop - matcher->delay, 0) * hop;  // samples that earlier tasks gave out
  copy(task->audio, held + given - oldest, task->audio_samples);
  copy(task->state + matcher->samples, held + stretch->length, matcher->held);
}
