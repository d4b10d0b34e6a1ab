"""A streaming HTTP server: POST a mel as .npy to /speak, and a WAV comes back as it is made. It needs aiohttp.

python examples/http_server.py
curl --data-binary @examples/mel.npy 'http://127.0.0.1:8080/speak?seed=1' -o out.wav
"""

import argparse
import contextlib
import io
import socket
import struct
from collections.abc import Mapping
from typing import Any

import numpy as np
from aiohttp import web

from vocoder import InputError, Vocoder

# `recipe` and `stats` can name files, so they are not the caller's to choose.
QUERY = {"seed": int, "temperature": float, "speaker": str, "layout": str}


class Server:
    def __init__(self, voice: Vocoder, max_callers: int, **options: Any) -> None:
        self.voice, self.max_callers, self.options = voice, max_callers, options
        self.callers = 0

    async def speak(self, request: web.Request) -> web.StreamResponse:
        if self.callers >= self.max_callers:
            raise web.HTTPServiceUnavailable(text="too many callers\n", headers={"Retry-After": "1"})
        self.callers += 1  # before the body is read, so that the limit bounds memory too
        try:
            return await self._answer(request)
        finally:
            self.callers -= 1

    async def status(self, request: web.Request) -> web.Response:
        return web.json_response({"callers": self.callers, **self.voice.status()._asdict()})

    async def _answer(self, request: web.Request) -> web.StreamResponse:
        try:  # a whole mel is checked at once, while the status can still be chosen
            stream = self.voice.astream(read_mel(await request.read()), **read_query(request.query), **self.options)
        except InputError as error:
            raise web.HTTPBadRequest(text=f"{error}\n") from None
        response = web.StreamResponse(headers={"Content-Type": "audio/wav"})
        with contextlib.suppress(ConnectionError):  # the caller hung up
            async with stream:  # frees the slot, however this ends
                await response.prepare(request)
                await response.write(wav_header(self.voice.sample_rate))
                async for chunk in stream:
                    await response.write(np.rint(chunk * 32768).clip(-32768, 32767).astype("<i2").tobytes())
        return response


def read_mel(body: bytes) -> np.ndarray:
    try:
        return np.lib.format.read_array(io.BytesIO(body), allow_pickle=False)
    except Exception as error:  # a damaged header raises many kinds
        raise InputError(f"the body must be a mel as np.save writes it: {error!s:.200}") from None


def read_query(query: Mapping[str, str]) -> dict[str, Any]:
    try:
        return {name: QUERY[name](value) for name, value in query.items()}
    except (KeyError, ValueError) as error:
        raise InputError(f"the query takes {', '.join(QUERY)}: {error!s:.200}") from None


def wav_header(rate: int) -> bytes:
    """16-bit mono. Both lengths are the largest there is, which readers take to mean: until the end."""
    layout = struct.pack("<IHHIIHH", 16, 1, 1, rate, 2 * rate, 2, 16)
    return b"RIFF\xff\xff\xff\xffWAVEfmt " + layout + b"data\xff\xff\xff\xff"


def main() -> None:
    parser = argparse.ArgumentParser(description="Speaks the mels that are posted to /speak.")
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=8080, help="0 takes a free one")
    parser.add_argument("--max-bytes", type=int, default=16 << 20, help="of one mel")
    parser.add_argument("--max-callers", type=int, default=64)
    parser.add_argument("--model")
    parser.add_argument("--recipe")
    parser.add_argument("--stats")
    args = parser.parse_args()
    with Vocoder.load(args.model) as voice, socket.create_server((args.host, args.port)) as listener:
        voice.stream([], recipe=args.recipe, stats=args.stats).close()  # or a bad one would be blamed on every caller
        server = Server(voice, args.max_callers, recipe=args.recipe, stats=args.stats)
        app = web.Application(client_max_size=args.max_bytes)
        app.add_routes([web.post("/speak", server.speak), web.get("/status", server.status)])
        # Without handler_cancellation, a hang-up would go unnoticed until the next write.
        web.run_app(app, sock=listener, handler_cancellation=True)


if __name__ == "__main__":
    main()
