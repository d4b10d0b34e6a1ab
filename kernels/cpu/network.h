// Advances a group of streams in step, so that each weight that comes from the cache serves them all.
//
// A step must read the newest tap, the residual, the skip and the head. The conditioning and the past taps do not
// depend on the newest sample, so they are summed into the gates ahead of time, for a block of steps at once.
// A history holds a layer's inputs as its matrices read them, so in int8 each is quantised only once.
#pragma once

#include "conditioner.h"
#include "sampling.h"

// The streams that still have steps to take come first. Each array has an entry for each stream.
typedef struct {
  const Network *network;
  Task *const *tasks;
  Int count;     // streams still running
  Int done;      // steps that each has taken
  Int steps;     // of the current block
  float *gates;  // [count][steps][L][padded(2H)]
  float *x[GROUP], *h[GROUP], *skip[GROUP], *hidden[GROUP], *outputs[GROUP];
  const float *input[GROUP];                     // `x`, as the next layer's operand
  float *quantised[GROUP], *quantised_x[GROUP];  // room for the operands that no history keeps
  float *samples[GROUP];    // all of the task's; classes too are floats here
  int32_t *rows[GROUP];     // [L]: the row of each history that this step's input replaces
  Randoms *randoms[GROUP];
  Conditioning conditioning[GROUP];
  ConditionerRoom room;
  float *probabilities;
} Group;

static void lay_out_group(Group *group, Int steps, Scratch *scratch) {
  const Network *network = group->network;
  group->gates = take(scratch, network->block * gate_floats(network));
  group->probabilities = take(scratch, network->O);
  for (Int s = 0; s < group->count; s++) {
    group->x[s] = take(scratch, network->R);
    group->h[s] = take(scratch, network->H);
    group->skip[s] = take(scratch, network->S);
    group->hidden[s] = take(scratch, network->M);
    group->outputs[s] = take(scratch, network->O + WIDEST);  // the last band's are read in whole vectors
    group->quantised[s] = take(scratch, quantised_floats(most(network->H, network->S)));
    group->quantised_x[s] = take(scratch, quantised_floats(network->R));
    group->rows[s] = (int32_t *)take(scratch, network->L);
    group->randoms[s] = (Randoms *)take(scratch, sizeof(Randoms) / sizeof(float));
  }
  for (Int s = 0; s < group->count; s++) group->samples[s] = take(scratch, steps * network->B);
  lay_out_conditioner(network, group->count, steps, &group->room, group->conditioning, scratch);
}

INLINE float *gate_of(const Group *group, Int stream, Int step, Int layer) {
  return group->gates + ((stream * group->steps + step) * group->network->L + layer) * padded(2 * group->network->H);
}

INLINE Int history_rows(const Network *network, Int layer) {
  return (network->K - 1) * network->layers[layer].dilation;
}

// The activations that a dump shows are kept only on a task's last step.
INLINE void keep(const Group *group, float *const *vectors, Int offset, Int count) {
  for (Int s = group->count - 1; s >= 0 && group->tasks[s]->steps == group->done + 1; s--) {
    copy(group->tasks[s]->state + offset, vectors[s], count);
  }
}

static void embed(const Network *network, const float *recent, float *restrict x) {
  const Int R = network->R, A = network->A;
  copy(x, network->embedding_bias, padded(R));
  for (Int tap = 0; tap < network->E; tap++) {
    const float sample = recent[tap];
    if (A ? !(sample >= 0 && sample < A) : isnan(sample)) continue;
    const float *row = network->embedding + (A ? tap * A + (Int)sample : tap) * R, factor = A ? 1 : sample;
    for (Int i = 0; i < R; i++) x[i] += factor * row[i];
  }
  for (Int i = 0; i < R && network->embedding_tanh; i += LANES) {
    store(x + i, network->int8 ? int8_tanh(load(x + i)) : hyperbolic_tangent(load(x + i)));
  }
}

// Adds them for as many steps as the history already holds the inputs of, so most steps find theirs done.
static void add_past_taps(const Group *group, Int index, Int step) {
  const Network *network = group->network;
  const Layer *layer = &network->layers[index];
  if ((uint32_t)step % (uint32_t)layer->dilation) return;
  const Int steps = least(layer->dilation, group->steps - step), width = operand_floats(&layer->newest);
  const Int floats = history_rows(network, index) * width;
  for (Int tap = 0; tap < network->K - 1; tap++) {
    const float *inputs[BLOCK];
    float *gates[BLOCK];
    for (Int s = 0, n = 0; s < group->count; s++) {
      const float *history = group->tasks[s]->state + layer->history;
      float *gate = gate_of(group, s, step, index);
      Int place = (group->rows[s][index] + tap * layer->dilation) * width;
      for (Int t = 0; t < steps; t++, n++, place += width, gate += gate_floats(network)) {
        if (place >= floats) place -= floats;
        inputs[n] = history + place, gates[n] = gate;
      }
    }
    Matrix matrix = nth_matrix(layer->past, tap);
    add_product(&matrix, inputs, gates, group->count * steps);
  }
}

// Puts each stream's `x` in the layer's history, in place of the oldest, and makes it the stream's `input`.
static void record_inputs(Group *group, Int index) {
  const Layer *layer = &group->network->layers[index];
  const Int rows = history_rows(group->network, index), width = operand_floats(&layer->newest);
  for (Int s = 0; s < group->count; s++) {
    int32_t *row = &group->rows[s][index];
    float *place = rows ? group->tasks[s]->state + layer->history + *row * width : group->quantised_x[s];
    *row = *row + 1 < rows ? *row + 1 : 0;
    if (rows && layer->newest.format != INT8) copy(place, group->x[s], width);
    group->input[s] = operand(&layer->newest, group->x[s], place);
  }
}

