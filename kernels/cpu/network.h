// Advances a group of streams in step, so that each weight that comes from the cache serves them all.
//
// A step must read the newest tap, the residual, the skip and the head. The conditioning and the past taps do not
// depend on the newest sample, so they are summed into the gates ahead of time, for a block of steps at once.
#pragma once

#include "conditioner.h"
#include "partner.h"
#include "sampling.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

// The streams that still have steps to take come first. Each array has a vector for each stream.
typedef struct {
  const Network *network;
  Task *const *tasks;
  Int count;     // streams still running
  Int done;      // steps that each has taken
  Int steps;     // of the current block
  float *gates;  // [count][steps][L][padded(2H)]
  float *x[GROUP], *h[GROUP], *skip[GROUP], *hidden[GROUP], *outputs[GROUP], *probabilities;
  float *stage_rows[GROUP];
  Rows conditioning[GROUP];  // the input of the conditioner's last stage
  int partnered;             // the partner has this step's skip products
  Partner partner;
} Group;

typedef const float *const *Inputs;

// A gap follows each part of the scratch, so that AddressSanitizer sees one overrun into the next.
INLINE float *take(float *scratch, Int *used, Int floats) {
  const Int gap = 16, start = *used;
  *used += padded(floats) + gap;
  if (!scratch) return NULL;
#ifdef __SANITIZE_ADDRESS__
  ASAN_UNPOISON_MEMORY_REGION(scratch + start, padded(floats) * sizeof(float));
  ASAN_POISON_MEMORY_REGION(scratch + *used - gap, gap * sizeof(float));
#endif
  return scratch + start;
}

// Returns the floats needed. With no scratch, it only counts them.
static Int lay_out(Group *group, float *scratch) {
  const Network *network = group->network;
  Int used = 0;
  group->gates = take(scratch, &used, BLOCK * network->L * padded(2 * network->H));
  group->probabilities = take(scratch, &used, network->O);
  group->partner.gated = take(scratch, &used, network->L * padded(network->H));
  group->partner.skip = take(scratch, &used, network->S);
  for (Int s = 0; s < group->count; s++) {
    group->x[s] = take(scratch, &used, network->R);
    group->h[s] = take(scratch, &used, network->H);
    group->skip[s] = take(scratch, &used, network->S);
    group->hidden[s] = take(scratch, &used, network->M);
    group->outputs[s] = take(scratch, &used, network->O);
  }
  for (Int s = 0; s < group->count; s++) group->stage_rows[s] = take(scratch, &used, conditioner_floats(network));
  return used;
}

INLINE float *gate_of(const Group *group, Int stream, Int step, Int layer) {
  return group->gates + ((stream * group->steps + step) * group->network->L + layer) * padded(2 * group->network->H);
}

// Where a layer keeps its input of the task's step `step`, which may be negative.
INLINE float *history_of(const Network *network, const Layer *layer, const Task *task, Int step) {
  const Int rows = (network->K - 1) * layer->dilation;
  return task->state + layer->history + (task->position + step + rows) % rows * network->R;
}

// The activations that a dump shows are kept only on a task's last step.
INLINE void keep(const Group *group, float *const *vectors, Int offset, Int count) {
  for (Int s = group->count - 1; s >= 0 && group->tasks[s]->steps == group->done + 1; s--) {
    memcpy(group->tasks[s]->state + offset, vectors[s], count * sizeof(float));
  }
}

INLINE void clear(const Group *group, float *const *vectors, Int count) {
  for (Int s = 0; s < group->count; s++) memset(vectors[s], 0, padded(count) * sizeof(float));
}

static void embed(const Network *network, const float *recent, float *restrict x) {
  const Int R = network->R, A = network->A;
  memcpy(x, network->embedding_bias, R * sizeof(float));
  memset(x + R, 0, (padded(R) - R) * sizeof(float));
  for (Int tap = 0; tap < network->E; tap++) {
    const float sample = recent[tap];
    if (A ? !(sample >= 0 && sample < A) : isnan(sample)) continue;
    const float *row = network->embedding + (A ? tap * A + (Int)sample : tap) * R, factor = A ? 1 : sample;
    for (Int i = 0; i < R; i++) x[i] += factor * row[i];
  }
  for (Int i = 0; i < R && network->embedding_tanh; i += LANES) store(x + i, hyperbolic_tangent(load(x + i)));
}

// From `step` of the block on, for as many steps as the history already holds the inputs of.
static void add_past_taps(const Group *group, Int index, Int step) {
  const Network *network = group->network;
  const Layer *layer = &network->layers[index];
  const Int steps = least(layer->dilation, group->steps - step);
  for (Int tap = 0; tap < network->K - 1; tap++) {
    const float *inputs[BLOCK];
    float *gates[BLOCK];
    const Int first = group->done - (network->K - 1 - tap) * layer->dilation;
    for (Int s = 0; s < group->count; s++) {
      for (Int t = 0; t < steps; t++) {
        inputs[s * steps + t] = history_of(network, layer, group->tasks[s], first + t);
        gates[s * steps + t] = gate_of(group, s, step + t, index);
      }
    }
    Matrix matrix = nth_matrix(layer->past, tap);
    add_product(&matrix, inputs, gates, group->count * steps);
  }
}

