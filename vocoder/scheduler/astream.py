"""A stream that an event loop waits for."""

import asyncio
import contextlib
import weakref
from collections import deque
from collections.abc import AsyncIterator, Iterator
from typing import Any

import numpy as np

from vocoder.engine.options import Sampling
from vocoder.scheduler.listener import END, Listener, Need
from vocoder.scheduler.scheduler import Scheduler


class AsyncStream:
    """An asynchronous iterator of float32 audio chunks. It has `aclose()` and `async with`.

    Cancelling a wait for its next chunk closes it, as does dropping it.
    """

    def __init__(self, scheduler: Scheduler, sampling: Sampling, source: Any, **reading: Any) -> None:
        self._bell = _Bell()
        self._listener = listener = Listener(scheduler, sampling, reading, self._bell.ring)
        self._pieces: AsyncIterator[Any] | Iterator[Any]
        self._pieces = aiter(source) if hasattr(source, "__aiter__") else listener.open(source)
        self._close = weakref.finalize(self, listener.close)

    def __aiter__(self) -> "AsyncStream":
        return self

    async def __anext__(self) -> np.ndarray:
        listener, pieces = self._listener, self._pieces
        try:
            while True:
                rung = self._bell.listen()  # before the poll, or its news could come between the two
                polled = listener.poll()
                if isinstance(polled, np.ndarray):
                    return polled
                if polled is Need.NOTHING:
                    raise StopAsyncIteration
                if polled is Need.PIECE:
                    listener.feed(next(pieces, END) if isinstance(pieces, Iterator) else await anext(pieces, END))
                else:
                    await rung.wait()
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
