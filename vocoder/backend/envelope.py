"""The envelope: a filter that follows the mel, and gives the decoder's audio its level and its broad shape.

So the network speaks a white signal of about unit variance, however loud or dull the speech is. A frame's filter is the
model's filters, one for each band of the mel, weighted by those bands' magnitudes. Between two frames' centres the
audio fades from one's filter to the next's.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from vocoder.backend.frames import Framing, Levels
from vocoder.mel.analysis import recipe_of
from vocoder.model import Model

LOG_MAGNITUDE_BOUND = 20.0  # a band's log is clipped to this either way, which keeps its square within float32
SILENT_WITHIN = 0.01  # a band's log this near the recipe's floor is on it; a float16 mel's rounding is less
OVERLAP = 4  # windows that cover each sample, when the envelope is divided out
DAMPING = 1e-12  # this share of a filter's greatest power is added to the divisor, which could otherwise be 0


class Envelope:
    """The constants of one model's envelope."""

    def __init__(self, model: Model) -> None:
        assert model.envelope is not None
        self.filters, self.levels, self.power = model.envelope.astype(np.float64), Levels(model), recipe_of(model).power
        self.hop, self.centre, self.taps = model.hop, Framing.of(model).centre, model.envelope.shape[1]
        # The filters are causal, so the network runs ahead of the audio by their middle tap.
        self.lead = self.taps // 2
        self.window = max(2 << self.taps.bit_length(), 16)  # samples that are divided at once

    def magnitudes(self, values: np.ndarray) -> np.ndarray:
        return np.exp((self.levels.of(values) / self.power).clip(-LOG_MAGNITUDE_BOUND, LOG_MAGNITUDE_BOUND))

    def filter_of(self, values: np.ndarray) -> np.ndarray:
        """One frame's taps. A frame that lies wholly on the recipe's floor is silent."""
        audible = self.levels.of(values).max() > self.levels.lowest + SILENT_WITHIN
        return audible * (self.magnitudes(values) @ self.filters)

    def responses(self) -> np.ndarray:
        """[bins, window / 2 + 1]: the filters' spectra, without their delay."""
        return np.fft.rfft(np.roll(np.pad(self.filters, ((0, 0), (0, self.window - self.taps))), -self.lead, 1))

    def divided_out(self, audio: np.ndarray, mel: np.ndarray) -> np.ndarray:
        """Nearly the signal that `EnvelopeState` makes into `audio`: each short window is divided by its filter."""
        size, step = self.window, self.window // OVERLAP
        taper = np.sin(np.pi * np.arange(size) / size) ** 2
        windows = sliding_window_view(np.pad(audio, (size, 2 * size)), size)[::step]
        frames = (np.arange(len(windows)) * step - size // 2 - self.centre) / self.hop  # at each window's centre
        magnitudes = np.stack([np.interp(frames, np.arange(len(mel)), band) for band in self.magnitudes(mel).T], 1)
        response = magnitudes @ self.responses()
        power = np.square(np.abs(response))
        inverse = response.conj() / (power + DAMPING * power.max(1, keepdims=True) + 1e-300)
        divided = np.fft.irfft(np.fft.rfft(windows * taper) * inverse) * taper
        # The windows overlap, so each is cut into steps, and those that cover the same samples are added.
        parts = divided.reshape(-1, OVERLAP, step)
        joined = sum(np.pad(parts[:, part], ((part, OVERLAP - part), (0, 0))) for part in range(OVERLAP))
        return np.ravel(joined)[size + self.lead :][: len(audio)] * step / np.square(taper).sum()


class EnvelopeState:
    """Applies the envelope to one utterance. However its signal is cut into chunks, the audio is the same."""

    def __init__(self, envelope: Envelope) -> None:
        self._envelope, self._tail, self._made = envelope, np.zeros(envelope.taps - 1), 0

    def push(self, signal: np.ndarray, mel: np.ndarray, origin: int) -> np.ndarray:
        """`mel` begins at the utterance's frame `origin`. Its first and last frames repeat."""
        envelope, joined = self._envelope, np.concatenate([self._tail, signal])
        audio, start = np.empty(len(signal), np.float32), 0
        while start < len(signal):
            frame, past = divmod(self._made + start - envelope.centre, envelope.hop)
            stop = min(start + envelope.hop - past, len(signal))
            earlier, later = (
                np.convolve(joined[start : stop + envelope.taps - 1], envelope.filter_of(values), "valid")
                for values in mel.take([frame - origin, frame + 1 - origin], 0, mode="clip")
            )
            audio[start:stop] = earlier + (later - earlier) * (past + np.arange(stop - start)) / envelope.hop
            start = stop
        self._tail, self._made = joined[len(signal) :], self._made + len(signal)
        return audio
