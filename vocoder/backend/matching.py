"""Mel matching: filters a model's audio until its own mel is the one that it was made from.

The network gets the fine structure right, but misses each band by a decibel or two. So each frame in turn is analysed
in the model's recipe, multiplied by the wanted bands over those found, and faded into the audio in place. A frame thus
sees what the earlier ones left, which is worth nearly as much as a second pass, and adds no delay.

This is the reference, which kernels/cpu/matching.h and kernels/cuda/matching.cuh follow.
"""

import math
from typing import NamedTuple

import numpy as np

from vocoder.backend.frames import Framing, Levels
from vocoder.mel.analysis import filterbank, recipe_of, window
from vocoder.mel.bands import peak_gain
from vocoder.model import Model

MOST_GAIN = 3.0  # as a natural log: 26 dB either way
_DC_HZ = 10  # no band covers DC, so a one-pole high-pass takes it out first
_TOP_BANDS = 4  # the frequencies above every band take the mean gain of so many of the highest


class Sparse(NamedTuple):
    """A matrix as its non-zero entries, row by row."""

    rows: np.ndarray
    columns: np.ndarray
    weights: np.ndarray
    height: int

    @classmethod
    def of(cls, matrix: np.ndarray) -> "Sparse":
        rows, columns = np.nonzero(matrix)
        return cls(rows, columns, matrix[rows, columns], len(matrix))

    def times(self, vector: np.ndarray) -> np.ndarray:
        return np.bincount(self.rows, self.weights * vector[self.columns], self.height)


class Matcher:
    """The constants of one model's mel matching."""

    def __init__(self, model: Model) -> None:
        recipe = recipe_of(model)
        self.recipe, self.framing, self.levels = recipe, Framing.of(model), Levels(model)
        self.dc_rate = -math.expm1(-2 * math.pi * _DC_HZ / recipe.sample_rate)
        taper = window(recipe)[(recipe.n_fft - recipe.window_length) // 2 :][: recipe.window_length]
        # The filtered frame has been tapered once. Its share of the audio is then the taper's cube, and 1 at most.
        self.taper, self.fade = taper, taper**2 / max(taper.max(), 1e-9) ** 3

        filters = filterbank(recipe).astype(np.float64)
        emphasis = peak_gain(recipe) * np.abs(np.fft.rfft([1, -recipe.emphasis], recipe.n_fft))
        self.bands, self.spread = Sparse.of(filters * emphasis**recipe.power), Sparse.of(_spread(filters))

    def correction(self, samples: np.ndarray, values: np.ndarray) -> np.ndarray:
        """What to add to one window's samples, for that frame of the mel."""
        recipe, tapered = self.recipe, samples * self.taper
        spectrum = np.fft.rfft(tapered, recipe.n_fft)
        energy = spectrum.real**2 + spectrum.imag**2 + recipe.epsilon
        found = np.log(self.bands.times(energy if recipe.power == 2 else np.sqrt(energy)) + recipe.addend + 1e-35)
        # Clipping both makes a band that the recipe clipped a mere bound.
        error = self.levels.of(values) - found.clip(self.levels.lowest, self.levels.highest)
        gains = np.exp(self.spread.times((error / recipe.power).clip(-MOST_GAIN, MOST_GAIN)))
        return self.fade * (np.fft.irfft(spectrum * gains, recipe.n_fft)[: len(samples)] - tapered)


class MatchingState:
    """Matches one utterance to its mel. However its samples are cut into chunks, the audio is the same."""

    def __init__(self, matcher: Matcher) -> None:
        self._matcher, self._framing = matcher, matcher.framing
        self._held, self._first = np.empty(0), 0  # the newest samples, and the number of the first of them
        self._given, self._dc = 0, 0.0  # how many samples have been returned, and their running mean

    def push(self, audio: np.ndarray, mel: np.ndarray, origin: int, *, last: bool) -> np.ndarray:
        """The audio that is final now. `mel` begins at the utterance's frame `origin`; its last frame repeats."""
        framing, hop, before = self._framing, self._framing.hop, self._first + len(self._held)
        kept, made = self._held[-framing.held :], before + len(audio)
        self._held, self._first = np.concatenate([kept, self._without_dc(audio)]), before - len(kept)
        stop = made // hop - framing.lag
        if last:  # no more samples will come, so every frame that is centred among these is matched now
            stop = max(stop, (made - framing.start - framing.length // 2) // hop + 1)
        for frame in range(max(before // hop - framing.lag, 0), stop):
            values = mel[min(frame - origin, len(mel) - 1)]
            self._match(frame, values, min((frame + framing.lag + 1) * hop, made))
        start = self._given
        self._given = made if last else max(made // hop - framing.delay, 0) * hop
        return self._held[start - self._first : self._given - self._first].astype(np.float32)

    def _without_dc(self, audio: np.ndarray) -> np.ndarray:
        rate, mean = self._matcher.dc_rate, self._dc
        means = [mean := mean + rate * (sample - mean) for sample in audio.tolist()]
        self._dc = mean
        return audio - np.array(means)

    def _match(self, frame: int, values: np.ndarray, made: int) -> None:
        """Corrects one frame from only the first `made` samples, so that the ends of chunks change nothing."""
        start, length = frame * self._framing.hop + self._framing.start, self._framing.length
        inside = self._held[max(start, 0) - self._first : max(min(start + length, made), 0) - self._first]
        window = inside
        if len(inside) < length:  # reflected at the utterance's ends
            turn, times = max(made - 1, 1), np.abs(np.arange(start, start + length))
            reflected = turn - np.abs(times % (2 * turn) - turn)
            window = self._held[np.minimum(reflected, made - 1) - self._first]
        inside += self._matcher.correction(window, values)[max(-start, 0) :][: len(inside)]


def _spread(filters: np.ndarray) -> np.ndarray:
    """[frequencies, bins]: how much of each band's gain each of the FFT's frequencies takes."""
    shares = (filters / np.maximum(filters.sum(0), 1e-30)).T
    if len(covered := np.flatnonzero(filters.any(0))):
        top = np.flatnonzero(filters.any(1))[-_TOP_BANDS:]
        shares[: covered[0]] = shares[covered[0]]
        shares[covered[-1] + 1 :, top] = 1 / len(top)
    return shares
