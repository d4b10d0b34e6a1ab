// The parts of a gate's sum that do not depend on the newest sample: the biases, the conditioning and the past taps.
//
// They are added ahead of time, for several steps in one pass over their weights. A layer's gates are started for a
// span of steps at once, just before the first of those needs them, so that they are still in the cache when it does.
//
// An interpolator commutes with the layers' conditioning matrices. So those are applied to its inputs, at their lower
// rate, and the gates are interpolated between the results, which are called knots.
#pragma once

#include "group.h"

// Makes the knots that this block reads and that no earlier one made. All the streams share a pass over the weights.
static void make_knots(Group *group) {
  const Network *network = group->network;
  const Matrix *projection = &network->conditioner.projection;
  const float *inputs[BLOCK];
  float *knots[BLOCK];
  Int count = 0;
  for (Int s = 0; s < group->count; s++) {
    const Task *task = group->tasks[s];
    const Int first = vector_of_step(task, group->done);
    const Int last = vector_of_step(task, group->done + group->block_steps - 1);
    Rows needed = {.length = group->vectors[s].length};
    narrow_to_read(&needed, interpolator(&network->conditioner), first, last + 1);
    for (Int t = most(needed.first, group->knots_end[s]); t < needed.end; t++) {
      inputs[count] = row_of(&group->vectors[s], t);
      knots[count] = group->knots[s] + t % knot_rows(network) * projection->outputs;
      clear(knots[count], projection->outputs);
      if (++count < BLOCK) continue;
      add_product(projection, inputs, knots, count);
      count = 0;
    }
    group->knots_end[s] = needed.end;
  }
  if (count) add_product(projection, inputs, knots, count);
}

// Finds each step's knots and weights once, since every layer uses the same.
static void plan_interpolations(Group *group) {
  const Network *network = group->network;
  const Stage *stage = interpolator(&network->conditioner);
  const Int rows = knot_rows(network), width = network->conditioner.projection.outputs;
  for (Int s = 0; s < group->count; s++) {
    for (Int step = 0; step < group->block_steps; step++) {
      const Int vector = vector_of_step(group->tasks[s], group->done + step);
      const float *weights = (const float *)stage->matrix.weights + vector % stage->unfold * stage->taps;
      Interpolation *plan = &group->interpolations[s * group->block_steps + step];
      plan->count = 0;
      for (Int tap = 0; tap < stage->taps; tap++) {
        const Int t = row_of_tap(stage, group->vectors[s].length, vector / stage->unfold, tap);
        if (t == ZERO_EDGE) continue;
        plan->terms[plan->count].knot = group->knots[s] + t % rows * width;
        plan->terms[plan->count++].weight = weights[tap];
      }
    }
  }
}

// Whether the conditioning matrices run at the rate of the steps.
INLINE int projects_each_step(const Network *network) {
  return network->conditioner.count && !network->conditioner.interpolates;
}

// Where one layer's gates lie during one step of the block.
typedef struct {
  float *first;  // [count][span][padded(2H)]
  Int span;      // steps that are started together
  Int step;      // this one's place among them
} Gates;

// A span is as long as a product can use: the whole block for the conditioning matrix, or else the oldest tap's delay.
// Layers whose span is one step take turns in one place, which then stays in the first cache.
INLINE Gates gates_of(const Group *group, Int layer, Int step) {
  const Network *network = group->network;
  const Int wanted = projects_each_step(network) ? BLOCK : history_rows(network, layer);
  const Int span = within(wanted, 1, group->block_steps), place = span == 1 ? network->L : layer;
  return (Gates){group->gates + place * network->block * gate_floats(network), span, (uint32_t)step % (uint32_t)span};
}

INLINE float *gate_at(const Network *network, Gates gates, Int stream, Int steps_ahead) {
  return gates.first + (stream * gates.span + gates.step + steps_ahead) * gate_floats(network);
}

