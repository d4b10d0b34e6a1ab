"""nv-wavenet's conventions, which its checkpoints, its binaries and its Python wrapper share."""

import warnings

import numpy as np

from vocoder.errors import VocoderWarning
from vocoder.model import limits
from vocoder.model.decoder import Decoder


def dilations(layers: int, max_dilation: int) -> tuple[int, ...]:
    """They double until they would pass `max_dilation`, and start again."""
    limits.check_integer("max_dilation", max_dilation, 1, limits.MAX_DILATION)
    return tuple(1 << layer % max_dilation.bit_length() for layer in range(layers))


def start_class(classes: int) -> int:
    """Its kernels start from class 128 however many there are."""
    return 128 if classes > 128 else classes // 2


def embedding(previous: np.ndarray, current: np.ndarray) -> np.ndarray:
    """Its own exporter leaves the previous sample's table at zero, which is not worth a look-up."""
    return np.stack([previous, current] if previous.any() else [current])


def decoder(classes: int) -> Decoder:
    limits.check_integer("the number of classes", classes, 2, limits.MAX_CLASSES)
    return Decoder().for_classes(classes)


def assumed_sample_rate() -> int:
    """Its inference script writes every WAV at this rate."""
    warnings.warn(
        "these weights do not record a sample rate, so nv-wavenet's 16000 Hz is used; --sample-rate sets it",
        VocoderWarning,
        stacklevel=2,
    )
    return 16_000
