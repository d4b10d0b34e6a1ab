// Runs the conditioner's stages over a task's mel, once for the task, and over just the rows that its steps depend on.
//
// If the last stage only interpolates, it is left out here, because gates.h applies it after the layers' matrices.
#pragma once

#include "product.h"
#include "scratch.h"

// The rows from `first` to `end` of a sequence that has `length` in all. `values` begins with row `first`.
typedef struct {
  float *values;
  Int width, first, end, length;
} Rows;

// Scratch that a group's streams use in turn. Stages alternate between the two `stages`.
typedef struct {
  float *stages[2], *operands;
} ConditionerRoom;

INLINE float *row_of(const Rows *rows, Int t) { return rows->values + (t - rows->first) * rows->width; }

enum { ZERO_EDGE = -1 };

// The row that a tap reads at step `t` of a sequence that has `length`, or ZERO_EDGE.
INLINE Int row_of_tap(const Stage *stage, Int length, Int t, Int tap) {
  const Int wanted = t - stage->left + tap, nearest = within(wanted, 0, length - 1);
  return wanted == nearest || stage->replicate ? nearest : ZERO_EDGE;
}

// That row's values, or null for zeros.
INLINE const float *tap_of(const Stage *stage, const Rows *x, Int t, Int tap) {
  const Int row = row_of_tap(stage, x->length, t, tap);
  return row == ZERO_EDGE ? NULL : row_of(x, row);
}

// Narrows `x` to the rows that the stage reads to make those from `first` to `end`.
INLINE void narrow_to_read(Rows *x, const Stage *stage, Int first, Int end) {
  x->first = most(first / stage->unfold - stage->left, 0);
  x->end = least((end - 1) / stage->unfold + stage->taps - stage->left, x->length);
}

// The most rows that a stage reads to make `count` consecutive ones.
INLINE Int rows_read(const Stage *stage, Int count) {
  return (count + stage->unfold - 2) / stage->unfold + stage->taps;
}

// Row t of the output uses the matrices of phase t % U, so the rows of one phase share a pass over them.
static void add_dense(const Stage *stage, const Rows *x, Int first, Int end, float *y, float *room) {
  const Int U = stage->unfold, width = padded(stage->matrix.outputs);
  Rows operands = *x;
  if (stage->matrix.format == INT8) {
    operands.values = room, operands.width = operand_floats(&stage->matrix);
    narrow_to_read(&operands, stage, first, end);
    for (Int t = operands.first; t < operands.end; t++) operand(&stage->matrix, row_of(x, t), row_of(&operands, t));
  }
  for (Int phase = first; phase < least(first + U, end); phase++) {
    for (Int tap = 0; tap < stage->taps; tap++) {
      Matrix matrix = nth_matrix(stage->matrix, phase % U * stage->taps + tap);
      for (Int step = phase; step < end;) {
        const float *inputs[BLOCK];
        float *outputs[BLOCK];
        Int count = 0;
        for (; step < end && count < BLOCK; step += U) {
          inputs[count] = tap_of(stage, &operands, step / U, tap);
          outputs[count] = y + (step - first) * width;
          if (inputs[count]) count++;
        }
        add_product(&matrix, inputs, outputs, count);
      }
    }
  }
}

// Adds one tap to one row, for a stage that is not dense. `index` counts taps over all the phases.
static void add_grouped(const Stage *stage, Int index, const float *restrict x, float *restrict y) {
  const Int outputs = stage->matrix.outputs, inputs = stage->matrix.inputs, each = outputs / stage->groups;
  const float *restrict weights = (const float *)stage->matrix.weights;
  if (stage->kind == SHARED) {
    for (Int o = 0; o < outputs; o++) y[o] += weights[index] * x[o];
    return;
  }
  weights += index * inputs * outputs;
  if (inputs == 1 && each == 1) {
    for (Int o = 0; o < outputs; o++) y[o] += weights[o] * x[o];
    return;
  }
  for (Int i = 0; i < inputs; i++) {
    for (Int group = 0; group < stage->groups; group++) {
      for (Int o = group * each; o < (group + 1) * each; o++) y[o] += weights[i * outputs + o] * x[group * inputs + i];
    }
  }
}

static void activate(const Network *network, const Stage *stage, float *y, Int count) {
  for (Int i = 0; i < count && stage->activation != NO_ACTIVATION; i += LANES) {
    const Vector v = load(y + i);
    if (stage->activation == GELU) store(y + i, network->int8 ? int8_gelu(v) : gelu(v));
    else store(y + i, choose(v < 0, v * (float)stage->slope, v));
  }
}

