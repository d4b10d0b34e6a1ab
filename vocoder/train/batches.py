"""Draws training segments from the corpus, varies them and analyses them, all on the training device."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from vocoder.errors import require
from vocoder.mel.analysis import recipe_of
from vocoder.model import Model
from vocoder.train.analyser import Analyser
from vocoder.train.corpus import Corpus

# Shares of the segments.
QUIET = 0.05
SILENT = 0.01
BLURRED = 0.1

GAIN_DB, QUIET_GAIN_DB = (-11, 3), (-30, -11)
MOST_BLUR = 0.3  # the weight of each neighbouring frame and bin


class Batch(NamedTuple):
    mel: Tensor  # [B, lookbehind + frames + lookahead, bins]
    classes: Tensor  # [B, E + T]: those that precede the segment, then its own
    temperature: Tensor  # [B, T] at which the voice should in effect be sampled
    narrow: Tensor  # [B] how much of the top of the band the audio lacks, from 0 to 1


class Batches:
    """`varied` segments have other gains and some blur, unless their mels are given, and a few are silent."""

    def __init__(self, model: Model, corpus: Corpus, *, size: int, frames: int, cooling: float, varied: bool) -> None:
        assert model.decoder.table is not None
        self._model, self._recipe, self._corpus, self._device = model, recipe_of(model), corpus, corpus.audio.device
        self._size, self._frames, self._cooling, self._varied = size, frames, cooling, varied
        self._analyser = Analyser(model, self._device)
        # In samples from a segment's first: those that are analysed, those that become classes, and those drawn.
        hop, first = model.hop, -model.lookbehind * model.hop - self._analyser.lead
        self._analysed = first, first + 1 + (model.lookbehind + frames + model.lookahead - 1) * hop + self._recipe.n_fft
        self._coded = -model.network.shape.E - 1, frames * hop
        self._before = self._analyser.settling - min(self._analysed[0], self._coded[0])
        self._after = max(self._analysed[1], (frames + model.lookahead) * hop)
        self._step = 1 if corpus.mel is None else hop  # a given mel has frames only at these places
        self._places = -(-self._before // self._step), (len(corpus.audio) - self._after) // self._step + 1
        require(self._places[0] < self._places[1], f"{corpus.seconds:.2f} s of audio is too little; lower --frames")
        table = torch.tensor(model.decoder.table, dtype=torch.float32, device=self._device)
        self._boundaries = (table[1:] + table[:-1]) / 2
        self._generator = torch.Generator(self._device)

    def draw(self, count: int, seed: int) -> list[Batch]:
        """Many batches cost a GPU little more than one."""
        model, corpus, analyser, device = self._model, self._corpus, self._analyser, self._device
        self._generator.manual_seed(seed)
        places = torch.randint(*self._places, (count * self._size, 1), generator=self._generator, device=device)
        starts = places * self._step
        copies = torch.bucketize(starts[:, 0] + self._frames * model.hop // 2, corpus.ends, right=True)
        audio = corpus.audio[starts + torch.arange(-self._before, self._after, device=device)]
        gain, silent = self._gain(audio), self._silent(audio)
        audio = analyser.filtered(audio * gain).masked_fill(silent, 0)
        first = self._before - analyser.settling
        analysed, coded = (audio[:, first + start : first + stop] for start, stop in (self._analysed, self._coded))
        bands = analyser.bands(analysed)
        mel = analyser.mel(bands, (corpus.greatest[copies, None] * gain**self._recipe.power)[:, :, None])
        if corpus.mel is not None:
            frames = places + torch.arange(-model.lookbehind, self._frames + model.lookahead, device=device)
            mel = torch.where(silent[:, :, None], mel, corpus.mel[frames])
        elif self._varied:
            mel = self._blur(mel)
        signal = (coded[:, 1:] - model.decoder.emphasis * coded[:, :-1]) / model.decoder.gain
        whole = Batch(
            mel=mel,
            classes=torch.bucketize(signal, self._boundaries),
            temperature=1 - self._cooling * self._at_samples(analyser.voicing(bands)),
            narrow=corpus.narrow[copies],
        )
        return [Batch(*parts) for parts in zip(*(part.contiguous().split(self._size) for part in whole), strict=True)]

    def _uniform(self, segments: Tensor, low: float = 0.0, high: float = 1.0) -> Tensor:
        """One number for each segment, shaped to broadcast over it."""
        shape = (len(segments),) + (1,) * (segments.ndim - 1)
        return low + (high - low) * torch.rand(shape, generator=self._generator, device=self._device)

    def _gain(self, audio: Tensor) -> Tensor:
        """[B, 1]. A given mel would not follow it, and a relative one would not show it."""
        if not self._varied or self._corpus.mel is not None or self._recipe.relative:
            return torch.ones_like(audio[:, :1])
        quiet = self._uniform(audio) < QUIET
        decibels = torch.where(quiet, self._uniform(audio, *QUIET_GAIN_DB), self._uniform(audio, *GAIN_DB))
        return (10 ** (decibels / 20)).minimum(1 / audio.abs().amax(1, keepdim=True))

    def _silent(self, audio: Tensor) -> Tensor:
        """[B, 1]. Recordings hold no exact zeros, but padded mels do.

        Only whole segments: a gap within one would teach that silence precedes a sharp onset, which is then swallowed.
        """
        return self._uniform(audio) < SILENT * self._varied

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
