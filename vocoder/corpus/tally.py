"""What went wrong in a run of many files, and what it left out."""

import contextlib
import errno
import warnings
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from vocoder.errors import InputError, VocoderError, VocoderWarning, warn

Key = TypeVar("Key")
Made = TypeVar("Made")
_NAMED = 3  # of those left out for one reason


class Tally:
    """Lets a run go on past a file that fails. It tells `report`, and remembers the exit status."""

    def __init__(self, report: Callable[[VocoderError], object]) -> None:
        self.status, self._report = 0, report
        self._left_out: dict[str, list[str]] = {}

    def fail(self, error: VocoderError) -> None:
        self._report(error)
        self.status = min(self.status or 2, 2 if isinstance(error, InputError) else 1)  # a failure outranks bad input

    @contextlib.contextmanager
    def about(self, name: object) -> Iterator[None]:
        """Errors and warnings in the block name the file. An error ends only the block, unless the disk is full."""
        show = warnings.showwarning
        warnings.showwarning = lambda message, *rest, **more: show(_about(name, message), *rest, **more)
        try:
            yield
        except VocoderError as error:
            if getattr(error.__cause__, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
                raise
            self.fail(type(error)(_about(name, error)))
        finally:
            warnings.showwarning = show

    def attempt(self, key: Key, make: Callable[..., Made], *arguments: Any) -> list[tuple[Key, Made]]:
        """The key with what `make` returns, or nothing if that fails."""
        with self.about(key):
            return [(key, make(*arguments))]
        return []

    def leave_out(self, name: str, reason: str) -> None:
        self._left_out.setdefault(reason, []).append(name)

    def tell_left_out(self) -> None:
        """In one line."""
        parts = [
            ", ".join(names[:_NAMED]) + f" and {len(names) - _NAMED:,} more" * (len(names) > _NAMED) + f" ({reason})"
            for reason, names in self._left_out.items()
        ]
        self._left_out.clear()
        if parts:
            warn("left out " + "; ".join(parts))


@contextlib.contextmanager
def muted() -> Iterator[None]:
    """For a second reading of files, when the first has warned of them."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", VocoderWarning)
        yield


def _about(name: object, message: object) -> str:
    text = str(message)
    return text if f"{name}:" in text or f"{name} " in text else f"{name}: {text}"
