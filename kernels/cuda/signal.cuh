// What the parts of the finish kernel share: its argument, and one task's signal on its way through them.
//
// A block has one task. Each pass over its signal ends with a barrier.
#pragma once
#include "launch.cuh"

struct Sparse {
  const int *starts, *columns;
  const float* weights;

  template <typename Value> DEVICE float row_times(int row, Value value) const {
    float sum = 0;
    for (int i = starts[row], end = starts[row + 1]; i < end; i++) sum = fmaf(weights[i], value(columns[i]), sum);
    return sum;
  }
};

struct Finish {
  const Task* tasks;
  Slot* slots;
  const float* mel;
  const u32* samples;  // [task][span][B]
  float* signals;      // [task][2][pitch]
  float* audio;        // the tasks', end to end
  char* workspaces;    // [task][WORKSPACE_BYTES], where that is too much for shared memory
  const float* table;
  const Run<float, B>* synthesis;  // [SYNTHESIS_TAPS]
  const float* response;           // [SHAPER_TAPS] of the MLSA filter
  const float* envelope;           // [BINS][ENVELOPE_TAPS]
  const float *slope, *intercept, *taper, *fade;
  Sparse bands, spread;
  int span;
  int pitch;  // room for a launch's samples, and SIGNAL_PAST before them

  template <typename Memory> DEVICE Memory& workspace() const {
    static_assert(sizeof(Memory) <= WORKSPACE_BYTES, "the host is short of room");
    if (WORKSPACE_IS_SHARED) return *(Memory*)dynamic_shared_memory();
    return *(Memory*)(workspaces + blockIdx.x * WORKSPACE_BYTES);
  }
};

// The samples that the launch made for one task. A filter reads them from `now`, and writes to `next`.
struct Signal {
  float *now, *next;
  int count;

  DEVICE Signal(const Finish& finish, const Task& task)
      : now(finish.signals + (size_t)2 * blockIdx.x * finish.pitch + SIGNAL_PAST),
        next(now + finish.pitch),
        count(task.steps * B) {}

  DEVICE void advance() {
    __syncthreads();
    float* spent = now;
    now = next, next = spent;
  }

  // Sample t becomes make(t).
  template <typename Make> DEVICE void map(Make make) {
    for (int t = threadIdx.x; t < count; t += SIDE_THREADS) next[t] = make(t);
    advance();
  }

  // Puts the samples that the slot `kept` of earlier launches before the first, and keeps the newest in their place.
  template <int ROOM> DEVICE void recall(float (&kept)[ROOM]) const {
    for (int i = threadIdx.x; i < ROOM; i += SIDE_THREADS) now[i - ROOM] = kept[i];
    __syncthreads();
    for (int i = threadIdx.x; i < ROOM; i += SIDE_THREADS) kept[i] = now[count - ROOM + i];
  }

  // Each sample in turn becomes update(state, sample). One thread does it all, since a parallel scan would round
  // differently wherever the utterance was cut.
  template <typename Update> DEVICE void recur(float& kept, Update update) const {
    if (!threadIdx.x) {
      float state = kept;
      for (int first = 0; first < count; first += SIGNAL_RUN) {
        auto run = *(Run<float, SIGNAL_RUN>*)(now + first);
#pragma unroll
        for (int i = 0; i < SIGNAL_RUN; i++)
          if (first + i < count) run.at[i] = update(state, run.at[i]);
        *(Run<float, SIGNAL_RUN>*)(now + first) = run;
      }
      kept = state;
    }
    __syncthreads();
  }
};

DEVICE int floor_divide(int a, int b) { return a / b - (a % b < 0); }

#if MATCHED || ENVELOPED
DEVICE float within_recipe(float log) { return fminf(fmaxf(log, LOWEST_LOG), HIGHEST_LOG); }

// The natural logarithm of a band of the task's mel, whose end frames repeat: `Levels` in vocoder/backend/frames.py.
DEVICE float level_of(const Finish& finish, const Task& task, int frame, int band) {
  float value = finish.mel[(size_t)(task.first_frame + min(max(frame, 0), task.frames - 1)) * BINS + band];
  float plain = fmaf(value, finish.slope[band], finish.intercept[band]);
  return within_recipe(LOGARITHM ? plain : logf(fmaxf(plain, 1e-35f)));
}
#endif
