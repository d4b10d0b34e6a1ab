"""Carries one stream's audio to its caller."""

import contextlib
import time
from collections.abc import Awaitable, Callable, Iterator

from vocoder.audio import to_pcm
from vocoder.audio.limiter import Limiter
from vocoder.scheduler.astream import AsyncStream
from vocoder.serve.admission import Mark
from vocoder.serve.exchange import Exchange
from vocoder.serve.service import Service

_SAMPLE_BYTES = 2
_LEAD_FOR_EACH = 0.002  # seconds more for each other caller, since they all lengthen a turn of the event loop
_PAUSE = 0.005  # seconds. A chunk that follows a longer wait for the caller says nothing of the engine's pace.


class Playout:
    """The first audio waits until there is a lead of it. A player that began on less would run dry at a hiccup."""

    def __init__(self, service: Service, exchange: Exchange, send: Callable[[bytes], Awaitable[None]]) -> None:
        self._service, self._exchange, self._send = service, exchange, send
        self._unsent = bytearray()
        self._mark: Mark | None = None  # at the last chunk
        self.mel_came_at = time.perf_counter()

    async def play(self, stream: AsyncStream) -> None:
        admission, rate = self._service.admission, self._service.voice.sample_rate
        limiter = Limiter(rate)
        async with stream:
            async for chunk in stream:
                if self._mark:
                    admission.observe(len(chunk) / rate, self._mark)
                self._mark = admission.mark()
                self._unsent += to_pcm(limiter.push(chunk)).tobytes()
                if self._exchange.samples or self._has_lead():
                    await self.flush()
        self._unsent += to_pcm(limiter.finish()).tobytes()
        await self.flush()

    async def flush(self) -> None:
        if not self._unsent:
            return
        exchange, metrics = self._exchange, self._service.metrics
        pcm, self._unsent = bytes(self._unsent), bytearray()
        if exchange.first_audio is None:
            exchange.first_audio = time.perf_counter() - self.mel_came_at
            metrics.first_audio.observe(exchange.first_audio)
        with self.awaiting("its audio to be read"):
            await self._send(pcm)
        exchange.samples += len(pcm) // _SAMPLE_BYTES
        metrics.samples.inc(len(pcm) // _SAMPLE_BYTES)

    @contextlib.contextmanager
    def awaiting(self, what: str) -> Iterator[None]:
        """The block waits for the caller, so its time is not the engine's."""
        began = time.perf_counter()
        with self._exchange.awaiting(what), self._service.admission.pause():
            yield
        if time.perf_counter() - began > _PAUSE:
            self._mark = None

    def _has_lead(self) -> bool:
        service = self._service
        seconds = service.settings.lead + _LEAD_FOR_EACH * (service.admission.callers - 1)
        return len(self._unsent) >= seconds * service.voice.sample_rate * _SAMPLE_BYTES
