"""Puts a model's audio on its mel's time, and at the rate that the caller asked for."""

import numpy as np

NO_AUDIO = np.empty(0, np.float32)


class Delivery:
    """For one utterance, whole or in chunks, with the same bits either way. The audio lasts as long as it did.

    `late` is the number of samples by which the model speaks a converted mel too late, or too early if negative.
    """

    def __init__(self, model_rate: int, rate: int, late: int = 0) -> None:
        self._model_rate, self._rate, self._late = model_rate, rate, late
        self._received = self._given = 0
        self._resampler = None
        if rate != model_rate:
            import soxr

            self._resampler = soxr.ResampleStream(model_rate, rate, 1, "float32")
        self._held = self._resampled(np.zeros(-late, np.float32)) if late < 0 else NO_AUDIO

    def push(self, chunk: np.ndarray, *, last: bool = False) -> np.ndarray:
        """The audio that is settled now, which may be none. The last chunk brings all the rest."""
        if not (self._resampler or self._late):
            return chunk
        too_soon = max(self._late - self._received, 0)
        self._received += len(chunk)
        due = samples_at(self._received, self._model_rate, self._rate) - self._given
        if last and not due:  # a stream may ask again after its end, and soxr takes only one last chunk
            return NO_AUDIO
        audio = np.concatenate([self._held, self._resampled(chunk[too_soon:], last)])
        audio, self._held = (fitted(audio, due) if last else audio[:due]), audio[due:]
        self._given += len(audio)
        return audio

    def finish(self) -> np.ndarray:
        return self.push(NO_AUDIO, last=True)

    def _resampled(self, audio: np.ndarray, last: bool = False) -> np.ndarray:
        return self._resampler.resample_chunk(audio, last) if self._resampler else audio


def samples_at(samples: int, from_rate: int, to_rate: int) -> int:
    return round(samples * to_rate / from_rate)


def fitted(audio: np.ndarray, samples: int) -> np.ndarray:
    """Cut to that length, or filled out with silence."""
    return np.pad(audio[:samples], (0, max(samples - len(audio), 0)))
