"""What the package raises and warns with."""

import contextlib
import os
import sys
import warnings
from collections.abc import Iterator

_PACKAGE = os.path.dirname(__file__) + os.sep


class VocoderError(Exception):
    """Any failure. The message names the cause and, where there is one, the cure."""


class InputError(VocoderError):
    """A failure caused by a file, an array or an option. The command line exits with status 2 on these."""


class VocoderWarning(UserWarning):
    """The work goes on, but its result may not be what was meant."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise InputError(message)


def warn(message: str) -> None:
    """Points at the caller's own line: by default Python shows a warning once for each line."""
    level, frame = 2, sys._getframe(1)
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, VocoderWarning, stacklevel=level)


@contextlib.contextmanager
def naming(subject: object) -> Iterator[None]:
    """Bad input that the block finds is said to be `subject`'s."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{subject}: {error}") from error.__cause__
