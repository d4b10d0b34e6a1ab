"""A stream that an event loop waits for."""

import asyncio
import contextlib
import weakref
from collections import deque
from collections.abc import AsyncIterator, Iterator
from typing import Any

import numpy as np

from vocoder.engine.options import Sampling
from vocoder.errors import VocoderError
from vocoder.scheduler.listener import END, Listener, Need
from vocoder.scheduler.scheduler import Scheduler


class AsyncStream:
    """An asynchronous iterator of float32 audio chunks. It has `aclose()` and `async with`.

    A wait for its next chunk may be cancelled, as by a timeout, and the next wait goes on. Dropping it closes it, as
    does cancelling a task that loops over it.
    """

    def __init__(self, scheduler: Scheduler, sampling: Sampling, rate: int, source: Any, **reading: Any) -> None:
        self._bell = _Bell()
        self._listener = listener = Listener(scheduler, sampling, rate, reading, self._bell.ring)
        pieces = aiter(source) if hasattr(source, "__aiter__") else listener.open(source)
        self._source = _Source(pieces, listener, self._bell)
        self._close = weakref.finalize(self, self._source.close)
        self._looping: asyncio.Task[Any] | None = None

    def __aiter__(self) -> "AsyncStream":
        with contextlib.suppress(RuntimeError):  # no loop is running
            self._looping = asyncio.current_task()
        return self

    async def __anext__(self) -> np.ndarray:
        try:
            while True:
                rung = self._bell.listen()  # before the poll, or its news could come between the two
                polled = self._listener.poll()
                if isinstance(polled, np.ndarray):
                    return polled
                if polled is Need.NOTHING and self._source.abandoned:
                    raise VocoderError("the task that read this stream was cancelled, so its speech is not complete")
                if polled is Need.NOTHING:
                    raise StopAsyncIteration
                if not (polled is Need.PIECE and self._source.feed()):
                    await rung.wait()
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
    """An asynchronous one is awaited in a task of its own, since cancelling a reader's wait would end a generator."""

    def __init__(self, pieces: AsyncIterator[Any] | Iterator[Any], listener: Listener, bell: "_Bell") -> None:
        self._pieces, self._listener, self._bell = pieces, listener, bell
        self._next: asyncio.Future[Any] | None = None
        self.abandoned = False

    def feed(self) -> bool:
        """Gives the listener its next piece. If that has not come yet, returns False, and the bell will ring."""
        if isinstance(self._pieces, Iterator):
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
        self._bell.ring()


class _Porter:
    """Takes all of a round's news to a loop in one trip. Each trip costs a system call, and with that the GIL."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop, self._under_way = loop, False
        self._events: deque[asyncio.Event] = deque()

    def carry(self, event: asyncio.Event) -> None:
        self._events.append(event)
        if not self._under_way:
            self._under_way = True
            with contextlib.suppress(RuntimeError):  # the loop is closed
                self.loop.call_soon_threadsafe(self._arrive)

    def _arrive(self) -> None:
        self._under_way = False
        while self._events:
            self._events.popleft().set()


_porters: weakref.WeakValueDictionary[asyncio.AbstractEventLoop, _Porter] = weakref.WeakValueDictionary()


class _Bell:
    """Any thread may ring it."""

    _porter: _Porter | None = None

    def listen(self) -> asyncio.Event:
        loop = asyncio.get_running_loop()
        if self._porter is None or self._porter.loop is not loop:
            self._event = asyncio.Event()
            self._porter = _porters.setdefault(loop, _Porter(loop))
        self._event.clear()
        return self._event

    def ring(self) -> None:
        if self._porter:
            self._porter.carry(self._event)
