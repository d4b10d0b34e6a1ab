"""Measures how fast a voice speaks to each of several listeners at once."""

import asyncio
import time
from collections.abc import Awaitable, Callable

import numpy as np

from vocoder.mel.synthetic import sample_mel
from vocoder.vocoder import Vocoder

_TRIAL = 0.5  # seconds of audio. It is short, so that what a crowd costs to start counts too.
_PROOFS = 6  # trials at the capacity, which together must outlast a fast spell of the machine
_PROOF = 1.0  # seconds of audio in each
_SERVED = 0.85  # of a trial's pace, which a caller can count on. The rest is for HTTP, which a trial leaves out.

Trial = Callable[[int, float], Awaitable[float]]  # the pace of each of so many streams, over so many seconds of audio


async def served_paces(voice: Vocoder, most: int, headroom: float) -> np.ndarray:
    """What `measure_paces` finds that this voice's callers would get."""

    async def trial(streams: int, seconds: float) -> float:
        # A trial that is stopped reads too low, so there is time for twice the streams that keep the headroom.
        return _SERVED * await time_streams(voice, headroom / 2, streams, seconds)

    return await measure_paces(trial, most, headroom)


async def measure_paces(trial: Trial, most: int, headroom: float) -> np.ndarray:
    """The pace, in times real time, of 1, 2, ... streams, that keep `headroom`. That of one is always given.

    A machine's speed varies, and a call that has been admitted cannot be taken back. So the capacity is tried several
    times in a row, and the whole curve is lowered to the slow trials.
    """
    paces = curve = await _rough_curve(trial, most, headroom)
    speeds: list[float] = []  # over the curve's
    while (capacity := int((paces >= headroom).sum())) and len(speeds) < _PROOFS:
        speeds.append(await trial(capacity, _PROOF) / curve[capacity - 1])
        if len(speeds) > 1:  # the slowest is left out, or one hiccup would lower the capacity for good
            paces = curve * min(sorted(speeds)[1], 1)
    return paces[: max(capacity, 1)]


async def _rough_curve(trial: Trial, most: int, headroom: float) -> np.ndarray:
    """Doubles the streams until they are too slow, and fills in the paces between."""
    paces: dict[int, float] = {}
    for streams in (min(1 << power, most) for power in range((most - 1).bit_length() + 1)):
        paces[streams] = await trial(streams, _TRIAL)
        if paces[streams] < headroom:  # it may have been a hiccup
            paces[streams] = max(paces[streams], await trial(streams, _TRIAL))
        if paces[streams] < headroom:
            break
    # A step's time is nearly linear in the streams, which its inverse is not.
    times = np.interp(np.arange(1, streams + 1), list(paces), [1 / pace for pace in paces.values()])
    return 1 / np.maximum.accumulate(times)


async def time_streams(voice: Vocoder, slowest: float, streams: int, seconds: float = _TRIAL) -> float:
    """The pace of each of so many streams that start together. They are stopped once it must be under `slowest`."""
    model, mel, heard = voice.engine.model, _trial_mel(voice, seconds), 0

    async def listen(seed: int) -> None:
        nonlocal heard
        async for chunk in voice.astream(mel, seed=seed, layout="frames-first"):
            heard += len(chunk)

    await speak_a_frame(voice)  # which waits for the last trial's last round
    began = time.perf_counter()
    listeners = [asyncio.create_task(listen(seed)) for seed in range(streams)]
    done, late = await asyncio.wait(listeners, timeout=len(mel) * model.hop / model.sample_rate / slowest)
    taken = time.perf_counter() - began
    for listener in late:
        listener.cancel()
    await asyncio.gather(*done)
    return max(heard, 1) / streams / voice.sample_rate / taken


async def speak_a_frame(voice: Vocoder) -> None:
    """Raises if the engine does not work."""
    async for _ in voice.astream(_trial_mel(voice, _TRIAL)[:1], layout="frames-first"):
        pass


def _trial_mel(voice: Vocoder, seconds: float) -> np.ndarray:
    model = voice.engine.model
    return sample_mel(model, round(seconds * model.sample_rate))
