// Advances a group of streams in step, so that each weight that comes from the cache serves them all.
//
// Each step must read the newest tap, the residual, the skip and the head. The rest is done ahead of time, in gates.h.
// A history holds a layer's inputs as its matrices read them, so in int8 each is quantised only once.
#pragma once

#include "gates.h"

// A dump shows the activations of a task's last step, so only then are they copied to the slot's state.
INLINE void keep_for_dump(const Group *group, float *const *vectors, Int offset, Int count) {
  for (Int s = group->count - 1; s >= 0 && group->tasks[s]->steps == group->done + 1; s--) {
    copy(group->tasks[s]->state + offset, vectors[s], count);
  }
}

static void embed(const Network *network, const float *recent, float *restrict x) {
  const Int R = network->R, A = network->A;
  copy(x, network->embedding_bias, padded(R));
  for (Int tap = 0; tap < network->E; tap++) {
    const float sample = recent[tap];
    const int exists = A ? sample >= 0 && sample < A : !isnan(sample);
    if (!exists) continue;
    // A class picks one of its tap's rows, and a scalar multiplies its tap's only row.
    const float *row = network->embedding + (A ? tap * A + (Int)sample : tap) * R;
    const float factor = A ? 1 : sample;
    for (Int i = 0; i < R; i++) x[i] += factor * row[i];
  }
  for (Int i = 0; i < R && network->embedding_tanh; i += LANES) {
    store(x + i, network->int8 ? int8_tanh(load(x + i)) : hyperbolic_tangent(load(x + i)));
  }
}

// Puts each stream's `x` in the layer's history, in place of the oldest, and makes it the stream's `input`.
static void record_inputs(Group *group, Int index) {
  const Layer *layer = &group->network->layers[index];
  const Int rows = history_rows(group->network, index), width = operand_floats(&layer->newest);
  for (Int s = 0; s < group->count; s++) {
    int32_t *row = &group->oldest[s][index];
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

// This also prepares the next layer's gates and input. The gate and each quantisation are slow to give their results,
// so each is followed by a product that does not need it. A lone stream would otherwise have nothing to do meanwhile.
static void run_layer(Group *group, Int index, Int step) {
  const Network *network = group->network;
  const Layer *layer = &network->layers[index];
  const Int R = network->R, count = group->count;
  const float *gated[GROUP];
  const Gates prepared = gates_of(group, index, step);
  for (Int s = 0; s < count; s++) group->gate[s] = gate_at(network, prepared, s, 0);
  add_product(&layer->newest, group->input, group->gate, count);
  for (Int s = 0; s < count; s++) apply_gate(network, group->gate[s], group->h[s]);
  for (Int s = 0; s < count; s++) gated[s] = operand(&layer->skip, group->h[s], group->quantised[s]);
  keep_for_dump(group, group->x, layer->input, R);
  keep_for_dump(group, group->h, layer->gated, network->H);

  if (index < network->L - 1) {
    prepare_gates(group, index + 1, step);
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
  keep_for_dump(group, group->skip, network->skip, network->S);
  rectified_product(group, &network->hidden, group->skip, group->hidden);
  rectified_product(group, &network->output, group->hidden, group->outputs);
  keep_for_dump(group, group->outputs, network->outputs, network->O);
}

// Draws the stream's samples of this step, unless they are forced, and hands them to all that want them.
static void emit(const Group *group, Int s) {
  const Network *network = group->network;
  Task *task = group->tasks[s];
  const Int B = network->B, O = network->O, band_outputs = O / B, first = group->done * B;
  if (!all_finite(group->outputs[s], O)) task->failed = 1;
  if (task->outputs) copy(task->outputs + group->done * O, group->outputs[s], O);
  if (first % DRAWN == 0) make_randoms(&network->sampler, task, first, task->steps * B, group->randoms[s]);

  float *recent = task->state + network->recent, *newest = recent + network->E - B;
  for (Int tap = 0; tap < network->E - B; tap++) recent[tap] = recent[tap + B];
  if (task->flags & PRIMING) return;  // priming repeats the newest of the start samples
  for (Int band = 0; band < B; band++) {
    const Int index = first + band;
    float sample = 0;
    if (task->forced) {
      sample = network->A ? (float)((const int32_t *)task->forced)[index] : ((const float *)task->forced)[index];
    } else if (!task->failed) {
      const Randoms *randoms = group->randoms[s];
      sample = draw(&network->sampler, group->outputs[s] + band * band_outputs, band_outputs, task->temperature,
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
  if (network->conditioner.interpolates) {
    make_knots(group);
    plan_interpolations(group);
  }
  for (Int step = 0; step < group->block_steps; step++, group->done++) {
    for (Int s = 0; s < group->count; s++) {
      embed(network, tasks[s]->state + network->recent, group->x[s]);
      clear(group->skip[s], padded(network->S));
    }
    prepare_gates(group, 0, step);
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
    condition_task(network, tasks[s], &group->vectors[s], &group->room);
    group->knots_end[s] = 0;
    for (Int layer = 0; layer < network->L; layer++) {
      group->oldest[s][layer] = (int32_t)(tasks[s]->position % most(history_rows(network, layer), 1));
    }
  }
  while (group->count) {
    group->block_steps = least(network->block / group->count, tasks[group->count - 1]->steps - group->done);
    run_block(group);
    while (group->count && tasks[group->count - 1]->steps == group->done) group->count--;
  }
}
