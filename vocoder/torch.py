"""A voice as a PyTorch module, for pipelines that take their vocoder as one. It needs the `torch` extra."""

import math
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from vocoder.arrays import as_array
from vocoder.audio.delivery import Delivery, fitted
from vocoder.errors import require
from vocoder.intake.arrays import FRAMES_FIRST
from vocoder.intake.batches import split_batch
from vocoder.intake.mels import MelStream
from vocoder.model.limits import MAX_SAMPLE_RATE, check_integer
from vocoder.model.recipes import RecipeLike, find_recipe
from vocoder.vocoder import Vocoder

__all__ = ["VocoderModule"]


class VocoderModule(nn.Module):
    """Speaks mels with the synthesis options given here. It has no parameters, so `.to()` leaves the voice as it is.

    With a `sample_rate` the audio is resampled, and every frame gets its exact share of samples, as from a
    convolutional vocoder. Callers such as SpeechT5 work out an item's length from that.
    """

    def __init__(
        self,
        voice: Vocoder,
        *,
        sample_rate: int | None = None,
        seed: int | Sequence[int] = 0,
        temperature: float | Sequence[float] | None = None,
        speaker: int | str | Sequence[int | str] | None = None,
        layout: str | None = None,
        recipe: RecipeLike | None = None,
        stats: Any = None,
        parallel: bool = False,
    ) -> None:
        super().__init__()
        require(isinstance(voice, Vocoder), f"give VocoderModule Vocoder.load()'s result, not a {type(voice).__name__}")
        if sample_rate is not None:
            check_integer("sample_rate", sample_rate, 1, MAX_SAMPLE_RATE)
        MelStream(voice.engine.model, layout=layout, recipe=recipe, stats=stats)  # refuses bad ones now
        self.voice, self._exact = voice, sample_rate is not None or voice.sample_rate != voice.engine.model.sample_rate
        self.sample_rate = int(sample_rate or voice.sample_rate)
        self.config = SimpleNamespace(sampling_rate=self.sample_rate)  # where transformers' pipeline looks
        self._layout = layout
        self._options: dict[str, Any] = {"seed": seed, "temperature": temperature, "speaker": speaker}
        self._options |= {"recipe": recipe, "stats": stats, "parallel": parallel}
        self._bins, self._frame_seconds = voice.bins, voice.hop / voice.engine.model.sample_rate
        if recipe is not None and (own := voice.recipe):
            given = find_recipe(recipe, own)
            self._bins = given.bins
            self._frame_seconds *= given.hop * own.sample_rate / (own.hop * given.sample_rate)

    @torch.compiler.disable  # or torch.compile would trace the scheduler
    def forward(self, mel: Tensor, lengths: Any = None) -> Tensor | tuple[Tensor, Tensor]:
        """float32 on the mel's device, with no gradient: [samples] from a 2-D mel, [batch, samples] from a 3-D one.

        With a batch's `lengths` in frames, the audio's lengths in samples come too. Without them, the frames of
        zeros that an item ends in are its padding. Padding becomes silence.
        """
        values, device = as_array(mel, "the mel"), mel.device if isinstance(mel, Tensor) else "cpu"
        require(values.ndim in (2, 3), f"a mel has two dimensions and a batch three, not the shape {values.shape}")
        if values.ndim == 2:
            require(lengths is None, "lengths go with a batch, which has three dimensions; pass mel[None]")
            audio = self.voice.synthesize(values, layout=self._layout, **self._options)
            return torch.as_tensor(self._at_rate(audio, values.size // self._bins), device=device)
        padded, counts = self._speak_batch(values, lengths)
        audios = torch.as_tensor(padded, device=device)
        return audios if lengths is None else (audios, torch.tensor(counts, dtype=torch.int64, device=device))

    def extra_repr(self) -> str:
        return f"{self.voice!r}, sample_rate={self.sample_rate}"

    def _speak_batch(self, batch: np.ndarray, lengths: Any) -> tuple[np.ndarray, list[int]]:
        model, recipe = self.voice.engine.model, self._options["recipe"]
        mels = split_batch(model, batch, lengths=lengths, layout=self._layout, recipe=recipe)
        if lengths is None:  # SpeechT5 pads with zeros, which need not be spoken, and keeps the lengths to itself
            mels = [mel[: len(np.trim_zeros(np.asarray(mel.any(1)), "b"))] for mel in mels]
        spoken = self.voice.synthesize_batch(mels, layout=FRAMES_FIRST, **self._options)
        audios = [self._at_rate(audio, len(mel)) for audio, mel in zip(spoken, mels, strict=True)]
        counts = [len(audio) for audio in audios]
        spare_frames = math.prod(batch.shape[1:]) // self._bins - max(map(len, mels), default=0)
        padded = np.zeros((len(audios), max(counts, default=0) + self._samples_in(spare_frames)), np.float32)
        for row, audio in zip(padded, audios, strict=True):
            row[: len(audio)] = audio
        return padded, counts

    def _at_rate(self, audio: np.ndarray, frames: int) -> np.ndarray:
        if not self._exact:
            return audio
        # A mel of another frame rate is spoken as a whole number of the voice's frames, so its end is a little off.
        resampled = Delivery(self.voice.sample_rate, self.sample_rate).push(audio, last=True)
        return fitted(resampled, self._samples_in(frames))

    def _samples_in(self, frames: int) -> int:
        return round(frames * self._frame_seconds * self.sample_rate)
