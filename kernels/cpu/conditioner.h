// From a task's mel to what each step adds to each layer's gate.
//
// All stages but the last run once for the task, over just the rows that its steps depend on. The last is as wide as
// all the gates together, so it runs a block at a time, straight into them.
#pragma once

#include "product.h"

// Rows `first` to `end` of a sequence that has `length`.
typedef struct {
  const float *values;
  Int width, first, end, length;
} Rows;

INLINE const float *row_of(const Rows *rows, Int t) { return rows->values + (t - rows->first) * rows->width; }

// Null where the tap falls on a zero edge.
INLINE const float *tap_of(const Stage *stage, const Rows *x, Int t, Int tap) {
  Int wanted = t - stage->left + tap, nearest = most(0, least(wanted, x->length - 1));
  return wanted == nearest || stage->replicate ? row_of(x, nearest) : NULL;
}

// The steps that share a phase of the unfolding share its matrices.
static void add_dense(const Stage *stage, const Rows *x, Int first, Int end, float *y) {
  const Int U = stage->unfold, width = padded(stage->matrix.outputs);
  for (Int phase = first; phase < least(first + U, end); phase++) {
    for (Int tap = 0; tap < stage->taps; tap++) {
      Matrix matrix = nth_matrix(stage->matrix, phase % U * stage->taps + tap);
      for (Int step = phase; step < end;) {
        const float *inputs[BLOCK];
        float *outputs[BLOCK];
        Int count = 0;
        for (; step < end && count < BLOCK; step += U) {
          inputs[count] = tap_of(stage, x, step / U, tap), outputs[count] = y + (step - first) * width;
          count += inputs[count] != NULL;
        }
        add_product(&matrix, inputs, outputs, count);
      }
    }
  }
}

// One tap of one step of a stage that is not dense. `index` counts taps over all the phases.
static void add_sparse(const Stage *stage, Int index, const float *restrict x, float *restrict y) {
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

static void activate(const Stage *stage, float *y, Int count) {
  for (Int i = 0; i < count && stage->activation != NO_ACTIVATION; i += LANES) {
    Vector v = load(y + i);
    store(y + i, stage->activation == GELU ? gelu(v) : choose(v < 0, v * (float)stage->slope, v));
  }
}

// Writes the stage's rows from `first` to `end`, padded, to `y`.
static Rows apply_stage(const Stage *stage, const Rows *x, Int first, Int end, float *y) {
  const Int U = stage->unfold, outputs = stage->matrix.outputs, width = padded(outputs);
  for (Int step = first; step < end; step++) {
    float *row = y + (step - first) * width;
    if (stage->matrix.bias) memcpy(row, stage->matrix.bias, width * sizeof(float));
    else memset(row, 0, width * sizeof(float));
    for (Int tap = 0; tap < stage->taps && stage->kind != DENSE; tap++) {
      const float *input = tap_of(stage, x, step / U, tap);
      if (input) add_sparse(stage, step % U * stage->taps + tap, input, row);
    }
  }
  if (stage->kind == DENSE) add_dense(stage, x, first, end, y);
  activate(stage, y, (end - first) * width);
  for (Int step = first; step < end && stage->residual; step++) {
    const float *input = row_of(x, step / U);
    for (Int o = 0; o < outputs; o++) y[(step - first) * width + o] += input[o];
  }
  return (Rows){y, width, first, end, x->length * U};
}

// The most rows that a stage reads to make `count` consecutive ones.
INLINE Int rows_read(const Stage *stage, Int count) {
  return (count + stage->unfold - 2) / stage->unfold + stage->taps;
}

// What one task's stages need, the reported vector included.
static Int conditioner_floats(const Network *network) {
  const Stage *stages = network->conditioner.stages;
  Int floats = padded(network->C), rows = network->window;
  for (Int index = network->conditioner.count - 1; index > 0; index--) {
    rows = rows_read(&stages[index], rows);
    floats += rows * padded(stages[index - 1].matrix.outputs);
  }
  return floats;
}

INLINE Int vector_of_step(const Task *task, Int step) { return task->offset + (task->priming ? 0 : step); }

// Runs the stages before the last and returns its input. Leaves the last step's conditioning vector in the state.
static Rows condition_task(const Network *network, const Task *task, float *scratch) {
  const Conditioner *conditioner = &network->conditioner;
  const Stage *stages = conditioner->stages;
  const Int count = conditioner->count, last = vector_of_step(task, task->steps - 1);
  const Int bins = count ? stages[0].matrix.inputs * stages[0].groups : network->L * 2 * network->H;

  Rows rows[MAX_STAGES + 1] = {{task->mel, bins, 0, task->frames, task->frames}};  // each stage's input
  for (Int index = 1; index < count; index++) rows[index].length = rows[index - 1].length * stages[index - 1].unfold;
  for (Int index = count - 1, first = task->offset, end = last + 1; index > 0; index--) {
    const Stage *stage = &stages[index];
    rows[index].first = first = most(first / stage->unfold - stage->left, 0);
    rows[index].end = end = least((end - 1) / stage->unfold + stage->taps - stage->left, rows[index].length);
  }
  for (Int index = 1; index < count; index++) {
    Rows *made = &rows[index];
    *made = apply_stage(&stages[index - 1], made - 1, made->first, made->end, scratch);
    scratch += (made->end - made->first) * made->width;
  }

  Rows input = rows[most(count - 1, 0)], vectors = input;
  if (conditioner->commuted) vectors = apply_stage(conditioner->commuted, &rows[count - 2], last, last + 1, scratch);
  memcpy(task->state + network->conditioning, row_of(&vectors, last), (count ? network->C : bins) * sizeof(float));
  return input;
}

static void copy_projected(const Network *network, const float *projected, float *gates) {
  const Int rows = 2 * network->H, G = padded(rows);
  memcpy(gates, network->gate_bias, network->L * G * sizeof(float));
  for (Int layer = 0; layer < network->L; layer++) {
    for (Int i = 0; i < rows; i++) gates[layer * G + i] += projected[layer * rows + i];
  }
}

// Starts `gates`, [steps][L][padded(2H)], at their biases and conditioning, for the steps of a task from `done` on.
static void condition_block(const Network *network, const Task *task, const Rows *input, Int done, Int steps,
                            float *gates) {
  const Int count = network->conditioner.count, width = network->L * padded(2 * network->H);
  const Int first = vector_of_step(task, done), distinct = task->priming ? 1 : steps;
  if (count) apply_stage(&network->conditioner.stages[count - 1], input, first, first + distinct, gates);
  for (Int step = 0; step < distinct; step++) {
    float *row = gates + step * width;
    if (!count) copy_projected(network, row_of(input, first + step), row);
    if (network->speaker_bias) {
      for (Int i = 0; i < width; i++) row[i] += network->speaker_bias[task->speaker * width + i];
    }
  }
  for (Int step = distinct; step < steps; step++) memcpy(gates + step * width, gates, width * sizeof(float));
}
