"""A server on the test's own event loop, and callers that behave well or badly."""

import asyncio
import contextlib
import io
import socket
from dataclasses import dataclass

import aiohttp
import numpy as np
import soundfile
from prometheus_client.parser import text_string_to_metric_families

from tests.scheduler.kit import PATIENCE
from tests.test_examples import MODEL, ROOT
from vocoder import Vocoder
from vocoder.audio import to_pcm
from vocoder.audio.limiter import limit
from vocoder.serve.access import listen, url_of
from vocoder.serve.admission import Admission
from vocoder.serve.server import Server
from vocoder.serve.service import read_intake
from vocoder.serve.settings import Settings

MEL = np.load(ROOT / "examples" / "mel.npy")
SHORT = MEL[:, 40:70]
SUSPECT = MEL / np.float32(np.log(10))  # in log10, which is warned of
LONG = np.tile(MEL, 12)  # its 1.2 MB of audio fill a connection's buffers, so it cannot end until it is read
TIMEOUT = 10_000  # seconds, which pass only when a test skips them


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def spoken(mel, **options):
    with Vocoder.load(MODEL, device="cpu") as voice:
        return to_pcm(limit(voice.synthesize(mel, **options), voice.sample_rate))


def heard(wav):
    samples, rate = soundfile.read(io.BytesIO(wav), dtype="int16")
    assert rate == MODEL.sample_rate
    return samples


def skip(seconds):
    asyncio.get_running_loop().skipped += seconds


async def until(condition):
    for _ in range(PATIENCE * 200):
        if condition():
            return
        await asyncio.sleep(0.005)
    raise AssertionError("it never happened")


async def skip_until(condition):
    """Lets time limits pass, for as long as callers take to reach them."""
    await until(lambda: condition() or skip(TIMEOUT + 1))


def speak_head(length):
    return f"POST /speak HTTP/1.1\r\nHost: test\r\nContent-Length: {length}\r\n\r\n".encode()


STREAM_HEAD = (
    b"GET /stream HTTP/1.1\r\nHost: test\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"
    b"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n"
)


def binary_frame(data):
    """With a mask of zeros, for a caller that never reads, as no client library's can be made to."""
    return b"\x82\xff" + len(data).to_bytes(8, "big") + bytes(4) + data


@dataclass
class Running:
    server: Server
    session: aiohttp.ClientSession
    address: tuple[str, int]
    sockets: contextlib.ExitStack

    @property
    def service(self):
        return self.server.service

    @property
    def callers(self):
        return self.service.admission.callers

    def is_idle(self):
        status = self.service.voice.status()
        return not (self.callers or self.service.uploading or status.running or status.waiting)

    def ended(self, route, status):
        labels = {"route": route, "status": str(status)}
        return self.service.metrics.registry.get_sample_value("vocoder_requests_total", labels) or 0

    async def get(self, path, **options):
        async with self.session.get(path, **options) as response:
            return response, await response.text()

    async def post(self, body, query="", **options):
        async with self.session.post(f"/speak?{query}", data=body, **options) as response:
            return response, await response.read()

    async def stream(self, messages, query=""):
        """The samples, the text messages and the closing code."""
        async with self.session.ws_connect(f"/stream?{query}") as websocket:
            for message in messages:
                await (websocket.send_str if isinstance(message, str) else websocket.send_bytes)(message)
            return await read_all(websocket)

    async def metrics(self):
        families = text_string_to_metric_families((await self.get("/metrics"))[1])
        return {(sample.name, *sample.labels.values()): sample.value for each in families for sample in each.samples}

    async def send(self, data):
        """A bare connection that has sent this, and reads nothing unless the test does."""
        loop, connection = asyncio.get_running_loop(), self.sockets.enter_context(socket.socket())
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 14)
        connection.setblocking(False)
        await loop.sock_connect(connection, self.address)
        await loop.sock_sendall(connection, data)
        return connection


async def read_to_close(connection):
    received = bytearray()
    with contextlib.suppress(ConnectionResetError):
        while block := await asyncio.get_running_loop().sock_recv(connection, 1 << 16):
            received += block
    return bytes(received)


async def read_all(websocket):
    pcm, texts = b"", []
    async for message in websocket:
        if message.type is aiohttp.WSMsgType.BINARY:
            pcm += message.data
        else:
            texts.append(message.json())
    return np.frombuffer(pcm, "<i2"), texts, websocket.close_code


@contextlib.asynccontextmanager
async def serving(voice=None, *, capacity=2, admission=None, recipe=None, stats=None, **settings):
    with (
        voice or Vocoder.load(MODEL, device="cpu") as voice,
        listen("127.0.0.1", 0, beyond_loopback=False) as listener,
        contextlib.ExitStack() as sockets,
    ):
        admission = admission or Admission(np.ones(capacity), headroom=0)
        server = Server(voice, read_intake(voice, recipe, stats), Settings(timeout=TIMEOUT, **settings), admission)
        connector = aiohttp.TCPConnector(force_close=True)
        async with (
            aiohttp.ClientSession(url_of(listener), connector=connector, timeout=aiohttp.ClientTimeout()) as session,
            server.serving(listener),
        ):
            yield Running(server, session, listener.getsockname(), sockets)
