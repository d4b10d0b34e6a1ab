// From a task's mel to what each step adds to each layer's gate.
//
// The stages run once for the task, over just the rows that its steps depend on. Their projection is as wide as all
// the gates together, so it runs a block at a time. If the last stage only interpolates, it commutes with the
// projection: its inputs, the knots, are projected a few at a time, and the gates are interpolated between those.
#pragma once

#include "product.h"
#include "scratch.h"

enum { SPARE_KNOTS = 6 };  // projected beyond a block's needs, so that a pass over the weights serves several

// Rows `first` to `end` of a sequence that has `length`.
typedef struct {
  float *values;
  Int width, first, end, length;
} Rows;

// One stream's.
typedef struct {
  Rows vectors;  // what the projection reads
  Rows knots;    // those of them that are projected now, if the conditioner interpolates
} Conditioning;

// The streams of a thread use these in turn.
typedef struct {
  float *stages[2], *operands;
} ConditionerRoom;

INLINE float *row_of(const Rows *rows, Int t) { return rows->values + (t - rows->first) * rows->width; }

// Null where the tap falls on a zero edge.
INLINE const float *tap_of(const Stage *stage, const Rows *x, Int t, Int tap) {
  const Int wanted = t - stage->left + tap, nearest = within(wanted, 0, x->length - 1);
  return wanted == nearest || stage->replicate ? row_of(x, nearest) : NULL;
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

// The steps that share a phase of the unfolding share its matrices.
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
          inputs[count] = tap_of(stage, &operands, step / U, tap), outputs[count] = y + (step - first) * width;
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
      if (input) add_sparse(stage, step % U * stage->taps + tap, input, row);
    }
  }
  if (stage->kind == DENSE) add_dense(stage, x, first, end, y, room->operands);
  activate(network, stage, y, (end - first) * width);
  for (Int step = first; step < end && stage->residual; step++) {
    const float *input = row_of(x, step / U);
    for (Int o = 0; o < outputs; o++) y[(step - first) * width + o] += input[o];
  }
  return (Rows){y, width, first, end, x->length * U};
}

INLINE const Stage *interpolator(const Conditioner *conditioner) {
  return conditioner->interpolates ? &conditioner->stages[conditioner->count - 1] : NULL;
}

INLINE Int most_knots(const Conditioner *conditioner, Int block_steps) {
  return conditioner->interpolates ? rows_read(interpolator(conditioner), block_steps) + SPARE_KNOTS : 0;
}

INLINE Int gate_floats(const Network *network) { return network->L * padded(2 * network->H); }

static void lay_out_conditioner(const Network *network, Int streams, Int steps, ConditionerRoom *room,
                                Conditioning *each, Scratch *scratch) {
  const Conditioner *conditioner = &network->conditioner;
  const Int kept = conditioner->count - conditioner->interpolates - 1;  // the stage that makes `vectors`
  Int rows = steps, passing = padded(network->C), vectors = 0, operands = 0;
  for (Int index = conditioner->count - 1; index >= 0; index--) {
    const Stage *stage = &conditioner->stages[index];
    if (index == kept) vectors = rows * padded(stage->matrix.outputs);
    if (index < kept) passing = most(passing, rows * padded(stage->matrix.outputs));
    rows = rows_read(stage, rows);
    if (stage->matrix.format == INT8) operands = most(operands, rows * operand_floats(&stage->matrix));
  }
  const Int projected = most(BLOCK, most_knots(conditioner, BLOCK));
  room->operands = take(scratch, most(operands, projected * quantised_floats(network->C)));
  for (int side = 0; side < 2; side++) room->stages[side] = take(scratch, passing);
  for (Int s = 0; s < streams; s++) {
    each[s].vectors.values = take(scratch, vectors);
    each[s].knots.values = take(scratch, most_knots(conditioner, network->block) * gate_floats(network));
  }
}

INLINE Int vector_of_step(const Task *task, Int step) { return task->offset + (task->flags & PRIMING ? 0 : step); }

