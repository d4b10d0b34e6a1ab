"""Draws training segments from the corpus, varies them and analyses them, all on the training device."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from vocoder.errors import require
from vocoder.mel.analysis import band_edges, filterbank, first_centre, window
from vocoder.model import Model
from vocoder.train.corpus import Corpus

# Shares of the segments.
QUIET = 0.05
SILENT = 0.01
BLURRED = 0.1

GAIN_DB, QUIET_GAIN_DB = (-11, 3), (-30, -11)
MOST_BLUR = 0.3  # the weight of each neighbouring frame and bin

# A frame counts as voiced when its high bands are weaker than its low bands by more than VOICED_DB.
LOW_HZ, HIGH_HZ = 1000, 5500
VOICED_DB, VOICED_WIDTH_DB = 20, 2.5
BACKGROUND = 1e-4  # power added to the low bands, so that quiet background counts as voiced


class Batch(NamedTuple):
    mel: Tensor  # [B, lookbehind + frames + lookahead, bins]
    classes: Tensor  # [B, E + T]: those that precede the segment, then its own
    temperature: Tensor  # [B, T] at which the voice should in effect be sampled
    narrow: Tensor  # [B] how much of the top of the band the audio lacks, from 0 to 1


class Analyser:
    """The model's recipe on segments, which bring their own context in place of padding."""

    def __init__(self, model: Model, device: torch.device) -> None:
        assert model.recipe is not None
        recipe = self._recipe = model.recipe
        self.lead = int(recipe.n_fft / 2 - first_centre(recipe))  # samples of a window before its frame's first
        self._window = torch.tensor(window(recipe), dtype=torch.float32, device=device)
        self._bank = torch.tensor(filterbank(recipe), dtype=torch.float32, device=device)
        self._stats = torch.tensor(model.stats, dtype=torch.float32, device=device) if recipe.standardised else None
        areas = self._bank.sum(1).clamp(min=1e-12)
        # Unnormalised filters are brought to the area of Slaney's, for which the thresholds were chosen.
        self._to_slaney = recipe.n_fft / recipe.sample_rate / areas if recipe.filters == "htk" else 1.0
        centres = torch.tensor(band_edges(recipe)[1:-1], dtype=torch.float32, device=device)
        low, high = centres < LOW_HZ, centres >= centres.max().clamp(max=HIGH_HZ)
        self._low, self._high = (band / band.sum().clamp(min=1) for band in (low, high))

    def bands(self, audio: Tensor) -> Tensor:
        """[B, samples] to the filters' [B, frames, bins] outputs."""
        recipe = self._recipe
        spectrum = torch.stft(audio, recipe.n_fft, recipe.hop, window=self._window, center=False, return_complex=True)
        return (spectrum.abs().square() + recipe.epsilon).pow(recipe.power / 2).mT @ self._bank.T

    def mel(self, bands: Tensor) -> Tensor:
        recipe = self._recipe
        mel = recipe.scale * bands.clamp(min=recipe.floor).log() + recipe.offset
        if (recipe.low, recipe.high) != (None, None):
            mel = mel.clamp(recipe.low, recipe.high)
        return mel if self._stats is None else (mel - self._stats[0]) / self._stats[1]

    def voicing(self, bands: Tensor) -> Tensor:
        """[B, frames]: near 1 in voiced speech and quiet background, near 0 in fricatives and bursts."""
        power = (bands * self._to_slaney).pow(2 / self._recipe.power)
        tilt = 10 * torch.log10((power @ self._low + BACKGROUND) / (power @ self._high + 1e-12))
        return torch.sigmoid((tilt - VOICED_DB) / VOICED_WIDTH_DB)


class Batches:
    def __init__(self, model: Model, corpus: Corpus, *, size: int, frames: int, cooling: float) -> None:
        assert model.recipe is not None and model.decoder.table is not None
        self._model, self._corpus, self._device = model, corpus, corpus.audio.device
        self._size, self._frames, self._cooling = size, frames, cooling
        self._analyser = Analyser(model, self._device)
        self._first = self._analyser.lead + model.lookbehind * model.hop  # where a segment's own samples begin
        self._span = (model.lookbehind + frames + model.lookahead - 1) * model.hop + model.recipe.n_fft
        require(len(corpus.audio) > self._span, f"{corpus.seconds:.2f} s of audio is too little to train on")
        table = torch.tensor(model.decoder.table, dtype=torch.float32, device=self._device)
        self._boundaries = (table[1:] + table[:-1]) / 2
        self.generator = torch.Generator(self._device)

    def draw(self, count: int) -> list[Batch]:
        """Many batches cost a GPU little more than one."""
        model, corpus, segments = self._model, self._corpus, count * self._size
        starts = torch.randint(
            len(corpus.audio) - self._span, (segments,), generator=self.generator, device=self._device
        )
        offsets = torch.arange(self._span, device=self._device)
        audio = self._silence(self._amplify(corpus.audio[starts[:, None] + offsets]))
        bands = self._analyser.bands(audio)
        signal = audio[:, self._first - model.network.shape.E - 1 : self._first + self._frames * model.hop]
        signal = (signal[:, 1:] - model.decoder.emphasis * signal[:, :-1]) / model.decoder.gain
        whole = Batch(
            mel=self._blur(self._analyser.mel(bands)),
            classes=torch.bucketize(signal, self._boundaries),
            temperature=1 - self._cooling * self._at_samples(self._analyser.voicing(bands)),
            narrow=corpus.narrow[torch.bucketize(starts + self._span // 2, corpus.ends, right=True)],
        )
        return [Batch(*parts) for parts in zip(*(part.contiguous().split(self._size) for part in whole), strict=True)]

    def _uniform(self, segments: Tensor, low: float = 0.0, high: float = 1.0) -> Tensor:
        """One number for each segment, shaped to broadcast over it."""
        shape = (len(segments),) + (1,) * (segments.ndim - 1)
        return low + (high - low) * torch.rand(shape, generator=self.generator, device=self._device)

    def _amplify(self, audio: Tensor) -> Tensor:
        quiet = self._uniform(audio) < QUIET
        decibels = torch.where(quiet, self._uniform(audio, *QUIET_GAIN_DB), self._uniform(audio, *GAIN_DB))
        audio = audio * 10 ** (decibels / 20)
        return audio / audio.abs().amax(1, keepdim=True).clamp(min=1)

    def _silence(self, audio: Tensor) -> Tensor:
        """Recordings hold no exact zeros, but padded mels do.

        Only whole segments: a gap within one would teach that silence precedes a sharp onset, which is then swallowed.
        """
        return audio.masked_fill(self._uniform(audio) < SILENT, 0)

    def _blur(self, mel: Tensor) -> Tensor:
        """Acoustic models predict smoother mels than recordings give."""
        chosen = self._uniform(mel) < BLURRED
        for _ in ("bins", "frames"):
            padded = functional.pad(mel, (1, 1), "replicate")
            weight = self._uniform(mel, 0, MOST_BLUR) * chosen
            mel = (mel + weight * (padded[..., :-2] + padded[..., 2:] - 2 * mel)).mT
        return mel

    def _at_samples(self, values: Tensor) -> Tensor:
        """From one value for each frame and its context to one for each sample."""
        first, hop = self._model.lookbehind, self._model.hop
        ends = torch.cat([values, values[:, -1:]], 1)[:, first : first + self._frames + 1, None]
        return torch.lerp(ends[:, :-1], ends[:, 1:], torch.arange(hop, device=self._device) / hop).flatten(1)
