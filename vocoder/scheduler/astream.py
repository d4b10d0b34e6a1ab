"""A stream that an event loop waits for."""

import asyncio
import contextlib
import weakref
from collections.abc import AsyncIterator, Iterator
from typing import Any

import numpy as np

from vocoder.backend.options import Sampling
from vocoder.errors import VocoderError
from vocoder.scheduler.bell import Bell
from vocoder.scheduler.listener import END, Listener, Need
from vocoder.scheduler.scheduler import Scheduler
from vocoder.scheduler.utterance import wake


class AsyncStream:
    """An asynchronous iterator of float32 audio chunks. It has `aclose()` and `async with`.

    A wait for its next chunk may be cancelled, as by a timeout, and the next wait goes on. Dropping it closes it, as
    does cancelling a task that loops over it.
    """

    def __init__(self, scheduler: Scheduler, sampling: Sampling, rate: int, source: Any, **reading: Any) -> None:
        self._bell = Bell()
        self._listener = listener = Listener(scheduler, sampling, rate, reading, self._bell.ring)
        pieces = aiter(source) if hasattr(source, "__aiter__") else listener.open(source)
        self._source = _Source(pieces, listener)
        self._close = weakref.finalize(self, self._source.close)
        self._looping: asyncio.Task[Any] | None = None

    def __aiter__(self) -> "AsyncStream":
        with contextlib.suppress(RuntimeError):  # no loop is running
            self._looping = asyncio.current_task()
        return self

    async def __anext__(self) -> np.ndarray:
        try:
            self._bell.attach()  # before the poll, or its news could come between the two
            while True:
                polled = self._listener.poll()
                if isinstance(polled, np.ndarray):
                    return polled
                if polled is Need.NOTHING and self._source.abandoned:
                    raise VocoderError("the task that read this stream was cancelled, so its speech is not complete")
                if polled is Need.NOTHING:
                    raise StopAsyncIteration
                if not (polled is Need.PIECE and self._source.feed()):
                    await self._bell.next_ring()
        except asyncio.CancelledError:
            if self._looping and self._looping is asyncio.current_task():  # which may yet recover, as from a timeout
                self._looping.add_done_callback(self._source.abandon)
                self._looping = None
            raise
        except BaseException:
            self._close()
            raise

    async def aclose(self) -> None:
        """Frees the slot and ends the iteration, also while another task waits for a chunk."""
        self._close()

    async def __aenter__(self) -> "AsyncStream":
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._close()


class _Source:
    """A stream's pieces. Asynchronous ones are awaited in a task of their own, which outlives a timeout."""

    def __init__(self, pieces: AsyncIterator[Any] | Iterator[Any], listener: Listener) -> None:
        self._pieces: Any = pieces
        self._listener, self._is_plain = listener, isinstance(pieces, Iterator)
        self._next: asyncio.Future[Any] | None = None
        self.abandoned = False

    def feed(self) -> bool:
        """Gives the listener its next piece. If that has not come yet, returns False, and the bell will ring."""
        if self._is_plain:
            self._listener.feed(next(self._pieces, END))
            return True
        if self._next is None:
            self._next = asyncio.ensure_future(anext(self._pieces, END))
            self._next.add_done_callback(self._arrived)
        if not self._next.done():
            return False
        piece, self._next = self._next, None
        if piece.cancelled():
            raise VocoderError("the wait for the mel's next piece was cancelled, so the speech cannot go on")
        self._listener.feed(piece.result())
        return True

    def close(self) -> None:
        self._listener.close()
        if piece := self._next:
            with contextlib.suppress(RuntimeError):  # the loop is closed
                piece.get_loop().call_soon_threadsafe(piece.cancel)

    def abandon(self, reader: asyncio.Task[Any]) -> None:
        if reader.cancelled():
            self.abandoned = True
            self.close()

    def _arrived(self, piece: asyncio.Future[Any]) -> None:
        if not piece.cancelled():
            piece.exception()  # or asyncio would log one that came after the stream's end
        wake([self._listener.call])
