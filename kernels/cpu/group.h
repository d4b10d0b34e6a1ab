// The working memory of a group: up to GROUP streams that one thread advances in step.
#pragma once

#include "conditioner.h"
#include "sampling.h"

// One step's interpolation. A knot is one of the interpolator's inputs, after the layers' conditioning matrices.
typedef struct {
  Int count;
  struct {
    const float *knot;  // [L][padded(2H)]
    float weight;
  } terms[MAX_TAPS];
} Interpolation;

// An array of GROUP has an entry for each stream. The streams that still have steps to take come first.
typedef struct {
  const Network *network;
  Task *const *tasks;
  Int count;        // streams that are still running
  Int done;         // steps that each has taken
  Int block_steps;  // steps of the current block

  Rows vectors[GROUP];  // see `condition_task`
  ConditionerRoom room;
  float *knots[GROUP];                  // [knot_rows][L][padded(2H)]; knot t is in row t % knot_rows
  Int knots_end[GROUP];                 // the first knot that has not been made
  Interpolation interpolations[BLOCK];  // [count][block_steps]
  float *gates;                         // [L + 1][block][padded(2H)]; see `gates_of`

  float *x[GROUP];     // [R]: the current layer's input
  float *gate[GROUP];  // [2H]: its sums, which lie in `gates`
  float *h[GROUP];     // [H]: its gated output
  float *skip[GROUP], *hidden[GROUP], *outputs[GROUP];
  const float *input[GROUP];                     // `x`, as the next layer's operand
  float *quantised[GROUP], *quantised_x[GROUP];  // room for the operands that no history keeps
  int32_t *oldest[GROUP];                        // [L]: the row of each history that this step's input replaces

  Randoms *randoms[GROUP];
  float *probabilities;   // room for `draw`
  float *samples[GROUP];  // all that the task has made; classes too are floats here
} Group;

INLINE Int gate_floats(const Network *network) { return padded(2 * network->H); }

// The most knots that one stream's block can read.
INLINE Int knot_rows(const Network *network) {
  return network->conditioner.interpolates ? rows_read(interpolator(&network->conditioner), network->block) : 0;
}

INLINE Int history_rows(const Network *network, Int layer) {
  return (network->K - 1) * network->layers[layer].dilation;
}

static void lay_out_group(Group *group, Int steps, Scratch *scratch) {
  const Network *network = group->network;
  group->gates = take(scratch, (network->L + 1) * network->block * gate_floats(network));
  group->probabilities = take(scratch, network->O);
  for (Int s = 0; s < group->count; s++) {
    group->x[s] = take(scratch, network->R);
    group->h[s] = take(scratch, network->H);
    group->skip[s] = take(scratch, network->S);
    group->hidden[s] = take(scratch, network->M);
    group->outputs[s] = take(scratch, network->O + WIDEST);  // the last band's outputs are read in whole vectors
    group->quantised[s] = take(scratch, quantised_floats(most(network->H, network->S)));
    group->quantised_x[s] = take(scratch, quantised_floats(network->R));
    group->oldest[s] = (int32_t *)take(scratch, network->L);
    group->randoms[s] = (Randoms *)take(scratch, sizeof(Randoms) / sizeof(float));
  }
  for (Int s = 0; s < group->count; s++) {
    group->samples[s] = take(scratch, steps * network->B);
    group->knots[s] = take(scratch, knot_rows(network) * network->L * gate_floats(network));
  }
  lay_out_conditioner(network, group->count, steps, &group->room, group->vectors, scratch);
}
