"""Writes WAV, FLAC and Ogg Vorbis."""

import functools
import io
import os
import shutil
import struct
import tempfile
from collections.abc import Iterable
from typing import IO, Any, BinaryIO

import numpy as np

from vocoder.arrays import as_array
from vocoder.audio.limiter import limited
from vocoder.audio.pcm import to_pcm
from vocoder.audio.signals import as_mono
from vocoder.errors import InputError, require
from vocoder.files import PathLike, replacing

FORMATS = {".wav": ("WAV", "PCM_16"), ".flac": ("FLAC", "PCM_16"), ".ogg": ("OGG", "VORBIS")}
_MAX_WAV_SAMPLES = (1 << 31) - 64  # its header counts bytes in 32 bits
_MAX_VORBIS_RATE = 200_000  # libvorbis crashes above this
_BLOCK = 1 << 15  # libvorbis keeps a whole block on the stack
_WAV_BLOCK = 1 << 18  # most utterances are then one write

# What `synth` calls itself in a file's software tag. In a WAV that follows the samples, so they begin at byte 44.
_MARK = "vocoder synth"
WAV_MARK = struct.pack("<4sI4s4sI14s", b"LIST", 26, b"INFO", b"ISFT", 14, _MARK.encode())


def write_audio(
    target: PathLike | BinaryIO, audio: Any, rate: int, format: str | None = None, *, marked: bool = False
) -> None:
    """To a path, whole or not at all, or to a binary file. `format` is wav, flac or ogg; by default, the extension's.

    Only `synth` marks its audio, since it replaces what is marked.
    """
    suffix, mono = _suffix_for(target, format), _one_signal(audio)
    _write(target, suffix, [mono], len(mono), rate, marked)


def write_chunks(
    path: PathLike, chunks: Iterable[np.ndarray], samples: int, rate: int, *, marked: bool = False
) -> None:
    """The same for mono float32 that is still being made, and will come to so many samples."""
    _write(path, _suffix_for(path, None), chunks, samples, rate, marked)


def _name_of(target: PathLike | BinaryIO) -> str:
    return os.fspath(target) if isinstance(target, str | os.PathLike) else str(getattr(target, "name", "the file"))


def _suffix_for(target: PathLike | BinaryIO, format: str | None) -> str:
    is_path = isinstance(target, str | os.PathLike)
    is_file = hasattr(target, "write") and not isinstance(target, io.TextIOBase)
    require(is_path or is_file, f"audio goes to a path or a binary file, not to a {type(target).__name__}")
    suffix = (os.path.splitext(_name_of(target))[1] if format is None else "." + str(format).lstrip(".")).lower()
    cure = f"end its name with one of {', '.join(FORMATS)}, or give a format"
    require(format is None or suffix in FORMATS, f"the format must be wav, flac or ogg, not {format!r:.20}")
    require(suffix in FORMATS, f"cannot tell the format of {_name_of(target)}; {cure}")
    return suffix


def _write(
    target: PathLike | BinaryIO, suffix: str, chunks: Iterable[np.ndarray], samples: int, rate: int, marked: bool
) -> None:
    name = _name_of(target)
    require(suffix != ".ogg" or rate <= _MAX_VORBIS_RATE, f"Ogg Vorbis cannot hold {rate} Hz; write a .wav")
    require(suffix != ".wav" or samples <= _MAX_WAV_SAMPLES, f"{name} would pass WAV's limit of 4 GB; write a .flac")
    require(suffix != ".flac" or samples, f"there is no audio for {name}, and FLAC cannot be empty; write a .wav")
    size = _WAV_BLOCK if suffix == ".wav" else _BLOCK
    blocks = limited((chunk[start : start + size] for chunk in chunks for start in range(0, len(chunk), size)), rate)
    write = functools.partial(_write_wav, samples) if suffix == ".wav" else functools.partial(_write_compressed, suffix)
    if isinstance(target, str | os.PathLike):
        with replacing(target) as scratch, open(scratch, "r+b") as file:  # ext4 flushes a truncated file as it closes
            write(file, blocks, rate, marked)
    elif suffix == ".wav":
        write(target, blocks, rate, marked)
    else:
        with tempfile.TemporaryFile() as packed:
            write(packed, blocks, rate, marked)
            packed.seek(0)
            shutil.copyfileobj(packed, target)


def _one_signal(audio: Any) -> np.ndarray:
    cure = "a file takes one signal, so save each result of a batch by itself"
    if isinstance(audio, list | tuple) and len(audio) > 1 and getattr(audio[0], "ndim", 0) > 0:
        raise InputError(f"the audio is a list of {len(audio)} arrays; {cure}")
    array = as_array(audio, "the audio")
    require(array.squeeze().ndim <= 1, f"the audio has the shape {array.shape}; {cure}")
    return as_mono(array)


def _write_wav(samples: int, file: IO[bytes], blocks: Iterable[np.ndarray], rate: int, marked: bool) -> None:
    file.write(wav_header(samples, rate, marked=marked))
    for block in blocks:
        file.write(to_pcm(block).tobytes())
    if marked:
        file.write(WAV_MARK)


def _write_compressed(suffix: str, file: IO[bytes], blocks: Iterable[np.ndarray], rate: int, marked: bool) -> None:
    """By the descriptor: soundfile writes to a Python file through callbacks, which would swallow a Ctrl-C."""
    import soundfile

    container, subtype = FORMATS[suffix]
    try:
        with soundfile.SoundFile(file.fileno(), "w", rate, 1, subtype, format=container, closefd=False) as sound:
            if marked:
                sound.software = _MARK
            for block in blocks:
                sound.write(block if container == "OGG" else to_pcm(block))
    except (soundfile.LibsndfileError, AssertionError) as error:  # soundfile asserts that a write was whole
        raise OSError(f"libsndfile failed: {getattr(error, 'error_string', 'a short write')}") from error
    finally:
        # libsndfile hides the cause of a failed write, and the failure too when it closes. One more write shows both.
        size = file.seek(0, os.SEEK_END)
        file.write(bytes(4096))
        file.flush()
        file.truncate(size)


def wav_header(samples: int, rate: int, *, marked: bool = False) -> bytes:
    """For 16-bit mono that goes where nothing can seek back. If it is `marked`, `WAV_MARK` follows the samples."""
    size = 2 * min(samples, _MAX_WAV_SAMPLES)
    layout, whole = struct.pack("<IHHIIHH", 16, 1, 1, rate, 2 * rate, 2, 16), 36 + size + marked * len(WAV_MARK)
    return b"RIFF" + struct.pack("<I", whole) + b"WAVEfmt " + layout + b"data" + struct.pack("<I", size)
