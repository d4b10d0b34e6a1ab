"""How any thread wakes a stream that waits on an event loop. One wake-up of the loop serves all its streams."""

import asyncio
import contextlib
import weakref
from collections import deque
from collections.abc import Callable

# Bells that sound in one turn of the loop. Thousands would hold up its other work, and their handles would set off
# full garbage collections, each of which lasts a good part of a chunk.
_AT_ONCE = 128


class Bell:
    """One stream's. It sounds on the loop's own thread, so no ring can fall between a task's poll and its wait."""

    def __init__(self) -> None:
        self._waker: _LoopWaker | None = None
        self._waits: list[asyncio.Future[None]] = []

    def attach(self) -> None:
        """Rings go to the running loop from now on."""
        loop = asyncio.get_running_loop()
        if self._waker is None or self._waker.loop is not loop:
            self._waits = []
            self._waker = _wakers.get(loop) or _wakers.setdefault(loop, _LoopWaker(loop))

    def next_ring(self) -> asyncio.Future[None]:
        if self._waits:  # as after a timeout
            self._waits = [wait for wait in self._waits if not wait.done()]
        self._waits.append(asyncio.Future())
        return self._waits[-1]

    def ring(self) -> Callable[[], None] | None:
        """Any thread may ring. The loop hears once the result is called, which is the same for all its bells."""
        if not (waker := self._waker):
            return None
        waker.rung.append(self)
        return waker.wake

    def sound(self, waker: "_LoopWaker") -> None:
        while self._waits and waker is self._waker:
            if not (wait := self._waits.pop()).done():
                wait.set_result(None)


class _LoopWaker:
    """Waking a loop costs a system call, and with that the GIL."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop, self._is_waking = loop, False
        self.rung: deque[Bell] = deque()

    def wake(self) -> None:
        if not self._is_waking:
            self._is_waking = True
            with contextlib.suppress(RuntimeError):  # the loop is closed
                self.loop.call_soon_threadsafe(self._sound_bells)

    def _sound_bells(self) -> None:
        self._is_waking = False
        for _ in range(min(len(self.rung), _AT_ONCE)):
            self.rung.popleft().sound(self)
        if self.rung:
            self.wake()


_wakers: weakref.WeakValueDictionary[asyncio.AbstractEventLoop, _LoopWaker] = weakref.WeakValueDictionary()