// Makes the task's `vectors`, and leaves its last step's conditioning vector in the state.
static void condition_task(const Network *network, const Task *task, Conditioning *own, const ConditionerRoom *room) {
  const Conditioner *conditioner = &network->conditioner;
  const Stage *stages = conditioner->stages;
  const Int count = conditioner->count, kept = count - conditioner->interpolates;
  const Int bins = count ? stages[0].matrix.inputs * stages[0].groups : network->L * 2 * network->H;
  const Int last = vector_of_step(task, task->steps - 1);

  Rows rows[MAX_STAGES + 1];  // each stage's input, and then the last one's output
  rows[0] = (Rows){(float *)task->mel, bins, 0, task->frames, task->frames};
  for (Int index = 0; index < count; index++) rows[index + 1].length = rows[index].length * stages[index].unfold;
  if (count) rows[count].first = task->offset, rows[count].end = last + 1;
  for (Int index = count - 1; index > 0; index--) {
    narrow_to_read(&rows[index], &stages[index], rows[index + 1].first, rows[index + 1].end);
  }
  for (Int index = 1; index <= kept; index++) {
    float *y = index == kept ? own->vectors.values : room->stages[index % 2];
    Rows *made = &rows[index];
    *made = apply_stage(network, &stages[index - 1], made - 1, made->first, made->end, y, room);
  }
  own->vectors = rows[kept], own->knots.first = own->knots.end = 0;

  Rows reported = rows[kept];
  if (kept < count) reported = apply_stage(network, &stages[kept], &rows[kept], last, last + 1, room->stages[0], room);
  copy(task->state + network->conditioning, row_of(&reported, last), count ? network->C : bins);
}

static Rows project(const Network *network, const Rows *vectors, Int first, Int end, float *y,
                    const ConditionerRoom *room) {
  const Stage stage = {network->conditioner.projection, .kind = DENSE, .unfold = 1, .taps = 1, .groups = 1};
  return apply_stage(network, &stage, vectors, first, end, y, room);
}

// Has `own->knots` hold all that the steps from `first` to `end` read. Those that it has already are kept.
static void project_knots(const Network *network, Conditioning *own, Int first, Int end, const ConditionerRoom *room) {
  const Rows old = own->knots;
  Rows *knots = &own->knots, needed = {.length = own->vectors.length};
  narrow_to_read(&needed, interpolator(&network->conditioner), first, end);
  if (needed.end <= old.end) return;
  const Int width = gate_floats(network), kept = most(old.end - needed.first, 0);
  if (kept) memmove(old.values, row_of(&old, needed.first), kept * width * sizeof(float));
  *knots = (Rows){old.values, width, needed.first, least(needed.end + SPARE_KNOTS, own->vectors.end), needed.length};
  project(network, &own->vectors, knots->first + kept, knots->end, knots->values + kept * width, room);
}

static void interpolate(const Network *network, const Rows *knots, Int step, float *gates) {
  const Stage *stage = interpolator(&network->conditioner);
  const float *phase = (const float *)stage->matrix.weights + step % stage->unfold * stage->taps, *inputs[MAX_TAPS];
  float weights[MAX_TAPS];
  Int count = 0;
  for (Int tap = 0; tap < stage->taps; tap++) {
    inputs[count] = tap_of(stage, knots, step / stage->unfold, tap), weights[count] = phase[tap];
    count += inputs[count] != NULL;
  }
  const float *bias = network->gate_bias;
  for (Int i = 0, width = knots->width; i < width; i += PANEL) {
    Vector sums[PANEL / LANES];
    UNROLLED for (int v = 0; v < PANEL / LANES; v++) sums[v] = load(bias + i + v * LANES);
    for (Int tap = 0; tap < count; tap++) {
      UNROLLED for (int v = 0; v < PANEL / LANES; v++) sums[v] += load(inputs[tap] + i + v * LANES) * weights[tap];
    }
    UNROLLED for (int v = 0; v < PANEL / LANES; v++) store(gates + i + v * LANES, sums[v]);
  }
}

static void copy_projected(const Network *network, const float *projected, float *gates) {
  const Int rows = 2 * network->H, G = padded(rows);
  copy(gates, network->gate_bias, gate_floats(network));
  for (Int layer = 0; layer < network->L; layer++) {
    for (Int i = 0; i < rows; i++) gates[layer * G + i] += projected[layer * rows + i];
  }
}

// Starts `gates`, [steps][L][padded(2H)], at their biases and conditioning, for the steps of a task from `done` on.
static void condition_block(const Network *network, const Task *task, Conditioning *own, Int done, Int steps,
                            float *gates, const ConditionerRoom *room) {
  const Conditioner *conditioner = &network->conditioner;
  const Int width = gate_floats(network), first = vector_of_step(task, done);
  const Int distinct = task->flags & PRIMING ? 1 : steps;
  if (conditioner->interpolates) project_knots(network, own, first, first + distinct, room);
  else if (conditioner->count) project(network, &own->vectors, first, first + distinct, gates, room);
  for (Int step = 0; step < distinct; step++) {
    float *row = gates + step * width;
    if (conditioner->interpolates) interpolate(network, &own->knots, first + step, row);
    if (!conditioner->count) copy_projected(network, row_of(&own->vectors, first + step), row);
    if (network->speaker_bias) {
      for (Int i = 0; i < width; i++) row[i] += network->speaker_bias[task->speaker * width + i];
    }
  }
  for (Int step = distinct; step < steps; step++) copy(gates + step * width, gates, width);
}
