// One stage of the conditioner, for every task of a launch.
//
// A row is one input step of one task, and a column is a step of the unfolding and an output channel. Only the rows
// that the launch's steps depend on are computed. Each value is summed in one fixed order, so it does not depend on
// where the utterance was cut, or on which rows lie beside it.
#pragma once
#include "launch.cuh"

enum StageActivation { NONE, RELU, GELU };

struct Stage {
  const Task* tasks;
  int* failed;
  const float* weight;  // [taps][inputs / groups][unfold * outputs]
  const float* bias;
  const float* input;  // [frame][rate][inputs], the tasks' frames end to end
  void* output;        // the same for the next stage; from the last, Launch::conditioning
  int inputs, outputs, taps, left, unfold, groups, replicate, activation, residual;
  float slope;
  int rate, samples;  // rows a frame, and samples a row
  int back, forward;  // rows that later stages need, before the first sample's and after the last's
  int count, rows;    // tasks, and the most rows that any needs
  int span;           // the launch's span in the last stage, 0 in the others

  DEVICE int columns() const { return unfold * outputs; }
};

// One task's part in a stage.
struct Rows {
  int task, begin, end, length, offset, wanted;
  size_t earlier;  // rows of the tasks before it

  DEVICE Rows(const Stage& stage, int index) : task(index) {
    const Task& own = stage.tasks[index];
    offset = own.offset, wanted = own.flags & PRIMING ? 1 : own.steps;
    length = own.frames * stage.rate, earlier = (size_t)own.first_frame * stage.rate;
    begin = max(offset / stage.samples - stage.back, 0);
    end = min((offset + wanted - 1) / stage.samples + 1 + stage.forward, length);
  }

  // What a tap of a row reads. Null if that is zeros.
  DEVICE const float* input(const Stage& stage, int row, int tap) const {
    int step = row - stage.left + tap, nearest = min(max(step, 0), length - 1);
    return step == nearest || stage.replicate ? stage.input + (earlier + nearest) * stage.inputs : nullptr;
  }

  // Finishes and stores WIDTH columns of a row, which begin at this channel of this step of the unfolding.
  template <int WIDTH>
  DEVICE void emit(const Stage& stage, int row, int phase, int channel, Run<float, WIDTH> y) const {
    auto bias = *(const Run<float, WIDTH>*)(stage.bias + channel);
#pragma unroll
    for (int c = 0; c < WIDTH; c++) {
      float x = y.at[c] + bias.at[c];
      if (stage.activation == GELU) x = __fmul_rn(x / 2, 1 + tanhf(0.79788456f * x * fmaf(0.044715f * x, x, 1)));
      if (stage.activation == RELU && x < 0) x = __fmul_rn(x, stage.slope);
      y.at[c] = stage.residual ? x + stage.input[(earlier + row) * stage.inputs + channel + c] : x;
    }
    if (!stage.span) {
      *(Run<float, WIDTH>*)((float*)stage.output + ((earlier + row) * stage.unfold + phase) * stage.outputs + channel) =
          y;
    } else if (int t = row * stage.unfold + phase - offset; 0 <= t && t < wanted) {
      Run<Activation, WIDTH> stored;
      bool finite = true;
#pragma unroll
      for (int c = 0; c < WIDTH; c++) assign(stored.at[c], y.at[c]), finite &= is_finite(to_float(stored.at[c]));
      *(decltype(stored)*)((Activation*)stage.output + ((size_t)task * stage.span + t) * CONDITIONING + channel) =
          stored;
      if (!finite) stage.failed[task] = 1;
    }
  }
};

// A thread has WIDTH columns of TILE consecutive rows of task blockIdx.y. DEPTHWISE: each channel is its own group.
template <int WIDTH, bool DEPTHWISE> DEVICE void run_columns(const Stage& stage) {
  using Floats = Run<float, WIDTH>;
  constexpr int DEPTH = DEPTHWISE ? 1 : WIDTH;  // inputs of a group that are read at once
  Rows rows(stage, blockIdx.y);
  u32 own = blockIdx.x * SIDE_THREADS + threadIdx.x, columns = stage.columns(), threads = columns / WIDTH;
  int column = own % threads * WIDTH, first = rows.begin + own / threads * TILE, channel = column % stage.outputs;
  if (first >= rows.end) return;

  int inputs = DEPTHWISE ? 1 : stage.inputs / stage.groups;
  int first_input = DEPTHWISE ? channel : channel / (stage.outputs / stage.groups) * inputs;
  const float* weight = stage.weight + column;
  Floats sums[TILE] = {};
  for (int tap = 0; tap < stage.taps; tap++) {
    const float* input[TILE];
#pragma unroll
    for (int i = 0; i < TILE; i++) input[i] = rows.input(stage, first + i, tap);
#pragma unroll 2
    for (int j = first_input; j < first_input + inputs; j += DEPTH, weight += (size_t)DEPTH * columns) {
      Floats weights[DEPTH];
#pragma unroll
      for (int v = 0; v < DEPTH; v++) weights[v] = *(const Floats*)(weight + (size_t)v * columns);
#pragma unroll
      for (int i = 0; i < TILE; i++) {
        Floats x = input[i] ? *(const Floats*)(input[i] + j) : Floats{};
#pragma unroll
        for (int n = 0; n < DEPTH * WIDTH; n++) {
          int v = n / WIDTH, c = n % WIDTH;
          sums[i].at[c] = fmaf(weights[v].at[c], x.at[DEPTHWISE ? c : v], sums[i].at[c]);
        }
      }
    }
  }
#pragma unroll
  for (int i = 0; i < TILE; i++)
    if (first + i < rows.end) rows.emit(stage, first + i, column / stage.outputs, channel, sums[i]);
}

