"""Undoes some of a long window's blur, with a tiny trained network. scripts/train_sharpening.py makes its weights.

A longer window smears onsets, and makes harmonics narrower. Both show in the values around a band, so the network
sees a patch of frames and bands, and says how far to move the band. All its numbers are whole and small enough for
float32 to add exactly, so a frame's bits do not depend on the order in which BLAS adds.
"""

import functools
from pathlib import Path

import numpy as np
import safetensors.numpy
from numpy.lib.stride_tricks import sliding_window_view

from vocoder.mel.analysis import band_edges, window
from vocoder.model.recipe import Recipe

WEIGHTS = Path(__file__).with_suffix(".safetensors")
FRAMES = range(-2, 3)  # of a patch, from the last source frame that is not after the wanted time
SIDE_BANDS = 3  # of a patch, above and below
# A value of 1 is so many units in the inputs and the hidden layers, and so many in the weights.
VALUE_UNITS, WEIGHT_UNITS = 32, 256
MOST_INPUT, MOST_HIDDEN, MOST_WEIGHT, MOST_CHANGE = 4, 8, 4, 3
_STRETCH = 1.15  # of the network's changes. An estimate that errs least is smoother than speech, and scores lower.
_BLOCK = 1 << 12  # bands of all frames that are sharpened at once, which fit in the cache


class Sharpening:
    """For a source whose window is the longer."""

    def __init__(self, source: Recipe, target: Recipe) -> None:
        self._power, self._traits = source.power, _traits(source, target)

    def changes(self, near: np.ndarray, logs: np.ndarray, phases: np.ndarray) -> np.ndarray:
        """What to add to `logs`, [frames, bins], which were interpolated from `near`, [len(FRAMES), frames, bins].

        `phases`, [frames, 1], says how far each lies from one source frame to the next, between 0 and 1.
        """
        changes, step = np.empty(logs.shape, np.float32), max(_BLOCK // logs.shape[1], 1)
        for start in range(0, len(logs), step):
            block = slice(start, start + step)
            inputs = self.inputs(near[:, block], logs[block], phases[block])
            changes[block] = _network(inputs).reshape(-1, logs.shape[1])
        # Digital silence must stay on the floor.
        return np.where((near == near[0]).all(0), 0, self._power * _STRETCH * changes)

    def inputs(self, near: np.ndarray, logs: np.ndarray, phases: np.ndarray) -> np.ndarray:
        """[inputs, frames * bins], in units: a patch less its own band, the phase, and the band's traits."""
        (frames, bins), width, scale = logs.shape, 2 * SIDE_BANDS + 1, VALUE_UNITS / self._power
        patch = len(FRAMES) * width
        inputs = np.empty((patch + 1 + len(self._traits), frames, bins), np.float32)
        padded = (near * scale).astype(np.float32).take(range(-SIDE_BANDS, bins + SIDE_BANDS), 2, mode="clip")
        patches = sliding_window_view(padded, bins, 2).transpose(0, 2, 1, 3)
        np.subtract(patches, (logs * scale).astype(np.float32), out=inputs[:patch].reshape(patches.shape))
        inputs[patch], inputs[patch + 1 :] = VALUE_UNITS * (2 * phases - 1), VALUE_UNITS * self._traits[:, None]
        return _whole(inputs, -MOST_INPUT, MOST_INPUT).reshape(len(inputs), -1)


@functools.lru_cache(maxsize=32)
def spread(recipe: Recipe) -> float:
    """The variance over time of the window's energy, in seconds squared."""
    seconds = (np.arange(recipe.n_fft) - recipe.n_fft / 2) / recipe.sample_rate
    return round(float(np.average(seconds**2, weights=window(recipe) ** 2 + 1e-30)), 7)


@functools.lru_cache(maxsize=32)
def _traits(source: Recipe, target: Recipe) -> np.ndarray:
    """[traits, bins]: what tells one pair of recipes from another. Each is near 0 for the usual ones."""
    edges, seconds = band_edges(source), np.sqrt(spread(source))
    band_width = np.log((edges[2:] - edges[:-2]) * seconds + 1e-9)  # beside that of a harmonic's peak
    band_centre = np.log(edges[1:-1] / 1500 + 1e-9)
    window_in_hops = 2 * np.log(seconds * source.sample_rate / source.hop) + 1
    share_to_undo = 1 - spread(target) / spread(source)
    return np.stack(np.broadcast_arrays(band_width, band_centre, window_in_hops, 4 * share_to_undo - 2)).clip(-2, 2)


def _network(values: np.ndarray) -> np.ndarray:
    """From [inputs, N] in units to [1, N] natural logs of magnitude."""
    *hidden, (last_weights, last_bias) = _layers()
    for weights, bias in hidden:
        values = weights @ values
        values += bias
        _whole(values, 0, MOST_HIDDEN)
    return ((last_weights @ values + last_bias) / VALUE_UNITS).clip(-MOST_CHANGE, MOST_CHANGE)


def _whole(values: np.ndarray, least: int, most: int) -> np.ndarray:
    """Rounds and bounds them in place."""
    return np.rint(values, out=values).clip(least * VALUE_UNITS, most * VALUE_UNITS, out=values)


@functools.cache
def _layers() -> list[tuple[np.ndarray, np.ndarray]]:
    stored = {name: values / np.float32(WEIGHT_UNITS) for name, values in safetensors.numpy.load_file(WEIGHTS).items()}
    return [
        (stored[f"{layer}.weight"], VALUE_UNITS * stored[f"{layer}.bias"][:, None]) for layer in range(len(stored) // 2)
    ]
