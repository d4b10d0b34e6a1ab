"""How many steps a round takes. Short rounds answer sooner; long ones lose less to launches and to the host."""

import time
from collections import deque
from collections.abc import Collection
from typing import NamedTuple

from vocoder.backend.timing import Timing
from vocoder.scheduler.utterance import Call


class Aim(NamedTuple):
    """What a round should last. Seconds are added for each task, so that the host's copies stay a small part of it."""

    seconds: float
    for_each: float


STREAMING = Aim(0.003, 25e-6)  # while a stream is open
SHARED = Aim(0.010, 5e-6)  # while utterances come and go, since a slot changes hands only between rounds
ALONE = Aim(0.050, 50e-6)

# A crowd of streams needs the GIL for its pieces, and starts on a longer lead. It gains nothing from short rounds.
_FOR_EACH_CALL = 10e-6  # seconds
_COMPANY = 1.0  # seconds after two calls last met, during which more are expected
_CROWD = 128  # tasks, from which rounds always overlap, since the host's share then matters more than the delay
_SHORTEST = 256  # samples, unless that would last more than `_LONGEST`
_LONGEST = 0.25  # close() waits for a round, and a large model on a CPU takes seconds over a frame
_PROBE = 32  # steps, before anything has been measured


class Pace:
    def __init__(self, timing: Timing) -> None:
        # Steps of whole frames, so that none is conditioned twice.
        self._unit = timing.hop * max(_SHORTEST // timing.hop, 1) // timing.bands
        self._recent: deque[tuple[float, float]] = deque(maxlen=4)  # seconds a step, and the tasks that took it
        self._company_until = 0.0

    def aim(self, calls: Collection[Call], *, queue: bool) -> Aim:
        if len(calls) > 1:
            self._company_until = time.perf_counter() + _COMPANY
        if any(call.live for call in calls):
            return Aim(STREAMING.seconds + _FOR_EACH_CALL * (len(calls) - 1), STREAMING.for_each)
        return SHARED if queue or time.perf_counter() < self._company_until else ALONE

    def may_overlap(self, calls: Collection[Call], tasks: int) -> bool:
        """A round that starts before the last is delivered keeps a newcomer waiting twice as long."""
        return tasks >= _CROWD or self.aim(calls, queue=False) is ALONE

    def steps(self, tasks: int, aim: Aim, window: int) -> int:
        aimed = int(min(aim.seconds + tasks * aim.for_each, _LONGEST) / self._step_seconds(tasks))
        return self.at_least(min(aimed, window) // self._unit * self._unit, tasks, window)

    def at_least(self, steps: int, tasks: int, window: int) -> int:
        """So many steps, or as near as a round can be."""
        bearable = max(int(_LONGEST / self._step_seconds(tasks)), 1)
        return min(max(steps, self._unit), bearable, window)

    def _step_seconds(self, tasks: int) -> float:
        """At worst, time grows in proportion to the tasks. The least of a few estimates ignores a stalled round."""
        return min((taken * max(tasks / width, 1) for taken, width in self._recent), default=_LONGEST / _PROBE)

    def record(self, seconds: float, longest: int, total: int) -> None:
        """A round took `seconds` over tasks whose steps came to `total`."""
        self._recent.append((max(seconds, 1e-9) / longest, total / longest))
