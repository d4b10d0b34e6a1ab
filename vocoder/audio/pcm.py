"""From float32 audio to 16 bits. kernels/host/pcm.c does each step in one pass."""

import numpy as np

from vocoder import native
from vocoder.native import address_of


def is_within_full_scale(audio: np.ndarray) -> bool:
    """NaN is not."""
    audio = np.require(audio, np.float32, ["C", "A"])
    if native.host is None:
        return bool(np.abs(audio).max(initial=0) <= 1)
    return native.host.within_full_scale(address_of(audio), audio.size)


def to_pcm(audio: np.ndarray) -> np.ndarray:
    """16 bits, of audio that has been limited. +1.0 is clipped, since it would wrap."""
    audio = np.require(audio, np.float32, ["C", "A"])
    if native.host is None:
        scaled = audio * 32768
        return np.rint(scaled, out=scaled).clip(-32768, 32767, out=scaled).astype("<i2")
    pcm = np.empty(audio.shape, np.int16)
    native.host.to_pcm(address_of(pcm), address_of(audio), audio.size)
    return pcm.astype("<i2", copy=False)
