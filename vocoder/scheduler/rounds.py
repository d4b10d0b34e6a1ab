"""The scheduler's thread: it reads its inbox, begins a round, delivers one, and so on."""

import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from queue import SimpleQueue
from typing import NamedTuple

import numpy as np

from vocoder.engine.backend import HAS_ARRAYS, KEEPS_OUTPUTS, Backend, Buffer, Outcome, Round
from vocoder.engine.timing import Timing
from vocoder.errors import VocoderError
from vocoder.scheduler.pace import Pace
from vocoder.scheduler.slots import Slots
from vocoder.scheduler.tasks import next_tasks
from vocoder.scheduler.utterance import Call, Utterance

_HAND_OVER = 2e-4  # seconds, in which a reader can take its first chunk before the next round needs the GIL


class _Flight(NamedTuple):
    """A round that has begun. Each field but the last two has an entry for each task."""

    utterances: list[Utterance]
    tasks: np.ndarray
    rows: np.ndarray  # of the slots' table, as they are after it
    began: float
    end: Callable[[], Outcome]


class Rounds(threading.Thread):
    """Other threads put calls of `admit`, `dismiss` and `dump` in the inbox. They may `stop` it, and read fields."""

    def __init__(self, backend: Backend, timing: Timing) -> None:
        super().__init__(name="vocoder-scheduler", daemon=True)
        self.inbox: SimpleQueue[Callable[[], None]] = SimpleQueue()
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
                    for _ in range(self.inbox.qsize() or not busy):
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

    def admit(self, call: Call, utterances: Sequence[Utterance]) -> None:
        if call.cancelled or call.error:
            return
        self._slots.calls.add(call)
        for utterance in utterances:
            if utterance.idle:
                self._tell(utterance)
            else:
                self._slots.admit(utterance)

    def dismiss(self, call: Call) -> None:
        self._slots.dismiss(call)
        call.news.clear()
        call.wake()

    def dump(self, call: Call, slot: int, buffers: dict[str, Buffer]) -> None:
        position = (int(self._slots.table["next"][slot]) + self._timing.priming) // self._timing.bands
        try:
            buffers |= self._backend.buffers(slot, position)
        except Exception as error:
            call.error = error
        call.wake()

    def _step(self) -> bool:
        """Returns whether there was a round. A GPU may be given the next before the last is delivered."""
        flights = self._flights
        if not (flights or self._begin()):
            return False
        if self._backend.overlaps and self._pace.may_overlap(self._slots.calls, len(flights[0].tasks)):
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
        runnable = slots.runnable()
        runnable[np.flatnonzero(runnable & (slots.table["task"]["flags"] & KEEPS_OUTPUTS > 0))[1:]] = False
        if not len(chosen := np.flatnonzero(runnable)):
            return False
        began, rows, numbers = time.perf_counter(), slots.table[chosen], chosen.tolist()
        utterances = [slots.holders[slot] for slot in numbers]
        tasks, first_frames = next_tasks(self._timing, rows, chosen, self._steps(utterances))
        windows = zip(numbers, first_frames.tolist(), (first_frames + tasks["frames"]).tolist(), strict=True)
        mels = [slots.mels[slot][first:stop] for slot, first, stop in windows]
        samples = tasks["steps"] * self._timing.bands
        arrays = {
            index: utterances[index].arrays.cut(rows["next"][index], samples[index])
            for index in np.flatnonzero(tasks["flags"] & HAS_ARRAYS).tolist()
        }
        self._flights.append(_Flight(utterances, tasks, rows, began, self._backend.start(Round(tasks, mels, arrays))))

        rows["next"] += samples
        slots.table["next"][chosen] = rows["next"]
        for index in np.flatnonzero(rows["next"] == rows["feed"]["length"]).tolist():
            slots.release(utterances[index])  # already, so that its successor is in the very next round
        return True

    def _steps(self, utterances: list[Utterance]) -> int:
        count = len(utterances)
        window = self._backend.most_steps(count)
        if _is_first_chunk(utterances):
            first_chunk = ((self._timing.delay or 0) + 1) * self._timing.hop // self._timing.bands
            return self._pace.at_least(first_chunk, count, window)
        return self._pace.steps(count, self._pace.aim(self._slots.calls, queue=bool(self._slots.queue)), window)

    def _deliver(self, flight: _Flight) -> None:
        audio, failed = flight.end()
        utterances, steps, reached = flight.utterances, flight.tasks["steps"], flight.rows["next"]
        now = time.perf_counter()
        self._pace.record(now - max(flight.began, self._delivered_at), int(steps.max()), int(steps.sum()))
        self._delivered_at = now
        self.samples += int(steps[reached > 0].sum()) * self._timing.bands

        for index in np.flatnonzero(failed).tolist():
            if not (utterance := utterances[index]).error:
                utterance.reached = max(int(reached[index]), 0)
                utterance.error = self._overflow(utterance.reached)
                self._tell(utterance)
        values, starts = audio.data, flight.tasks["first_heard"]
        stops = starts + flight.tasks["heard"]
        for utterance, start, stop in zip(utterances, starts.tolist(), stops.tolist(), strict=True):
            if not utterance.error:
                utterance.receive(values[start:stop])
                if utterance.made >= utterance.wake_at:
                    self._tell(utterance)
        for index in np.flatnonzero(reached == flight.rows["feed"]["ready"]).tolist():
            utterances[index].reached = int(reached[index])
            self._tell(utterances[index])

    def _tell(self, utterance: Utterance) -> None:
        if utterance.ended:
            self._slots.release(utterance)
        if not utterance.call.cancelled:
            utterance.call.news.append(utterance)
            utterance.call.wake()

    def _fail_all(self, error: Exception) -> None:
        """All the calls that are waiting for the engine."""
        begun = [utterance for flight in self._flights for utterance in flight.utterances]
        self._flights.clear()
        busy = {utterance.call for utterance in (*begun, *self._slots.holders.values()) if not utterance.idle}
        for call in busy.union(self._slots.queue):
            call.error = error
            self.dismiss(call)

    def _overflow(self, sample: int) -> VocoderError:
        narrow = self._backend.precision == "float16" and self._backend.device != "cpu"  # which narrows only weights
        message = f"the network's activations overflowed {'float16' if narrow else 'float32'} before sample {sample}"
        if narrow:
            return VocoderError(f'{message}; load the model with precision="float32" (--precision float32)')
        return VocoderError(f"{message}, and no precision is wider; check the model's weights and the mel's scale")


def _is_first_chunk(utterances: list[Utterance]) -> bool:
    """Whether the round is a lone listener's, who has heard nothing yet."""
    return len(utterances) == 1 and utterances[0].call.live and not utterances[0].made