// gate = bias + the weighted knots, of which it reads `width` floats from `offset` on.
INLINE void interpolate(const Interpolation *plan, Int offset, Int width, const float *bias, float *gate) {
  for (Int i = 0; i < width; i += PANEL) {
    Vector sums[PANEL / LANES];
    UNROLLED for (int v = 0; v < PANEL / LANES; v++) sums[v] = load(bias + i + v * LANES);
    for (Int n = 0; n < plan->count; n++) {
      const float *knot = plan->terms[n].knot + offset + i, weight = plan->terms[n].weight;
      UNROLLED for (int v = 0; v < PANEL / LANES; v++) sums[v] += load(knot + v * LANES) * weight;
    }
    UNROLLED for (int v = 0; v < PANEL / LANES; v++) store(gate + i + v * LANES, sums[v]);
  }
}

// Sets the gates of the span that begins at `step` to their biases and conditioning.
static void start_gates(const Group *group, Int layer, Int step, Gates gates) {
  const Network *network = group->network;
  const Conditioner *conditioner = &network->conditioner;
  const Int width = gate_floats(network), offset = layer * width, steps = least(gates.span, group->block_steps - step);
  const float *bias = network->gate_bias + offset, *vectors[BLOCK];
  float *started[BLOCK];
  Int count = 0;
  for (Int s = 0; s < group->count; s++) {
    for (Int t = 0; t < steps; t++, count++) {
      float *gate = started[count] = gate_at(network, gates, s, t);
      if (conditioner->interpolates) {
        interpolate(&group->interpolations[s * group->block_steps + step + t], offset, width, bias, gate);
      } else {
        copy(gate, bias, width);
        vectors[count] = row_of(&group->vectors[s], vector_of_step(group->tasks[s], group->done + t));
      }
    }
  }
  if (projects_each_step(network)) {
    Matrix one_layer = conditioner->projection;
    one_layer.outputs = width;
    one_layer = nth_matrix(one_layer, layer);
    add_product(&one_layer, vectors, started, count);
  }
  for (Int n = 0; n < count && !conditioner->count; n++) {
    add_to(started[n], vectors[n] + layer * 2 * network->H, 2 * network->H);
  }
  for (Int n = 0; n < count && network->speaker_bias; n++) {
    add_to(started[n], network->speaker_bias + group->tasks[n / steps]->speaker * network->L * width + offset, width);
  }
}

// Adds one tap to the gates of so many steps, from this one on. The history must already hold their inputs.
static void add_past_tap(const Group *group, Int index, Int tap, Int steps, Gates gates) {
  const Network *network = group->network;
  const Layer *layer = &network->layers[index];
  const Int width = operand_floats(&layer->newest), floats = history_rows(network, index) * width;
  const float *inputs[BLOCK];
  float *sums[BLOCK];
  Int count = 0;
  for (Int s = 0; s < group->count; s++) {
    const float *history = group->tasks[s]->state + layer->history;
    Int place = (group->oldest[s][index] + tap * layer->dilation) * width;
    for (Int t = 0; t < steps; t++, count++, place += width) {
      if (place >= floats) place -= floats;
      inputs[count] = history + place, sums[count] = gate_at(network, gates, s, t);
    }
  }
  const Matrix matrix = nth_matrix(layer->past, tap);
  add_product(&matrix, inputs, sums, count);
}

// Leaves only the newest tap to be added to this step's gates. Most steps find that an earlier one did the work.
//
// The oldest tap can run as many steps ahead as its delay. The others run one dilation ahead, which divides that delay,
// so every gate gets its taps in the same order.
static void prepare_gates(const Group *group, Int layer, Int step) {
  const Network *network = group->network;
  const Gates gates = gates_of(group, layer, step);
  if (gates.step == 0) start_gates(group, layer, step, gates);
  for (Int tap = 0; tap < network->K - 1; tap++) {
    const Int ahead = tap ? network->layers[layer].dilation : history_rows(network, layer);
    if ((uint32_t)step % (uint32_t)ahead) continue;
    add_past_tap(group, layer, tap, least(ahead, group->block_steps - step), gates);
  }
}
