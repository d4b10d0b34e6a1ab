// Gives a task's signal its mel's envelope, in place, as vocoder/backend/envelope.py defines it.
#pragma once

#include "filter.h"
#include "frames.h"
#include "product.h"
#include "scratch.h"

// A sample fades between the frames whose centres lie on either side of it, so there are two filters and two results.
typedef struct {
  float *magnitudes, *taps[2], *filtered[2];
} EnvelopeRoom;

static void lay_out_envelope(const Finisher *finisher, EnvelopeRoom *room, Scratch *scratch) {
  room->magnitudes = take(scratch, finisher->levels.bins);
  for (int side = 0; side < 2; side++) {
    room->taps[side] = take(scratch, finisher->envelope.filters.outputs);
    room->filtered[side] = take(scratch, finisher->hop + RUN);
  }
}

// Makes one frame's taps, which are all 0 if the frame is silent. `bands` is scratch.
static void make_filter(const Finisher *finisher, const Stretch *stretch, Int frame, float *bands, float *taps) {
  const Envelope *envelope = &finisher->envelope;
  const Levels *levels = &finisher->levels;
  read_levels(levels, stretch, frame, bands);
  int audible = 0;
  for (Int i = 0; i < levels->bins; i++) audible |= bands[i] > (float)envelope->silence;
  for (Int i = 0; i < levels->bins; i += LANES) {
    store(bands + i, exp_plus(clamp(load(bands + i) / (float)levels->power, (float)envelope->bound), 0));
  }
  clear(taps, padded(envelope->filters.outputs));
  if (audible) add_product(&envelope->filters, (Operands)&bands, &taps, 1);
}

static void apply_envelope(const Finisher *finisher, const Stretch *stretch, float *joined, const EnvelopeRoom *room) {
  const Envelope *envelope = &finisher->envelope;
  const Int hop = finisher->hop, taps = envelope->filters.outputs, time = stretch->first - envelope->centre;
  join_tail(stretch->task->state + envelope->tail, taps - 1, stretch->signal, stretch->length, joined);
  Int frame = floor_divide(time, hop);
  Int past = time - frame * hop;  // samples since that frame's centre
  make_filter(finisher, stretch, frame, room->magnitudes, room->taps[frame & 1]);
  for (Int start = 0; start < stretch->length; start += hop - past, past = 0, frame++) {
    const Int length = least(hop - past, stretch->length - start);
    make_filter(finisher, stretch, frame + 1, room->magnitudes, room->taps[(frame + 1) & 1]);
    for (int side = 0; side < 2; side++) {
      correlate(room->taps[(frame + side) & 1], taps, 0, joined + start, room->filtered[side], length);
    }
    const float *earlier = room->filtered[0], *later = room->filtered[1], slope = 1.f / (float)hop;
    for (int i = 0; i < length; i++) {
      stretch->signal[start + i] = earlier[i] + (later[i] - earlier[i]) * ((float)((int)past + i) * slope);
    }
  }
}