// Writes the stage's rows from `first` to `end`, padded, to `y`.
static Rows apply_stage(const Network *network, const Stage *stage, const Rows *x, Int first, Int end, float *y,
                        const ConditionerRoom *room) {
  const Int U = stage->unfold, outputs = stage->matrix.outputs, width = padded(outputs);
  for (Int step = first; step < end; step++) {
    float *row = y + (step - first) * width;
    if (stage->matrix.bias) copy(row, stage->matrix.bias, width);
    else clear(row, width);
    for (Int tap = 0; tap < stage->taps && stage->kind != DENSE; tap++) {
      const float *input = tap_of(stage, x, step / U, tap);
      if (input) add_grouped(stage, step % U * stage->taps + tap, input, row);
    }
  }
  if (stage->kind == DENSE) add_dense(stage, x, first, end, y, room->operands);
  activate(network, stage, y, (end - first) * width);
  for (Int step = first; step < end && stage->residual; step++) {
    add_to(y + (step - first) * width, row_of(x, step / U), outputs);
  }
  return (Rows){y, width, first, end, x->length * U};
}

INLINE const Stage *interpolator(const Conditioner *conditioner) {
  return conditioner->interpolates ? &conditioner->stages[conditioner->count - 1] : NULL;
}

// The number of stages that run here, which is all but an interpolator.
INLINE Int early_stages(const Conditioner *conditioner) { return conditioner->count - conditioner->interpolates; }

// Gives each of `streams` tasks room for the `vectors` of so many steps.
static void lay_out_conditioner(const Network *network, Int streams, Int steps, ConditionerRoom *room, Rows *vectors,
                                Scratch *scratch) {
  const Conditioner *conditioner = &network->conditioner;
  const Int last_early = early_stages(conditioner) - 1;
  Int rows = steps, between_stages = padded(network->C), operand_room = 0;
  for (Int index = conditioner->count - 1; index >= 0; index--) {
    const Stage *stage = &conditioner->stages[index];
    if (index < last_early) between_stages = most(between_stages, rows * padded(stage->matrix.outputs));
    rows = rows_read(stage, rows);
    if (stage->matrix.format == INT8) operand_room = most(operand_room, rows * operand_floats(&stage->matrix));
  }
  room->operands = take(scratch, operand_room);
  for (int side = 0; side < 2; side++) room->stages[side] = take(scratch, between_stages);
  const Int count = conditioner->interpolates ? rows_read(interpolator(conditioner), steps) : steps;
  for (Int s = 0; s < streams; s++) vectors[s].values = take(scratch, count * padded(network->C));
}

// The conditioning vector that one of a task's steps uses, counted from the start of the task's mel.
INLINE Int vector_of_step(const Task *task, Int step) { return task->offset + (task->flags & PRIMING ? 0 : step); }

// Fills `vectors` with what the layers' conditioning matrices read, as their operands. Conditioning that arrives
// projected needs no work, so then `vectors` points into it. The last step's vector is also kept for a dump.
static void condition_task(const Network *network, const Task *task, Rows *vectors, const ConditionerRoom *room) {
  const Conditioner *conditioner = &network->conditioner;
  const Stage *stages = conditioner->stages;
  const Int count = conditioner->count, early = early_stages(conditioner);
  const Int bins = count ? stages[0].matrix.inputs * stages[0].groups : network->L * 2 * network->H;
  const Int last = vector_of_step(task, task->steps - 1);

  Rows rows[MAX_STAGES + 1];  // each stage's input, and then the last one's output
  rows[0] = (Rows){(float *)task->mel, bins, 0, task->frames, task->frames};
  for (Int index = 0; index < count; index++) rows[index + 1].length = rows[index].length * stages[index].unfold;
  if (count) rows[count].first = task->offset, rows[count].end = last + 1;
  for (Int index = count - 1; index >= 0; index--) {
    narrow_to_read(&rows[index], &stages[index], rows[index + 1].first, rows[index + 1].end);
  }
  rows[0].values += rows[0].first * bins;
  for (Int index = 1; index <= early; index++) {
    float *y = index == early ? vectors->values : room->stages[index % 2];
    Rows *made = &rows[index];
    *made = apply_stage(network, &stages[index - 1], &rows[index - 1], made->first, made->end, y, room);
  }

  const Rows *made = &rows[early];
  Rows dumped = *made;
  if (early < count) dumped = apply_stage(network, &stages[early], made, last, last + 1, room->stages[0], room);
  copy(task->state + network->conditioning, row_of(&dumped, last), count ? network->C : bins);

  if (conditioner->projection.format != INT8) {
    *vectors = *made;
    return;
  }
  *vectors = (Rows){vectors->values, padded(network->C), made->first, made->end, made->length};
  for (Int t = made->first; t < made->end; t++) quantise(row_of(made, t), network->C, (Quantised *)row_of(vectors, t));
}
