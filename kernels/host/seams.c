// Joins the audio of neighbouring segments. `seams`, in vocoder/scheduler/seams.py, is the reference.
#include <math.h>

#include "host.h"

enum { PARTS = 16, JUDGED = 4 };  // of an overlap; and of those, the ones over which a seam is judged
enum { SUMS = 8 };                // that are kept side by side, so that the compiler can make vectors of them

typedef struct {
  float loudness, change;
} Energies;

static Energies energies_of(const float *earlier, const float *later, int64_t count) {
  float loudness[SUMS] = {0}, change[SUMS] = {0};
  for (int64_t first = 0; first < count; first += SUMS) {
    for (int i = 0; i < SUMS && first + i < count; i++) {
      const float a = earlier[first + i], b = later[first + i];
      loudness[i] += a * a + b * b, change[i] += (b - a) * (b - a);
    }
  }
  Energies sum = {0, 0};
  for (int i = 0; i < SUMS; i++) sum.loudness += loudness[i], sum.change += change[i];
  return sum;
}

void make_seam(float *earlier, const float *later, int length) {
  const int size = length / PARTS;
  Energies parts[PARTS];
  for (int i = 0; i < PARTS; i++) parts[i] = energies_of(earlier + i * size, later + i * size, size);
  int place = 0;
  float least = INFINITY;
  for (int first = 0; first + JUDGED <= PARTS; first++) {
    Energies sum = {1e-10f, 0};
    for (int i = first; i < first + JUDGED; i++) sum.loudness += parts[i].loudness, sum.change += parts[i].change;
    if (sum.change / sqrtf(sum.loudness) < least) least = sum.change / sqrtf(sum.loudness), place = first;
  }
  const int start = size * (place + 1), fade = size ? 2 * size : 1;
  for (int i = start; i < start + fade; i++) earlier[i] += (later[i] - earlier[i]) * ((float)(i - start) / fade);
  for (int i = start + fade; i < length; i++) earlier[i] = later[i];
}
