"""Finds the files that ship with the package, and writes others whole or not at all."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from vocoder.errors import VocoderError

PathLike = str | os.PathLike[str]


def shipped(folder: str) -> Path:
    """`kernels` or `weights`: inside the package once installed, beside it in a checkout."""
    package = Path(__file__).resolve().parent
    return package / folder if (package / folder).is_dir() else package.parent / folder


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yields a scratch path that becomes `path` if the block succeeds, and disappears if it does not."""
    target = Path(os.path.realpath(path))
    if os.path.exists(target) and not os.path.isfile(target):  # a device or a pipe would be replaced, not written to
        raise VocoderError(f"cannot write {path}: it exists, and is not a regular file")
    scratch = target.with_name(f".{target.name[:100]}.{os.urandom(6).hex()}.part")
    try:
        yield scratch
        os.replace(scratch, target)
    except OSError as error:
        raise VocoderError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        with contextlib.suppress(OSError):
            scratch.unlink()
