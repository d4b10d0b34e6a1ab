"""A stream that a thread waits for."""

import threading
from collections.abc import Generator, Iterator
from typing import Any

import numpy as np

from vocoder.backend.options import Sampling
from vocoder.errors import VocoderError
from vocoder.scheduler.listener import END, Listener, Need
from vocoder.scheduler.scheduler import Scheduler


class Stream:
    """An iterator of float32 audio chunks. It has `close()` and `with`, and dropping it closes it."""

    def __init__(self, scheduler: Scheduler, sampling: Sampling, rate: int, source: Any, **reading: Any) -> None:
        self._listener = Listener(scheduler, sampling, rate, reading)
        self._busy, self._closed = threading.Lock(), False
        # Nothing that the generator refers to refers to it, so it ends as soon as this object is dropped.
        self._chunks = _chunks(self._listener, self._listener.open(source))

    def __iter__(self) -> "Stream":
        return self

    def __next__(self) -> np.ndarray:
        try:
            if not self._listener.call.cancelled:
                self._listener.scheduler.check()  # before the lock, which a fork may have copied while held
                with self._busy:
                    return next(self._chunks)
        except VocoderError:
            if not self._closed:  # else whoever closed it has gone on to close the voice, say
                raise
        raise StopIteration

    def close(self) -> None:
        """Frees the slot and ends the iteration. Any thread may call it, also while another waits for a chunk."""
        self._closed = True
        self._listener.close()
        if self._busy.acquire(blocking=False):
            try:
                self._chunks.close()
            finally:
                self._busy.release()

    def __enter__(self) -> "Stream":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _chunks(listener: Listener, pieces: Iterator[Any]) -> Generator[np.ndarray, None, None]:
    try:
        while (polled := listener.poll()) is not Need.NOTHING:
            if isinstance(polled, np.ndarray):
                yield polled
            elif polled is Need.PIECE:
                listener.feed(next(pieces, END))
            else:
                listener.scheduler.wait(listener.call)
    finally:
        listener.close()
