"""The scheduler's thread: it reads its inbox, begins a round, delivers one, and so on."""

import threading
import time
from collections import deque
from collections.abc import Callable, Collection
from queue import SimpleQueue
from typing import NamedTuple

import numpy as np

from vocoder.backend.interface import HAS_ARRAYS, KEEPS_OUTPUTS, PRIMING, Backend, Buffer, Outcome, Round
from vocoder.backend.timing import Timing
from vocoder.errors import VocoderError
from vocoder.scheduler.pace import Pace
from vocoder.scheduler.slots import Slots
from vocoder.scheduler.tasks import Tasks
from vocoder.scheduler.utterance import Call, Utterance, wake

_HAND_OVER = 2e-4  # seconds, in which a reader can take its first chunk before the next round needs the GIL


class _Flight(NamedTuple):
    """A round that has begun."""

    tasks: Tasks
    utterances: np.ndarray  # of each task
    audios: np.ndarray  # the arrays that the tasks' audio will be written to, which must live until then
    began: float
    end: Callable[[], Outcome]


class Rounds(threading.Thread):
    """Other threads add to `submitted`, and put calls of `admit`, `dismiss` and `dump` in the inbox, or `stop` it."""

    def __init__(self, backend: Backend, timing: Timing) -> None:
        super().__init__(name="vocoder-scheduler", daemon=True)
        self.inbox: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self.submitted: deque[Utterance] = deque()
        self.stopped = self.exiting = False
        self._backend, self._timing = backend, timing
        self._slots, self._pace = Slots(backend), Pace(timing)
        self.samples = 0
        self._flights: deque[_Flight] = deque()
        self._delivered_at = 0.0

    def stop(self) -> None:
        self.stopped = True
        self.inbox.put(lambda: None)

    def run(self) -> None:
        busy = False
        try:
            while not self.stopped:
                try:
                    if not busy:
                        self.inbox.get()()  # which waits
                    for _ in range(self.inbox.qsize()):
                        self.inbox.get()()
                    busy = not self.stopped and self._step()
                except Exception as error:
                    self._fail_all(error)
        finally:
            self.stopped = True
            while not self.inbox.empty():
                self.inbox.get()()
            for call in list(self._slots.calls):
                self.dismiss(call)
            self._backend.close()
            del self._backend, self._slots, self._flights  # whoever keeps a finished thread need not keep the engine

    def admit(self) -> None:
        idle = []
        while self.submitted:
            utterance = self.submitted.popleft()
            if (call := utterance.call).cancelled or call.error:
                continue
            self._slots.calls.add(call)
            if utterance.idle:
                idle.append(utterance)
            else:
                self._slots.admit(utterance)
        if idle:
            self._tell(dict.fromkeys(idle))

    def dismiss(self, call: Call) -> None:
        self._slots.dismiss(call)
        call.news.clear()
        wake([call])

    def dump(self, call: Call, slot: int, buffers: dict[str, Buffer]) -> None:
        row = self._slots.table[slot]
        position = int(self._timing.position(row["next"] - row["segment"]["first"]))
        try:
            buffers |= self._backend.buffers(slot, position)
        except Exception as error:
            call.error = error
        wake([call])

    def _step(self) -> bool:
        """Returns whether there was a round. A GPU may be given the next before the last is delivered."""
        flights = self._flights
        if not (flights or self._begin()):
            return False
        if self._backend.overlaps and self._pace.may_overlap(self._slots.calls, len(flights[0].utterances)):
            self._begin()
        awaited = _is_first_chunk(flights[0].utterances)
        self._deliver(flights[0])
        flights.popleft()
        if awaited:
            time.sleep(_HAND_OVER)
        return True

    def _begin(self) -> bool:
        slots = self._slots
        slots.share()
        if not len(chosen := self._choose()):
            return False
        began, utterances = time.perf_counter(), slots.utterances[chosen]
        tasks = Tasks(self._timing, slots.table.take(chosen), chosen, self._steps(utterances))
        arrays = {
            index: utterances[index].arrays.cut(tasks.start[index], tasks.stop[index])
            for index in np.flatnonzero(tasks.records["flags"] & HAS_ARRAYS).tolist()
        }
        windows = tasks.windows(slots.mels[chosen], self._backend.model.bins)
        end = self._backend.start(Round(tasks.records, windows, arrays))
        self._flights.append(_Flight(tasks, utterances, slots.audios[chosen], began, end))
        slots.table["next"][chosen] = tasks.stop
        slots.release(chosen[tasks.ends])  # already, so that their successors are in the very next round
        return True

    def _choose(self) -> np.ndarray:
        """The slots of the next round. A backend has room for the head's outputs of only one task."""
        chosen = self._slots.runnable()
        keeping_outputs = np.flatnonzero(chosen & (self._slots.table["flags"] & KEEPS_OUTPUTS > 0))
        chosen[keeping_outputs[1:]] = False
        return np.flatnonzero(chosen)

    def _steps(self, utterances: np.ndarray) -> int:
        count = len(utterances)
        window = self._backend.most_steps(count)
        if _is_first_chunk(utterances):
            first_chunk = ((self._timing.delay or 0) + 1) * self._timing.hop // self._timing.bands
            return self._pace.at_least(first_chunk, count, window)
        return self._pace.steps(count, self._pace.aim(self._slots.calls, queue=bool(self._slots.queue)), window)

    def _deliver(self, flight: _Flight) -> None:
        audio, failed = flight.end()
        tasks, utterances, steps = flight.tasks, flight.utterances, flight.tasks.records["steps"]
        now = time.perf_counter()
        self._pace.record(now - max(flight.began, self._delivered_at), int(steps.max()), int(steps.sum()))
        self._delivered_at = now
        self.samples += int(steps[tasks.records["flags"] & PRIMING == 0].sum()) * self._timing.bands

        news = []
        for index in np.flatnonzero(failed).tolist():
            if not (utterance := utterances[index]).error:
                sample = max(int(tasks.stop[index]), 0)
                utterance.fail(sample, self._overflow(sample))
                news.append(utterance)
        tasks.write_audio(audio)
        news += utterances[tasks.count_audio()].tolist()
        stopped = zip(utterances[tasks.falls_idle].tolist(), tasks.stop[tasks.falls_idle].tolist(), strict=True)
        news += [utterance for utterance, sample in stopped if utterance.stop_at(sample)]
        if news:
            self._tell(dict.fromkeys(news))

    def _tell(self, utterances: Collection[Utterance]) -> None:
        """Frees the slots of those that have ended, and wakes their calls. None may be named twice."""
        self._slots.release(self._slots.slots_of(utterance for utterance in utterances if utterance.ended))
        for utterance in utterances:
            if not ((call := utterance.call).live or call.cancelled):  # a stream has only one utterance to look at
                call.news.append(utterance)
        wake(dict.fromkeys([utterance.call for utterance in utterances]))

    def _fail_all(self, error: Exception) -> None:
        """All the calls that are waiting for the engine."""
        begun = [utterance for flight in self._flights for utterance in flight.utterances]
        self._flights.clear()
        busy = {each.call for each in (*begun, *self._slots.utterances) if each and not each.idle}
        for call in busy.union(self._slots.queue):
            call.error = error
            self.dismiss(call)

    def _overflow(self, sample: int) -> VocoderError:
        # The CPU kernel's float16 is of weights only.
        narrow = self._backend.precision == "float16" and self._backend.device != "cpu"
        message = f"the network's activations overflowed {'float16' if narrow else 'float32'} before sample {sample}"
        if narrow:
            return VocoderError(f'{message}; load the model with precision="float32" (--precision float32)')
        return VocoderError(f"{message}, and no precision is wider; check the model's weights and the mel's scale")


def _is_first_chunk(utterances: np.ndarray) -> bool:
    """Whether the round is a lone listener's, who has heard nothing yet."""
    return len(utterances) == 1 and utterances[0].call.live and not utterances[0].made
