"""Reads a recording whole, or refuses it.

libsndfile stops without a word where a header, or its own estimate, says that the audio ends. So what it leaves unread
must be tags, and audio that states no length comes to it through a pipe, where it can estimate none.
"""

import codecs
import contextlib
import mmap
import os
import re
import shutil
import struct
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, BinaryIO

import numpy as np

from vocoder.audio.signals import MAX_SAMPLES
from vocoder.errors import InputError, require, warn
from vocoder.files import PathLike, mapped, reading

SUFFIXES = (".wav", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff", ".au", ".caf", ".w64", ".sph")
_BLOCK = 1 << 15
_UNKNOWN = 1 << 40  # libsndfile gives more frames than this for a stream
_NO_LENGTH = 0x7FFF0000  # programs that stream a WAV claim this many bytes or more, or none
_SLACK = 128  # bytes: padding, or an ID3v1 tag
_MAX_TAGS = 1 << 26  # bytes after the audio
_TOO_LONG = f"it has over {MAX_SAMPLES:,} samples; cut it into parts"
# By a file's first bytes, the fields that add up to its size, or to 8 bytes less.
_SIZES = {b"RIFF": "<4xI", b"RIFX": ">4xI", b"FORM": ">4xI", b"RF64": "<20xQ", b"riff": "<16xQ", b".snd": ">4xII"}


def read_audio(path: PathLike) -> tuple[np.ndarray, int]:
    """Mono float32, and its rate."""
    blocks, total = [np.empty(0, np.float32)], 0
    with reading(path) as (file, _), _opening(file) as (sound, source):
        require(not MAX_SAMPLES < sound.frames < _UNKNOWN, _TOO_LONG)
        # In blocks, because a header may claim any length.
        while len(block := sound.read(min(_BLOCK, sound.frames - total), dtype="float32", always_2d=True)):
            total += len(block)
            require(total <= MAX_SAMPLES, _TOO_LONG)
            require(np.isfinite(block).all(), "it holds NaN or infinity")
            blocks.append(block.mean(1, dtype=np.float64).astype(np.float32))
        with mapped(file) as data:
            # These are read ahead, or to the file's end, so a second recording shows only by its opening.
            reads_on = sound.format in ("OGG", "FLAC", "W64", "NIST")
            require(
                data.find(data[:6], 1) < 0 if reads_on else _is_tags(source.read(_MAX_TAGS)),
                f"more follows its first {total / sound.samplerate:.2f} s, so it is several recordings joined, or "
                "longer than its header says; save it again as one",
            )
            if total < sound.frames < _UNKNOWN or _is_cut(data, sound):
                warn(f"{path} is cut short; the {total / sound.samplerate:.2f} s that it holds are used")
        return np.concatenate(blocks), sound.samplerate


def claimed_seconds(file: BinaryIO) -> float:
    """By the header of an audio file, which may be wrong."""
    with _open(file) as sound:
        return float(min(sound.frames, MAX_SAMPLES) / sound.samplerate)


def is_audio(file: BinaryIO) -> bool:
    """By its contents. UTF-16 text begins as MPEG audio does."""
    file.seek(0)
    with contextlib.suppress(InputError):
        return file.read(2) != codecs.BOM_UTF16_LE and claimed_seconds(file) >= 0
    return False


def _open(file: BinaryIO, **raw: Any) -> Any:
    """libsndfile gets a descriptor of its own, since some releases close one that they cannot read."""
    import soundfile

    class Sequential(soundfile.SoundFile):
        def seekable(self) -> bool:
            return False  # or soundfile seeks after every read, and an MP3 loses the bits that its frames share

    if file.seekable():
        file.seek(0, os.SEEK_END)  # empties Python's buffer, so that the next seek reaches the descriptor
        file.seek(0)
    try:
        return Sequential(os.dup(file.fileno()), **raw)
    except soundfile.LibsndfileError as error:
        reason = error.error_string.rstrip(".")
        raise InputError(f"cannot read it as audio ({reason}); give a WAV, FLAC, Ogg or MP3 file") from error


@contextlib.contextmanager
def _opening(file: BinaryIO) -> Iterator[tuple[Any, BinaryIO]]:
    """Yields the decoder, and the file that it draws from."""
    with _open(file) as sound:
        if sound.format != "MP3" and (sound.frames or sound.format not in ("WAV", "WAVEX")):
            yield sound, file
            return
        start, raw = 0, {}
        with mapped(file) as data:
            while size := _id3_size(data[start : start + 10]):  # libsndfile cannot skip a long one in a pipe
                start += size
            if sound.format != "MP3" and _stated_size(data) + 8 != len(data):  # streamed, with a length of 0
                start = data.find(b"data") + 8
                raw = {"format": "RAW"} | {name: getattr(sound, name) for name in ("samplerate", "channels", "subtype")}
    with _piping(file, start) as pipe, _open(pipe, **raw) as sound:
        yield sound, pipe


@contextlib.contextmanager
def _piping(file: BinaryIO, start: int) -> Iterator[BinaryIO]:
    def pour() -> None:
        with contextlib.suppress(BrokenPipeError), open(inlet, "wb") as sink:
            file.seek(start)
            shutil.copyfileobj(file, sink)

    outlet, inlet = os.pipe()
    with ThreadPoolExecutor(1) as pool, open(outlet, "rb") as pipe:
        poured = pool.submit(pour)
        yield pipe
    poured.result()


def _is_tags(rest: bytes) -> bool:
    """Whether it is ID3 and APE tags or a container's chunks, and nothing else."""
    while len(rest := rest.lstrip(b"\0")) > _SLACK and not rest.startswith((b"APETAGEX", b"LYRICSBEGIN")):
        if not 0 < (size := _id3_size(rest) or _chunk_size(rest)) <= len(rest) + _SLACK:
            return False
        rest = rest[size:]
    return True


def _id3_size(head: bytes) -> int:
    """0 unless an ID3v2 tag begins here. Each byte of its size holds seven bits."""
    return 10 + sum(byte << 7 * place for place, byte in enumerate(head[9:5:-1])) if head.startswith(b"ID3") else 0


def _chunk_size(head: bytes) -> int:
    """0 unless a chunk begins here: of WAV or AIFF, or else of CAF, which counts in 64 bits."""
    if not re.match(rb"(?!RIF[FX]|RF64|FORM|caff)[A-Za-z_][\w ]{3}", head):
        return 0
    size = min(int.from_bytes(head[4:8], "little"), int.from_bytes(head[4:8], "big"))
    return 8 + (size or 4 + int.from_bytes(head[8:12], "big"))


def _stated_size(data: mmap.mmap) -> int:
    return sum(struct.unpack_from(_SIZES.get(data[:4], ""), data))


def _is_cut(data: mmap.mmap, sound: Any) -> bool:
    """libsndfile shortens these to what the file holds."""
    if sound.format == "OGG":
        page = data[data.rfind(b"OggS") :]
        return len(page) < 27 or not page[5] & 4 or len(page) < 27 + page[26] + sum(page[27 : 27 + page[26]])
    if sound.format == "NIST" and (stated := re.search(rb"sample_count -i (\d+)", data[:1024])):
        return int(stated[1]) > sound.frames
    if sound.format == "CAF":
        return (start := data.find(b"data")) + 12 + struct.unpack_from(">4xq", data, start)[0] > len(data)
    return len(data) < _stated_size(data) - 1 < _NO_LENGTH - 1
