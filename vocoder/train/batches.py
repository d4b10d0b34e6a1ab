"""Draws training segments from the corpus, varies them and analyses them, all on the training device."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from vocoder.backend.frames import Framing
from vocoder.errors import require
from vocoder.mel.analysis import recipe_of
from vocoder.model import Model
from vocoder.train.analyser import Analyser
from vocoder.train.bandwidth import guessed_bands
from vocoder.train.corpus import Corpus
from vocoder.train.encoder import Encoder

# Shares of the segments.
SILENT = 0.01
BLURRED = 0.1
PAUSED = 0.08  # for a voice with an envelope

GAIN_DB = (-11, 3)
PAUSE_FRAMES = (3, 24)
PAUSE_DB = (-110, -60)  # of its flat mel, in `tacotron2`, whose floor is -100
MOST_BLUR = 0.3  # the weight of each neighbouring frame and bin
# The weights of neighbouring bins, and of frames, in every mel that a voice with an envelope learns from. A network
# that runs free makes a smoother mel than it is given. One that learnt from softened mels makes up for that.
SOFTENING = (0.05, 0.09)
# The deviation of the gain at which the network hears its own past, in each band but the lowest. One that could trust
# its past for the level would wander from the mel's once it runs free.
MISHEARD_DB = 3.0
# The greatest deviation of the noise in which it hears its past. It then recovers better from its own errors.
MISHEARD_NOISE = 0.15
GUESS_TEMPERATURE = 0.7  # of a band above the mel's, whose energy a few bright recordings would otherwise set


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
    heard: Tensor  # the same, as the network is given them
    temperature: Tensor  # [N, steps, B] at which the voice should in effect be sampled
    narrow: Tensor  # [N] how much of the top of the band the audio lacks, from 0 to 1


class Batches:
    """`varied` segments have other gains and some blur, unless their mels are given, and a few have silence."""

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
        self._lowest = torch.arange(model.network.bands, device=self._device) == 0
        self._guessed = torch.tensor(guessed_bands(model), device=self._device)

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
        greatest = (corpus.greatest[copies, None] * gain**self._recipe.power)[:, :, None]
        own = analyser.mel(bands, greatest)
        mel = self._blur(own) if self._varied else own.clone()
        replaced = (given & ~silent)[:, 0]
        frames = torch.arange(-model.lookbehind, self._frames + model.lookahead, device=device)
        mel[replaced] = corpus.mel[starts[replaced] // model.hop + frames]
        # Matching would undo any attempt to make up for an inexact mel, so such a voice is not taught to.
        samples = self._dithered(self._encoder.samples(coded, own if model.match_mel else mel), silent)
        if model.envelope is not None:
            mel = _smoothed(mel, *SOFTENING)
            if self._varied:
                mel, samples = self._with_pauses(mel, samples, greatest)
        whole = Batch(
            mel=mel,
            samples=samples,
            heard=self._misheard(samples),
            temperature=self._temperature(self._at_steps(analyser.voicing(bands))),
            narrow=corpus.narrow[copies],
        )
        return [Batch(*parts) for parts in zip(*(part.contiguous().split(self._size) for part in whole), strict=True)]

    def _dithered(self, samples: Tensor, silent: Tensor) -> Tensor:
        if not samples.is_floating_point():
            return samples
        sampler = self._model.network.sampler
        deviation = torch.where(silent, self._scale.in_silence, self._scale.dither)
        return (samples + deviation * self._normal(samples.shape)).clamp(sampler.low, sampler.high)

    def _with_pauses(self, mel: Tensor, samples: Tensor, greatest: Tensor) -> tuple[Tensor, Tensor]:
        """Pipelines splice silence into mels. No sound begins so sharply, so an untaught voice would begin late."""
        model, device = self._model, self._device
        chosen, length = self._uniform(samples) < PAUSED, self._uniform(samples, *PAUSE_FRAMES)
        frames = torch.arange(mel.shape[1], device=device)
        paused = chosen & ((frames / length + self._uniform(samples, 0, 2)) % 2 < 1)
        times = torch.arange(samples.shape[1], device=device) - model.network.shape.E - Framing.of(model).centre
        nearest = ((times / model.hop).round().long() + model.lookbehind).clamp(0, len(frames) - 1)
        hush = self._analyser.mel(self._analyser.flat(self._uniform(mel, *PAUSE_DB)), greatest)
        noise = self._normal(samples.shape)
        return torch.where(paused[..., None], hush, mel), torch.where(paused[:, nearest], noise, samples)

    def _misheard(self, samples: Tensor) -> Tensor:
        bands = self._model.network.bands
        if bands == 1 or not self._varied:
            return samples
        decibels = MISHEARD_DB * self._normal((len(samples), 1, bands)) * ~self._lowest
        heard = (samples.unflatten(1, (-1, bands)) * 10 ** (decibels / 20)).flatten(1)
        return heard + self._uniform(samples, 0, MISHEARD_NOISE) * self._normal(samples.shape)

    def _temperature(self, voicing: Tensor) -> Tensor:
        """The bands between the lowest and a guess are mostly noise, which cooling would only make fade away."""
        return torch.where(self._guessed, GUESS_TEMPERATURE, 1 - self._cooling * voicing[..., None] * self._lowest)

    def _uniform(self, segments: Tensor, low: float = 0.0, high: float = 1.0) -> Tensor:
        """One number for each segment, shaped to broadcast over it."""
        shape = (len(segments),) + (1,) * (segments.ndim - 1)
        return low + (high - low) * torch.rand(shape, generator=self._generator, device=self._device)

    def _normal(self, shape: tuple[int, ...]) -> Tensor:
        return torch.randn(shape, generator=self._generator, device=self._device)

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
        return _smoothed(mel, *(self._uniform(mel, 0, MOST_BLUR) * chosen for _ in ("bins", "frames")))

    def _at_steps(self, values: Tensor) -> Tensor:
        """From one value for each frame and its context to one for each step."""
        first, steps = self._model.lookbehind, self._model.steps_a_frame
        ends = torch.cat([values, values[:, -1:]], 1)[:, first : first + self._frames + 1, None]
        return torch.lerp(ends[:, :-1], ends[:, 1:], torch.arange(steps, device=self._device) / steps).flatten(1)


def _smoothed(mel: Tensor, bin_weight: Tensor | float, frame_weight: Tensor | float) -> Tensor:
    """Each value is mixed with its two neighbours along each axis."""
    for weight in (bin_weight, frame_weight):
        padded = functional.pad(mel, (1, 1), "replicate")
        mel = (mel + weight * (padded[..., :-2] + padded[..., 2:] - 2 * mel)).mT
    return mel
