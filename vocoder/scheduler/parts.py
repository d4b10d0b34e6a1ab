"""One mel of a batch, and the utterances that speak it. A long mel is never converted whole."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Generic, TypeVar

import numpy as np

from vocoder.audio.delivery import NO_AUDIO
from vocoder.backend.options import Sampling
from vocoder.errors import VocoderError
from vocoder.intake.mels import Mel
from vocoder.scheduler.segments import Cutter
from vocoder.scheduler.utterance import Call, Utterance

Key = TypeVar("Key")


class Item(Generic[Key]):
    """One mel. `push` frames are converted and pushed at once. It must be given its `audio` before it has parts."""

    def __init__(self, key: Key, mel: Mel, sampling: Sampling, push: int, cutter: Cutter | None) -> None:
        self.key, self.sampling, self.push, self.frames = key, sampling, push, len(mel)
        self.audio = NO_AUDIO
        self.cutter = cutter if cutter and self.frames > cutter.longest else None
        self.mel: Mel | np.ndarray = mel
        self._cuts: Iterable[int] = ()
        if self.frames <= push:  # it is converted and cut at once, while its check has left it in the cache
            self.mel = mel[:]
            self._cuts = list(self.cutter.cuts(self.mel)) if self.cutter else ()
        elif self.cutter:
            self._cuts = self.cutter.cuts(mel)
        # Its parts refer to it. Were it to refer to them, a cancelled call's audio would wait for a collection.
        self._unsettled: list[Utterance] = []
        self._failed = False

    def parts(self, call: Call) -> Iterator["Part[Key]"]:
        for bounds in self._bounds(call.timing.behind + call.timing.ahead):
            if self._failed:
                return
            part = Part(self, call, bounds)
            self._unsettled.append(part.utterance)
            yield part

    def settle(self, unjoined: list[Utterance]) -> np.ndarray | VocoderError | None:
        """Takes its parts that have ended, in order, and adds those that need seams to `unjoined`.

        Returns what the caller is to be given once those have been made. It returns that only once.
        """
        while self._unsettled and self._unsettled[0].ended:
            utterance = self._unsettled.pop(0)
            if utterance.error:
                self._failed = True
                self._unsettled.clear()
                return utterance.error
            if self.cutter:
                unjoined.append(utterance)
            if utterance.feed.length == len(self.audio):
                return self.audio
        return None

    def _bounds(self, context: int) -> Iterator[list[int]]:
        """Of each part: as many segments as one push can hold with their context, and at least one."""
        if not self.cutter or self.frames <= self.push:
            yield [0, *self._cuts, self.frames]
            return
        bounds, most = [0], self.push - context - self.cutter.warm_up - self.cutter.overlap
        for cut in itertools.chain(self._cuts, [self.frames]):
            if len(bounds) > 1 and cut - bounds[0] > most:
                yield bounds
                bounds = bounds[-1:]
            bounds.append(cut)
        yield bounds


class Part(Generic[Key]):
    """The utterance that speaks an item's segments between neighbouring `bounds`, which are frames."""

    def __init__(self, item: Item[Key], call: Call, bounds: list[int]) -> None:
        self.item, timing = item, call.timing
        self._own_samples = (bounds[-1] - bounds[0]) * timing.hop
        self._next, self._stop = 0, item.frames  # the frames that have yet to be pushed
        if item.cutter:
            segments, lead_ins = item.cutter.segments(bounds, item.frames)
            first, end = int(segments["first"][0]), int(segments["end"][-1])
            self._next = max(first // timing.hop - timing.behind, 0)
            self._stop = min(end // timing.hop + timing.ahead, item.frames)
            self.utterance = Utterance(
                call,
                item.sampling,
                audio=item.audio,
                length=end,
                segments=segments,
                lead_ins=lead_ins,
                first_frame=self._next,
            )
        else:
            self.utterance = Utterance(call, item.sampling, audio=item.audio, length=len(item.audio))

    def push(self) -> Utterance:
        """Its next frames. It will ask for more while half of these are left."""
        utterance, start = self.utterance, self._next
        self._next = min(start + self.item.push, self._stop)
        utterance.push(self.item.mel[start : self._next], last=self.is_pushed)
        if not self.is_pushed:
            utterance.wake_at(utterance.feed.ready - self.item.push * utterance.call.timing.hop // 2)
        return utterance

    @property
    def is_pushed(self) -> bool:
        return self._next == self._stop

    def progress(self) -> int:
        """Its share of the item's samples so far. Warm-ups and overlaps are work too, so they count in proportion."""
        utterance, segments = self.utterance, self.utterance.segments
        if not (made := utterance.made - utterance.first) or not self.item.cutter:
            return made
        work = int((segments["end"] - segments["first"]).sum())
        return self._own_samples * made // work
