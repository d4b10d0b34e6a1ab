"""What went wrong in a run of many files, and what it left out."""

import contextlib
import errno
import threading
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
        self._failing = threading.Lock()

    def fail(self, error: VocoderError) -> None:
        """Any thread may call it. A failure's status outranks that of bad input."""
        with self._failing:
            self._report(error)
            self.status = min(self.status or 2, 2 if isinstance(error, InputError) else 1)

    @contextlib.contextmanager
    def about(self, name: object) -> Iterator[None]:
        """As `catching`, and this thread's warnings name the file too. Only one thread at a time may use it."""
        show, thread = warnings.showwarning, threading.get_ident()

        def show_named(message: Any, *rest: Any, **more: Any) -> None:
            show(_about(name, message) if threading.get_ident() == thread else message, *rest, **more)

        warnings.showwarning = show_named
        try:
            with self.catching(name):
                yield
        finally:
            warnings.showwarning = show

    @contextlib.contextmanager
    def catching(self, name: object) -> Iterator[None]:
        """An error in the block names the file. It ends only the block, unless the disk is full."""
        try:
            yield
        except VocoderError as error:
            if getattr(error.__cause__, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
                raise
            self.fail(type(error)(_about(name, error)))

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
