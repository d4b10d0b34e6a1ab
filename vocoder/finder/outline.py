"""A first guess, by correlation alone: when the frames lie, and then where the bands do."""

import itertools

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from vocoder.finder.pair import EDGE, Guess, Pair
from vocoder.mel.analysis import filterbank, spaced, spectra, window
from vocoder.model.recipe import Recipe

_TICK = 0.003  # seconds between the times that are tried
_WINDOWS = (0.025, 0.05, 0.1)  # seconds
_FMINS = (0, 20, 40, 60, 80, 100, 125, 150, 175, 200, 250, 300, 400, 500)
_FMAXES = np.geomspace(2000, 24_500, 170)
_STRETCHES = (1, 0.5, 0.73, 1.25, 1.5, 2, 2.9)
_CENTRES = 500  # frequencies that each band is compared with
_HIGHEST_RATE = 48_000


def outline(pair: Pair) -> tuple[float, list[Guess]]:
    """The bands' mean correlation with the audio at best, and the best guess for each of the two scales."""
    rate = min(pair.rate, _HIGHEST_RATE)
    # Where loudness hardly varies it cannot place the frames, which are most often centred.
    timings = _timing(pair, rate), (0.0, pair.seconds / (len(pair.mel) - 0.5))
    trials = [(*timing, length) for timing in timings for length in _WINDOWS]
    centres = spaced(0, rate / 2, _CENTRES, "htk")
    likenesses = [_likeness(pair, rate, centres, *trial) for trial in trials]
    best = int(np.argmax([likeness.max(1).mean() for likeness in likenesses]))
    first, hop, length = (seconds * rate for seconds in trials[best])
    found = [_place_bands(likenesses[best], centres, filters) for filters in ("slaney", "htk")]
    return max(found)[0], [Guess(rate, round(first), float(hop), round(length), *bands[1:]) for bands in found]


def _timing(pair: Pair, rate: int) -> tuple[float, float]:
    """The first frame's time and the hop, in seconds, at which the mel's loudness best follows the audio's."""
    length = round(0.04 * rate)
    recipe = Recipe(sample_rate=rate, n_fft=length, window_length=length, bins=32, fmax=min(8000, rate / 2))
    ticks, filters = np.arange(0, pair.seconds, _TICK), filterbank(recipe).T
    blocks = np.array_split(ticks, len(ticks) // 2000 + 1)
    loudness = np.concatenate([_logs(_spectra_at(pair, recipe, block) @ filters).mean(1) for block in blocks])
    frames = pair.inner[:: len(pair.inner) // 300 + 1]
    wanted, progress = _unit(pair.values[frames].mean(1)), frames / (len(pair.mel) - 1)
    lasts, best = pair.seconds + np.arange(-2 * EDGE, EDGE, _TICK), []
    for first in np.arange(-EDGE, EDGE, _TICK):
        scores = wanted @ _unit(np.interp(first + np.outer(progress, lasts - first), ticks, loudness))
        best.append((scores.max(), first, (lasts[scores.argmax()] - first) / (len(pair.mel) - 1)))
    return max(best)[1:]


def _likeness(pair: Pair, rate: int, centres: np.ndarray, first: float, hop: float, length: float) -> np.ndarray:
    """[bins, centres]: each band's correlation with the audio about each frequency, once loudness is taken out."""
    size = round(length * rate)
    recipe = Recipe(sample_rate=rate, n_fft=2 * size, window_length=size)
    frames = pair.inner[:: len(pair.inner) // 300 + 1]
    widths = np.maximum(np.gradient(centres) * 0.8 * _CENTRES / pair.bins, 1 / length)
    filters = np.maximum(1 - np.abs(np.fft.rfftfreq(2 * size, 1 / rate)[:, None] - centres) / widths, 0)
    logs = _logs(_spectra_at(pair, recipe, first + hop * frames) @ filters)
    values = _unit(pair.values[frames])
    loudness = _unit(np.stack([values.mean(1), logs.mean(1)], 1))
    basis = np.linalg.qr(loudness)[0]
    values, logs = (_unit(part - basis @ (basis.T @ part)) for part in (values, logs))
    return values.T @ logs


def _place_bands(likeness: np.ndarray, centres: np.ndarray, filters: str) -> tuple[float, float, float, str, float]:
    """The mean likeness of the best bands, and their fmin, fmax, filters and stretch."""
    bins, best = len(likeness), []
    likeness = np.pad(likeness, ((0, 0), (0, 1)))  # for bands above the audio's
    between = np.append((centres[1:] + centres[:-1]) / 2, centres[-1])
    for fmin, stretch in itertools.product(_FMINS, _STRETCHES):
        peaks = stretch * spaced(fmin / stretch, _FMAXES / stretch, bins + 2, filters)[1:-1]
        scores = np.take_along_axis(likeness, np.searchsorted(between, peaks), 1).mean(0)
        best.append((float(scores.max()), float(fmin), float(_FMAXES[scores.argmax()]), filters, float(stretch)))
    return max(best)


def _spectra_at(pair: Pair, recipe: Recipe, seconds: np.ndarray) -> np.ndarray:
    pieces = sliding_window_view(np.pad(pair.at_rate(recipe.sample_rate), recipe.n_fft // 2), recipe.n_fft)
    starts = np.rint(seconds * recipe.sample_rate).astype(int).clip(0, len(pieces) - 1)
    return spectra(pieces[starts] * window(recipe), recipe)


def _logs(bands: np.ndarray) -> np.ndarray:
    """With a floor 100 dB down, so that digital silence does not outweigh all else."""
    return np.log(bands + 1e-5 * bands.max() + 1e-30)


def _unit(columns: np.ndarray) -> np.ndarray:
    """Each with a mean of 0 and a length of 1, unless it is constant."""
    centred = columns - columns.mean(0)
    return centred / (np.linalg.norm(centred, axis=0) + 1e-9)
