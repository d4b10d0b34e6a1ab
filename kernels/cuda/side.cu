// The side kernels, which run before and after the network's. config.h says which of them a model needs.
#include "conditioner.cuh"
#include "finish.cuh"
#include "gather.cuh"

// Empties the slots of the tasks that start in this launch. blockIdx.y is the task.
extern "C" __global__ void __launch_bounds__(SIDE_THREADS) clear(const Launch launch) {
  const Task& task = launch.tasks[blockIdx.y];
  if (!(task.flags & FIRST)) return;
  for (size_t i = blockIdx.x * SIDE_THREADS + threadIdx.x; i < sizeof(Slot) / 16; i += CLEARING_BLOCKS * SIDE_THREADS)
    ((uint4*)(launch.slots + task.slot))[i] = {};
}
