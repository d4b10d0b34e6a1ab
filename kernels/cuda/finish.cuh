// From a launch's samples to its audio: the decoder, and then the envelope and mel matching, where the model has them.
#pragma once
#include "decoder.cuh"
#include "matching.cuh"

extern "C" __global__ void __launch_bounds__(SIDE_THREADS) finish(const Finish finish) {
  Stream stream = finish.streams[blockIdx.x];
  if (!(stream.flags & AUDIBLE)) return;
  Slot& slot = finish.slots[stream.slot];
  Signal signal(finish, stream);
  float* heard = finish.heard + stream.first_heard;
  decode(finish, slot, signal);
#if ENVELOPED
  apply_envelope(finish, stream, slot, signal);
#endif
#if MATCHED
  match_mel(finish, stream, slot, signal, heard);
#else
  for (int t = threadIdx.x; t < signal.count; t += SIDE_THREADS) heard[t] = signal.now[t];
#endif
}
