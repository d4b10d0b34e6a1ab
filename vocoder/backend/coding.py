"""Converts between a whole utterance's audio and the network's samples, through the decoder and any envelope."""

import numpy as np

from vocoder.backend.envelope import Envelope, EnvelopeState
from vocoder.backend.frames import Framing
from vocoder.errors import require
from vocoder.model import Model


def encode(model: Model, audio: np.ndarray, mel: np.ndarray | None = None) -> np.ndarray:
    """The samples that come nearest to `audio`. A model with an envelope needs its [frames, bins] `mel` too."""
    if model.envelope is not None and len(audio):
        audio = Envelope(model).divided_out(audio, _covering(model, mel, len(audio), "encode(audio, mel)"))
    return model.decoder.encode(audio)


def decode(model: Model, samples: np.ndarray, mel: np.ndarray | None = None) -> np.ndarray:
    """The audio before any mel matching."""
    signal = model.decoder.decode(samples)
    if model.envelope is None or not len(signal):
        return signal
    return EnvelopeState(Envelope(model)).push(signal, _covering(model, mel, len(signal), "decode(samples, mel)"), 0)


def _covering(model: Model, mel: np.ndarray | None, samples: int, call: str) -> np.ndarray:
    """Returns the mel, after checking that there is one and that it is long enough for so many samples."""
    require(mel is not None, f"this voice's samples are relative to their mel's envelope, so it needs {call}")
    assert mel is not None
    covered = len(mel) and len(mel) * model.hop + Framing.of(model).length  # analysis may leave a last window out
    require(samples <= covered, f"there are {samples} samples, but the mel has only {len(mel)} frames of {model.hop}")
    return mel
