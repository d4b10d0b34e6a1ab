"""Estimates one recipe's bands from another's."""

import functools

import numpy as np

from vocoder.mel.analysis import band_edges, filterbank, prefilter, window
from vocoder.mel.scales import from_log, to_log
from vocoder.model.recipe import Recipe

# The mean of the tacotron2 recipe's values over recordings of many readers, by frequency, and their deviation.
_SPEECH_HERTZ = (40, 190, 500, 850, 3200, 5600, 10_000, 12_000)
_SPEECH_LEVELS = (-3.7, -3.0, -3.6, -4.7, -5.5, -6.7, -7.1, -7.6)
SPEECH_DEVIATION = 1.9
_NOISE = -0.2  # full-scale white noise's value in every band
_REFERENCE = Recipe(name="tacotron2")

# A log spectrum, less that mean, varies on three scales: (width in Hz, variance) of harmonics, formants and tilt.
_SCALES = ((30, 0.5), (300, 0.5), (2500, 1.0))
_LOUDNESS = 1e3  # the variance of its level, so large that a change of gain passes straight through
_MISFIT = 0.002  # the variance by which a band's logarithm is not the mean of its frequencies' logarithms
_PEAKINESS = 0.1  # ln of a band's root mean square over its mean magnitude
_EMPHASISED_PEAK = 0.55  # of speech, over its peak before. It varies, and erring low errs away from clipping.
_CREST = 4.1  # ln of a clip's greatest band over the greatest of the bands' means
# Hz, below which a guess would follow the voice's loudness and be heard as rumble; and the ln by which it is lowered.
# A low voice leaks into the band below it, so matching could reach a much deeper cut only by turning the voice down.
_LOWEST_VOICE, _NO_RUMBLE = 80, 2.2
_CUT_FADES = (0.875, 1.25)  # between these multiples of the source's edge, since its lowest filter rises slowly
POOLED, _SHORTEST_FFT = 8, 256  # bands; and samples, below which the bands cannot tell a power
_POOLING = np.full(POOLED, 1 / POOLED, np.float32)
_MOST_FREQUENCIES = 1025  # of a covariance, whose size is their square


@functools.lru_cache(maxsize=32)
def band_map(source: Recipe, target: Recipe) -> tuple[np.ndarray | None, np.ndarray]:
    """`weights` [source bins, target bins] and `offsets`, such that target logs = source logs @ weights + offsets.

    It is the best linear estimate if log spectra are a Gaussian process over frequency. That interpolates where the
    bands overlap, and leans on typical speech where the source has none. `weights` is None if the bands are the same.
    """
    if _bands(source) == _bands(target):
        return None, typical_logs(target) - typical_logs(source)
    covariance = _covariance(source, source) + _MISFIT * np.eye(source.bins)
    weights = np.linalg.solve(covariance, _covariance(source, target)) * target.power / source.power
    offsets = typical_logs(target) - typical_logs(source) @ weights
    if target.fmin < (edge := min(source.fmin, _LOWEST_VOICE)):
        cuts = np.interp(_frequencies(target) / edge, _CUT_FADES, (_NO_RUMBLE, 0))
        offsets -= target.power * _shares(target)[0] @ cuts
    return weights, offsets


@functools.lru_cache(maxsize=32)
def typical_logs(recipe: Recipe) -> np.ndarray:
    """[bins]: the mean over speech of each band's natural logarithm."""
    hertz, (shares, areas), taps = _frequencies(recipe), _shares(recipe), prefilter(recipe)
    response = np.abs(np.polyval(taps, np.exp(2j * np.pi * hertz / recipe.sample_rate)))
    magnitudes = np.interp(hertz, _SPEECH_HERTZ, _SPEECH_LEVELS) + np.log(response + 1e-3)
    magnitudes += _gain(recipe) - _REFERENCE_GAIN
    logs = recipe.power * shares @ magnitudes + np.log(areas)
    return logs - logs.max() - recipe.power * _CREST if recipe.relative else logs


@functools.lru_cache(maxsize=32)
def level(recipe: Recipe) -> float:
    """The natural logarithm of a middle band, for a sound whose bands in `tacotron2` are 1."""
    if recipe.relative:
        return float(typical_logs(recipe).mean() - recipe.power * typical_logs(_REFERENCE).mean())
    return recipe.power * (_gain(recipe) - _REFERENCE_GAIN) + float(np.log(_shares(recipe)[1]).mean())


