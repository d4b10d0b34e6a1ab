"""The one way to open a file that a user names, and the one way to write a file whole or not at all."""

import contextlib
import json
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from vocoder.errors import InputError, VocoderError, naming, require

PathLike = str | os.PathLike[str]

MAX_SWELLING = 16  # times a file's size, beyond FREE_BYTES
FREE_BYTES = 1 << 24


def shipped(folder: str) -> Path:
    """`kernels` or `weights`: inside the package once installed, beside it in a checkout."""
    package = Path(__file__).resolve().parent
    return package / folder if (package / folder).is_dir() else package.parent / folder


@contextlib.contextmanager
def reading(path: PathLike, limit: int = 1 << 63) -> Iterator[tuple[BinaryIO, int]]:
    """Yields the file and its size, from 1 to `limit` bytes. Whatever goes wrong in the block is blamed on the file."""
    with naming(path), _open(path) as file:
        size = os.fstat(file.fileno()).st_size
        require(size, "it is empty")
        require(size <= limit, f"it has {size:,} bytes, over the limit of {limit:,} for such a file")
        try:
            pointer = file.read(23) == b"version https://git-lfs"
            require(not pointer, "it is only a Git LFS pointer; run `git lfs pull` to fetch the file itself")
            file.seek(0)
            yield file, size
        except (VocoderError, Warning):
            raise
        except MemoryError:
            raise InputError("there is not enough memory to read it") from None
        except Exception as error:  # parsers answer bad bytes with nearly anything
            cause = f"{type(error).__name__}: {error!s:.100}"
            raise InputError(f"it is cut short or damaged ({cause}); fetch or save it again") from error


def _open(path: PathLike) -> BinaryIO:
    try:
        require(stat.S_ISREG(os.stat(path).st_mode), "it is not a regular file")  # opening a pipe could wait for ever
        return open(path, "rb")
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read it: {getattr(error, 'strerror', error)}") from None


def identity(path: PathLike) -> tuple[int, int] | None:
    """The same for every name and link that a file has."""
    return version[:2] if (version := file_version(path)) else None


def file_version(path: PathLike) -> tuple[int, int, int, int] | None:
    """Changes when the file does. None if there is no such file."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino, status.st_mtime_ns, status.st_size


def as_text(data: bytes, errors: str) -> str:
    """UTF-8, UTF-16 or UTF-32, with or without a byte-order mark."""
    return data.decode(json.detect_encoding(data), errors)


class Allowance:
    """The bytes that a file may still unfold into."""

    def __init__(self, file_size: int) -> None:
        self._file_size = file_size
        self._left = FREE_BYTES + MAX_SWELLING * file_size

    def spend(self, size: int) -> None:
        require(size >= 0, "it claims a negative size")
        self._left -= size
        require(
            self._left >= 0,
            f"it claims to hold over {MAX_SWELLING} times its {self._file_size:,} bytes, so it is damaged or swollen",
        )


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yields a scratch path that becomes `path` if the block succeeds, and disappears if it does not."""
    target = path
    if os.path.lexists(path):
        target = os.path.realpath(path)
        if os.path.exists(target) and not os.path.isfile(target):  # a pipe would be replaced, not written to
            raise VocoderError(f"cannot write {path}: it exists, and is not a regular file")
    scratch = Path(os.path.dirname(target), f".vocoder-{os.urandom(8).hex()}.part")
    try:
        yield scratch
        os.replace(scratch, target)
    except BaseException as error:
        with contextlib.suppress(OSError):
            scratch.unlink()
        if isinstance(error, OSError):
            raise VocoderError(f"cannot write {path}: {error.strerror or error}") from error
        raise
