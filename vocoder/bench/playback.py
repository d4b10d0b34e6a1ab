"""Whether many streams at once all keep ahead of their players."""

import asyncio
import math
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from vocoder.bench.speed import LAYOUT
from vocoder.mel.synthetic import sample_mel
from vocoder.model import Model
from vocoder.vocoder import Vocoder


class Player:
    """Starts at the first chunk, and never pauses."""

    def __init__(self, sample_rate: int) -> None:
        self.least_lead, self._sample_rate = math.inf, sample_rate
        self._played_until: float | None = None

    def take(self, samples: int, now: float) -> None:
        if self._played_until is None:
            self._played_until = now
        else:
            self.least_lead = min(self.least_lead, self._played_until - now)
        self._played_until += samples / self._sample_rate


def mel_pieces(model: Model, seconds: float) -> list[np.ndarray]:
    """So many seconds of mel, in pieces of a third of a second."""
    mel, size = sample_mel(model, round(seconds * model.sample_rate)), max(model.sample_rate // 3 // model.hop, 1)
    return [mel[start : start + size] for start in range(0, len(mel), size)]


def playback(voice: Vocoder, streams: int, seconds: float, *, event_loop: bool) -> dict[str, Any]:
    """Each stream is fed `seconds` of mel in pieces, on a thread of its own or all on one loop."""
    pieces, players = mel_pieces(voice.engine.model, seconds), [Player(voice.sample_rate) for _ in range(streams)]

    def listen(seed: int) -> None:
        for chunk in voice.stream(pieces, seed=seed, layout=LAYOUT):
            players[seed].take(len(chunk), time.perf_counter())

    async def listen_on_the_loop(seed: int) -> None:
        async for chunk in voice.astream(pieces, seed=seed, layout=LAYOUT):
            players[seed].take(len(chunk), time.perf_counter())

    async def all_listen() -> None:
        await asyncio.gather(*map(listen_on_the_loop, range(streams)))

    began = time.perf_counter()
    if event_loop:
        asyncio.run(all_listen())
    else:
        with ThreadPoolExecutor(streams) as pool:
            list(pool.map(listen, range(streams)))
    leads = [player.least_lead for player in players]
    return {
        "streams_behind_playback": sum(lead < 0 for lead in leads),
        "least_lead_ms": min(*leads, seconds) * 1e3,
        "playback_times_real_time": seconds / (time.perf_counter() - began),
    }
