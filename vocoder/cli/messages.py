"""What a command says on standard error: errors, warnings and progress."""

import contextlib
import logging
import shutil
import sys
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TextIO

from vocoder.errors import InputError, VocoderError, VocoderWarning


def say(text: str, file: TextIO | None = None) -> None:
    """One line, above any progress bar. On standard error it is flattened, and begins with the program's name."""
    line = text if file else "vocoder: " + " ".join(part.strip() for part in text.splitlines())
    file = file or sys.stderr
    if file is None:
        return
    encoding = getattr(file, "encoding", None) or "utf-8"
    line = line.encode(encoding, "backslashreplace").decode(encoding)  # a file's name may hold any bytes
    if bars := sys.modules.get("tqdm"):
        bars.tqdm.write(line, file)
    else:
        print(line, file=file)
    file.flush()


def report(error: VocoderError) -> int:
    """Returns the exit status that it calls for."""
    with contextlib.suppress(OSError):
        say(f"error: {error}")
    return 2 if isinstance(error, InputError) else 1


@contextlib.contextmanager
def plain_warnings() -> Iterator[None]:
    """Warnings and the package's log, a line each."""

    class Handler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            say(f"warning: {record.getMessage()}")

    log, handler = logging.getLogger("vocoder"), Handler(logging.WARNING)
    log.addHandler(handler)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", VocoderWarning)
            warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}")
            yield
    finally:
        log.removeHandler(handler)


def announce(path: str) -> None:
    """A result that is now whole."""
    say(str(Path(path)), sys.stdout)


def on_a_terminal() -> bool:
    return bool(sys.stderr and sys.stderr.isatty())


class Progress:
    """A bar, if standard error is a terminal. tqdm is not imported otherwise."""

    def __init__(self, total: float | None, unit: str, *, per_unit: float = 1) -> None:
        self._bar: Any = None
        if on_a_terminal():
            from tqdm import tqdm

            shape = "{percentage:3.0f}%|{bar}| {n:.0f}/{total:.0f} {unit} [{elapsed}<{remaining}]"
            columns, rows = shutil.get_terminal_size()  # tqdm draws nothing on a terminal that claims a size of 0
            size: dict[str, Any] = {"ncols": (columns or 80) - 1, "nrows": rows or 24}
            self._bar = tqdm(total=total or 1e-9, unit=unit, bar_format=shape, leave=False, miniters=0, **size)
        self._per_unit = per_unit

    @property
    def shown(self) -> bool:
        return self._bar is not None

    def expect(self, total: float) -> Callable[[float], None] | None:
        """Returns `advance`, or None if nobody need call it."""
        if not self.shown:
            return None
        self._bar.total = max(total / self._per_unit, self._bar.n, 1e-9)
        return self.advance

    def advance(self, count: float = 1) -> None:
        if self.shown:
            self._bar.total = max(self._bar.total, self._bar.n + count / self._per_unit)
            self._bar.update(count / self._per_unit)

    def close(self) -> None:
        if self.shown:
            self._bar.close()
