"""The routes, what every request passes through, and how the server stops."""

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterator
from http import HTTPStatus
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client.exposition import choose_encoder

from vocoder.errors import VocoderError
from vocoder.serve.access import BACKLOG, bears
from vocoder.serve.admission import Admission
from vocoder.serve.exchange import Exchange, warnings_to_callers
from vocoder.serve.failures import Failure, Refusal, as_failure
from vocoder.serve.log import log_exchange
from vocoder.serve.metrics import Metrics
from vocoder.serve.pace import speak_a_frame
from vocoder.serve.service import Service
from vocoder.serve.settings import Settings
from vocoder.serve.speak import speak
from vocoder.serve.stream import stream
from vocoder.vocoder import Vocoder

_LAST_WORDS = 1.0  # seconds in which calls that were cut short can tell their callers


class Server:
    def __init__(self, voice: Vocoder, intake: dict[str, Any], settings: Settings, admission: Admission) -> None:
        self.service = Service(voice, intake, settings, admission, Metrics(voice, admission))
        self._exchanges: dict[int, Exchange] = {}  # by the id of the request
        self._stopping, self._idle = False, asyncio.Event()
        self._engine_is_suspect = False

    @contextlib.asynccontextmanager
    async def serving(self, listener: socket.socket) -> AsyncIterator[None]:
        """Calls that are still running when the block ends are cut short."""
        app = web.Application(middlewares=[self._handle])
        app.router.add_post("/speak", self._speak)
        app.router.add_get("/stream", self._stream)
        app.router.add_get("/health", self._health)
        app.router.add_get("/status", self._status)
        app.router.add_get("/metrics", self._metrics)
        runner = web.AppRunner(
            app,
            access_log=None,
            auto_decompress=False,
            handler_cancellation=True,  # or a hang-up would go unnoticed until the next write
            keepalive_timeout=self.service.settings.timeout,  # which also drops a caller that stalls in its headers
            shutdown_timeout=_LAST_WORDS,
        )
        await runner.setup()
        with warnings_to_callers():
            try:
                await web.SockSite(runner, listener, backlog=BACKLOG).start()
                yield
            finally:
                for exchange in self._exchanges.values():
                    exchange.fail(Failure(HTTPStatus.SERVICE_UNAVAILABLE, "the server stopped before the call's end"))
                await self.drain(_LAST_WORDS)
                await runner.cleanup()

    async def drain(self, seconds: float) -> None:
        """Refuses new calls, and waits for the rest. aiohttp's own shutdown would stop reading what those send."""
        self._stopping = True
        if self._exchanges:
            with contextlib.suppress(asyncio.TimeoutError):
                await asyncio.wait_for(self._idle.wait(), seconds)

    @web.middleware
    async def _handle(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        exchange = self._exchanges[id(request)] = Exchange(request, self.service.settings.timeout)
        self._idle.clear()
        try:
            self._authorize(request)
            return await handler(request)
        except asyncio.CancelledError as error:
            exchange.failure = exchange.failure or as_failure(error)
            raise
        except Exception as error:
            exchange.failure = as_failure(error)
            return exchange.failure.response()
        finally:
            self._record(exchange)
            exchange.failure = None  # or the body, through its traceback, would wait for the garbage collector

    def _authorize(self, request: web.Request) -> None:
        token, given = self.service.settings.token, request.headers.get("Authorization", "")
        if token and _route(request) != "/health" and not bears(token, given):
            message = "this server needs its token, as the header `Authorization: Bearer TOKEN`"
            raise Failure(HTTPStatus.UNAUTHORIZED, message, {"WWW-Authenticate": "Bearer"})

    def _record(self, exchange: Exchange) -> None:
        del self._exchanges[id(exchange.request)]
        if not self._exchanges:
            self._idle.set()
        failure, metrics = exchange.failure, self.service.metrics
        status = failure.status if failure else int(HTTPStatus.OK)
        self._engine_is_suspect |= status == HTTPStatus.INTERNAL_SERVER_ERROR
        metrics.requests.labels(_route(exchange.request), status).inc()
        if isinstance(failure, Refusal):
            metrics.refusals.labels(failure.reason).inc()
        log_exchange(exchange, status)

    async def _speak(self, request: web.Request) -> web.StreamResponse:
        return await speak(self.service, self._new_call(request))

    async def _stream(self, request: web.Request) -> web.StreamResponse:
        return await stream(self.service, self._new_call(request))

    def _new_call(self, request: web.Request) -> Exchange:
        if self._stopping:
            raise Refusal("stopping", "the server is stopping")
        return self._exchanges[id(request)]

    async def _health(self, request: web.Request) -> web.Response:
        if self._stopping:
            raise Failure(HTTPStatus.SERVICE_UNAVAILABLE, "the server is stopping")
        if self._engine_is_suspect:  # one call's failure may have been its own, such as an overflow
            try:
                await speak_a_frame(self.service.voice)
            except VocoderError:
                raise Failure(HTTPStatus.SERVICE_UNAVAILABLE, "the engine has failed") from None
            self._engine_is_suspect = False
        return web.Response(text="ok\n")

    async def _status(self, request: web.Request) -> web.Response:
        voice, admission = self.service.voice, self.service.admission
        described = {"sample_rate": voice.sample_rate, "speakers": voice.speakers, "device": voice.device}
        load = {"callers": admission.callers, "capacity": admission.capacity, **voice.status()._asdict()}
        return web.json_response(described | load)

    async def _metrics(self, request: web.Request) -> web.Response:
        encode, content_type = choose_encoder(request.headers.get("Accept", ""))
        return web.Response(body=encode(self.service.metrics.registry), headers={"Content-Type": content_type})


def _route(request: web.Request) -> str:
    """One of a few names, so that callers cannot make up labels."""
    resource = request.match_info.route.resource
    return resource.canonical if resource else "other"
