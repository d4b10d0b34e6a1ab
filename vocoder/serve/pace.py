"""Measures how fast a voice speaks to each of several listeners at once."""

import asyncio
import time
from collections.abc import Awaitable, Callable

import numpy as np

from vocoder.mel.synthetic import sample_mel
from vocoder.vocoder import Vocoder

_TRIAL = 0.5  # seconds of audio. It is short, so that what a crowd costs to start counts too.


async def measure_paces(pace_of: Callable[[int], Awaitable[float]], most: int, headroom: float) -> np.ndarray:
    """The pace, in times real time, of 1, 2, ... streams, for as long as it stays at `headroom` or above.

    It doubles the streams until they are too slow, and then bisects. One stream's pace is given however slow it is.
    """
    paces: dict[int, float] = {}
    enough, too_many = 0, most + 1
    while too_many - enough > 1:
        streams = min(max(2 * enough, 1), most) if too_many > most else (enough + too_many) // 2
        paces[streams] = await pace_of(streams)
        if paces[streams] < headroom:  # one hiccup should not lower the capacity for good
            paces[streams] = max(paces[streams], await pace_of(streams))
        enough, too_many = (streams, too_many) if paces[streams] >= headroom else (enough, streams)
    if not enough:
        return np.array([paces[1]])
    tried = sorted(streams for streams in paces if streams <= enough)
    # A step's time is nearly linear in the streams, which its inverse is not.
    return 1 / np.interp(np.arange(1, enough + 1), tried, [1 / paces[streams] for streams in tried])


async def time_streams(voice: Vocoder, headroom: float, streams: int) -> float:
    """The pace of each of so many streams that start together. They are stopped once they have missed `headroom`."""
    model, mel, heard = voice.engine.model, _trial_mel(voice), 0

    async def listen(seed: int) -> None:
        nonlocal heard
        async for chunk in voice.astream(mel, seed=seed, layout="frames-first"):
            heard += len(chunk)

    await speak_a_frame(voice)  # which waits for the last trial's last round
    began = time.perf_counter()
    listeners = [asyncio.create_task(listen(seed)) for seed in range(streams)]
    done, late = await asyncio.wait(listeners, timeout=len(mel) * model.hop / model.sample_rate / headroom)
    seconds = time.perf_counter() - began
    for listener in late:
        listener.cancel()
    await asyncio.gather(*done)
    return max(heard, 1) / streams / voice.sample_rate / seconds


async def speak_a_frame(voice: Vocoder) -> None:
    """Raises if the engine does not work."""
    async for _ in voice.astream(_trial_mel(voice)[:1], layout="frames-first"):
        pass


def _trial_mel(voice: Vocoder) -> np.ndarray:
    model = voice.engine.model
    return sample_mel(model, round(_TRIAL * model.sample_rate))
