// y += bias + W x, for any number of rows that share one pass over W.
//
// A row is one pair of x and y. A panel is PANEL outputs of the matrix, and a strip is as many of a panel's inputs as
// stay in the first cache. A tile is a few rows by a few vectors of outputs. It crosses a strip with its sums in
// registers, so all of its bounds must be constants once it is inlined.
//
// Float weights come from a far cache, and lie in the order of their use. So each tile of a strip prefetches a share of
// the next strip. If the first tile fetched it all, that tile would stall, and the memory would idle during the others.
#pragma once

#include "int8.h"

enum {
  TALLEST = 6,  // rows of any version's tile
  DEPTH = 128,  // inputs of a strip of floats. A strip of integers is a whole panel
};

_Static_assert((int)FLOAT_ROWS <= TALLEST && (int)INTEGER_ROWS <= TALLEST, "cross_strip has no case for such a tile");

// A product's inputs. Each row is floats, or a Quantised if the matrix is INT8.
typedef const float *const *Operands;

typedef struct {
  const char *weights;
  const float *bias;  // null but for the panel's first strip
  Int output, input;  // the first of each
  Int depth;          // how many inputs it has
  uint32_t rows;      // of all its tiles together
  uintptr_t ahead;    // the next weights to prefetch
} Strip;

INLINE int item_bytes(Int format) { return format == FLOAT16 ? 2 : 4; }

INLINE Int panel_bytes(Int format, Int inputs) {
  if (format == INT8) return sizeof(IntegerPanel) + round_up(inputs, WIDEST) * PANEL;
  return inputs * PANEL * item_bytes(format);
}

INLINE Int operand_floats(const Matrix *matrix) {
  return matrix->format == INT8 ? quantised_floats(matrix->inputs) : matrix->inputs;
}

// Returns the vector as the matrix reads it: itself, or its quantisation, which is put in `room`.
INLINE const float *operand(const Matrix *matrix, const float *x, float *room) {
  if (matrix->format != INT8) return x;
  quantise(x, matrix->inputs, (Quantised *)room);
  return room;
}

INLINE void float_tile(int format, int rows, int vectors, Strip *strip, int column, Operands x, float *const *y) {
  const int size = item_bytes(format), bytes = vectors * LANES * size;  // the weights of one input
  const uintptr_t share = (bytes * rows + strip->rows - 1) / strip->rows;
  uintptr_t ahead = strip->ahead;
  Vector sums[TALLEST][8];
  UNROLLED for (int v = 0; v < vectors; v++) {
    Vector bias = strip->bias ? load(strip->bias + column + v * LANES) : splat(0);
    UNROLLED for (int r = 0; r < rows; r++) sums[r][v] = load(y[r] + strip->output + column + v * LANES) + bias;
  }
  const char *weights = strip->weights + column * size;
#pragma GCC unroll 2
  for (Int i = strip->input, end = i + strip->depth; i < end; i++, weights += PANEL * size, ahead += share) {
    if (rows > 1) {  // a lone row reads in order, which the processor foresees by itself
      UNROLLED for (int line = 0; line < bytes; line += 64) __builtin_prefetch((char *)(ahead + line), 0, 2);
    }
    // Whichever are fewer, the weights or the inputs, stay in registers while the others pass.
    UNROLLED for (int n = 0; n < rows * vectors; n++) {
      const int r = rows > vectors ? n / vectors : n % rows, v = rows > vectors ? n % vectors : n / rows;
      const char *from = weights + v * LANES * size;
      const Vector w = format == FLOAT16 ? load_float16(from) : load(from);
      sums[r][v] = format == UNFUSED ? sums[r][v] + w * x[r][i] : multiply_add(w, splat(x[r][i]), sums[r][v]);
    }
  }
  strip->ahead = ahead;
  UNROLLED for (int r = 0; r < rows; r++) {
    UNROLLED for (int v = 0; v < vectors; v++) store(y[r] + strip->output + column + v * LANES, sums[r][v]);
  }
}

