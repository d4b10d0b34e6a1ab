"""A model's recipe in PyTorch, on segments, which bring their own context in place of padding."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from vocoder.backend.frames import Framing
from vocoder.mel.analysis import band_edges, filterbank, first_centre, prefilter, recipe_of, window
from vocoder.mel.bands import level, peak_gain
from vocoder.model import Model, Recipe

# A frame counts as voiced when its high bands are weaker than its low bands by more than VOICED_DB.
LOW_HZ, HIGH_HZ = 1000, 5500
VOICED_DB, VOICED_WIDTH_DB = 20, 2.5
BACKGROUND = 1e-4  # power added to the low bands, so that quiet background counts as voiced


def delay(model: Model) -> int:
    """Samples by which the model's audio trails the recording, once that has passed any high-pass."""
    recipe = recipe_of(model)
    return round(recipe.n_fft / 2 - _lead(model) - first_centre(replace(recipe, highpass=0)))


def _lead(model: Model) -> int:
    """Samples by which a frame's FFT begins before the samples that it conditions."""
    framing = Framing.of(model)
    return (recipe_of(model).n_fft - framing.length) // 2 - framing.start


class Analyser:
    def __init__(self, model: Model, device: torch.device) -> None:
        recipe = self._recipe = recipe_of(model)

        def on_device(values: np.ndarray) -> Tensor:
            return torch.tensor(values, dtype=torch.float32, device=device)

        self._highpass = on_device(prefilter(replace(recipe, emphasis=0)))
        self.settling = len(self._highpass) - 1  # samples that `filtered` consumes
        self.lead = _lead(model) + 1  # pre-emphasis needs one more
        self._window, self._bank = on_device(window(recipe) * peak_gain(recipe)), on_device(filterbank(recipe))
        self._stats = on_device(model.stats) if recipe.standardised and model.stats is not None else None
        centres = band_edges(recipe)[1:-1]
        self._to_tacotron2 = on_device(1 / response(replace(recipe, relative=False)))  # which the thresholds are for
        low, high = centres < LOW_HZ, centres >= min(centres.max(), HIGH_HZ)
        self._low, self._high = (on_device(band / max(band.sum(), 1)) for band in (low, high))

    def filtered(self, audio: Tensor) -> Tensor:
        """Through the recipe's high-pass. By FFT, since a GPU's convolutions keep only ten bits."""
        if not self.settling:
            return audio
        spectrum = torch.fft.rfft(audio) * torch.fft.rfft(self._highpass, audio.shape[1])
        return torch.fft.irfft(spectrum, audio.shape[1])[:, self.settling :]

    def bands(self, audio: Tensor) -> Tensor:
        """[N, 1 + samples] to the filters' [N, frames, bins] outputs."""
        recipe = self._recipe
        audio = audio[:, 1:] - recipe.emphasis * audio[:, :-1]
        spectrum = torch.stft(audio, recipe.n_fft, recipe.hop, window=self._window, center=False, return_complex=True)
        return (spectrum.abs().square() + recipe.epsilon).pow(recipe.power / 2).mT @ self._bank.T

    def mel(self, bands: Tensor, greatest: Tensor) -> Tensor:
        """`greatest`, [N, 1, 1], is the greatest band of each segment's whole recording."""
        recipe = self._recipe
        mel, top = self._scaled(bands), self._scaled(greatest)
        if recipe.depth:
            mel = mel.maximum(top - recipe.depth)
        if recipe.relative:
            mel = mel - top + recipe.offset
        if (recipe.low, recipe.high) != (None, None):
            mel = mel.clamp(recipe.low, recipe.high)
        return mel if self._stats is None else (mel - self._stats[0]) / self._stats[1]

    def flat(self, decibels: Tensor) -> Tensor:
        """The bands of a sound whose bands in `tacotron2` are all at this level."""
        return 10 ** (decibels * self._recipe.power / 20) / self._to_tacotron2

    def voicing(self, bands: Tensor) -> Tensor:
        """[N, frames]: near 1 in voiced speech and quiet background, near 0 in fricatives and bursts."""
        power = (bands * self._to_tacotron2).pow(2 / self._recipe.power)
        tilt = 10 * torch.log10((power @ self._low + BACKGROUND) / (power @ self._high + 1e-12))
        return torch.sigmoid((tilt - VOICED_DB) / VOICED_WIDTH_DB)

    def _scaled(self, bands: Tensor) -> Tensor:
        recipe = self._recipe
        plain = (bands + recipe.addend).clamp(min=recipe.floor).log() if recipe.logarithm else bands
        return recipe.scale * plain + recipe.offset


def response(recipe: Recipe) -> np.ndarray:
    """Each band's value for a sound whose bands in `tacotron2` are 1."""
    centres = band_edges(recipe)[1:-1]
    emphasis = np.abs(1 - recipe.emphasis * np.exp(2j * np.pi * centres / recipe.sample_rate)) ** recipe.power
    areas = filterbank(recipe).sum(1)
    logs = np.log(np.where(areas, areas, 1))
    return np.asarray(emphasis * np.exp(level(recipe) + logs - logs.mean()))
