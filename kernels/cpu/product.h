// y += bias + W x, for any number of rows that share one pass over W.
#pragma once

#include "vector.h"

enum {
  TALLEST = 6,  // rows of a tile: 12 sums, 2 weights and an input fill 16 registers
  DEPTH = 128,  // inputs of a panel that stay in the first cache while the tiles cross them
  AHEAD = 8192,  // bytes from the weights in use to those being fetched; matrices lie in the order of their use
};

// Some consecutive inputs of one panel.
typedef struct {
  const char *weights;
  const float *bias;  // null but for the panel's first strip
  Int output, input, depth;
} Strip;

// The sums of a tile stay in registers, so all its bounds are constants once it is inlined.
INLINE void tile(int itemsize, int rows, int vectors, const Strip *strip, int column, const float *const *x,
                 float *const *y) {
  Vector sums[TALLEST][8];
  UNROLLED for (int v = 0; v < vectors; v++) {
    Vector bias = strip->bias ? load(strip->bias + column + v * LANES) : splat(0);
    UNROLLED for (int r = 0; r < rows; r++) sums[r][v] = load(y[r] + strip->output + column + v * LANES) + bias;
  }
  const char *weights = strip->weights + column * itemsize;
#pragma GCC unroll 2
  for (Int i = strip->input, end = i + strip->depth; i < end; i++, weights += PANEL * itemsize) {
    // A lone row reads in order, which the processor foresees by itself.
    if (rows > 1) __builtin_prefetch((const char *)((uintptr_t)weights + AHEAD));
    // Whichever are fewer, the weights or the inputs, stay in registers while the others pass.
    UNROLLED for (int n = 0; n < rows * vectors; n++) {
      const int r = rows > vectors ? n / vectors : n % rows, v = rows > vectors ? n % vectors : n / rows;
      const char *from = weights + v * LANES * itemsize;
      sums[r][v] = multiply_add(itemsize == 2 ? load_halves(from) : load(from), splat(x[r][i]), sums[r][v]);
    }
  }
  UNROLLED for (int r = 0; r < rows; r++) {
    UNROLLED for (int v = 0; v < vectors; v++) store(y[r] + strip->output + column + v * LANES, sums[r][v]);
  }
}

// Fewer rows take wider tiles: it takes eight independent sums to hide a multiply-add's latency.
INLINE void tiles(int itemsize, int rows, const Strip *strip, const float *const *x, float *const *y) {
  const int vectors = rows == 1 ? 8 : rows <= 3 ? 4 : 2;
  for (int column = 0; column < PANEL; column += vectors * LANES) tile(itemsize, rows, vectors, strip, column, x, y);
}

INLINE void cross_strip(int itemsize, const Strip *strip, const float *const *x, float *const *y, Int count) {
  while (count) {
    Int rows = count <= TALLEST ? count : count < 2 * TALLEST ? (count + 1) / 2 : TALLEST;
    switch (rows) {
      case 1: tiles(itemsize, 1, strip, x, y); break;
      case 2: tiles(itemsize, 2, strip, x, y); break;
      case 3: tiles(itemsize, 3, strip, x, y); break;
      case 4: tiles(itemsize, 4, strip, x, y); break;
      case 5: tiles(itemsize, 5, strip, x, y); break;
      default: tiles(itemsize, TALLEST, strip, x, y);
    }
    x += rows, y += rows, count -= rows;
  }
}

static void add_product(const Matrix *matrix, const float *const *x, float *const *y, Int count) {
  Strip strip = {.weights = matrix->weights};
  for (strip.output = 0; strip.output < matrix->outputs; strip.output += PANEL) {
    for (strip.input = 0; strip.input < matrix->inputs; strip.input += DEPTH) {
      strip.depth = least(DEPTH, matrix->inputs - strip.input);
      strip.bias = matrix->bias && !strip.input ? matrix->bias + strip.output : NULL;
      if (HALVES && matrix->itemsize == 2) cross_strip(2, &strip, x, y, count);
      else cross_strip(4, &strip, x, y, count);
      strip.weights += strip.depth * PANEL * matrix->itemsize;
    }
  }
}

// One of several matrices that lie one after another, without a bias.
INLINE Matrix nth_matrix(Matrix matrix, Int n) {
  matrix.weights += n * padded(matrix.outputs) * matrix.inputs * matrix.itemsize;
  matrix.bias = NULL;
  return matrix;
}