def least_power(mel: np.ndarray, recipe: Recipe) -> np.ndarray:
    """[frames]: about the least that audio with this mel can have. A full-scale square wave has 1."""
    offsets = _power_offsets(recipe)
    logs = to_log(pooled_bands(mel, len(offsets)), recipe) * (2 / recipe.power) + offsets[:, None]
    return np.exp(np.minimum(logs, 60)).sum(0)


def pooled_bands(mel: np.ndarray, groups: int) -> np.ndarray:
    """[groups, frames]: the means of neighbouring bands, in which a stray value counts for little."""
    # This is a small product for each group, which BLAS does on this thread.
    return _POOLING @ mel.T[: groups * POOLED].reshape(groups, POOLED, len(mel))


@functools.lru_cache(maxsize=32)
def harmless_bands(recipe: Recipe, power: float) -> np.ndarray:
    """[groups]: a frame whose `pooled_bands` are all within these has no more than this `least_power`."""
    offsets = _power_offsets(recipe)
    return from_log((np.log(power / max(len(offsets), 1)) - offsets) * recipe.power / 2, recipe).astype(np.float32)


@functools.lru_cache(maxsize=32)
def _power_offsets(recipe: Recipe) -> np.ndarray:
    edges, count = band_edges(recipe), recipe.bins // POOLED * (recipe.n_fft >= _SHORTEST_FFT)
    full_scale = typical_logs(recipe) / recipe.power - np.interp(edges[1:-1], _SPEECH_HERTZ, _SPEECH_LEVELS) + _NOISE
    widths = (edges[2:] - edges[:-2]) / _REFERENCE.sample_rate
    widths, full_scale = (values[: count * POOLED].reshape(count, POOLED) for values in (widths, full_scale))
    return (np.log(widths.sum(1)) - 2 * full_scale.mean(1)).astype(np.float32)


def peak_gain(recipe: Recipe) -> float:
    """What scaling to the peak typically multiplies audio by, beyond bringing the audio itself to that peak."""
    return 1 / _EMPHASISED_PEAK if recipe.emphasis and recipe.peak and not recipe.peak_first else 1.0


def _gain(recipe: Recipe) -> float:
    """ln of what the recipe multiplies a spectrum's magnitudes by, at all frequencies alike."""
    gain = 0.5 * np.log(np.square(window(recipe)).sum() * recipe.sample_rate + 1e-9)
    return float(gain + np.log(peak_gain(recipe)) + _PEAKINESS * (recipe.power == 2))


def _bands(recipe: Recipe) -> tuple[object, ...]:
    filters = recipe.bins, recipe.fmin, recipe.fmax, recipe.filters, recipe.filter_rate
    return recipe.sample_rate, recipe.n_fft, recipe.power, filters


def _frequencies(recipe: Recipe) -> np.ndarray:
    return np.fft.rfftfreq(recipe.n_fft, 1 / recipe.sample_rate)


def _shares(recipe: Recipe) -> tuple[np.ndarray, np.ndarray]:
    """The filters scaled to sum to 1, and their sums. A filter too narrow to catch a frequency stays 0."""
    filters = filterbank(recipe).astype(np.float64)
    areas = np.where(filters.any(1), filters.sum(1), 1)
    return filters / areas[:, None], areas


def _pooled(recipe: Recipe) -> tuple[np.ndarray, np.ndarray]:
    """The frequencies and the filters' shares of them, with neighbours joined if the FFT is long."""
    hertz = _frequencies(recipe)
    starts = np.arange(0, len(hertz), -(-len(hertz) // _MOST_FREQUENCIES))
    sizes = np.diff(starts, append=len(hertz))
    return np.add.reduceat(hertz, starts) / sizes, np.add.reduceat(_shares(recipe)[0], starts, 1)


def _covariance(first: Recipe, second: Recipe) -> np.ndarray:
    (first_hertz, first_shares), (second_hertz, second_shares) = _pooled(first), _pooled(second)
    distance = np.subtract.outer(first_hertz, second_hertz)
    kernel = _LOUDNESS + sum(variance * np.exp(-0.5 * (distance / width) ** 2) for width, variance in _SCALES)
    return first_shares @ kernel @ second_shares.T


_REFERENCE_GAIN = _gain(_REFERENCE) + float(np.log(_REFERENCE.n_fft / _REFERENCE.sample_rate))
