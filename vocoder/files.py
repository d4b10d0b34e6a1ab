"""The one way to open a file that a user names, and the one way to write a file whole or not at all."""

import contextlib
import mmap
import os
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, BinaryIO

from vocoder.errors import InputError, VocoderError, naming, require

PathLike = str | os.PathLike[str]

MAX_SWELLING = 16  # times a file's size, beyond FREE_BYTES
FREE_BYTES = 1 << 24


def shipped(folder: str) -> Path:
    """`kernels` or `weights`: inside the package once installed, beside it in a checkout."""
    package = Path(__file__).resolve().parent
    return package / folder if (package / folder).is_dir() else package.parent / folder


class reading:
    """Gives the file and its size, from 1 to `limit` bytes. Whatever goes wrong in the block is blamed on the file.

    It is a class because Python 3.10's `contextmanager` makes a reference cycle of an exception that passes through.
    A generator that was dropped inside the block would then keep its arrays until a full collection.
    """

    def __init__(self, path: PathLike, limit: int = 1 << 63) -> None:
        self._path, self._limit = path, limit

    def __enter__(self) -> tuple[BinaryIO, int]:
        with naming(self._path):
            self._file = _open(self._path)
        try:
            size = os.fstat(self._file.fileno()).st_size
            require(size, "it is empty")
            require(size <= self._limit, f"it has {size:,} bytes, over the limit of {self._limit:,} for such a file")
            pointer = self._file.read(23) == b"version https://git-lfs"
            require(not pointer, "it is only a Git LFS pointer; run `git lfs pull` to fetch the file itself")
            self._file.seek(0)
        except BaseException as error:
            self.__exit__(type(error), error, None)
            raise
        return self._file, size

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._file.close()
        if isinstance(error, InputError):
            raise InputError(f"{self._path}: {error}") from error.__cause__
        if isinstance(error, MemoryError):
            raise InputError(f"{self._path}: there is not enough memory to read it") from None
        # Parsers answer bad bytes with nearly anything.
        if isinstance(error, Exception) and not isinstance(error, VocoderError | Warning):
            cause = f"{type(error).__name__}: {error!s:.100}"
            raise InputError(f"{self._path}: it is cut short or damaged ({cause}); fetch or save it again") from error


def _open(path: PathLike) -> BinaryIO:
    try:
        require(stat.S_ISREG(os.stat(path).st_mode), "it is not a regular file")  # opening a pipe could wait for ever
        return open(path, "rb")
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read it: {getattr(error, 'strerror', error)}") from None


def mapped(file: IO[bytes]) -> mmap.mmap:
    """Its reads allocate only what exists."""
    return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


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


def as_text(data: bytes) -> str:
    """UTF-8 or Windows-1252, or what a byte-order mark says."""
    from bs4 import UnicodeDammit  # a run that reads no text need not wait for it

    return UnicodeDammit(data, user_encodings=["utf-8", "cp1252"]).unicode_markup or ""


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
    target = _followed(path)
    if os.path.exists(target) and not os.path.isfile(target):  # a pipe would be replaced, not written to
        raise VocoderError(f"cannot write {path}: it exists, and is not a regular file")
    with scratch_for(path, os.path.dirname(target), lambda new: new.touch(exist_ok=False)) as scratch:
        yield scratch
        os.replace(scratch, target)


@contextlib.contextmanager
def scratch_for(path: PathLike, folder: PathLike, create: Callable[[Path], object]) -> Iterator[Path]:
    """Yields a hidden file or folder in `folder`, in which to make `path`. It is locked for as long as it lasts."""
    scratch = Path(folder, f".vocoder-{os.urandom(8).hex()}.part")
    try:
        create(scratch)
        with _locking(scratch):
            yield scratch
    except OSError as error:
        raise VocoderError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        _remove(scratch)


def clear_scratch(paths: Iterable[PathLike]) -> None:
    """Deletes what killed runs left beside these. A run that is still writing holds its lock."""
    for folder in {os.path.dirname(_followed(path)) for path in paths}:
        for scratch in Path(folder).glob(f".vocoder-{'[0-9a-f]' * 16}.part"):
            with _locking(scratch) as abandoned:
                if abandoned:
                    _remove(scratch)


def _followed(path: PathLike) -> PathLike:
    return os.path.realpath(path) if os.path.islink(path) else path


def _remove(scratch: Path) -> None:
    with contextlib.suppress(OSError):
        shutil.rmtree(scratch) if scratch.is_dir() else scratch.unlink()


@contextlib.contextmanager
def _locking(path: Path) -> Iterator[bool]:
    """Yields whether it got the lock, which it does not where the system or the file system has none."""
    with contextlib.ExitStack() as stack:
        try:
            import fcntl

            descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)  # NFS locks only for a writer
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            locked = True
        except (ImportError, OSError):
            locked = False
        yield locked
