"""How many steps a round takes. Short rounds answer sooner; long ones lose less to launches and to the host."""

from collections import deque

# What a round aims to last, in seconds.
STREAMING = 0.003  # while a stream is open
SHARED = 0.010  # while several callers come and go, since a newcomer waits for the round's end
ALONE = 0.050
PER_JOB = 25e-6  # added for each job, so that the host's few microseconds a job stay a small share

_SHORTEST = 256  # steps, unless that would last more than `_LONGEST`
_LONGEST = 0.25  # close() waits for a round, and a large model on a CPU takes seconds over a frame
_PROBE = 32  # steps, before anything has been measured


class Pace:
    def __init__(self, hop: int, window: int) -> None:
        self._window = window
        self._unit = hop * max(_SHORTEST // hop, 1)  # whole frames, so that none is conditioned twice
        self._recent: deque[tuple[float, float]] = deque(maxlen=4)  # seconds a step, and the jobs that took it

    def steps(self, jobs: int, seconds: float) -> int:
        """For a round of `jobs` that should last about `seconds`."""
        if not self._recent:
            return min(_PROBE, self._window)
        # At worst, time grows in proportion to the jobs. The least of a few estimates ignores a round that stalled.
        step = min(taken * max(jobs / width, 1) for taken, width in self._recent)
        if self._unit * step > _LONGEST:
            return min(max(int(_LONGEST / step), 1), self._window)
        units = min(int((seconds + jobs * PER_JOB) / step), self._window) // self._unit
        return min(max(units, 1) * self._unit, self._window)

    def record(self, seconds: float, longest: int, total: int) -> None:
        """A round took `seconds` over works whose steps came to `total`."""
        self._recent.append((max(seconds, 1e-9) / longest, total / longest))
