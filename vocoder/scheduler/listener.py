"""What `stream` and `astream` share: all of a stream but its waiting."""

import enum
import os
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from vocoder.arrays import as_array
from vocoder.audio.delivery import Delivery
from vocoder.engine.options import Sampling
from vocoder.errors import InputError
from vocoder.intake.mels import Mel, MelStream
from vocoder.scheduler.scheduler import Scheduler
from vocoder.scheduler.utterance import NO_AUDIO, Call, Notify, Utterance, frames_in, wake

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
        notify: Notify | None = None,
    ) -> None:
        self.scheduler, self._model, self._reading = scheduler, scheduler.model, reading
        self._hop = scheduler.timing.hop
        self.call = Call(scheduler.timing, live=True, notify=notify)
        self._utterance = Utterance(self.call, sampling, audio=NO_AUDIO)
        self._intake = MelStream(self._model, **reading)
        self._delivery = Delivery(self._model.sample_rate, rate, self._intake.late)
        self._pushes: Iterator[tuple[np.ndarray, bool]] = iter(())  # what is left of the latest piece
        self._push_frames = frames_in(self._model, _PUSH)
        self._most_room = (2 * self._push_frames + scheduler.timing.lookahead) * self._hop  # in samples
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
            self._pushes = _cut(map(self._intake.push, self._slices(piece)), self._push_frames, last=False)

    def poll(self) -> np.ndarray | Need:
        utterance, call = self._utterance, self.call
        if call.cancelled:
            return Need.NOTHING
        self.scheduler.check(call)
        call.news.clear()
        while True:
            while self._may_push() and self._push():
                pass
            idle = utterance.idle  # before `made`, so that no audio that came before it is missed
            if not idle:
                utterance.wake_at(self._given + self._worthwhile())
                if not utterance.is_due:
                    return Need.NEWS
            if (made := utterance.made) - self._given >= self._hop:
                if len(chunk := self._delivery.push(self._read(made))):
                    return chunk
            elif utterance.error:
                raise utterance.error
            elif utterance.ended:
                return rest if len(rest := self._delivery.finish()) else Need.NOTHING
            elif not self._push():
                return Need.PIECE

    def close(self) -> None:
        self.scheduler.cancel(self.call)
        wake([self.call])

    def _read(self, made: int) -> np.ndarray:
        """The new audio, in whole frames: a player that started on less would run dry at once."""
        stop = made - made % self._hop
        circle, count = self._utterance.audio, stop - self._given
        start = self._given % len(circle)
        wrapped = start + count - len(circle)
        self._intake.may_refuse, self._given = False, stop
        self._dry_at = max(self._dry_at, time.perf_counter()) + count / self._model.sample_rate
        # Unlike NumPy's copies these keep the GIL, which a crowd of readers would hand back and forth.
        chunk = bytearray(circle.data[start : start + count])
        if wrapped > 0:
            chunk += circle.data[:wrapped]
        return np.frombuffer(chunk, np.float32)

    def _worthwhile(self) -> int:
        """The samples for which the reader is woken. Waking hundreds of readers after every round would cost too much.

        An engine that keeps up makes half of what a player has in hand before that half has been played. The first
        chunk must itself outlast the wait for the second, which other calls lengthen. A crowd that has fallen behind
        is not woken more often, or it would never catch up.
        """
        for_others = _LEAD_FOR_EACH * self.scheduler.others(self.call)
        if not self._given:
            samples: float = _LEAD + for_others if for_others else 0
        elif self._utterance.feed.ready - self._given <= for_others:
            samples = for_others  # so it is woken once, when all of its piece has been spoken
        else:
            in_hand = (self._dry_at - time.perf_counter()) * self._model.sample_rate
            samples = min(max(in_hand, for_others), _PUSH) / 2
        return max(int(samples), self._hop)

    def _may_push(self) -> bool:
        """Whether a push may follow the last while that is still being spoken or read. Its audio must have room."""
        if len(self._utterance.audio) < self._most_room:
            return False
        return self._utterance.feed.ready - self._given <= self._push_frames * self._hop

    def _push(self) -> bool:
        """Returns whether there was anything left to push.

        The audio passes through a circular array. That can be too small only if all its audio has been read, and is
        then replaced. Streams of small pieces thus need little memory, and touch no new pages after their first.
        """
        for frames, last in self._pushes:
            utterance, room = self._utterance, self._most_room
            if len(frames) < self._push_frames:
                room = min((len(frames) + self.call.timing.lookahead) * self._hop, room)
            if len(utterance.audio) < room:
                utterance.audio = np.empty(room, np.float32)
            self.scheduler.submit(self.call, [utterance.push(frames, last=last)])
            return True
        return False

    def _slices(self, piece: Any) -> Iterable[np.ndarray]:
        """Views of a long piece, so that it is never converted whole. An axis this long can only be time."""
        array = as_array(piece, "a piece of the mel")
        if array.size <= _LONG_PIECE or array.ndim < 2:
            return (array,)
        if max(array.shape) <= (step := max(_LONG_PIECE, self._model.bins)):
            return (array,)
        axis = int(np.argmax(array.shape))
        return np.split(array, range(step, array.shape[axis], step), axis)


def _cut(mels: Iterable[Mel | np.ndarray], count: int, *, last: bool) -> Iterator[tuple[np.ndarray, bool]]:
    """Not a method: a generator that held its listener would keep a closed stream's mel until a collection."""
    for mel in mels:
        for start in range(0, max(len(mel), 1), count):
            yield mel[start : start + count], last and start + count >= len(mel)
