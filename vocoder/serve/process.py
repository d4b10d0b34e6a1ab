"""A server's life: it measures the engine, serves until a signal, and drains."""

import asyncio
import signal
import socket
from collections.abc import Callable
from typing import Any

import numpy as np

from vocoder.serve.access import url_of
from vocoder.serve.admission import Admission
from vocoder.serve.log import logging_to_stderr
from vocoder.serve.pace import served_paces
from vocoder.serve.server import Server
from vocoder.serve.settings import Settings
from vocoder.vocoder import Vocoder

Say = Callable[[str], None]


def serve(voice: Vocoder, intake: dict[str, Any], settings: Settings, listener: socket.socket, say: Say) -> None:
    async def main() -> None:
        admission = Admission(await _paces(voice, settings, say), settings.headroom)
        server, stop = Server(voice, intake, settings, admission), asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        async with server.serving(listener):
            say(f"serving on {url_of(listener)}, for {admission.capacity} caller(s) at once on {voice.device}")
            await stop.wait()
            stop.clear()
            say(f"stopping: running calls have {settings.grace:g} s to finish, or until the next signal")
            ends = [asyncio.create_task(end) for end in (server.drain(settings.grace), stop.wait())]
            await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)

    with logging_to_stderr():
        asyncio.run(main())


async def _paces(voice: Vocoder, settings: Settings, say: Say) -> np.ndarray:
    most, headroom = settings.max_callers or voice.status().slots, settings.headroom
    if not headroom:
        return np.ones(most)
    paces = await served_paces(voice, most, headroom)
    if paces[0] < headroom:
        say(
            f"warning: even one caller gets less than {headroom:g} times real time here. One is served at a time, and "
            "its audio may fall behind playback. If nobody listens live, --headroom 0 admits more"
        )
    elif len(paces) == most and not settings.max_callers:
        say(f"with all its slots full the engine runs at {paces[-1]:.1f} times real time; --max-streams adds slots")
    return paces