static void run_layer(Group *group, Int index, Int step) {
  const Network *network = group->network;
  const Layer *layer = &network->layers[index];
  const Int R = network->R, H = network->H, count = group->count;
  if (step % layer->dilation == 0) add_past_taps(group, index, step);

  float *gates[GROUP];
  for (Int s = 0; s < count; s++) {
    gates[s] = gate_of(group, s, step, index);
    if (network->K == 1) continue;
    memcpy(history_of(network, layer, group->tasks[s], group->done), group->x[s], R * sizeof(float));
  }
  add_product(&layer->newest, (Inputs)group->x, gates, count);
  for (Int s = 0; s < count; s++) {
    // The last vector's spare lanes come from the gate's padding, and no product reads them.
    for (Int i = 0; i < H; i += LANES) store(group->h[s] + i, gate(load(gates[s] + i), load(gates[s] + H + i)));
  }
  if (group->partnered) hand_over(&group->partner, index, group->h[0]);
  keep(group, group->x, layer->input, R);
  keep(group, group->h, layer->gated, H);

  if (index < network->L - 1) add_product(&layer->residual, (Inputs)group->h, group->x, count);
  for (Int s = 0; s < count && network->residual_scale != 1; s++) {
    for (Int i = 0; i < R; i += LANES) store(group->x[s] + i, load(group->x[s] + i) * (float)network->residual_scale);
  }
  if (!group->partnered) add_product(&layer->skip, (Inputs)group->h, group->skip, count);
}

// y = bias + W relu(x). Skipping the zeros' weights gains nothing: they are fetched with their neighbours anyway.
static void rectified_product(const Group *group, const Matrix *matrix, float *const *x, float *const *y) {
  for (Int s = 0; s < group->count; s++) {
    for (Int i = 0; i < matrix->inputs; i += LANES) store(x[s] + i, at_least(load(x[s] + i), 0));
  }
  clear(group, y, matrix->outputs);
  add_product(matrix, (Inputs)x, y, group->count);
}

static void run_head(const Group *group) {
  const Network *network = group->network;
  keep(group, group->skip, network->skip, network->S);
  rectified_product(group, &network->hidden, group->skip, group->hidden);
  rectified_product(group, &network->output, group->hidden, group->outputs);
  keep(group, group->outputs, network->outputs, network->O);
}

// Of the task's samples, number `index`, from its band's outputs.
static float next_sample(const Network *network, const Task *task, Int index, const float *outputs, float *scratch) {
  if (task->failed) return 0;
  if (task->forced && network->A) return (float)((const int32_t *)task->forced)[index];
  if (task->forced) return ((const float *)task->forced)[index];
  const Int draws = network->sampler.draws;
  float uniforms[4];
  if (task->uniforms) memcpy(uniforms, task->uniforms + index * draws, draws * sizeof(float));
  else philox_uniforms(task->seed, (uint64_t)(task->sample + index), uniforms);
  return draw(&network->sampler, outputs, network->O / network->B, task->temperature, uniforms, scratch);
}

static void emit(const Network *network, Task *task, Int step, const float *outputs, float *scratch) {
  const Int B = network->B, kept = network->E - B;
  if (!all_finite(outputs, network->O)) task->failed = 1;
  float *recent = task->state + network->recent;
  memmove(recent, recent + B, kept * sizeof(float));
  for (Int band = 0; band < B; band++) {
    const Int index = step * B + band;
    const float sample = next_sample(network, task, index, outputs + band * (network->O / B), scratch);
    recent[kept + band] = sample;
    if (task->samples && network->A) ((int32_t *)task->samples)[index] = (int32_t)sample;
    if (task->samples && !network->A) ((float *)task->samples)[index] = sample;
  }
  if (task->outputs) memcpy(task->outputs + step * network->O, outputs, network->O * sizeof(float));
}

static void run_block(Group *group) {
  const Network *network = group->network;
  Task *const *tasks = group->tasks;
  for (Int s = 0; s < group->count; s++) {
    condition_block(network, tasks[s], &group->conditioning[s], group->done, group->steps, gate_of(group, s, 0, 0));
  }
  for (Int step = 0; step < group->steps; step++, group->done++) {
    for (Int s = 0; s < group->count; s++) embed(network, tasks[s]->state + network->recent, group->x[s]);
    clear(group, group->skip, network->S);
    group->partnered = partner_is_free(&group->partner);
    for (Int layer = 0; layer < network->L; layer++) run_layer(group, layer, step);
    if (group->partnered) take_back(&group->partner, group->skip[0]);
    run_head(group);
    for (Int s = 0; s < group->count; s++) {
      emit(network, tasks[s], group->done, group->outputs[s], group->probabilities);
    }
  }
}

static void advance(const Network *network, Task *const *tasks, Int count, int spare_core, float *scratch) {
  Group group = {.network = network, .tasks = tasks, .count = count};
  lay_out(&group, scratch);
  if (spare_core && count == 1) start_partner(&group.partner, network);
  for (Int s = 0; s < count; s++) group.conditioning[s] = condition_task(network, tasks[s], group.stage_rows[s]);
  while (group.count) {
    group.steps = least(BLOCK / group.count, tasks[group.count - 1]->steps - group.done);
    run_block(&group);
    while (group.count && tasks[group.count - 1]->steps == group.done) group.count--;
  }
  stop_partner(&group.partner);
}

static Int scratch_floats(const Network *network, Int streams) {
  return lay_out(&(Group){.network = network, .count = streams}, NULL);
}
