"""The arithmetic of `precision="int8"`: integer products, with float32 between them.

Each row of a matrix has a scale, and so has each vector that it multiplies. One bit's difference in a float could
round an input to the next integer, and that difference would spread through the layers. So everything here is a plain
float32 sum, product or quotient in a fixed order, which kernels/cpu repeats bit for bit.
"""

from typing import NamedTuple

import numpy as np

from vocoder.model import Conditioner, Stage

LARGEST = 127
# AVX2 adds four products of a weight and an unsigned byte in 16 bits. That is exact if the positive weights of the
# four come to no more than this, and the negative ones likewise.
RUN_BOUND = 128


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
        while len(over := over[_largest_run(integers[over]) > RUN_BOUND]):  # by rounding up
            scales[over] *= np.float32(1 + 1 / RUN_BOUND)
            integers[over] = np.rint(rows[over] / scales[over, None])
        return cls(integers[:, :inputs].astype(np.int8).reshape(weights.shape), scales.reshape(weights.shape[:-1]))

    def at(self, *index: int) -> "Matrix":
        """One of a stack."""
        return Matrix(self.integers[index], self.scales[index])

    def values(self) -> np.ndarray:
        return np.asarray(self.integers * self.scales[..., None])

    def times(self, x: np.ndarray) -> np.ndarray:
        """[steps, outputs] of [steps, inputs]. The sums are whole numbers, which float64 holds exactly."""
        integers, scales = quantise(x)
        sums = integers.astype(np.float64) @ self.integers.T.astype(np.float64)
        return np.asarray(sums.astype(np.float32) * (self.scales * scales))


def _largest_run(rows: np.ndarray) -> np.ndarray:
    """For each row. Of every eight inputs, 0, 1, 4 and 5 are one run, and the others another."""
    runs = np.ascontiguousarray(rows.reshape(len(rows), -1, 2, 2, 2).transpose(2, 4, 3, 1, 0))
    runs = runs.reshape(4, -1, len(rows))
    return np.asarray(np.maximum(np.maximum(runs, 0).sum(0), -np.minimum(runs, 0).sum(0)).max(0))


def quantise(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row as whole numbers, and what 1 stands for in it. That is NaN if the row is not finite."""
    peaks = np.abs(x).max(-1, keepdims=True)
    integers = np.rint(x * (np.float32(LARGEST) / np.maximum(peaks, np.float32(1e-30))))
    return integers, peaks * np.float32(1 / LARGEST) + (peaks - peaks)


def _tanh_fraction(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A fit that is within 7e-5 of tanh, and reaches 1 where it is clipped."""
    x = x.clip(-5.2, 5.2)
    square = x * x
    return ((square * 0.051596763 + 8.0573) * square + 79.103285) * x, (square + 34.399632) * square + 79.103285


def tanh(x: np.ndarray) -> np.ndarray:
    return np.asarray(np.divide(*_tanh_fraction(x)))


def gate(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """tanh(a) * sigmoid(b), with one division."""
    (above, below), (half_above, half_below) = _tanh_fraction(a), _tanh_fraction(b * 0.5)
    return np.asarray(above * (half_below + half_above) / (below * (half_below + half_below)))


def gelu(x: np.ndarray) -> np.ndarray:
    return np.asarray(x * 0.5 * (tanh((x * x * 0.035677408 + 0.79788456) * x) + 1))


def is_shared(stage: Stage) -> bool:
    """Whether each channel is filtered alone, and all alike."""
    return stage.groups == stage.inputs == stage.outputs and bool((stage.weight == stage.weight[:, :1]).all())


def integer_stages(conditioner: Conditioner) -> list[int]:
    """The dense stages but the first, whose input is the mel: its large offset would use up the eight bits."""
    return [index for index, stage in enumerate(conditioner.stages) if stage.groups == 1 and not is_shared(stage)][1:]


def interpolates(conditioner: Conditioner) -> bool:
    """Whether its last stage is one short linear filter for all channels. The layers' matrices then run before it."""
    last = conditioner.stages[-1]
    linear = last.activation == "none" and not last.residual and not last.bias.any()
    return linear and last.unfold > 1 and last.taps <= 16 and is_shared(last)