#ifdef USES_condition_any
extern "C" __global__ void __launch_bounds__(SIDE_THREADS) condition_any(const Stage stage) {
  run_columns<1, false>(stage);
}
#endif

#ifdef USES_condition_fours
// For a stage whose groups' inputs and outputs come in fours. Sharing each load among four columns doubles its speed.
extern "C" __global__ void __launch_bounds__(SIDE_THREADS, 2) condition_fours(const Stage stage) {
  run_columns<4, false>(stage);
}
#endif

#ifdef USES_condition_depthwise
extern "C" __global__ void __launch_bounds__(SIDE_THREADS) condition_depthwise(const Stage stage) {
  run_columns<4, true>(stage);
}
#endif

#ifdef USES_condition_dense
// A large dense stage, on the tensor cores. The tasks' rows are numbered together, stage.rows for each, so that short
// rounds still fill the products. A warp has 32 rows and the 32 columns from 32 * blockIdx.y on.
//
// Lane i reads rows i / 4 + 8n. Of each 16 inputs it takes the four from 4 * (i % 4) on, and of the weights those for
// the four columns from 4 * (i / 4) on: each is in an mma of its own. That leaves it the 8 columns from 8 * (i % 4) on.
extern "C" __global__ void __launch_bounds__(SIDE_THREADS) condition_dense(const Stage stage) {
  int lane = lane_index(), first = (blockIdx.x * SIDE_THREADS / 32 + warp_index()) * 32, columns = stage.columns();
  if (first >= stage.count * stage.rows) return;
  auto with_row = [&](int n, auto use) {
    if (int number = first + lane / 4 + 8 * n; number < stage.count * stage.rows)
      if (Rows rows(stage, number / stage.rows); rows.begin + number % stage.rows < rows.end)
        use(rows, rows.begin + number % stage.rows);
  };
  auto rounded = [](u32 bits) { return bits + 0x1000; };  // the product drops the 13 lowest bits

  float sums[2][4][4] = {};  // [16 rows][column of the four]
  const float* weight = stage.weight + (size_t)lane % 4 * 4 * columns + 32 * blockIdx.y + lane / 4 * 4;
  for (int tap = 0; tap < stage.taps; tap++) {
    const float* input[4] = {};
#pragma unroll
    for (int n = 0; n < 4; n++) with_row(n, [&](const Rows& rows, int row) { input[n] = rows.input(stage, row, tap); });
#pragma unroll 2
    for (int j = lane % 4 * 4; j < stage.inputs; j += 16, weight += (size_t)16 * columns) {
      Run<u32, 4> x[4], w[4];
#pragma unroll
      for (int n = 0; n < 4; n++) {
        x[n] = input[n] ? *(const Run<u32, 4>*)(input[n] + j) : Run<u32, 4>{};
        w[n] = *(const Run<u32, 4>*)(weight + (size_t)n * columns);
      }
#pragma unroll
      for (int i = 0; i < 16; i++) {
        int k = i / 8 * 2, m = i / 4 % 2, c = i % 4;
        auto &upper = x[2 * m].at, &lower = x[2 * m + 1].at;
        uint4 a = {rounded(upper[k]), rounded(lower[k]), rounded(upper[k + 1]), rounded(lower[k + 1])};
        mma_tf32(sums[m][c], a, rounded(w[k].at[c]), rounded(w[k + 1].at[c]));
      }
    }
  }
#pragma unroll
  for (int n = 0; n < 4; n++)
    with_row(n, [&](const Rows& rows, int row) {
#pragma unroll
      for (int half = 0; half < 2; half++) {
        int column = 32 * blockIdx.y + lane % 4 * 8 + 4 * half, at = n % 2 * 2 + half;
        Run<float, 4> y = {sums[n / 2][0][at], sums[n / 2][1][at], sums[n / 2][2][at], sums[n / 2][3][at]};
        rows.emit(stage, row, column / stage.outputs, column % stage.outputs, y);
      }
    });
}
#endif
