"""Audio in and out: files, callers' arrays and sample rates."""

import contextlib
import functools
import io
import numbers
import os
import re
import shutil
import struct
import tempfile
from collections.abc import Iterable
from typing import IO, Any, BinaryIO, NamedTuple

import numpy as np

from vocoder.arrays import as_array
from vocoder.errors import InputError, require, warn
from vocoder.files import PathLike, reading, replacing
from vocoder.model.limits import MAX_SAMPLE_RATE

READ_SUFFIXES = (".wav", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff", ".au", ".caf", ".w64", ".sph")
FORMATS = {".wav": ("WAV", "PCM_16"), ".flac": ("FLAC", "PCM_16"), ".ogg": ("OGG", "VORBIS")}
MAX_SAMPLES = 1 << 29  # of one recording that is analysed: three hours at 48 kHz
_MAX_CHANNELS = 64
_MAX_WAV_SAMPLES = (1 << 31) - 64  # its header counts bytes in 32 bits
_MAX_VORBIS_RATE = 200_000  # libvorbis crashes above this
_BLOCK = 1 << 15  # libvorbis keeps a whole block on the stack
_WAV_BLOCK = 1 << 18  # most utterances are then one write
_NO_LENGTH = 0x7FFF0000  # programs that stream a WAV claim this many bytes or more, or none
_CLAIM = re.compile(r"(RIFF|riff|Riff size|data|SSND|Data Size) *: (\d+) \(should be (\d+)\)")  # in libsndfile's log

# What `synth` calls itself in a file's software tag. In a WAV that follows the samples, so they begin at byte 44.
_MARK = "vocoder synth"
WAV_MARK = struct.pack("<4sI4s4sI14s", b"LIST", 26, b"INFO", b"ISFT", 14, _MARK.encode())


def read_audio(path: PathLike) -> tuple[np.ndarray, int]:
    """Mono float32, and its rate."""
    blocks, total = [np.empty(0, np.float32)], 0
    with reading(path) as (file, size), _open_sound(file, size) as sound:
        # In blocks, because a header may claim any length.
        while len(block := sound.read(_BLOCK, dtype="float32", always_2d=True)):
            total += len(block)
            require(total <= MAX_SAMPLES, f"it has over {MAX_SAMPLES:,} samples; cut it into parts")
            require(np.isfinite(block).all(), "it holds NaN or infinity")
            blocks.append(block.mean(1, dtype=np.float64).astype(np.float32))
        for chunk, claimed, found in _CLAIM.findall(sound.extra_info):
            slack = 8 if chunk == "RIFF" else 1  # some programs count that chunk's own header, or a byte of padding
            if int(found) + slack < int(claimed) < _NO_LENGTH:
                lacking, seconds = int(claimed) - int(found), total / sound.samplerate
                warn(f"{path} is cut short, {lacking:,} bytes before its header says; its {seconds:.2f} s are used")
                break
        return np.concatenate(blocks), sound.samplerate


def claimed_seconds(file: BinaryIO, size: int) -> float:
    """By the header of an audio file, which may be wrong."""
    with _open_sound(file, size) as sound:
        return float(min(sound.frames, MAX_SAMPLES) / sound.samplerate)


def _open_sound(file: BinaryIO, size: int) -> Any:
    import soundfile

    class Sequential(soundfile.SoundFile):
        def seekable(self) -> bool:
            return False  # or soundfile seeks after every read, and an MP3 loses the bits that its frames share

    source: Any = file.fileno()
    head, unsized = file.read(4096), b"data" + bytes(4)
    if head.startswith(b"RIFF") and unsized in head and int.from_bytes(head[4:8], "little") != size - 8:
        # It was streamed with a length of 0, which libsndfile would believe.
        require(size <= 2 * MAX_SAMPLES, f"its header has no length, and it has over {2 * MAX_SAMPLES:,} bytes")
        source = io.BytesIO(head.replace(unsized, b"data\xff\xff\xff\xff", 1) + file.read())
    os.lseek(file.fileno(), 0, os.SEEK_SET)
    try:
        return Sequential(source, closefd=False)
    except soundfile.LibsndfileError as error:
        reason = error.error_string.rstrip(".")
        raise InputError(f"cannot read it as audio ({reason}); give a WAV, FLAC, Ogg or MP3 file") from error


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
    blocks = (chunk[start : start + size] for chunk in chunks for start in range(0, len(chunk), size))
    write = functools.partial(_write_wav, samples) if suffix == ".wav" else functools.partial(_write_compressed, suffix)
    if isinstance(target, str | os.PathLike):
        with replacing(target) as scratch, open(scratch, "wb") as file:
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
                sound.write(block.clip(-1, 1) if container == "OGG" else to_pcm(block))
    except (soundfile.LibsndfileError, AssertionError) as error:  # soundfile asserts that a write was whole
        raise OSError(f"libsndfile failed: {getattr(error, 'error_string', 'a short write')}") from error
    finally:
        # libsndfile hides the cause of a failed write, and the failure too when it closes. One more write shows both.
        size = file.seek(0, os.SEEK_END)
        file.write(bytes(4096))
        file.flush()
        file.truncate(size)


class Written(NamedTuple):
    marked: bool
    rate: int
    samples: int


def describe_written(path: str) -> Written | None:
    """None unless the file is in exactly the format that `write_audio` gives its name."""
    suffix = os.path.splitext(path)[1].lower()
    with contextlib.suppress(InputError), reading(path) as (file, size):
        if suffix != ".wav":
            with _open_sound(file, size) as sound:
                same = (sound.format, sound.subtype, sound.channels) == (*FORMATS[suffix], 1)
                return Written(sound.software.startswith(_MARK), sound.samplerate, sound.frames) if same else None
        header = file.read(44)
        file.seek(-len(WAV_MARK), os.SEEK_END)
        marked, rate = file.read() == WAV_MARK, int.from_bytes(header[24:28], "little")
        samples = (size - len(header) - marked * len(WAV_MARK)) // 2
        return Written(marked, rate, samples) if header == wav_header(samples, rate, marked=marked) else None
    return None


def to_pcm(audio: np.ndarray) -> np.ndarray:
    """16 bits, clipped: +1.0 would wrap."""
    scaled = audio * 32768
    return np.rint(scaled, out=scaled).clip(-32768, 32767, out=scaled).astype("<i2")


def wav_header(samples: int, rate: int, *, marked: bool = False) -> bytes:
    """For 16-bit mono that goes where nothing can seek back. If it is `marked`, `WAV_MARK` follows the samples."""
    size = 2 * min(samples, _MAX_WAV_SAMPLES)
    layout, whole = struct.pack("<IHHIIHH", 16, 1, 1, rate, 2 * rate, 2, 16), 36 + size + marked * len(WAV_MARK)
    return b"RIFF" + struct.pack("<I", whole) + b"WAVEfmt " + layout + b"data" + struct.pack("<I", size)
