"""What `stream` and `astream` share: all of a stream but its waiting."""

import enum
import os
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from vocoder.arrays import as_array
from vocoder.audio.delivery import NO_AUDIO, Delivery
from vocoder.backend.options import Sampling
from vocoder.errors import InputError
from vocoder.intake.mels import Mel, MelStream
from vocoder.scheduler.scheduler import Scheduler
from vocoder.scheduler.utterance import Call, Notify, Utterance, frames_in, wake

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
        self._hop, self._lookahead = scheduler.timing.hop, scheduler.timing.lookahead
        self._rate = self._model.sample_rate
        self.call = Call(scheduler.timing, live=True, notify=notify)
        self._utterance = Utterance(self.call, sampling, audio=NO_AUDIO)
        self._intake = MelStream(self._model, **reading)
        self._delivery = Delivery(self._model.sample_rate, rate, self._intake.late)
        self._pushes: Iterator[tuple[np.ndarray, bool]] | None = None  # what is left of a long piece
        self._push_frames = frames_in(self._model, _PUSH)
        self._long_piece, self._is_circular = max(_LONG_PIECE, self._model.bins), False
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
        """The answer to `Need.PIECE`."""
        if piece is END:
            self._pushes = _cut([self._intake.finish()], self._push_frames, last=True)
            return
        array = as_array(piece, "a piece of the mel")
        if array.ndim > 1 and max(array.shape) > self._long_piece:
            self._pushes = _cut(map(self._intake.push, _slices(array, self._long_piece)), self._push_frames, last=False)
        elif len(frames := self._intake.push(array)) > self._push_frames:
            self._pushes = _cut([frames], self._push_frames, last=False)
        elif not self.call.cancelled:
            self._push(frames, last=False)

    def poll(self) -> np.ndarray | Need:
        utterance, call = self._utterance, self.call
        if call.cancelled:
            return Need.NOTHING
        self.scheduler.check(call)
        while True:
            while self._pushes and self._may_push():
                self._push_next()
            idle = utterance.idle  # before `made`, so that no audio that came before it is missed
            wanted = 0
            if not idle:
                utterance.wake_at(wanted := self._given + self._worthwhile())
            if (made := utterance.made) < wanted:
                return Need.NEWS
            if made - self._given >= self._hop:
                if len(chunk := self._delivery.push(self._read(made))):
                    return chunk
            elif utterance.error:
                raise utterance.error
            elif utterance.ended:
                return rest if len(rest := self._delivery.finish()) else Need.NOTHING
            elif self._pushes:
                self._push_next()
            else:
                return Need.PIECE

    def close(self) -> None:
        self.scheduler.cancel(self.call)
        wake([self.call])

    def _read(self, made: int) -> np.ndarray:
        """The new audio, in whole frames: a player that started on less would run dry at once."""
        audio, start, stop = self._utterance.audio, self._given, made - made % self._hop
        self._intake.may_refuse, self._given = False, stop
        self._dry_at = max(self._dry_at, time.perf_counter()) + (stop - start) / self._rate
        place, count = (start - self._utterance.audio_origin) % len(audio), stop - start
        chunk = audio[place : place + count]
        return np.concatenate([chunk, audio[: count - len(chunk)]]) if self._is_circular else chunk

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
            in_hand = (self._dry_at - time.perf_counter()) * self._rate
            samples = min(max(in_hand, for_others), _PUSH) / 2
        return max(int(samples), self._hop)

    def _may_push(self) -> bool:
        """Whether a push may follow the last while that is still being spoken or read."""
        return self._is_circular and self._utterance.feed.ready - self._given <= self._push_frames * self._hop

    def _push_next(self) -> None:
        for frames, last in self._pushes or ():
            return self._push(frames, last=last)
        self._pushes = None

    def _push(self, frames: np.ndarray, *, last: bool) -> None:
        """A short push has an array to itself, of which the reader is given views. All earlier audio has been read.

        Long ones overlap, so that the engine need not wait for the reader. From the first on, audio passes through one
        circular array, and is copied out of that.
        """
        utterance = self._utterance
        if not self._is_circular:
            self._is_circular = len(frames) == self._push_frames and not last
            room = len(frames) + self._lookahead if last else len(frames)  # in frames
            if self._is_circular:
                room = 2 * len(frames) + self._lookahead
            utterance.audio, utterance.audio_origin = np.empty(room * self._hop, np.float32), self._given
        self.scheduler.submit(self.call, [utterance.push(frames, last=last)])


def _slices(piece: np.ndarray, step: int) -> list[np.ndarray]:
    """Views of a long piece, so that it is never converted whole. An axis that is longer than `step` is time."""
    axis = int(np.argmax(piece.shape))
    return np.split(piece, range(step, piece.shape[axis], step), axis)


def _cut(mels: Iterable[Mel | np.ndarray], count: int, *, last: bool) -> Iterator[tuple[np.ndarray, bool]]:
    """Not a method: a generator that held its listener would keep a closed stream's mel until a collection."""
    for mel in mels:
        for start in range(0, max(len(mel), 1), count):
            yield mel[start : start + count], last and start + count >= len(mel)
