"""The caller's side of a stream."""

import os
import threading
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from vocoder.engine.backend import Utterance
from vocoder.errors import InputError, VocoderError
from vocoder.mel.arrays import as_array
from vocoder.mel.intake import Mel, MelStream
from vocoder.model import Model
from vocoder.scheduler.jobs import Call, Cutter, Segment, frames_in
from vocoder.scheduler.rounds import Scheduler

_SEGMENT = 1 << 15  # samples. The engine runs at most two segments ahead of the reader.
_LONG_PIECE = 4096  # frames
_RUSH_LEAD = 1024  # samples


class Stream:
    """An iterator of float32 audio chunks. It has `close()` and `with`, and dropping it closes it."""

    def __init__(self, scheduler: Scheduler, utterance: Utterance, source: Any, **reading: Any) -> None:
        self._reader = _Reader(scheduler, utterance)
        self._busy = threading.Lock()
        # Nothing that the generator refers to refers to it, so it ends as soon as this object is dropped.
        self._chunks = self._reader.chunks(*_open(scheduler.slots.model, source, reading))

    def __iter__(self) -> "Stream":
        return self

    def __next__(self) -> np.ndarray:
        try:
            if not self._reader.closed:
                self._reader.scheduler.check()  # before the lock, which a fork may have copied while held
                with self._busy:
                    return next(self._chunks)
        except VocoderError:
            if not self._reader.closed:  # else whoever closed it has gone on to close the voice, say
                raise
        raise StopIteration

    def close(self) -> None:
        """Frees the slot and ends the iteration. Any thread may call it, also while another waits for a chunk."""
        self._reader.close()
        if self._busy.acquire(blocking=False):
            try:
                self._chunks.close()
            finally:
                self._busy.release()

    def __enter__(self) -> "Stream":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class _Reader:
    def __init__(self, scheduler: Scheduler, utterance: Utterance) -> None:
        self.scheduler, self.closed = scheduler, False
        self._model, self._call = scheduler.slots.model, Call(live=True)
        self._cutter = Cutter(self._model, utterance)
        self._started = False

    def close(self) -> None:
        self.closed = True
        self.scheduler.cancel(self._call)
        self._call.wake()

    def chunks(self, pieces: Iterator[Mel | np.ndarray], intake: MelStream) -> Generator[np.ndarray, None, None]:
        with self.scheduler.serving(self._call):
            for frames in pieces:  # which may block, so all that can be spoken goes out before the next
                for chunk in self._speak(frames, last=False):
                    intake.may_refuse = False
                    yield chunk
                if self.closed:
                    break
            else:
                yield from self._speak(intake.finish(), last=True)
        self.closed = True

    def _speak(self, frames: Mel | np.ndarray, *, last: bool) -> Iterator[np.ndarray]:
        step, length = frames_in(self._model, _SEGMENT), len(frames)
        pending: deque[Segment] = deque()
        for start in range(0, max(length, 1), step):
            if self.closed:
                return
            if segment := self._cutter.cut(frames[start : start + step], last=last and start + step >= length):
                self.scheduler.submit(self._call, [segment])
                pending.append(segment)
            if len(pending) > 1:
                yield from self._hand_out(pending.popleft())
        if pending:
            yield from self._hand_out(pending.popleft())

    def _hand_out(self, segment: Segment) -> Iterator[np.ndarray]:
        """Whole frames only: a player that started on less would run dry at once."""
        hop, given = self._model.hop, 0
        if not self._started:
            self._started = True
            self._await_lead(segment)
        while given < len(segment.audio) and not self.closed:
            error = segment.error  # read first, so that the audio before a failure is not missed
            if (ready := segment.done // hop * hop) > given:
                yield segment.audio[given:ready].copy()
                given = ready
            elif error:
                raise error
            else:
                self.scheduler.wait(self._call)

    def _await_lead(self, segment: Segment) -> None:
        """Waits for one frame, or for more if other streams are starting too.

        A rush of starting threads can keep the scheduler from the interpreter for longer than one frame plays.
        """
        starting, lead = self.scheduler.starting, self._model.hop
        try:
            starting.add(self._call)
            while not (self.closed or segment.error):
                if len(starting) > 1:
                    lead = max(lead, _RUSH_LEAD)
                if segment.done >= min(lead, len(segment.audio)):
                    break
                self.scheduler.wait(self._call)
        finally:
            starting.discard(self._call)


def _open(model: Model, source: Any, reading: dict[str, Any]) -> tuple[Iterator[Mel | np.ndarray], MelStream]:
    """Pieces in the model's recipe, and the intake that holds the last frames back until they are settled."""
    intake = MelStream(model, **reading)
    if hasattr(source, "__array__") and getattr(source, "dtype", None) != np.dtype(object):
        return iter([Mel(model, source, **reading)]), intake
    if not isinstance(source, str | bytes | os.PathLike | Mapping):
        try:
            pieces = iter(source)
        except TypeError:
            pass
        else:
            return (intake.push(part) for piece in pieces for part in _parts(model, piece)), intake
    asynchronous = hasattr(source, "__aiter__")
    cure = "pass its pieces through a queue, as examples/asyncio_stream.py does" if asynchronous else "load it first"
    raise InputError(f"stream takes a mel or an iterable of its pieces, not a {type(source).__name__}; {cure}")


def _parts(model: Model, piece: Any) -> Iterable[np.ndarray]:
    """Views of a long piece, so that it is never converted whole. An axis this long can only be time."""
    array, step = as_array(piece, "a piece of the mel"), max(_LONG_PIECE, model.bins)
    if array.ndim < 2 or max(array.shape) <= step:
        return (array,)
    axis = int(np.argmax(array.shape))
    return np.split(array, range(step, array.shape[axis], step), axis)
