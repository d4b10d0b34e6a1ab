"""How many callers can be kept ahead of their playback, and who has a place."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from vocoder.serve.failures import Refusal

_MEMORY = 2.0  # seconds of the engine's work, in which the weight of an observation falls to 1/e


class Mark(NamedTuple):
    """Running totals, in seconds, for one call that never paused."""

    due: float = 0.0  # audio that it would have had at the measured paces
    share: float = 0.0  # its part of the engine's time


class Admission:
    """`paces` are those of 1, 2, ... callers at once, in times real time, as measured at the start.

    That curve is what tells a CPU, whose callers share one pace, from a GPU, where each keeps most of it. Running calls
    show whether the machine is still that fast. If it is not, the whole curve is lowered.
    """

    def __init__(self, paces: np.ndarray, headroom: float, clock: Callable[[], float] = time.perf_counter) -> None:
        self._paces, self._headroom, self._clock = np.minimum.accumulate(paces), headroom, clock
        self.callers = 0
        self.working = 0  # those that are not paused
        self._speed = 1.0  # of late, over that at the start
        self._mark, self._marked_at = Mark(), clock()

    @property
    def capacity(self) -> int:
        """At least one, or nothing would show that the machine had recovered."""
        return max(int((self._paces * min(self._speed, 1) >= self._headroom).sum()), 1)

    def check(self) -> None:
        if self.callers >= self.capacity:
            raise Refusal("capacity", f"too many callers: the server can keep {self.capacity} ahead of playback")

    @contextlib.contextmanager
    def place(self) -> Iterator[None]:
        self.check()
        self._count(callers=1, working=1)
        try:
            yield
        finally:
            self._count(callers=-1, working=-1)

    @contextlib.contextmanager
    def pause(self) -> Iterator[None]:
        """A call waits for its caller. It keeps its place, and leaves the engine to the others."""
        self._count(working=-1)
        try:
            yield
        finally:
            self._count(working=1)

    def mark(self) -> Mark:
        now = self._clock()
        seconds, self._marked_at = now - self._marked_at, now
        if (working := self.working) > 0:  # a cancelled call's pause may end just after its place
            due, share = self._mark
            self._mark = Mark(due + seconds * self._paces.item(working - 1), share + seconds / working)
        return self._mark

    def observe(self, audio_seconds: float, since: Mark) -> None:
        """A call that has waited only for the engine since that mark has been given so much audio."""
        due, share = self.mark()
        if due > since.due:
            weight = 1 - math.exp((since.share - share) / _MEMORY)
            self._speed += weight * (audio_seconds / (due - since.due) - self._speed)

    def _count(self, *, callers: int = 0, working: int) -> None:
        self.mark()  # the time until now belongs to the old count
        self.callers += callers
        self.working += working
