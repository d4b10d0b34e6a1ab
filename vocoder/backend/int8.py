"""The arithmetic of `precision="int8"`: integer products, with float32 between them.

Each row of a matrix has a scale, and so has each vector that it multiplies. One bit's difference in a float could
round an input to the next integer, and that difference would spread through the layers. So everything here is a plain
float32 sum, product or quotient in a fixed order, which kernels/cpu repeats bit for bit.
"""

from typing import NamedTuple

import numpy as np

from vocoder.model import Conditioner, Stage

LARGEST = 127
# AVX2 adds a run of four products, of weights and unsigned bytes, in 16 bits. That is exact if the run's positive
# weights come to no more than this, and the negative ones likewise.
RUN_BOUND = 128
_INTERPOLATOR_TAPS = 16  # at most; this is MAX_TAPS in kernels/cpu/kernel.h


class Matrix(NamedTuple):
    integers: np.ndarray  # [..., outputs, inputs] int8
    scales: np.ndarray  # [..., outputs] float32: what 1 stands for in each row

    @classmethod
    def of(cls, weights: np.ndarray) -> "Matrix":
        """Each row gets nearly the finest scale that keeps it within both bounds."""
        inputs = weights.shape[-1]
        rows = np.pad(weights.reshape(-1, inputs).astype(np.float32), ((0, 0), (0, -inputs % 8)))
        scales = np.maximum(np.abs(rows).max(1) / LARGEST, _largest_run(rows / RUN_BOUND)).clip(1e-30)
        integers, over = np.rint(rows / scales[:, None]), np.arange(len(rows))
        # Rounding can push a run over its bound. Those rows get a slightly coarser scale until none is.
        while len(over := over[_largest_run(integers[over]) > RUN_BOUND]):
            scales[over] *= np.float32(1 + 1 / RUN_BOUND)
            integers[over] = np.rint(rows[over] / scales[over, None])
        return cls(integers[:, :inputs].astype(np.int8).reshape(weights.shape), scales.reshape(weights.shape[:-1]))

    def at(self, *index: int) -> "Matrix":
        """One matrix of a stack."""
        return Matrix(self.integers[index], self.scales[index])

    def values(self) -> np.ndarray:
        return np.asarray(self.integers * self.scales[..., None])

    def times(self, x: np.ndarray) -> np.ndarray:
        """[steps, inputs] to [steps, outputs]. The sums are whole numbers, which float64 holds exactly."""
        integers, scales = quantise(x)
        sums = integers.astype(np.float64) @ self.integers.T.astype(np.float64)
        return np.asarray(sums.astype(np.float32) * (self.scales * scales))


def _largest_run(rows: np.ndarray) -> np.ndarray:
    """Each row's largest sum of one run's positive weights, or of its negative ones.

    Of every eight inputs, 0, 1, 4 and 5 are one run, and the others another.
    """
    runs = np.ascontiguousarray(rows.reshape(len(rows), -1, 2, 2, 2).transpose(2, 4, 3, 1, 0))
    runs = runs.reshape(4, -1, len(rows))  # [weight of a run, run, row], in which order NumPy sums fastest
    positive, negative = np.maximum(runs, 0).sum(0), -np.minimum(runs, 0).sum(0)
    return np.asarray(np.maximum(positive, negative).max(0))


def quantise(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row as whole numbers, and what 1 stands for in it. That is NaN if the row is not finite."""
    peaks = np.abs(x).max(-1, keepdims=True)
    integers = np.rint(x * (np.float32(LARGEST) / np.maximum(peaks, np.float32(1e-30))))
    return integers, peaks * np.float32(1 / LARGEST) + (peaks - peaks)


def _tanh_fraction(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The numerator and denominator of a fit that is within 7e-5 of tanh, and reaches 1 where it is clipped."""
    x = x.clip(-5.2, 5.2)
    square = x * x
    return ((square * 0.051596763 + 8.0573) * square + 79.103285) * x, (square + 34.399632) * square + 79.103285


def tanh(x: np.ndarray) -> np.ndarray:
    return np.asarray(np.divide(*_tanh_fraction(x)))


def gate(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """tanh(a) * sigmoid(b), with one division."""
    a_numerator, a_denominator = _tanh_fraction(a)
    b_numerator, b_denominator = _tanh_fraction(b * 0.5)  # sigmoid(b) = (1 + tanh(b / 2)) / 2
    return np.asarray(a_numerator * (b_denominator + b_numerator) / (a_denominator * (b_denominator + b_denominator)))


def gelu(x: np.ndarray) -> np.ndarray:
    return np.asarray(x * 0.5 * (tanh((x * x * 0.035677408 + 0.79788456) * x) + 1))


def is_shared(stage: Stage) -> bool:
    """Whether each channel is filtered alone, and all alike."""
    return stage.groups == stage.inputs == stage.outputs and bool((stage.weight == stage.weight[:, :1]).all())


def integer_stages(conditioner: Conditioner) -> list[int]:
    """The dense stages but the first, whose input is the mel: its large offset would use up the eight bits."""
    dense = [index for index, stage in enumerate(conditioner.stages) if stage.groups == 1 and not is_shared(stage)]
    return dense[1:]


def interpolates(conditioner: Conditioner) -> bool:
    """Whether its last stage is one short linear filter for all channels. The layers' matrices then run before it."""
    last = conditioner.stages[-1]
    linear = last.activation == "none" and not last.residual and not last.bias.any()
    return linear and last.unfold > 1 and last.taps <= _INTERPOLATOR_TAPS and is_shared(last)
