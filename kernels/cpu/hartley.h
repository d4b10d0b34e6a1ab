// The Hartley transform, of any size: the Fourier transform's real part less its imaginary part. It takes real numbers
// to real numbers, and is its own inverse but for a factor of the size.
//
// There is a pass for each prime factor. Every pass reads its inputs in order and interleaves its outputs, so those of
// radix 2 run in whole vectors from the first to the last. The frequencies end up shuffled, and `places` finds them.
#pragma once

#include "vector.h"

typedef struct {
  float *real, *imaginary;
} Complex;

static void pass_of_two(const float *restrict twiddles, Int half, const float *restrict real,
                        const float *restrict imaginary, float *restrict new_real, float *restrict new_imaginary) {
  for (Int j = 0; j < half; j++) {
    const float a = real[j] - real[half + j], b = imaginary[j] - imaginary[half + j];
    new_real[2 * j] = real[j] + real[half + j];
    new_real[2 * j + 1] = a * twiddles[j] - b * twiddles[half + j];
    new_imaginary[2 * j] = imaginary[j] + imaginary[half + j];
    new_imaginary[2 * j + 1] = a * twiddles[half + j] + b * twiddles[j];
  }
}

// `done` is the product of the earlier passes' radices.
static void odd_pass(const Transform *transform, Int radix, Int done, Complex x, Complex y) {
  const Int size = transform->size, part = size / radix;
  const float *cosines = transform->roots, *sines = cosines + size;
  for (Int j = 0; j < part; j++) {
    for (Int k = 0; k < radix; k++) {
      double real = 0, imaginary = 0;
      for (Int n = j, root = (j - j % done) * k; n < size; n += part) {
        real += x.real[n] * cosines[root] - x.imaginary[n] * sines[root];
        imaginary += x.real[n] * sines[root] + x.imaginary[n] * cosines[root];
        root += k * part;
        if (root >= size) root -= size;
      }
      y.real[radix * j + k] = (float)real, y.imaginary[radix * j + k] = (float)imaginary;
    }
  }
}

// Transforms `values` in place. `room` is three more arrays of the same size.
static void hartley(const Transform *transform, float *values, float *const *room) {
  const Int size = transform->size;
  const float *twiddles = transform->twiddles;
  Complex x = {values, room[0]}, y = {room[1], room[2]};
  clear(x.imaginary, size);
  for (Int done = 1, radix = 2; done < size; done *= radix) {
    while (size / done % radix) radix++;
    if (radix == 2) {
      pass_of_two(twiddles, size / 2, x.real, x.imaginary, y.real, y.imaginary);
      twiddles += size;
    } else {
      odd_pass(transform, radix, done, x, y);
    }
    const Complex made = y;
    y = x, x = made;
  }
  float *shuffled = y.imaginary;
  for (Int i = 0; i < size; i++) shuffled[i] = x.real[i] - x.imaginary[i];
  for (Int i = 0; i < size; i++) values[i] = shuffled[transform->places[i]];
}
