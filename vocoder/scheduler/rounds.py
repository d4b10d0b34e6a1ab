"""The scheduler's thread, which runs everybody's segments in rounds, and the handle through which callers reach it."""

import atexit
import contextlib
import itertools
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from queue import Empty, SimpleQueue
from typing import NamedTuple

from vocoder.engine.backend import Utterance
from vocoder.engine.slots import Slots
from vocoder.errors import VocoderError
from vocoder.scheduler import pace
from vocoder.scheduler.jobs import Call, Job, Segment
from vocoder.scheduler.player import Player

_TURN = 8  # rounds for which calls keep their slots while others have none; a change of turn copies their state
_COMPANY = 1.0  # seconds after two calls last met, during which more are expected
_LINGER = 0.2  # of a round: how long it may be held for callers who have just been answered


class Scheduler:
    """Any thread may use it. Its own thread does not refer to it, and ends when it is closed or dropped."""

    def __init__(self, slots: Slots) -> None:
        self.slots = slots
        self.starting: set[Call] = set()  # streams whose readers wait for their first audio; they keep it themselves
        self._rounds = _Rounds(slots)
        self._rounds.start()
        weakref.finalize(self, self._rounds.stop).atexit = False
        # Last registered, first run: the thread must be out of the engine before anything else tears that down.
        atexit.unregister(_stop_at_exit)
        atexit.register(_stop_at_exit)

    @contextlib.contextmanager
    def serving(self, call: Call) -> Iterator[None]:
        """However the block ends, the call's work stops and its slots are freed."""
        try:
            self.submit(call, ())
            yield
        finally:
            self.cancel(call)

    def submit(self, call: Call, segments: Sequence[Segment]) -> None:
        """The segments enter a round together."""
        self.check(call)
        self._rounds.inbox.put(partial(self._rounds.admit, call, segments))

    def cancel(self, call: Call) -> None:
        """Never waits, so a finaliser may call it."""
        if not self._rounds.stopped:
            self._rounds.inbox.put(partial(self._rounds.dismiss, call))

    def wait(self, call: Call) -> None:
        """Until the call may have moved on."""
        self.check(call)  # if the thread has not stopped by now, it has yet to see this call, and will wake it
        call.wait()
        self.check(call)

    def check(self, call: Call | None = None) -> None:
        if self._rounds.stopped:
            if self._rounds.exiting and threading.current_thread().daemon:
                raise SystemExit  # ends it quietly: a traceback printed during shutdown can abort the interpreter
            raise VocoderError("this voice is closed; load it again")
        self.slots.check_usable()
        if call and (error := call.error):  # each caller gets an exception of its own, with its own traceback
            known = isinstance(error, VocoderError)
            raise VocoderError(str(error) if known else f"the engine failed: {error!r}") from error

    def close(self) -> None:
        """Waits for the round in progress. Calls that are waiting fail."""
        self._rounds.stop()
        if threading.current_thread() is not self._rounds:  # where a collection may run a caller's __del__
            self._rounds.join()
            self.slots.close()


class _Round(NamedTuple):
    parts: dict[Call, list[tuple[Segment, int]]]  # how many samples of which segments
    began: float
    end: Callable[[], dict[Utterance, VocoderError]]