INLINE void integer_tile(int rows, int vectors, const Strip *strip, int column, Operands x, float *const *y) {
  const IntegerPanel *panel = (const IntegerPanel *)strip->weights;
  Ints sums[TALLEST][8];
  UNROLLED for (int v = 0; v < vectors; v++) {
    const Ints start = INPUT_OFFSET ? (Ints)load(panel->starts + column + v * LANES) : (Ints){0};
    UNROLLED for (int r = 0; r < rows; r++) sums[r][v] = start;
  }
  const int8_t *weights = panel->weights + 4 * column;
  Int i = 0;
  do {
    UNROLLED for (int n = 0; n < rows * vectors; n++) {
      const int r = n / vectors, v = n % vectors;
      sums[r][v] = add_products(sums[r][v], ((const Quantised *)x[r])->bytes + i, weights + 4 * v * LANES);
    }
    i += INTEGER_STRIDE, weights += INTEGER_STRIDE * PANEL;
  } while (i < strip->depth);
  UNROLLED for (int r = 0; r < rows; r++) {
    const float input_scale = ((const Quantised *)x[r])->scale;
    float *to = y[r] + strip->output + column;
    UNROLLED for (int v = 0; v < vectors; v++) {
      const Vector scale = load(panel->scales + column + v * LANES) * input_scale;
      Vector before = load(to + v * LANES);
      if (strip->bias) before += load(strip->bias + column + v * LANES);
      store(to + v * LANES, before + __builtin_convertvector(sums[r][v], Vector) * scale);
    }
  }
}

INLINE int tallest(int format) { return format == INT8 ? INTEGER_ROWS : FLOAT_ROWS; }

INLINE void tiles(int format, int rows, Strip *strip, Operands x, float *const *y) {
  if (rows > tallest(format)) __builtin_unreachable();
  const int vectors = tile_width(format, rows);
  for (int column = 0; column < PANEL; column += vectors * LANES) {
    if (format == INT8) integer_tile(rows, vectors, strip, column, x, y);
    else float_tile(format, rows, vectors, strip, column, x, y);
  }
}

INLINE void cross_strip(int format, Strip *strip, Operands x, float *const *y, Int count) {
  const Int limit = tallest(format);
  while (count) {
    // The last two tiles share their rows evenly, because a short tile has too few sums to keep the processor busy.
    const Int rows = count > limit && count < 2 * limit ? (count + 1) / 2 : least(count, limit);
    switch (rows) {
      case 1: tiles(format, 1, strip, x, y); break;
      case 2: tiles(format, 2, strip, x, y); break;
      case 3: tiles(format, 3, strip, x, y); break;
      case 4: tiles(format, 4, strip, x, y); break;
      case 5: tiles(format, 5, strip, x, y); break;
      default: tiles(format, TALLEST, strip, x, y);
    }
    x += rows, y += rows, count -= rows;
  }
}

NEVER_INLINE void add_float_product(const Matrix *matrix, Operands x, float *const *y, Int count) {
  Strip strip = {.weights = matrix->weights, .rows = (uint32_t)count};
  for (strip.output = 0; strip.output < matrix->outputs; strip.output += PANEL) {
    for (strip.input = 0; strip.input < matrix->inputs; strip.input += DEPTH) {
      strip.depth = least(DEPTH, matrix->inputs - strip.input);
      strip.bias = matrix->bias && !strip.input ? matrix->bias + strip.output : NULL;
      strip.ahead = (uintptr_t)strip.weights + panel_bytes(matrix->format, strip.depth);
      if (READS_FLOAT16 && matrix->format == FLOAT16) cross_strip(FLOAT16, &strip, x, y, count);
      else if (matrix->format == UNFUSED) cross_strip(UNFUSED, &strip, x, y, count);
      else cross_strip(FLOAT32, &strip, x, y, count);
      strip.weights += panel_bytes(matrix->format, strip.depth);
    }
  }
}

NEVER_INLINE void add_integer_product(const Matrix *matrix, Operands x, float *const *y, Int count) {
  Strip strip = {.weights = matrix->weights, .depth = matrix->inputs};
  for (; strip.output < matrix->outputs; strip.output += PANEL, strip.weights += panel_bytes(INT8, strip.depth)) {
    strip.bias = matrix->bias ? matrix->bias + strip.output : NULL;
    cross_strip(INT8, &strip, x, y, count);
  }
}

INLINE void add_product(const Matrix *matrix, Operands x, float *const *y, Int count) {
  (matrix->format == INT8 ? add_integer_product : add_float_product)(matrix, x, y, count);
}

// Returns one of several matrices that lie one after another. It has no bias.
INLINE Matrix nth_matrix(Matrix matrix, Int n) {
  matrix.weights += n * (padded(matrix.outputs) / PANEL) * panel_bytes(matrix.format, matrix.inputs);
  matrix.bias = NULL;
  return matrix;
}
