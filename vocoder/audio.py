"""Audio in and out: files, callers' arrays and sample rates."""

import contextlib
import numbers
import os
import struct
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from vocoder.errors import InputError, VocoderError, VocoderWarning, require
from vocoder.files import PathLike, replacing
from vocoder.mel.arrays import as_array
from vocoder.model.limits import MAX_SAMPLE_RATE

READ_SUFFIXES = (".wav", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff", ".au", ".caf", ".w64", ".sph")
FORMATS = {".wav": ("WAV", "PCM_16"), ".flac": ("FLAC", "PCM_16"), ".ogg": ("OGG", "VORBIS")}
MAX_SAMPLES = 1 << 29  # of one recording that is analysed: three hours at 48 kHz
_MAX_CHANNELS = 64
_MAX_WAV_SAMPLES = (1 << 31) - 32  # its header counts bytes in 32 bits
_MAX_VORBIS_RATE = 200_000  # libvorbis crashes above this
_BLOCK = 1 << 15  # libvorbis keeps a whole block on the stack


def read_audio(path: PathLike) -> tuple[np.ndarray, int]:
    """Mono float32, and its rate."""
    import soundfile

    blocks, total = [np.empty(0, np.float32)], 0
    try:
        with open(path, "rb") as file, soundfile.SoundFile(file.fileno(), closefd=False) as sound:
            # In blocks, because a header may claim any length.
            while len(block := sound.read(_BLOCK, dtype="float32", always_2d=True)):
                total += len(block)
                require(total <= MAX_SAMPLES, f"{path} has over {MAX_SAMPLES:,} samples; cut it into parts")
                require(np.isfinite(block).all(), f"{path} holds NaN or infinity")
                blocks.append(block.mean(1, dtype=np.float64).astype(np.float32))
            return np.concatenate(blocks), sound.samplerate
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from error
    except soundfile.LibsndfileError as error:
        reason = error.error_string.rstrip(".")
        raise InputError(f"cannot read {path} as audio ({reason}); give a WAV, FLAC, Ogg or MP3 file") from error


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
        message = f"the audio reaches {peak:.0f}, but full scale is 1; divide 16-bit values by 32768"
        warnings.warn(message, VocoderWarning, stacklevel=2)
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


def write_audio(path: PathLike, audio: Any, rate: int) -> None:
    """In the format that the extension names, whole or not at all."""
    mono = as_mono(audio)
    with writing_audio(path, rate) as write:
        write(mono)


def check_format(path: PathLike) -> tuple[str, str]:
    require(isinstance(path, str | os.PathLike), f"a file is named by its path, not by a {type(path).__name__}")
    suffix = Path(path).suffix.lower()
    require(suffix in FORMATS, f"cannot tell the format of {path}; end its name with one of {', '.join(FORMATS)}")
    return FORMATS[suffix]


@contextlib.contextmanager
def writing_audio(path: PathLike, rate: int) -> Iterator[Callable[[np.ndarray], None]]:
    """Yields a function that appends mono audio. The file appears when the block ends without an error."""
    import soundfile

    container, subtype = check_format(path)
    require(container != "OGG" or rate <= _MAX_VORBIS_RATE, f"Ogg Vorbis cannot hold {rate} Hz; write a .wav")

    def write(audio: np.ndarray) -> None:
        fits = container != "WAV" or sound.frames + len(audio) <= _MAX_WAV_SAMPLES
        require(fits, f"{path} would pass a WAV file's limit of 4 GB; write a .flac")
        for start in range(0, len(audio), _BLOCK):
            block = audio[start : start + _BLOCK]
            sound.write(block.clip(-1, 1) if container == "OGG" else to_pcm(block))

    try:
        with (
            replacing(path) as scratch,
            open(scratch, "wb", buffering=0) as file,
            soundfile.SoundFile(file.fileno(), "w", rate, 1, subtype, format=container, closefd=False) as sound,
        ):
            yield write
    except soundfile.LibsndfileError as error:
        raise VocoderError(f"cannot write {path}: {error.error_string}") from error


def to_pcm(audio: np.ndarray) -> np.ndarray:
    """16 bits, clipped: +1.0 would wrap."""
    return np.rint(audio * 32768).clip(-32768, 32767).astype(np.int16)


def wav_header(samples: int, rate: int) -> bytes:
    """For 16-bit mono that goes where nothing can seek back."""
    size = 2 * min(samples, _MAX_WAV_SAMPLES)
    layout = struct.pack("<IHHIIHH", 16, 1, 1, rate, 2 * rate, 2, 16)
    return b"RIFF" + struct.pack("<I", 36 + size) + b"WAVEfmt " + layout + b"data" + struct.pack("<I", size)
