"""One-shot synthesis, for one mel or any number, each whole or in parallel segments."""

import itertools
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any, Generic, TypeVar

import numpy as np

from vocoder.engine.options import Sampling
from vocoder.errors import VocoderError
from vocoder.intake.mels import Mel
from vocoder.scheduler.scheduler import Scheduler
from vocoder.scheduler.segments import Cutter, Joiner, Segment
from vocoder.scheduler.utterance import NEVER, Call, Utterance, frames_in

Key = TypeVar("Key")
_PUSH = 1 << 17  # samples' worth of frames that are converted and pushed at once
_CONVERTED_WHOLE = 4  # pushes. A mel no longer is converted once, and not for each segment
_GROUP = 256  # segments submitted at once, so that the engine need not wait while thousands are cut
_MOST_WAITING = 2048  # more than end in one round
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
    cutter, ahead = Cutter(scheduler.model) if parallel else None, scheduler.slots + min(scheduler.slots, _MOST_WAITING)
    push = frames_in(scheduler.model, _PUSH)
    begun: dict[Utterance, _Take[Key]] = {}
    ended: deque[_Take[Key]] = deque()
    finished = reported = 0
    with scheduler.call() as call:
        takes = (take for key, mel, sampling in mels for take in _Result(key, mel, call, push, cutter).takes(sampling))
        while True:
            pushed = []
            while call.news:
                if take := begun.get(utterance := call.news.popleft()):
                    if utterance.ended:
                        ended.append(begun.pop(utterance))
                        finished += take.samples() if progress else 0
                    elif utterance.idle or utterance.made >= utterance.wake_at:
                        pushed.append(take.push())
            fresh = list(itertools.islice(takes, min(ahead - len(begun), _GROUP if parallel else ahead)))
            begun |= {take.utterance: take for take in fresh}
            if pushed or fresh:
                scheduler.submit(call, pushed + [take.push() for take in fresh])
            if progress:
                made = finished + sum(take.samples() for take in begun.values())
                progress(made - reported)
                reported = made
            # One leaves for each that begins. More would starve the engine, and fewer would hold memory: new pages
            # take longer to get than to fill.
            for _ in range(min(len(ended), len(fresh) or _GROUP)):
                take = ended.popleft()
                if (outcome := take.result.accept(take)) is not None:
                    yield take.result.key, outcome
            if not (begun or ended):
                return
            if not (fresh or ended):
                scheduler.wait(call, _PROGRESS_SECONDS if progress else None)


class _Result(Generic[Key]):
    """One mel's audio, as its takes come in."""

    def __init__(self, key: Key, mel: Mel, call: Call, push: int, cutter: Cutter | None) -> None:
        self.key, self.call, self.push_frames = key, call, push
        self._failed, hop = False, call.timing.hop
        try:
            self._audio = np.empty(len(mel) * hop, np.float32)
        except MemoryError:
            raise VocoderError(f"there is no memory for {len(mel) * hop} samples; stream() needs little") from None
        self._cutter = cutter if cutter and len(mel) > cutter.longest else None
        self._joiner = self._cutter and Joiner(self._audio, hop, self._cutter.overlap)
        self.mel = mel[:] if self._cutter and len(mel) <= _CONVERTED_WHOLE * push else mel

    def takes(self, sampling: Sampling) -> Iterator["_Take[Key]"]:
        if not (self._cutter and self._joiner):
            frames = len(self.mel)
            yield _Take(self, Segment(0, 0, frames, frames), sampling, audio=self._audio)
            return
        for segment in self._cutter.segments(self.mel):
            if not self._failed:
                lead_in, audio = self._joiner.places(segment)
                yield _Take(self, segment, sampling, lead_in=lead_in, audio=audio)

    def accept(self, take: "_Take[Key]") -> np.ndarray | VocoderError | None:
        """What the caller is to be given, if this take settles that."""
        if self._failed:
            return None
        if take.utterance.error:
            self._failed = True
            return take.utterance.error
        return self._audio if not self._joiner or self._joiner.add(take.segment) else None


class _Take(Generic[Key]):
    """The utterance that speaks one segment of a mel, or all of it."""

    def __init__(self, result: _Result[Key], segment: Segment, sampling: Sampling, **places: Any) -> None:
        self.result, self.segment, timing = result, segment, result.call.timing
        self._next = max(segment.first - timing.behind, 0)
        self._stop = min(segment.last + timing.ahead, len(result.mel))
        self.utterance = Utterance(
            result.call,
            sampling,
            first=segment.first * timing.hop,
            context=segment.first - self._next,
            length=(segment.last - segment.first) * timing.hop,
            **places,
        )

    def push(self) -> Utterance:
        """Its next frames. It will ask for more while half of these are left."""
        utterance, timing = self.utterance, self.result.call.timing
        start, count = self._next, self.result.push_frames
        self._next = min(start + count, self._stop)
        utterance.push(self.result.mel[start : self._next], last=self._next == self._stop)
        complete = utterance.feed.ready == utterance.feed.length
        utterance.wake_at = NEVER if complete else utterance.feed.ready - count * timing.hop // 2
        return utterance

    def samples(self) -> int:
        """That it has made of its result so far."""
        hop, (first, start, stop, _) = self.result.call.timing.hop, self.segment
        return min(max(self.utterance.made - (start - first) * hop, 0), (stop - start) * hop)
