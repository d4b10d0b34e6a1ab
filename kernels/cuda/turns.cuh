// A ring's tasks, as one of its blocks sees them. The block gives each group of them a turn at each step.
#pragma once
#include "vectors.cuh"

struct Turns {
  const Launch& launch;
  int block, first, count;

  DEVICE explicit Turns(const Launch& launch)
      : launch(launch),
        block(blockIdx.x % BLOCKS),
        first(blockIdx.x / BLOCKS * launch.per_ring),
        count(min(launch.per_ring, launch.count - first)) {}

  DEVICE Turn turn(int t, int group) const {
    int width = GROUP == 1 ? 1 : min(count - group * GROUP, GROUP);
    Turn turn = {t, group, first + group * GROUP, width, launch.epoch + t};
    if (GROUP > 1) turn.reads = settled(input_task() < width), turn.writes = settled(width - output_task(0));
    return turn;
  }

  // A task whose steps are done keeps its column, and nothing that is computed there is stored.
  DEVICE int steps_left(const Turn& turn, int task) const {
    return task < turn.width ? __ldg(&launch.tasks[turn.first + task].steps) - turn.t : 0;
  }

  DEVICE Slot& slot(const Turn& turn, int task) const {
    return launch.slots[__ldg(&launch.tasks[turn.first + task].slot)];
  }

  DEVICE History history(int task, int t, int layer) const {
    return {launch.slots[__ldg(&launch.tasks[task].slot)], __ldg(&launch.tasks[task].position) + t, layer};
  }

  // take(turn) returns false if one of its waits expired.
  template <typename Take> DEVICE void each_turn(Take take) const {
    for (int t = 0; t < launch.span; t++)
      for (int group = 0; group * GROUP < count; group++)
        if (__syncthreads_or(!take(turn(t, group)))) return;
  }
};
