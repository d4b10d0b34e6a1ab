"""Which segment has which of a backend's slots, and which wait. Only the scheduler's thread uses this."""

import heapq
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from vocoder.backend.interface import Backend
from vocoder.backend.timing import Timing
from vocoder.scheduler.table import ROW, feed_records, new_rows
from vocoder.scheduler.utterance import Call, Utterance

_TURN = 8  # rounds for which calls keep their slots while others have none; a change of turn copies their state


class _Parked(NamedTuple):
    next: int  # as in its row
    state: Any  # the backend's, or None if it has not taken a step


class _Entrant(NamedTuple):
    """Some of an utterance's segments, which need a slot each. One that was parked comes alone."""

    utterance: Utterance
    segments: np.ndarray
    parked: _Parked | None = None


class _Claim(NamedTuple):
    """A waiting call. In a heap of these, the first holds the fewest slots, and of those has waited longest."""

    held: int
    place: int
    call: Call


class Slots:
    """A segment takes the lowest free slot. If none is free, another is parked on the host, so nothing deadlocks."""

    def __init__(self, backend: Backend) -> None:
        self._backend, self._priming = backend, Timing.of(backend.model).priming
        self.table = np.zeros(backend.slots, ROW)  # a row outlasts its utterance, for dumps
        self.table["next"] = -self._priming
        # For each slot, or None. They keep alive what the rows point to.
        self.utterances, self.mels, self.audios, self._holders = np.empty((4, backend.slots), object)
        self._tickets = np.zeros(backend.slots, np.int64)  # in the order in which the slots were taken; 0 if free
        self._last_ticket = self._crowded_rounds = 0
        self._pushed: set[Utterance] = set()  # those whose rows may describe an older feed
        self.calls: set[Call] = set()  # all that have submitted, and are still open
        self.queue: dict[Call, deque[_Entrant]] = {}  # calls that wait for slots, the longest wait first

    def runnable(self) -> np.ndarray:
        """For each slot."""
        return np.maximum(self.table["next"], self.table["segment"]["first"]) < self.table["feed"]["ready"]

    def admit(self, utterance: Utterance) -> None:
        """It is new, or has new frames."""
        if not utterance.admitted:
            utterance.admitted = True
            self._enqueue(_Entrant(utterance, utterance.segments))
        elif parked := utterance.parked:
            utterance.parked = None
            self._enqueue(_Entrant(utterance, utterance.segments, parked))
        else:
            self._pushed.add(utterance)

    def release(self, slots: np.ndarray | list[int]) -> None:
        """Their state stays until they are reused."""
        if len(slots):
            for call, count in Counter(self._holders[slots].tolist()).items():
                call.running -= count
            self.utterances[slots] = self.mels[slots] = self.audios[slots] = self._holders[slots] = None
            self.table["feed"]["ready"][slots] = self._tickets[slots] = 0

    def slots_of(self, utterances: Iterable[Utterance]) -> list[int]:
        """The last that each took, if it still holds that."""
        return [each.slot for each in utterances if each.slot is not None and self.utterances[each.slot] is each]

    def dismiss(self, call: Call) -> None:
        if call.running:
            self.release(np.flatnonzero(self._holders == call))
        call.waiting = 0
        self.queue.pop(call, None)
        self.calls.discard(call)

    def share(self) -> None:
        """Before a round, brings the rows up to date, and gives slots to the waiting calls that have fewest."""
        if pushed := self.slots_of(self._pushed):
            self._feed(np.array(pushed), self.utterances[pushed], 1)
        self._pushed.clear()
        if not self.queue:
            return
        self._crowded_rounds += 1
        claims = sorted(_Claim(call.running, place, call) for place, call in enumerate(self.queue))
        free, earlier_tickets = np.flatnonzero(self._tickets == 0), self._last_ticket
        left, entrants = len(free), list[_Entrant]()
        while claims and left:
            # The others hold no fewer, so an equal part of what is left cannot be more than the first one's share.
            left -= self._draw(claims, max(left // len(claims), 1), entrants)
        self._place(entrants, free[: len(free) - left])
        if claims:
            self._make_room(claims, earlier_tickets)

    def _enqueue(self, entrant: _Entrant) -> None:
        call = entrant.utterance.call
        waiting = self.queue.setdefault(call, deque())
        if entrant.parked:
            waiting.appendleft(entrant)
        else:
            waiting.append(entrant)
        call.waiting += len(entrant.segments)

    def _draw(self, claims: list[_Claim], most: int, entrants: list[_Entrant]) -> int:
        """Moves up to so many of the first claim's segments from the queue to `entrants`. Returns how many."""
        _, place, call = heapq.heappop(claims)
        waiting, count = self.queue.pop(call), 0
        while waiting and count < most:
            entrant, room = waiting.popleft(), most - count
            if len(entrant.segments) > room:
                waiting.appendleft(_Entrant(entrant.utterance, entrant.segments[room:]))
                entrant = _Entrant(entrant.utterance, entrant.segments[:room])
            entrants.append(entrant)
            count += len(entrant.segments)
        call.running, call.waiting = call.running + count, call.waiting - count
        if waiting:
            self.queue[call] = waiting  # its wait begins again, or it would take every slot that it frees
            heapq.heappush(claims, _Claim(call.running, place, call))
        return count

    def _make_room(self, claims: list[_Claim], earlier_tickets: int) -> None:
        """No slot is free. Idle segments give theirs up first, and then those that `_must_give_way`."""
        idle, turn_over = np.flatnonzero(~self.runnable()).tolist(), self._turn_over(earlier_tickets)
        while claims:
            slot = idle[-1] if idle else self._must_give_way(claims[0].held, turn_over)
            if slot is None:
                return
            loser = self._park(slot)
            entrants: list[_Entrant] = []
            self._draw(claims, 1, entrants)
            if idle:
                idle.pop()
                loser.utterance.parked = loser.parked  # it joins the queue when it is submitted again
            else:
                self._enqueue(loser)
                call = loser.utterance.call
                self.queue[call] = self.queue.pop(call)  # its wait begins again
            self._place(entrants, np.array([slot]))

    def _turn_over(self, earlier_tickets: int) -> Iterator[int]:
        """Once in a turn, the slots that were held before this round, the longest held first."""
        if self._crowded_rounds % _TURN == 0:
            yield from (slot for slot in self._tickets.argsort().tolist() if self._tickets[slot] <= earlier_tickets)

    def _must_give_way(self, held: int, turn_over: Iterator[int]) -> int | None:
        """To a call that holds so many: the newest slot of a call with two more, or else one whose turn is over."""
        richest = max(self.calls, key=lambda call: call.running)
        if richest.running > held + 1:
            return int(np.where(self._holders == richest, self._tickets, 0).argmax())
        return None if held else next(turn_over, None)

    def _park(self, slot: int) -> _Entrant:
        utterance, segments = self.utterances[slot], self.table["segment"][[slot]]
        sample = int(self.table["next"][slot])
        state = self._backend.save(slot) if sample > segments["first"][0] - self._priming else None
        self.release([slot])
        return _Entrant(utterance, segments, _Parked(sample, state))

    def _place(self, entrants: list[_Entrant], slots: np.ndarray) -> None:
        """Their segments take the slots in order."""
        if not entrants:
            return
        utterances, segments, _ = zip(*entrants, strict=True)
        counts = np.array([len(its_segments) for its_segments in segments])
        self.table[slots] = new_rows(utterances, segments, self._priming)
        self.utterances[slots] = _objects(utterances).repeat(counts)
        self._holders[slots] = _objects(utterance.call for utterance in utterances).repeat(counts)
        self._tickets[slots] = self._last_ticket + 1 + np.arange(len(slots))
        self._last_ticket += len(slots)
        for (utterance, _, parked), slot in zip(entrants, slots[counts.cumsum() - 1].tolist(), strict=True):
            utterance.slot = slot
            if parked:
                self.table["next"][slot] = parked.next
                if parked.state is not None:
                    self._backend.restore(slot, parked.state)
        self._feed(slots, utterances, counts)

    def _feed(self, slots: np.ndarray, utterances: Iterable[Utterance], counts: np.ndarray | int) -> None:
        """Each utterance has so many of the slots."""
        feeds = [utterance.feed for utterance in utterances]  # read once, since a caller may push at any time
        self.table["feed"][slots] = feed_records(feeds, self._backend.model.bins).repeat(counts)
        self.mels[slots] = _objects(feed.mel for feed in feeds).repeat(counts)
        self.audios[slots] = _objects(feed.audio for feed in feeds).repeat(counts)


def _objects(values: Iterable[Any]) -> np.ndarray:
    return np.fromiter(values, object)
