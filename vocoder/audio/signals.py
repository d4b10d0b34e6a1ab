"""Callers' arrays of audio, and sample rates."""

import numbers
from typing import Any

import numpy as np

from vocoder.arrays import as_array
from vocoder.errors import require, warn
from vocoder.model.limits import MAX_SAMPLE_RATE

MAX_SAMPLES = 1 << 29  # of one recording that is analysed: three hours at 48 kHz
_MAX_CHANNELS = 64


def as_mono(audio: Any) -> np.ndarray:
    """float32 from floats or integer PCM. Of two dimensions, the shorter is the channels."""
    array = as_array(audio, "the audio")
    shape, dtype = array.shape, array.dtype
    array = np.atleast_1d(array.squeeze()) if array.size else array.ravel()
    require(
        shape and (array.ndim == 1 or (array.ndim == 2 and min(array.shape) <= _MAX_CHANNELS)),
        f"audio must be [samples], [samples, channels] or [channels, samples], not the shape {shape}",
    )
    require(dtype.kind == "f" or dtype.itemsize <= 4, f"audio must be floats or PCM of up to 32 bits, not {dtype}")
    peak = max(-float(array.min(initial=0)), float(array.max(initial=0)))
    require(peak < 1e30, "the audio holds NaN or infinity")
    if dtype.kind == "f" and peak > 100:
        warn(f"the audio reaches {peak:.0f}, but full scale is 1; divide 16-bit values by 32768")
    mono = array.mean(int(np.argmin(array.shape)), dtype=np.float64) if array.ndim == 2 else array
    if dtype.kind != "f":
        mono = mono / 2.0 ** (8 * dtype.itemsize - 1) - (dtype.kind == "u")
    return np.ascontiguousarray(mono, np.float32)


def resample(audio: np.ndarray, from_rate: int, to_rate: int) -> np.ndarray:
    valid = isinstance(from_rate, numbers.Real) and not isinstance(from_rate, bool)
    require(
        valid and 1 <= from_rate <= MAX_SAMPLE_RATE,
        f"the sample rate must be a number from 1 to {MAX_SAMPLE_RATE}, not {from_rate!r:.40}",
    )
    if from_rate == to_rate or not len(audio):
        return audio
    require(
        len(audio) * to_rate <= MAX_SAMPLES * int(from_rate),
        f"{len(audio):,} samples at {from_rate} Hz would be over {MAX_SAMPLES:,} at {to_rate} Hz; check the rate",
    )
    import soxr

    return np.asarray(soxr.resample(audio, float(from_rate), to_rate))
