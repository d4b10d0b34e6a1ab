"""Starts `vocoder serve` on loopback, offers it a multiple of its capacity, and reports who fell behind playback.

Each caller calls again as soon as it has been served, or when Retry-After has passed. Options that are not listed here
go to the server.
"""

import argparse
import asyncio
import contextlib
import io
import math
import os
import random
import re
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass, field
from http import HTTPStatus
from pathlib import Path

import aiohttp
import numpy as np

from vocoder.bench.playback import Player

WAV_HEADER_BYTES, SAMPLE_BYTES = 44, 2
MOST_CALLERS = 8192
PATIENCE = 120  # seconds for the server to start, and for one call


@dataclass
class Results:
    leads: list[float] = field(default_factory=list)  # each admitted call's least
    first_audio: list[float] = field(default_factory=list)
    refusals: list[float] = field(default_factory=list)  # how long each took
    samples: int = 0


@contextlib.contextmanager
def server(options: list[str]) -> Iterator[str]:
    """Yields its URL. Its log goes to a file, which unlike a pipe cannot fill."""
    command = [sys.executable, "-m", "vocoder", "serve", *options, "--host", "127.0.0.1", "--port", "0", "--grace", "0"]
    with (
        tempfile.NamedTemporaryFile() as log,
        subprocess.Popen(command, stderr=log, env=os.environ | {"VOCODER_TOKEN": ""}) as process,
    ):
        try:
            deadline = time.monotonic() + PATIENCE
            while not (ready := re.search(r"serving on (\S+),", said := Path(log.name).read_text())):
                if process.poll() is not None or time.monotonic() > deadline:
                    sys.exit(f"the server did not start\n{Path(log.name).read_text()}")
                time.sleep(0.05)
            print(said, end="", file=sys.stderr)
            yield ready[1]
        finally:
            process.terminate()


def as_npy(mel: np.ndarray) -> bytes:
    np.save(file := io.BytesIO(), mel)
    return file.getvalue()


async def post(session: aiohttp.ClientSession, pieces: list[bytes]) -> AsyncIterator[int]:
    """Yields the bytes of audio in each arrival."""
    async with session.post("/speak?layout=bins-first", data=pieces[0], raise_for_status=True) as response:
        await response.content.readexactly(WAV_HEADER_BYTES)
        async for block in response.content.iter_any():
            yield len(block)


async def stream(session: aiohttp.ClientSession, pieces: list[bytes]) -> AsyncIterator[int]:
    async with session.ws_connect("/stream?layout=bins-first") as socket:
        for piece in pieces:
            await socket.send_bytes(piece)
        await socket.send_str("end")
        async for message in socket:
            if message.type is aiohttp.WSMsgType.BINARY:
                yield len(message.data)
            elif "error" in message.json():
                raise RuntimeError(message.data)


async def offer(url: str, args: argparse.Namespace) -> None:
    mel = np.load(args.mel)
    mel = mel[:, np.arange(args.frames) % mel.shape[1]]
    step = args.websocket or args.frames
    pieces = [as_npy(mel[:, start : start + step]) for start in range(0, args.frames, step)]
    call, results = stream if args.websocket else post, Results()

    async def listen() -> None:
        player, began, heard = Player(status["sample_rate"] * SAMPLE_BYTES), time.perf_counter(), 0
        try:
            async for size in call(session, pieces):
                player.take(size, now := time.perf_counter())
                if not heard:
                    results.first_audio.append(now - began)
                heard += size
        except aiohttp.ClientResponseError as error:
            if error.status != HTTPStatus.SERVICE_UNAVAILABLE:
                raise
            results.refusals.append(time.perf_counter() - began)
            await asyncio.sleep(float(error.headers["Retry-After"]) * random.uniform(1, 1.5))
        else:
            results.leads.append(player.least_lead)
            results.samples += heard // SAMPLE_BYTES

    async def caller() -> None:
        while time.perf_counter() < start + args.seconds:
            await asyncio.wait_for(listen(), PATIENCE)

    async def get_status() -> dict:
        async with session.get("/status") as response:
            return await response.json()

    async with aiohttp.ClientSession(url, connector=aiohttp.TCPConnector(limit=0)) as session:
        status, start = await get_status(), time.perf_counter()
        callers = min(math.ceil(args.load * status["capacity"]), MOST_CALLERS)
        await asyncio.gather(*(caller() for _ in range(callers)))
        seconds, capacity_after = time.perf_counter() - start, (await get_status())["capacity"]

    print(f"capacity     {status['capacity']} callers, and {capacity_after} afterwards; {status['slots']} slots")
    print(f"offered      {callers} callers for {args.seconds:g} s")
    print(f"admitted     {len(results.leads)} calls, with first audio in {spread(results.first_audio)}")
    print(f"refused      {len(results.refusals)} calls, in {spread(results.refusals)}")
    print(f"fell behind  {sum(lead < 0 for lead in results.leads)} calls")
    print(f"least lead   {min(results.leads) * 1e3:.0f} ms")
    print(f"in all       {results.samples / status['sample_rate'] / seconds:.1f} times real time")


def spread(seconds: list[float]) -> str:
    return f"{np.median(seconds) * 1e3:.0f} ms median, {max(seconds) * 1e3:.0f} ms at most" if seconds else "no time"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("--load", type=float, default=3, metavar="TIMES", help="callers, over the capacity (default: 3)")
    add("--seconds", type=float, default=10, help="after which no call begins (default: 10)")
    add("--mel", default=Path(__file__).parents[1] / "examples/mel.npy", help="[bins, frames]; it is repeated")
    add("--frames", type=int, default=430, help="of each call (default: 430, which is 5 s of the shipped voice)")
    add("--websocket", type=int, default=0, metavar="FRAMES", help="call /stream, with pieces of this size")
    args, options = parser.parse_known_args()
    if not (args.load > 0 and 0 < args.seconds <= 600 and args.frames > 0 and args.websocket >= 0):
        parser.error("--load, --frames and --websocket must be positive, and --seconds up to 600")
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, MOST_CALLERS + 1024), hard))  # the server inherits it
    with server(options) as url:
        asyncio.run(offer(url, args))


if __name__ == "__main__":
    main()
