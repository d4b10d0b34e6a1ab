"""Which utterance has which of a backend's slots, and how far each has got. Only the scheduler's thread uses this."""

import heapq

import numpy as np

from vocoder.engine.backend import TASK, Backend
from vocoder.engine.timing import Timing
from vocoder.scheduler.utterance import Call, Utterance

_TURN = 8  # rounds for which calls keep their slots while others have none; a change of turn copies their state

# A slot's row of the table. Samples count from the utterance's first.
ROW = np.dtype([
    ("task", TASK),  # the fields that stay the same from round to round; `sample` is the first's
    ("feed", [("frames", "i8"), ("origin", "i8"), ("ready", "i8"), ("length", "i8")]),  # of its `Feed`
    ("next", "i8"),  # the sample that it makes next; negative while it is being primed
], align=True)  # fmt: skip


class Slots:
    """An utterance takes the lowest free slot. If none is free, another is parked on the host, so nothing deadlocks."""

    def __init__(self, backend: Backend) -> None:
        self.table = np.zeros(backend.slots, ROW)  # a row outlasts its utterance, for dumps
        self.holders: dict[int, Utterance] = {}  # by slot, the longest held first
        self.mels: dict[int, np.ndarray] = {}  # those that the rows describe
        self.calls: set[Call] = set()  # all that are open
        self.queue: dict[Call, None] = {}  # calls with utterances waiting, the longest wait first
        self._backend, self._priming = backend, Timing.of(backend.model).priming
        self._feeds, self.table["next"] = self.table["feed"], -self._priming
        self._free = list(range(backend.slots))  # a heap
        self._crowded_rounds = 0

    def runnable(self) -> np.ndarray:
        """For each slot."""
        return np.maximum(self.table["next"], 0) < self._feeds["ready"]

    def admit(self, utterance: Utterance) -> None:
        """It is new, or has new frames."""
        call = utterance.call
        if utterance.slot >= 0:
            self._refill(utterance)
        elif not utterance.queued:
            utterance.queued = True
            (call.waiting.appendleft if utterance.parked else call.waiting.append)(utterance)
            self.queue[call] = None

    def release(self, utterance: Utterance) -> None:
        """The slot's state stays until it is reused."""
        if (slot := utterance.slot) >= 0:
            del self.holders[slot], self.mels[slot], utterance.call.running[utterance]
            self._feeds[slot], utterance.slot = 0, -1
            heapq.heappush(self._free, slot)

    def dismiss(self, call: Call) -> None:
        for utterance in list(call.running):
            self.release(utterance)
        call.waiting.clear()
        self.queue.pop(call, None)
        self.calls.discard(call)

    def share(self) -> None:
        """Before a round, gives slots to the waiting calls that have fewest."""
        if not self.queue:
            return
        self._crowded_rounds += 1
        idle = [self.holders[slot] for slot in np.flatnonzero(~self.runnable()).tolist() if slot in self.holders]
        turn_over = list(reversed(self.holders.values())) if self._crowded_rounds % _TURN == 0 else []
        poorest = sorted((len(call.running), place, call) for place, call in enumerate(self.queue))  # a heap
        displaced = []
        while poorest:
            held, place, call = heapq.heappop(poorest)
            if not self._free and idle:
                self._park(idle.pop())
            elif not self._free:
                if (loser := self._must_give_way(held, turn_over)) is None:
                    break
                self._park(loser)
                displaced.append(loser)
            self._place(call.waiting.popleft())
            del self.queue[call]
            if call.waiting:
                self.queue[call] = None  # its wait begins again, or it would take every slot that it frees
                heapq.heappush(poorest, (held + 1, place, call))
        for utterance in displaced:
            self.queue.pop(utterance.call, None)
            self.admit(utterance)

    def _must_give_way(self, held: int, turn_over: list[Utterance]) -> Utterance | None:
        """To a call that holds so many slots: the newest of a call with two more, or one whose turn is over."""
        richest = max(self.calls, key=lambda call: len(call.running))
        if len(richest.running) > held + 1:
            return next(reversed(richest.running))
        while turn_over and not held:
            if (utterance := turn_over.pop()).slot >= 0:
                return utterance
        return None

    def _park(self, utterance: Utterance) -> None:
        if self.table["next"][utterance.slot] > -self._priming:  # else the slot holds nothing of it yet
            utterance.parked = self.table[utterance.slot].copy(), self._backend.save(utterance.slot)
        self.release(utterance)

    def _place(self, utterance: Utterance) -> None:
        utterance.slot = slot = heapq.heappop(self._free)
        self.holders[slot], utterance.call.running[utterance] = utterance, None
        parked, utterance.parked, utterance.queued = utterance.parked, None, False
        if parked:
            self.table[slot], state = parked
            self._backend.restore(slot, state)
        else:
            seed, temperature, speaker = utterance.sampling
            task = 0, utterance.first, seed, 0, 0, temperature, speaker, utterance.flags, 0, 0, 0, 0, 0
            self.table[slot] = task, (0, 0, 0, 0), -self._priming
        self._refill(utterance)

    def _refill(self, utterance: Utterance) -> None:
        self.mels[utterance.slot], *feed = utterance.feed
        self._feeds[utterance.slot] = len(self.mels[utterance.slot]), *feed
