"""Audio in and out: files, callers' arrays and sample rates."""

import numbers
import os
import struct
from collections.abc import Iterable
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from vocoder.errors import InputError, require
from vocoder.files import PathLike, replacing
from vocoder.mel.arrays import as_array, warn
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


def write_audio(path: PathLike, audio: Any, rate: int) -> None:
    """In the format that the extension names, whole or not at all."""
    require(isinstance(path, str | os.PathLike), f"a file is named by its path, not by a {type(path).__name__}")
    suffix, mono = Path(path).suffix.lower(), as_mono(audio)
    require(suffix in FORMATS, f"cannot tell the format of {path}; end its name with one of {', '.join(FORMATS)}")
    require(suffix != ".ogg" or rate <= _MAX_VORBIS_RATE, f"Ogg Vorbis cannot hold {rate} Hz; write a .wav")
    require(suffix != ".wav" or len(mono) <= _MAX_WAV_SAMPLES, f"{path} would pass WAV's limit of 4 GB; write a .flac")
    require(suffix != ".flac" or len(mono), f"there is no audio for {path}, and FLAC cannot be empty; write a .wav")
    blocks = (mono[start : start + _BLOCK] for start in range(0, len(mono), _BLOCK))
    with replacing(path) as scratch, open(scratch, "wb") as file:
        if suffix == ".wav":
            file.write(wav_header(len(mono), rate))
            file.writelines(to_pcm(block).tobytes() for block in blocks)
        else:
            _write_compressed(file, blocks, rate, suffix)


def _write_compressed(file: BinaryIO, blocks: Iterable[np.ndarray], rate: int, suffix: str) -> None:
    import soundfile

    container, subtype = FORMATS[suffix]
    try:
        with soundfile.SoundFile(file.fileno(), "w", rate, 1, subtype, format=container, closefd=False) as sound:
            for block in blocks:
                sound.write(block.clip(-1, 1) if container == "OGG" else to_pcm(block))
    except (soundfile.LibsndfileError, AssertionError) as error:  # soundfile asserts that a write was whole
        raise OSError(f"libsndfile failed: {getattr(error, 'error_string', 'a short write')}") from error
    finally:
        # libsndfile hides the cause of a failed write, and the failure too when it closes. One more write shows both.
        size = file.seek(0, os.SEEK_END)
        file.write(bytes(4096))
        file.flush()
        file.truncate(size)


def to_pcm(audio: np.ndarray) -> np.ndarray:
    """16 bits, clipped: +1.0 would wrap."""
    return np.rint(audio * 32768).clip(-32768, 32767).astype("<i2")


def wav_header(samples: int, rate: int) -> bytes:
    """For 16-bit mono that goes where nothing can seek back."""
    size = 2 * min(samples, _MAX_WAV_SAMPLES)
    layout = struct.pack("<IHHIIHH", 16, 1, 1, rate, 2 * rate, 2, 16)
    return b"RIFF" + struct.pack("<I", 36 + size) + b"WAVEfmt " + layout + b"data" + struct.pack("<I", size)
