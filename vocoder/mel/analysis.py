"""From audio to a mel, under any recipe."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from vocoder.audio import as_mono, resample
from vocoder.errors import InputError, require
from vocoder.mel.scales import from_log, from_whole_log
from vocoder.model import Model
from vocoder.model.recipe import Recipe

HIGHPASS_TAPS = 255
_BLOCK = 1 << 18  # samples of frames transformed at once


def mel_for(model: Model, audio: Any, sample_rate: int) -> np.ndarray:
    """[bins, frames], as the model's callers pass it."""
    return make_mel(audio, sample_rate, recipe_of(model), own_stats(model))


def own_stats(model: Model) -> np.ndarray | None:
    """What the model's callers standardise with, if they do."""
    if not recipe_of(model).standardised:
        return None
    require(
        model.stats is not None,
        "this model takes standardised mels, but its file has no statistics; convert it again with --stats",
    )
    return model.stats


def recipe_of(model: Model) -> Recipe:
    if model.recipe is None:
        takes = "features made elsewhere" if model.conditioner else "cond_input"
        raise InputError(f"this model has no mel recipe: it takes {takes}")
    return model.recipe


def make_mel(audio: Any, sample_rate: int, recipe: Recipe, stats: np.ndarray | None) -> np.ndarray:
    """[bins, frames], standardised if there are `stats`."""
    mel = analyse(audio, sample_rate, recipe)
    if stats is not None:
        mel -= stats[0]
        mel /= stats[1]
    return np.ascontiguousarray(mel.T)


def analyse(audio: Any, sample_rate: int, recipe: Recipe) -> np.ndarray:
    """[frames, bins] float32, not standardised."""
    frames = framed(resample(as_mono(audio), sample_rate, recipe.sample_rate), recipe)
    taper, filters = window(recipe), filterbank(recipe).T.astype(np.float64)
    mel, count = np.empty((len(frames), recipe.bins), np.float32), _BLOCK // recipe.n_fft
    whole = recipe.relative or recipe.depth
    for start in range(0, len(frames), count):
        bands = spectra(frames[start : start + count] * taper, recipe) @ filters
        logs = np.log(np.maximum(bands, 1e-300))
        mel[start : start + count] = logs if whole else from_log(logs, recipe)
    return from_whole_log(mel, recipe) if whole and len(mel) else mel


def framed(audio: np.ndarray, recipe: Recipe) -> np.ndarray:
    """[frames, n_fft]: a view of audio at the recipe's rate, once it is filtered, scaled and padded."""
    signal = _pad(_prepare(audio, recipe), recipe)
    if len(signal) < recipe.n_fft:
        return np.empty((0, recipe.n_fft))
    return sliding_window_view(signal, recipe.n_fft)[:: recipe.hop]


def spectra(tapered: np.ndarray, recipe: Recipe) -> np.ndarray:
    """[frames, n_fft // 2 + 1]: what the filters are applied to."""
    spectrum = np.fft.rfft(tapered)
    energy = spectrum.real**2 + spectrum.imag**2 + recipe.epsilon
    return energy if recipe.power == 2 else np.sqrt(energy)


def window(recipe: Recipe) -> np.ndarray:
    """[n_fft], centred."""
    length = recipe.window_length
    if recipe.window == "lws":
        taper = np.sin(np.pi * (np.arange(length) + 0.5) / length) * np.sqrt(2 * recipe.hop / length)
    else:
        taper = np.sin(np.pi * np.arange(length) / length) ** 2
        taper = 0.08 + 0.92 * taper if recipe.window == "hamming" else taper
    before = (recipe.n_fft - length) // 2
    return np.pad(taper, (before, recipe.n_fft - length - before))


def band_edges(recipe: Recipe) -> np.ndarray:
    """[bins + 2] Hz. Band `b` rises from edge `b`, peaks at the next and ends at the one after."""
    stretch = _stretch(recipe)
    return stretch * spaced(recipe.fmin / stretch, recipe.fmax / stretch, recipe.bins + 2, recipe.filters)


