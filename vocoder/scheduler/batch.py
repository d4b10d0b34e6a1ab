"""One-shot synthesis, for one mel or any number, each whole or in parallel segments."""

import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Generic

import numpy as np

from vocoder.backend.options import Sampling
from vocoder.errors import VocoderError
from vocoder.intake.mels import Mel
from vocoder.scheduler.memory import SHARED_SAMPLES, ResultMemory
from vocoder.scheduler.parts import Item, Key, Part
from vocoder.scheduler.scheduler import Scheduler
from vocoder.scheduler.segments import Cutter
from vocoder.scheduler.utterance import Call, Utterance, frames_in

_PUSH = 1 << 18  # samples' worth of frames that are converted and pushed at once
_GROUP = 512  # segments submitted at once, so that the engine need not wait while thousands are cut
_SETTLED = 64  # parts that are settled between two looks at the engine, when none can begin
_MOST_WAITING = 2048  # segments beyond the slots, which is more than usually end in one round
_PROGRESS_SECONDS = 0.1


def run_batch(
    scheduler: Scheduler,
    mels: Iterable[tuple[Key, Mel, Sampling]],
    *,
    parallel: bool = False,
    progress: Callable[[int], object] | None = None,
) -> Generator[tuple[Key, np.ndarray | VocoderError], None, None]:
    """Yields each mel's key with its audio, or with its own failure, as it ends. Closing it cancels the rest.

    Mels are drawn only far enough ahead to keep the slots full. `progress` is called on the caller's thread, with the
    number of samples made since its last call.
    """
    with scheduler.call() as call:
        batch = _Batch(scheduler, call, mels, parallel, progress)
        while True:
            batch.read_news()
            fresh = batch.begin_more()
            batch.report()
            # As many parts are settled as were begun. Settling more would leave the engine short of work, and settling
            # fewer would hold on to results whose memory the next ones could reuse.
            results = batch.settle(fresh or _SETTLED)
            while results:
                yield results.popleft()
            if fresh or batch.ended:
                continue
            if not batch.begun:
                return
            scheduler.wait(call, _PROGRESS_SECONDS if progress else None)


class _Batch(Generic[Key]):
    """The parts of one call's mels, from when they are drawn until they have ended."""

    def __init__(
        self,
        scheduler: Scheduler,
        call: Call,
        mels: Iterable[tuple[Key, Mel, Sampling]],
        parallel: bool,
        progress: Callable[[int], object] | None,
    ) -> None:
        self._scheduler, self._call, self._mels, self._progress = scheduler, call, iter(mels), progress
        self._cutter = Cutter(scheduler.model) if parallel else None
        self._room = scheduler.slots + min(scheduler.slots, _MOST_WAITING)  # for more segments
        self._push, self._memory = frames_in(scheduler.model, _PUSH), ResultMemory()
        self._parts: Iterator[Part[Key]] = iter(())  # of the mels that have been drawn
        self.begun: dict[Utterance, Part[Key]] = {}
        self.ended: deque[Part[Key]] = deque()
        self._finished = self._reported = 0  # samples
        self._report_at = 0.0

    def read_news(self) -> None:
        pushed = []
        while self._call.news:
            utterance = self._call.news.popleft()
            if not (part := self.begun.get(utterance)):
                continue
            if utterance.ended:
                self.ended.append(self.begun.pop(utterance))
                self._room += len(utterance.segments)
                self._finished += part.progress() if self._progress else 0
            elif not part.is_pushed and (utterance.idle or utterance.is_due):
                pushed.append(part.push())
        if pushed:
            self._scheduler.submit(self._call, pushed)

    def begin_more(self) -> int:
        """Returns how many parts it began. Whole mels begin together, since a late one would also end late."""
        fresh, least_room = [], max(self._room - _GROUP, 0) if self._cutter else 0
        while self._room > least_room and (part := self._next_part(self._room - least_room)):
            self.begun[part.utterance] = part
            self._room -= len(part.utterance.segments)
            fresh.append(part.push())
        if fresh:
            self._scheduler.submit(self._call, fresh)
        return len(fresh)

    def settle(self, most: int) -> deque[tuple[Key, np.ndarray | VocoderError]]:
        """The results that up to so many of the ended parts complete."""
        results, unjoined = deque[tuple[Key, np.ndarray | VocoderError]](), list[Utterance]()
        for _ in range(min(len(self.ended), most)):
            item = self.ended.popleft().item
            if (outcome := item.settle(unjoined)) is not None:
                results.append((item.key, outcome))
        if self._cutter and unjoined:
            self._cutter.join(unjoined)
        return results

    def report(self) -> None:
        """It looks at every part, so it does that only now and then, and when none is left."""
        if self._progress and (time.perf_counter() >= self._report_at or not self.begun):
            made = self._finished + sum(part.progress() for part in self.begun.values())
            self._progress(made - self._reported)
            self._reported, self._report_at = made, time.perf_counter() + _PROGRESS_SECONDS

    def _next_part(self, room: int) -> Part[Key] | None:
        if part := next(self._parts, None):
            return part
        items, call = self._draw(room), self._call
        self._parts = (part for item in items for part in item.parts(call))
        return next(self._parts, None)

    def _draw(self, room: int) -> list[Item[Key]]:
        """Mels that make about so many segments, or fewer if they fill one shared array."""
        items, hop, segments, samples = [], self._call.timing.hop, 0, 0
        for key, mel, sampling in self._mels:
            items.append(item := Item(key, mel, sampling, self._push, self._cutter))
            segments += item.cutter.count(item.frames * hop) if item.cutter else 1
            samples += item.frames * hop
            if segments >= room or samples >= SHARED_SAMPLES:
                break
        for item, audio in zip(items, self._memory.arrays([item.frames * hop for item in items]), strict=True):
            item.audio = audio
        return items
