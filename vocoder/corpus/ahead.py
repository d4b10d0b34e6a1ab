"""Reads a run's mels on a thread of their own, while the engine opens and while it speaks."""

import threading
from collections import deque
from collections.abc import Iterator

from vocoder.backend.threads import in_background
from vocoder.corpus.targets import Job
from vocoder.intake.mels import Mel

# The values that may wait. CUDA takes a second to start, in which hours of speech can be read.
_MOST_VALUES, _FOR_EACH_SLOT = 1 << 26, 1 << 15


class ReadAhead:
    """Iterates over `work` from now until the `with` block ends. Nothing else may use what reads it until then.

    It is at least one mel ahead. Until the engine is open, it goes further only if that `may_use_gpu`.
    """

    def __init__(self, work: Iterator[tuple[Job, Mel]], bins: int, *, may_use_gpu: bool) -> None:
        self._bins, self._read = bins, deque[tuple[Job, Mel]]()
        self._values, self._most_values = 0, _MOST_VALUES if may_use_gpu else 1
        self._changed, self._ended = threading.Condition(), False
        self._reader = in_background("reader", self._read_all, work)

    def for_engine(self, slots: int) -> Iterator[tuple[Job, Mel]]:
        """The mels in order, once an engine of so many slots is open."""
        while True:
            with self._changed:
                self._most_values = min(slots * _FOR_EACH_SLOT, _MOST_VALUES)
                self._changed.wait_for(lambda: self._read or self._ended)
                if not self._read:
                    break
                job, mel = self._read.popleft()
                self._values -= len(mel) * self._bins
                self._changed.notify()
            yield job, mel
        self._reader.result()

    def __enter__(self) -> "ReadAhead":
        return self

    def __exit__(self, *exception: object) -> None:
        """Waits for the file that is being read."""
        self._end()
        self._reader.exception()

    def _read_all(self, work: Iterator[tuple[Job, Mel]]) -> None:
        try:
            for job, mel in work:
                with self._changed:
                    self._read.append((job, mel))
                    self._values += len(mel) * self._bins
                    self._changed.notify()
                    self._changed.wait_for(lambda: self._values < self._most_values or self._ended)
                    if self._ended:
                        return
        finally:
            self._end()

    def _end(self) -> None:
        with self._changed:
            self._ended = True
            self._changed.notify_all()
