"""One request: the ways in which its work can end, and what its line in the log will say."""

import asyncio
import contextlib
import time
import warnings
from collections.abc import Coroutine, Iterator
from contextvars import ContextVar
from http import HTTPStatus
from typing import Any, TypeVar

from aiohttp import web

from vocoder.errors import VocoderWarning
from vocoder.serve.failures import Failure, as_failure

_Result = TypeVar("_Result")
_current: ContextVar["Exchange"] = ContextVar("exchange")


class Exchange:
    def __init__(self, request: web.Request, timeout: float) -> None:
        self.request, self.began, self._timeout = request, time.perf_counter(), timeout
        self.samples = 0  # that were sent
        self.first_audio: float | None = None  # seconds from the mel's arrival
        self.warnings: list[str] = []
        self.failure: Failure | None = None
        self._work: asyncio.Task[Any] | None = None
        if request.transport:  # A write then waits until all is with the system, and closing loses nothing.
            request.transport.set_write_buffer_limits(0)

    async def run(self, work: Coroutine[Any, Any, _Result]) -> _Result:
        """Does the work as a task that `fail` can end. Raises `failure` if it does not succeed."""
        _current.set(self)
        self._work = asyncio.create_task(work)
        try:
            return await self._work
        except asyncio.CancelledError:
            if self.failure is None:
                raise
        except Exception as error:
            self.failure = as_failure(error)
        finally:
            self._work = None
        raise self.failure

    def fail(self, error: Exception) -> None:
        """From outside the work, wherever that is waiting."""
        if self._work and self.failure is None and self._work.cancel():
            self.failure = as_failure(error)

    @contextlib.contextmanager
    def awaiting(self, what: str) -> Iterator[None]:
        """The block waits for the caller to do something, and the work fails if that takes too long."""
        stalled = Failure(HTTPStatus.REQUEST_TIMEOUT, f"the server waited {self._timeout:g} s for {what}")
        timer = asyncio.get_running_loop().call_later(self._timeout, self.fail, stalled)
        try:
            yield
        finally:
            timer.cancel()

    def break_off(self) -> None:
        """Closing would wait for a stalled reader to take what is left."""
        if self.request.transport:
            self.request.transport.abort()


@contextlib.contextmanager
def warnings_to_callers() -> Iterator[None]:
    """A warning goes to the exchange whose work raised it. Calls interleave, so none can catch its own."""

    def route(message: Warning | str, *details: Any) -> None:
        if (exchange := _current.get(None)) is None:
            show(message, *details)
        elif str(message) not in exchange.warnings:
            exchange.warnings.append(str(message))

    with warnings.catch_warnings():
        warnings.simplefilter("always", VocoderWarning)
        show, warnings.showwarning = warnings.showwarning, route  # type: ignore[assignment]
        yield
