// From a launch's samples to its audio: the decoder, and then the envelope and mel matching, where the model has them.
#pragma once
#include "decoder.cuh"
#include "matching.cuh"

extern "C" __global__ void __launch_bounds__(SIDE_THREADS) finish(const Finish finish) {
  Task task = finish.tasks[blockIdx.x];
  if (!(task.flags & AUDIBLE)) return;
  Slot& slot = finish.slots[task.slot];
  Signal signal(finish, task);
  float* audio = finish.audio + task.first_audio;
  decode(finish, slot, signal);
#if ENVELOPED
  apply_envelope(finish, task, slot, signal);
#endif
#if MATCHED
  match_mel(finish, task, slot, signal, audio);
#else
  for (int t = threadIdx.x; t < signal.count; t += SIDE_THREADS) audio[t] = signal.now[t];
#endif
}
