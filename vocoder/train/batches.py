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
from vocoder.train.encoder import Encoder

# Shares of the segments.
SILENT = 0.01
BLURRED = 0.1

GAIN_DB = (-11, 3)
MOST_BLUR = 0.3  # the weight of each neighbouring frame and bin


class Scale(NamedTuple):
    """What suits samples that are relative to an envelope, or those that are not."""

    quiet: float  # the share of the segments that are quieter than GAIN_DB
    quietest_db: float
    dither: float  # the deviation of the noise in scalar samples. Without it, a likelihood would have no bound
    in_silence: float  # the same in a silent segment


# An envelope silences a mel at its floor, whatever the samples. Noise there keeps the network ready for an onset.
RELATIVE = Scale(quiet=0.25, quietest_db=-46, dither=0.01, in_silence=1.0)
FIXED = Scale(quiet=0.05, quietest_db=-30, dither=2e-5, in_silence=2e-5)


class Batch(NamedTuple):
    mel: Tensor  # [N, lookbehind + frames + lookahead, bins]
    samples: Tensor  # [N, E + frames * hop]: those that precede the segment, then its own
    temperature: Tensor  # [N, steps] at which the voice should in effect be sampled
    narrow: Tensor  # [N] how much of the top of the band the audio lacks, from 0 to 1


class Batches:
    """`varied` segments have other gains and some blur, unless their mels are given, and a few are silent."""

    def __init__(self, model: Model, corpus: Corpus, *, size: int, frames: int, cooling: float, varied: bool) -> None:
        self._model, self._recipe, self._corpus, self._device = model, recipe_of(model), corpus, corpus.audio.device
        self._size, self._frames, self._cooling, self._varied = size, frames, cooling, varied
        self._analyser, self._encoder = Analyser(model, self._device), Encoder(model, frames, self._device)
        self._scale = FIXED if model.envelope is None else RELATIVE
        # In samples from a segment's first: those that are analysed, and those that are drawn.
        hop, first = model.hop, -model.lookbehind * model.hop - self._analyser.lead
        self._analysed = first, first + 1 + (model.lookbehind + frames + model.lookahead - 1) * hop + self._recipe.n_fft
        self._before = self._analyser.settling - min(first, self._encoder.span[0], -model.lookbehind * hop)
        self._after = max(self._analysed[1], self._encoder.span[1], (frames + model.lookahead) * hop)
        self._starts = -(-self._before // hop) * hop, len(corpus.audio) - self._after + 1
        require(self._starts[0] < self._starts[1], f"{corpus.seconds:.2f} s of audio is too little; lower --frames")
        self._generator = torch.Generator(self._device)

    def draw(self, count: int, seed: int) -> list[Batch]:
        """Many batches cost a GPU little more than one."""
        model, corpus, analyser, device = self._model, self._corpus, self._analyser, self._device
        self._generator.manual_seed(seed)
        starts = torch.randint(*self._starts, (count * self._size, 1), generator=self._generator, device=device)
        given = starts + self._after <= len(corpus.mel) * model.hop
        starts -= given * (starts % model.hop)  # a given mel has frames only at these places
        copies = torch.bucketize(starts[:, 0] + self._frames * model.hop // 2, corpus.ends, right=True)
        audio = corpus.audio[starts + torch.arange(-self._before, self._after, device=device)]
        gain, silent = self._gain(audio).masked_fill(given, 1), self._silent(audio)
        audio = analyser.filtered(audio * gain).masked_fill(silent, 0)
        first = self._before - analyser.settling
        spans = self._analysed, self._encoder.span
        analysed, coded = (audio[:, first + start : first + stop] for start, stop in spans)
        bands = analyser.bands(analysed)
        mel = analyser.mel(bands, (corpus.greatest[copies, None] * gain**self._recipe.power)[:, :, None])
        mel = self._blur(mel) if self._varied else mel
        replaced = (given & ~silent)[:, 0]
        frames = torch.arange(-model.lookbehind, self._frames + model.lookahead, device=device)
        mel[replaced] = corpus.mel[starts[replaced] // model.hop + frames]
        whole = Batch(
            mel=mel,
            samples=self._dithered(self._encoder.samples(coded, mel), silent),
            temperature=1 - self._cooling * self._at_steps(analyser.voicing(bands)),
            narrow=corpus.narrow[copies],
        )
        return [Batch(*parts) for parts in zip(*(part.contiguous().split(self._size) for part in whole), strict=True)]

    def _dithered(self, samples: Tensor, silent: Tensor) -> Tensor:
        if not samples.is_floating_point():
            return samples
        noise = torch.randn(samples.shape, generator=self._generator, device=self._device)
        sampler, deviation = (
            self._model.network.sampler,
            torch.where(silent, self._scale.in_silence, self._scale.dither),
        )
        return (samples + deviation * noise).clamp(sampler.low, sampler.high)

    def _uniform(self, segments: Tensor, low: float = 0.0, high: float = 1.0) -> Tensor:
        """One number for each segment, shaped to broadcast over it."""
        shape = (len(segments),) + (1,) * (segments.ndim - 1)
        return low + (high - low) * torch.rand(shape, generator=self._generator, device=self._device)

    def _gain(self, audio: Tensor) -> Tensor:
        """[N, 1]. A relative mel would not show it."""
        if not self._varied or self._recipe.relative:
            return torch.ones_like(audio[:, :1])
        quiet, low_gain = self._uniform(audio) < self._scale.quiet, (self._scale.quietest_db, GAIN_DB[0])
        decibels = torch.where(quiet, self._uniform(audio, *low_gain), self._uniform(audio, *GAIN_DB))
        return (10 ** (decibels / 20)).minimum(1 / audio.abs().amax(1, keepdim=True))

    def _silent(self, audio: Tensor) -> Tensor:
        """[N, 1]. Recordings hold no exact zeros, but padded mels do.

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

    def _at_steps(self, values: Tensor) -> Tensor:
        """From one value for each frame and its context to one for each step."""
        first, steps = self._model.lookbehind, self._model.steps_a_frame
        ends = torch.cat([values, values[:, -1:]], 1)[:, first : first + self._frames + 1, None]
        return torch.lerp(ends[:, :-1], ends[:, 1:], torch.arange(steps, device=self._device) / steps).flatten(1)
