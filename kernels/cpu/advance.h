// A version's two entry points: `advance` takes a group of tasks from their mels to their audio, and `scratch_floats`
// says how much scratch that needs.
#pragma once

#include "decoder.h"
#include "envelope.h"
#include "matching.h"
#include "network.h"

// Scratch that a group's tasks use in turn.
typedef struct {
  float *signal;
  float *joined;  // a filter's kept inputs, and then the signal
  EnvelopeRoom envelope;
  MatchingRoom matching;
} FinisherRoom;

static Int lay_out(const Program *program, Int steps, Group *group, FinisherRoom *room, float *memory) {
  const Finisher *finisher = &program->finisher;
  const Int length = steps * program->network.B;
  const Int decoder_taps = most(finisher->decoder.synthesis.count, finisher->decoder.mlsa.count);
  const Int kept = most(decoder_taps, most(finisher->envelope.filters.outputs, finisher->matcher.held));
  Scratch scratch = {memory, 0};
  lay_out_group(group, steps, &scratch);
  room->signal = take(&scratch, length + RUN);
  room->joined = take(&scratch, kept + length + RUN + WIDEST);
  lay_out_envelope(finisher, &room->envelope, &scratch);
  lay_out_matching(finisher, &room->matching, &scratch);
  return scratch.used;
}

static void finish(const Program *program, const Task *task, const float *samples, const FinisherRoom *room) {
  const Finisher *finisher = &program->finisher;
  const Int B = program->network.B, step = task->position - finisher->priming;
  const Stretch stretch = {
      .task = task,
      .signal = room->signal,
      .first = step * B,
      .length = task->steps * B,
      .origin = (step - task->offset) * B / finisher->hop,
  };
  copy(stretch.signal, samples, stretch.length);
  decode(&finisher->decoder, B, task->state, stretch.signal, stretch.length, room->joined);
  if (finisher->envelope.filters.weights) apply_envelope(finisher, &stretch, room->joined, &room->envelope);
  if (finisher->matcher.taper) match_mel(finisher, &stretch, room->joined, &room->matching);
  else copy(task->audio, stretch.signal, stretch.length);
}

// In silence the filters' states decay into subnormal numbers, which can take x86 a hundred times as long. So while it
// makes audio, a thread treats them as zeros.
#ifdef __x86_64__
INLINE unsigned flush_subnormals(void) {
  const unsigned mode = _mm_getcsr();
  _mm_setcsr(mode | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON);
  return mode;
}

INLINE void restore_mode(unsigned mode) { _mm_setcsr(mode); }
#else
INLINE unsigned flush_subnormals(void) { return 0; }
INLINE void restore_mode(unsigned mode) {}
#endif

static void advance(const Program *program, Task *const *tasks, Int count, float *scratch) {
  Group group = {.network = &program->network, .tasks = tasks, .count = count};
  FinisherRoom room;
  lay_out(program, tasks[0]->steps, &group, &room, scratch);
  generate(&group);
  const unsigned mode = flush_subnormals();
  for (Int s = 0; s < count; s++) {
    if (tasks[s]->flags & AUDIBLE && !tasks[s]->failed) finish(program, tasks[s], group.samples[s], &room);
  }
  restore_mode(mode);
}

static Int scratch_floats(const Program *program, Int streams, Int steps) {
  Group group = {.network = &program->network, .count = least(streams, GROUP)};
  return lay_out(program, steps, &group, &(FinisherRoom){0}, NULL);
}
