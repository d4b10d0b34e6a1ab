"""The handle through which any thread reaches the scheduler's."""

import atexit
import contextlib
import os
import threading
import weakref
from collections.abc import Iterator, Sequence
from functools import partial
from queue import Empty
from typing import Any, NamedTuple

from vocoder.backend.interface import Backend, Buffer
from vocoder.backend.timing import Timing
from vocoder.errors import VocoderError
from vocoder.model.limits import check_integer
from vocoder.scheduler.rounds import Rounds
from vocoder.scheduler.utterance import Call, Utterance

_forks = 0  # that lie behind this process. Asking for its id would cost a stream a system call at every poll


class Status(NamedTuple):
    running: int  # utterances that hold a slot
    waiting: int  # those that have frames to speak, and no slot
    slots: int
    samples: int  # made since the engine was loaded


class Scheduler:
    """Owns a backend. Its thread does not refer to it, and frees the backend when it is closed or dropped."""

    def __init__(self, backend: Backend) -> None:
        self.model, self.device, self.precision = backend.model, backend.device, backend.precision
        self.cpu_kernel = backend.cpu_kernel
        self.description, self.slots, self.timing = backend.description, backend.slots, Timing.of(backend.model)
        self._forks, self._rounds = _forks, Rounds(backend, self.timing)
        self._calls: set[Call] = set()
        self._admit = self._rounds.admit  # bound once: an object for each piece of a crowd would set off collections
        self._rounds.start()
        weakref.finalize(self, self._rounds.stop).atexit = False
        # Last registered, first run: the thread must be out of the engine before anything else tears that down.
        atexit.unregister(_stop_at_exit)
        atexit.register(_stop_at_exit)

    @contextlib.contextmanager
    def call(self, **options: Any) -> Iterator[Call]:
        """However the block ends, the call's work stops and its slots are freed."""
        call = Call(self.timing, **options)
        try:
            self._calls.add(call)
            self.check()
            yield call
        finally:
            self.cancel(call)

    def submit(self, call: Call, utterances: Sequence[Utterance]) -> None:
        """They are new, or have been pushed more frames. They enter a round together."""
        self._calls.add(call)
        self._rounds.submitted.extend(utterances)
        self._rounds.inbox.put(self._admit)
        self.check(call)

    def cancel(self, call: Call) -> None:
        """Never waits, so a finaliser may call it."""
        call.cancelled = True
        self._calls.discard(call)
        self._rounds.inbox.put(partial(self._rounds.dismiss, call))

    def wait(self, call: Call, seconds: float | None = None) -> None:
        """Until the call may have news."""
        self.check(call)  # if the thread has not stopped by now, it will see this call, and wake it
        with contextlib.suppress(Empty):
            call.bell.get(timeout=seconds)
        self.check(call)

    def run(self, call: Call, utterances: Sequence[Utterance]) -> None:
        """Submits them, and waits until they have spoken all that they can. Raises the first one's error."""
        self.submit(call, utterances)
        for utterance in utterances:
            while not utterance.idle:
                self.wait(call)
            if utterance.error:
                raise utterance.error

    def buffers(self, slot: int) -> dict[str, Buffer]:
        check_integer("slot", slot, 0, self.slots - 1)
        buffers: dict[str, Buffer] = {}
        with self.call() as call:
            self._rounds.inbox.put(partial(self._rounds.dump, call, slot, buffers))
            while not buffers:
                self.wait(call)
        return buffers

    def status(self) -> Status:
        self.check()
        calls = self._calls.copy()
        running, waiting = sum(call.running for call in calls), sum(call.waiting for call in calls)
        return Status(running, waiting, self.slots, self._rounds.samples)

    def others(self, call: Call) -> int:
        """How many other calls are open."""
        return len(self._calls) - (call in self._calls)

    def check(self, call: Call | None = None) -> None:
        if self._forks != _forks:
            raise VocoderError("this engine was loaded before a fork; load it in the child, or start that by spawn")
        if self._rounds.stopped:
            if self._rounds.exiting and threading.current_thread().daemon:
                raise SystemExit  # ends it quietly: a traceback printed during shutdown can abort the interpreter
            raise VocoderError("this engine is closed; load the model again")
        if call and (error := call.error):  # each caller gets an exception of its own, with its own traceback
            known = isinstance(error, VocoderError)
            raise VocoderError(str(error) if known else f"the engine failed: {error!r}") from error

    def close(self) -> None:
        """Waits for the round in progress. Calls that are waiting fail."""
        self._rounds.stop()
        if threading.current_thread() is not self._rounds:  # where a collection may run a caller's __del__
            self._rounds.join()


def _count_fork() -> None:
    global _forks
    _forks += 1


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_count_fork)


def _stop_at_exit() -> None:
    """A daemon thread that is still inside an engine when the interpreter ends can abort the process."""
    threads = [thread for thread in threading.enumerate() if isinstance(thread, Rounds)]
    for thread in threads:
        thread.exiting = True
        thread.stop()
    for thread in threads:
        thread.join()