// The last vector's spare lanes come from the gate's padding, and no product reads them.
INLINE void apply_gate(const Network *network, const float *a, float *h) {
  const Int H = network->H;
  if (network->int8) {
    for (Int i = 0; i < H; i += LANES) store(h + i, int8_gate(load(a + i), load(a + H + i)));
  } else {
    for (Int i = 0; i < H; i += LANES) store(h + i, gate(load(a + i), load(a + H + i)));
  }
}

// It also readies the next layer. A product that does not need them follows the gate and each quantisation, so that a
// lone stream has work to do while it waits for those.
static void run_layer(Group *group, Int index, Int step) {
  const Network *network = group->network;
  const Layer *layer = &network->layers[index];
  const Int R = network->R, count = group->count;
  const float *gated[GROUP];
  float *gates[GROUP];
  for (Int s = 0; s < count; s++) gates[s] = gate_of(group, s, step, index);
  add_product(&layer->newest, group->input, gates, count);
  for (Int s = 0; s < count; s++) apply_gate(network, gates[s], group->h[s]);
  for (Int s = 0; s < count; s++) gated[s] = operand(&layer->skip, group->h[s], group->quantised[s]);
  keep(group, group->x, layer->input, R);
  keep(group, group->h, layer->gated, network->H);

  if (index < network->L - 1) {
    add_past_taps(group, index + 1, step);
    add_product(&layer->residual, gated, group->x, count);
    for (Int s = 0; s < count && network->residual_scale != 1; s++) {
      for (Int i = 0; i < R; i += LANES) store(group->x[s] + i, load(group->x[s] + i) * (float)network->residual_scale);
    }
    record_inputs(group, index + 1);
  }
  add_product(&layer->skip, gated, group->skip, count);
}

// y = bias + W relu(x). Skipping the zeros' weights gains nothing: they are fetched with their neighbours anyway.
static void rectified_product(const Group *group, const Matrix *matrix, float *const *x, float *const *y) {
  const float *inputs[GROUP];
  for (Int s = 0; s < group->count; s++) {
    for (Int i = 0; i < matrix->inputs; i += LANES) store(x[s] + i, at_least(load(x[s] + i), 0));
    inputs[s] = operand(matrix, x[s], group->quantised[s]);
    clear(y[s], padded(matrix->outputs));
  }
  add_product(matrix, inputs, y, group->count);
}

static void run_head(const Group *group) {
  const Network *network = group->network;
  keep(group, group->skip, network->skip, network->S);
  rectified_product(group, &network->hidden, group->skip, group->hidden);
  rectified_product(group, &network->output, group->hidden, group->outputs);
  keep(group, group->outputs, network->outputs, network->O);
}

// Draws the stream's samples of this step, unless they are forced, and hands them to all that want them.
static void emit(const Group *group, Int s) {
  const Network *network = group->network;
  Task *task = group->tasks[s];
  const Int B = network->B, O = network->O, each = O / B, first = group->done * B;
  if (!all_finite(group->outputs[s], O)) task->failed = 1;
  if (task->outputs) copy(task->outputs + group->done * O, group->outputs[s], O);
  if (first % DRAWN == 0) make_randoms(&network->sampler, task, first, task->steps * B, group->randoms[s]);

  float *recent = task->state + network->recent, *newest = recent + network->E - B;
  for (Int tap = 0; tap < network->E - B; tap++) recent[tap] = recent[tap + B];
  if (task->flags & PRIMING) return;  // the start's newest samples stay
  for (Int band = 0; band < B; band++) {
    const Int index = first + band;
    float sample = 0;
    if (task->forced) {
      sample = network->A ? (float)((const int32_t *)task->forced)[index] : ((const float *)task->forced)[index];
    } else if (!task->failed) {
      const Randoms *randoms = group->randoms[s];
      sample = draw(&network->sampler, group->outputs[s] + band * each, each, task->temperature,
                    randoms->choice[index % DRAWN], randoms->noise[index % DRAWN], group->probabilities);
    }
    newest[band] = group->samples[s][index] = sample;
    if (task->samples && network->A) ((int32_t *)task->samples)[index] = (int32_t)sample;
    if (task->samples && !network->A) ((float *)task->samples)[index] = sample;
  }
}

static void run_block(Group *group) {
  const Network *network = group->network;
  Task *const *tasks = group->tasks;
  for (Int s = 0; s < group->count; s++) {
    float *gates = gate_of(group, s, 0, 0);
    condition_block(network, tasks[s], &group->conditioning[s], group->done, group->steps, gates, &group->room);
  }
  for (Int step = 0; step < group->steps; step++, group->done++) {
    for (Int s = 0; s < group->count; s++) {
      embed(network, tasks[s]->state + network->recent, group->x[s]);
      clear(group->skip[s], padded(network->S));
    }
    add_past_taps(group, 0, step);
    record_inputs(group, 0);
    for (Int layer = 0; layer < network->L; layer++) run_layer(group, layer, step);
    run_head(group);
    for (Int s = 0; s < group->count; s++) emit(group, s);
  }
}

// Leaves each task's samples in `group->samples`.
static void generate(Group *group) {
  const Network *network = group->network;
  Task *const *tasks = group->tasks;
  for (Int s = 0; s < group->count; s++) {
    condition_task(network, tasks[s], &group->conditioning[s], &group->room);
    for (Int layer = 0; layer < network->L; layer++) {
      group->rows[s][layer] = (int32_t)(tasks[s]->position % most(history_rows(network, layer), 1));
    }
  }
  while (group->count) {
    group->steps = least(network->block / group->count, tasks[group->count - 1]->steps - group->done);
    run_block(group);
    while (group->count && tasks[group->count - 1]->steps == group->done) group->count--;
  }
}