def spaced(low: Any, high: Any, count: int, filters: str) -> np.ndarray:
    """[count, ...] Hz from `low` to `high`, in equal steps of the filters' scale."""
    if filters.startswith("htk"):
        return 700 * np.expm1(np.linspace(np.log1p(low / 700), np.log1p(high / 700), count))
    # Slaney's scale has 15 equal steps to 1 kHz, then 27 for each factor of 6.4.
    growth = np.log(6.4) / 27
    low, high = (np.minimum(end, 1000) * 0.015 + np.log(np.maximum(end, 1000) / 1000) / growth for end in (low, high))
    mels = np.linspace(low, high, count)
    return np.where(mels < 15, mels / 0.015, 1000 * np.exp((mels - 15) * growth))


def filterbank(recipe: Recipe) -> np.ndarray:
    """[bins, n_fft // 2 + 1] float32."""
    edges, hertz = band_edges(recipe), np.fft.rfftfreq(recipe.n_fft, 1 / recipe.sample_rate)
    filters, firsts = np.zeros((recipe.bins, len(hertz))), np.searchsorted(hertz, edges)
    for band in range(recipe.bins):
        inside = slice(firsts[band], firsts[band + 2])
        filters[band, inside] = np.interp(hertz[inside], edges[band : band + 3], (0, 1, 0))
    if recipe.filters in ("slaney", "htk-normalised"):
        filters *= 2 * _stretch(recipe) / (edges[2:] - edges[:-2])[:, None]
    return filters.astype(np.float32)


def prefilter(recipe: Recipe) -> np.ndarray:
    """The taps of the causal filter that audio passes through first: a high-pass, pre-emphasis, both or neither."""
    taps = np.array([1, -recipe.emphasis] if recipe.emphasis else [1.0])
    if recipe.highpass:
        time, cutoff = np.arange(HIGHPASS_TAPS) - HIGHPASS_TAPS // 2, recipe.highpass / (recipe.sample_rate // 2)
        highpass = (np.sinc(time) - cutoff * np.sinc(cutoff * time)) * np.hamming(HIGHPASS_TAPS)
        taps = np.convolve(taps, highpass / (highpass @ np.cos(np.pi * time)))
    return taps


def first_centre(recipe: Recipe) -> float:
    """The time in the audio, in samples, on which the first frame is centred."""
    return recipe.n_fft / 2 - _margin(recipe) - (HIGHPASS_TAPS // 2 if recipe.highpass else 0)


def _stretch(recipe: Recipe) -> float:
    """True Hz for each Hz that the filters' maker reckoned with."""
    return recipe.sample_rate / (recipe.filter_rate or recipe.sample_rate)


def _prepare(audio: np.ndarray, recipe: Recipe) -> np.ndarray:
    filtered = audio
    if len(audio) and len(taps := prefilter(recipe)) > 1:
        filtered = np.convolve(audio, taps)[: len(audio)]
    if recipe.peak and (peak := float(np.abs(audio if recipe.peak_first else filtered).max(initial=0))) > 1e-20:
        return filtered * (recipe.peak / peak)
    return filtered


def _margin(recipe: Recipe) -> int:
    overlap = max(recipe.n_fft - recipe.hop, 0)
    return {"hifigan": overlap // 2, "lws": overlap, "none": 0}.get(recipe.padding, recipe.n_fft // 2)


def _pad(audio: np.ndarray, recipe: Recipe) -> np.ndarray:
    margin = _margin(recipe)
    if not len(audio):
        return audio
    if recipe.padding == "lws":
        return np.pad(audio, (margin, margin + -len(audio) % recipe.hop))
    return np.pad(audio, margin) if recipe.padding == "centre-zeros" else np.pad(audio, margin, "reflect")
