"""What `stream` and `astream` share: all of a stream but its waiting."""

import enum
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from vocoder.arrays import as_array
from vocoder.audio.delivery import Delivery
from vocoder.engine.options import Sampling
from vocoder.errors import InputError
from vocoder.intake.mels import Mel, MelStream
from vocoder.scheduler.scheduler import Scheduler
from vocoder.scheduler.utterance import Call, Utterance, frames_in

END: Any = object()  # of the pieces

_PUSH = 1 << 15  # samples. The engine runs at most two pushes ahead of the reader.
_LONG_PIECE = 4096  # frames
_LEAD, _LEAD_FOR_EACH = 1024, 4  # samples of a first chunk in company, and more for each other call


class Need(enum.Enum):
    PIECE = enum.auto()  # only once all that can be spoken has been read, since a source may block
    NEWS = enum.auto()  # the call will be woken
    NOTHING = enum.auto()  # the stream has ended


class Listener:
    """Never blocks: `poll` gives a chunk of audio, or says what is needed first."""

    def __init__(
        self,
        scheduler: Scheduler,
        sampling: Sampling,
        rate: int,
        reading: dict[str, Any],
        notify: Callable[[], object] | None = None,
    ) -> None:
        self.scheduler, self._model, self._reading = scheduler, scheduler.model, reading
        self.call = Call(scheduler.timing, live=True, notify=notify)
        self._utterance, self._intake = Utterance(self.call, sampling), MelStream(self._model, **reading)
        self._delivery = Delivery(self._model.sample_rate, rate, self._intake.late)
        self._pushes: Iterator[tuple[np.ndarray, bool]] = iter(())  # what is left of the latest piece
        self._push_frames = frames_in(self._model, _PUSH)
        self._given, self._dry_at = 0, 0.0  # samples read, and when a player of them would run dry

    def open(self, source: Any) -> Iterator[Any]:
        """The pieces of a source that is not asynchronous. A whole mel is checked now, and needs none."""
        if hasattr(source, "__array__") and getattr(source, "dtype", None) != np.dtype(object):
            self._pushes = _cut([Mel(self._model, source, **self._reading)], self._push_frames, last=True)
            return iter(())
        if not isinstance(source, str | bytes | os.PathLike | Mapping):
            try:
                return iter(source)
            except TypeError:
                pass
        cure = "astream takes that" if hasattr(source, "__aiter__") else "load it first"
        raise InputError(f"a stream takes a mel or an iterable of its pieces, not a {type(source).__name__}; {cure}")

    def feed(self, piece: Any) -> None:
        if piece is END:
            self._pushes = _cut([self._intake.finish()], self._push_frames, last=True)
        else:
            self._pushes = _cut(map(self._intake.push, self._parts(piece)), self._push_frames, last=False)

    def poll(self) -> np.ndarray | Need:
        utterance, call = self._utterance, self.call
        if call.cancelled:
            return Need.NOTHING
        self.scheduler.check(call)
        call.news.clear()
        utterance.wake_at = self._given + self._worthwhile()
        while utterance.feed.ready - self._given <= self._push_frames * self._model.hop and self._push():
            pass
        idle = utterance.idle  # before reading, so that no audio that came before it is missed
        if (idle or utterance.made >= utterance.wake_at) and len(chunk := utterance.read()):
            self._intake.may_refuse = False
            self._given += len(chunk)
            self._dry_at = max(self._dry_at, time.perf_counter()) + len(chunk) / self._model.sample_rate
            return audio if len(audio := self._delivery.push(chunk)) else self.poll()
        if not idle:
            return Need.NEWS
        if utterance.error:
            raise utterance.error
        if utterance.ended:
            return rest if len(rest := self._delivery.finish()) else Need.NOTHING
        return Need.NEWS if self._push() else Need.PIECE

    def close(self) -> None:
        self.scheduler.cancel(self.call)
        self.call.wake()

    def _worthwhile(self) -> int:
        """Samples. Waking hundreds of readers after every round would take the host longer than the round.

        An engine that keeps up makes half of what a player has in hand before that half has been played. The first
        chunk must itself outlast the wait for the second, which other calls lengthen. A crowd that has fallen behind
        is not woken more often, or it would never catch up.
        """
        others = self.scheduler.others(self.call)
        if self._given:
            in_hand = (self._dry_at - time.perf_counter()) * self._model.sample_rate
            samples = min(max(in_hand, _LEAD_FOR_EACH * others), _PUSH) / 2
        else:
            samples = _LEAD + _LEAD_FOR_EACH * others if others else 0
        return max(int(samples), self._model.hop)

    def _push(self) -> bool:
        """Returns whether there was anything left to push."""
        for frames, last in self._pushes:
            self.scheduler.submit(self.call, [self._utterance.push(frames, last=last)])
            return True
        return False

    def _parts(self, piece: Any) -> Iterable[np.ndarray]:
        """Views of a long piece, so that it is never converted whole. An axis this long can only be time."""
        array, step = as_array(piece, "a piece of the mel"), max(_LONG_PIECE, self._model.bins)
        if array.ndim < 2 or max(array.shape) <= step:
            return (array,)
        axis = int(np.argmax(array.shape))
        return np.split(array, range(step, array.shape[axis], step), axis)


def _cut(mels: Iterable[Mel | np.ndarray], count: int, *, last: bool) -> Iterator[tuple[np.ndarray, bool]]:
    """Not a method: a generator that held its listener would keep a closed stream's mel until a collection."""
    for mel in mels:
        for start in range(0, max(len(mel), 1), count):
            yield mel[start : start + count], last and start + count >= len(mel)
