"""The WebSocket at /stream: pieces of a mel in, and PCM out."""

import asyncio
import contextlib
import sys
import time
from collections import deque
from collections.abc import AsyncIterator
from http import HTTPStatus
from typing import Any

import numpy as np
from aiohttp import WSCloseCode, WSMsgType, web

from vocoder.errors import InputError, require
from vocoder.intake.arrays import FRAMES_FIRST, Orientation, as_block
from vocoder.serve.exchange import Exchange
from vocoder.serve.failures import Failure, too_large
from vocoder.serve.inputs import read_array, read_query
from vocoder.serve.playout import Playout
from vocoder.serve.service import Service

_END = "end"
_BATCH = 64  # pieces that are parsed at a time, so that one caller's backlog cannot hold up everyone's audio
_CLOSE_CODES: dict[int, int] = {
    HTTPStatus.REQUEST_ENTITY_TOO_LARGE: WSCloseCode.MESSAGE_TOO_BIG,
    HTTPStatus.INTERNAL_SERVER_ERROR: WSCloseCode.INTERNAL_ERROR,
    HTTPStatus.SERVICE_UNAVAILABLE: WSCloseCode.GOING_AWAY,
}


async def stream(service: Service, exchange: Exchange) -> web.StreamResponse:
    socket = _Socket(service, exchange)
    if not socket.can_prepare(exchange.request):
        raise Failure(HTTPStatus.BAD_REQUEST, "/stream is a WebSocket; POST a whole mel to /speak")
    try:
        await exchange.run(_speak(service, exchange, socket))
        last, code = {"samples": exchange.samples}, int(WSCloseCode.OK)
    except Failure as failure:
        if not socket.prepared:
            raise
        last, code = _error(failure), _CLOSE_CODES.get(failure.status, WSCloseCode.POLICY_VIOLATION)
    await socket.finish(last, code)
    return socket


async def _speak(service: Service, exchange: Exchange, socket: "_Socket") -> None:
    with service.admission.place():
        await socket.prepare(exchange.request)
        options = read_query(exchange.request.query)  # only now, since a browser hides a handshake's answer
        orientation = Orientation(service.voice.engine.model, service.bins, options.pop("layout", None))
        playout = Playout(service, exchange, socket.send_audio)
        inbox = _Inbox(orientation, service.settings.max_bytes)
        audio = service.voice.astream(_pieces(inbox, playout, socket), layout=FRAMES_FIRST, **options, **service.intake)
        await socket.send_json({"sample_rate": service.voice.sample_rate})
        reader = asyncio.create_task(_read(socket, inbox, exchange))
        try:
            await playout.play(audio)
        finally:
            reader.cancel()


class _Inbox:
    """The pieces that have come, and have yet to be spoken."""

    def __init__(self, orientation: Orientation, max_bytes: int) -> None:
        self.pieces: deque[bytes] = deque()
        self.ended, self.news = False, asyncio.Event()
        self._orientation, self._room, self._taken = orientation, max_bytes, asyncio.Event()

    async def put(self, piece: bytes) -> None:
        """Waits while it is full."""
        self.pieces.append(piece)
        self._room -= sys.getsizeof(piece)
        self.news.set()
        while self._room <= 0:
            self._taken.clear()
            await self._taken.wait()

    def end(self) -> None:
        self.ended = True
        self.news.set()

    def take(self) -> np.ndarray:
        """Several as one. Singly, each would wait for a round of its own, and small ones would fall behind."""
        pieces = [self.pieces.popleft() for _ in range(min(len(self.pieces), _BATCH))]
        self._room += sum(map(sys.getsizeof, pieces))
        self._taken.set()
        mels = (self._orientation.frames_first(read_array(piece, "a piece")) for piece in pieces)
        return np.concatenate([as_block(mel) for mel in mels])


async def _read(socket: "_Socket", inbox: _Inbox, exchange: Exchange) -> None:
    """Runs beside the speaking, and past the mel's end, because pings are answered only while the socket is read."""
    try:
        async for message in socket:
            if message.type is WSMsgType.ERROR:
                raise InputError(f"the WebSocket's protocol was broken: {message.data!s:.200}")
            require(not inbox.ended, f"nothing may follow {_END!r}; open another WebSocket for the next mel")
            if message.type is WSMsgType.TEXT:
                require(message.data == _END, f"a message must be binary, or the text {_END!r}")
                inbox.end()
            else:
                await inbox.put(message.data)
        raise ConnectionResetError
    except Exception as error:
        exchange.fail(error)


async def _pieces(inbox: _Inbox, playout: Playout, socket: "_Socket") -> AsyncIterator[np.ndarray]:
    first = True
    while inbox.pieces or not inbox.ended:
        if inbox.pieces:
            if first:
                playout.mel_came_at, first = time.perf_counter(), False
            yield inbox.take()
        else:
            inbox.news.clear()
            await playout.flush()  # the caller may be waiting for this audio before it sends more
            with playout.awaiting(f"a piece, or {_END!r}"):
                await socket.send_warnings()
                await inbox.news.wait()


class _Socket(web.WebSocketResponse):
    def __init__(self, service: Service, exchange: Exchange) -> None:
        self._settings, self._exchange, self._warned = service.settings, exchange, 0
        # aiohttp refuses a message of exactly its limit.
        limit, timeout = service.settings.max_bytes + 1, service.settings.timeout
        super().__init__(timeout=timeout, compress=False, max_msg_size=limit, writer_limit=0)

    async def send_warnings(self) -> None:
        for warning in self._exchange.warnings[self._warned :]:
            self._warned += 1
            await self.send_json({"warning": warning})

    async def send_audio(self, pcm: bytes) -> None:
        await self.send_warnings()
        await self.send_bytes(pcm)

    async def finish(self, last: dict[str, Any], code: int) -> None:
        """The last message and the closing handshake, for as long as the caller takes part."""
        timer = asyncio.get_running_loop().call_later(self._settings.timeout, self._exchange.break_off)
        try:
            with contextlib.suppress(ConnectionError):
                await self.send_warnings()
                await self.send_json(last)
                await self.close(code=code)
        finally:
            timer.cancel()
            self._exchange.break_off()

    async def close(self, *, code: int = WSCloseCode.OK, **options: Any) -> bool:
        """aiohttp closes by itself on a message that is too large, and gives no reason. That is left to `finish`."""
        if code == WSCloseCode.MESSAGE_TOO_BIG and self._exchange.failure is None:
            self._exchange.fail(too_large("a piece", self._settings.max_bytes))
            return False
        return await super().close(code=code, **options)


def _error(failure: Failure) -> dict[str, Any]:
    return {"error": str(failure), "status": failure.status}