class _Rounds(threading.Thread):
    """Other threads touch only `inbox`, `stop` and the two flags."""

    def __init__(self, slots: Slots) -> None:
        super().__init__(name="vocoder-scheduler", daemon=True)
        self.inbox: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self.stopped = self.exiting = False
        self._slots = slots
        self._pace = pace.Pace(slots.model.hop, slots.backend.window)
        self._streams: dict[Call, Player] = {}  # open, whether or not they have frames
        self._queue: dict[Call, None] = {}  # calls with work; those at the front run
        self._turn = 0
        self._company_until = self._delivered_at = 0.0
        self._ahead: _Round | None = None  # begun, and not yet delivered

    def stop(self) -> None:
        self.stopped = True
        self.inbox.put(lambda: None)

    def run(self) -> None:
        try:
            while not self.stopped:
                try:
                    self._read_inbox()
                    if (self._queue or self._ahead) and not self.stopped:
                        self._round()
                except Exception as error:
                    self._fail_all(error)
        finally:
            self.stopped = True
            while not self.inbox.empty():
                self.inbox.get()()
            for call in (*self._queue, *self._streams):
                self.dismiss(call)
            self._ahead = None
            del self._slots  # whoever keeps a finished thread need not keep the engine

    def admit(self, call: Call, segments: Sequence[Segment]) -> None:
        if call.dismissed:
            return
        if call.live:
            self._streams.setdefault(call, Player())
        for segment in segments:
            job = segment.job
            if not job.failed:
                job.segments.append(segment)
                call.jobs.add(job)
                call.runnable[job] = self._queue[call] = None

    def dismiss(self, call: Call) -> None:
        call.dismissed = True
        for job in list(call.jobs):
            self._retire(call, job)
        self._queue.pop(call, None)
        self._streams.pop(call, None)
        call.wake()

    def _fail_all(self, error: Exception) -> None:
        for call in list(self._queue):
            call.error = error
            self.dismiss(call)

    def _read_inbox(self) -> None:
        if not self._queue and not self._ahead:
            self.inbox.get()()
        for _ in range(self.inbox.qsize()):
            self.inbox.get()()

    def _round(self) -> None:
        """A GPU is given the next round before the last is delivered, unless somebody may be kept waiting by that."""
        earlier, self._ahead = self._ahead, None
        if earlier is None:
            earlier = self._begin()
        if self._slots.backend.overlaps and not self._streams and time.perf_counter() >= self._company_until:
            self._ahead = self._begin()
        if earlier is not None:
            self._deliver(earlier)

    def _begin(self) -> _Round | None:
        shares, slots = self._share(), self._slots
        steps = self._pace.steps(sum(len(jobs) for _, jobs in shares), self._seconds(shares))
        grain = slots.model.hop if steps >= slots.model.hop else 1
        works = []
        parts: dict[Call, list[tuple[Segment, int]]] = {}
        for call, jobs in shares:
            for job in jobs:
                for segment in job.segments:
                    if (begun := segment.begun) < len(segment.audio):
                        audio = segment.audio[begun : begun + steps - begun % grain]
                        work = slots.work(job.utterance, segment.mel, segment.start + begun, len(audio))
                        work.audio, segment.begun = audio, begun + len(audio)
                        works.append(work)
                        parts.setdefault(call, []).append((segment, len(audio)))
                        break
        return _Round(parts, time.perf_counter(), slots.begin(works)) if works else None

    def _deliver(self, round: _Round) -> None:
        failures = round.end()
        now = time.perf_counter()
        taken, self._delivered_at = now - max(round.began, self._delivered_at), now
        made = [count for parts in round.parts.values() for _, count in parts]
        self._pace.record(taken, max(made), sum(made))

        served = [call for call in round.parts if call in self._queue]  # others have left since it began
        for call in served:
            wake = call.watched
            for segment, count in round.parts[call]:
                job = segment.job
                if job.failed:
                    continue
                if failures and job.utterance in failures:
                    job.failed, segment.error = True, failures[job.utterance]
                else:
                    segment.done += count
                    call.samples += count
                if segment.done == len(segment.audio) or job.failed:
                    self._end_segment(call, job)
                    wake = True
            if not call.runnable:
                del self._queue[call]
            if call.live:
                player, seconds = self._streams[call], call.samples / self._slots.model.sample_rate
                if wake := wake or player.wants(seconds, now):
                    player.give(seconds, now)
            if wake:
                call.wake()
        self._take_turns(served)
        if not self._streams and not self._ahead:
            self._linger(sum(not call.runnable for call in served), taken)

    def _share(self) -> list[tuple[Call, list[Job]]]:
        """Equal shares of the slots; what a small call leaves goes to the larger ones.

        A call's oldest jobs fill its share, so they keep their slots to their end, and few are ever parked.
        """
        free, shares = self._slots.backend.slots, []
        calls = sorted(itertools.islice(self._queue, free), key=lambda call: len(call.runnable))
        for index, call in enumerate(calls):
            jobs = list(itertools.islice(call.runnable, free // (len(calls) - index)))
            free -= len(jobs)
            shares.append((call, jobs))
        return shares

    def _seconds(self, shares: list[tuple[Call, list[Job]]]) -> float:
        if self._streams:
            return 0 if any(call.live and not call.samples for call, _ in shares) else pace.STREAMING
        if len(self._queue) > 1:
            self._company_until = time.perf_counter() + _COMPANY
        return pace.SHARED if time.perf_counter() < self._company_until else pace.ALONE

    def _end_segment(self, call: Call, job: Job) -> None:
        segment = job.segments.popleft()
        if segment.last or job.failed:
            self._retire(call, job)
        elif not job.segments:
            del call.runnable[job]
        if not call.live:
            call.ended.append(segment)

    def _retire(self, call: Call, job: Job) -> None:
        job.segments.clear()
        call.jobs.discard(job)
        call.runnable.pop(job, None)
        self._slots.release(job.utterance)

    def _take_turns(self, served: list[Call]) -> None:
        self._turn += 1
        if self._turn % _TURN == 0 and len(self._queue) > self._slots.backend.slots:
            for call in served:
                if call in self._queue:
                    self._queue[call] = self._queue.pop(call)

    def _linger(self, answered: int, taken: float) -> None:
        """Threads that call in a loop are back in a moment. Started without them, rounds would stay half empty.

        Missing a round costs only those threads, while waiting costs everyone, so the wait is scaled by their share.
        """
        if answered:
            expected = len(self._queue) + answered
            deadline = time.perf_counter() + _LINGER * min(taken, pace.ALONE) * answered / expected
            with contextlib.suppress(Empty):
                while (
                    len(self._queue) < expected and not self._streams and (left := deadline - time.perf_counter()) > 0
                ):
                    self.inbox.get(timeout=left)()


def _stop_at_exit() -> None:
    """A daemon thread that is still inside an engine when the interpreter ends can abort the process."""
    threads = [thread for thread in threading.enumerate() if isinstance(thread, _Rounds)]
    for thread in threads:
        thread.exiting = True
        thread.stop()
    for thread in threads:
        thread.join()
