import asyncio
import ctypes
import dataclasses
import gc
import os
import platform
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from tests.scheduler.kit import Instant, tiny_model, voice_on, with_short_segments
from vocoder import Vocoder
from vocoder.model.recipes import RECIPES

MINUTE = 5168  # frames


def speech_like(frames):
    """Bins first and in float64, so that intake has to both transpose and convert it."""
    return np.random.default_rng(0).normal(-6, 2, (80, frames)).clip(-11.5, 1)


def samples_in(chunks):
    return sum(len(chunk) for chunk in chunks)


def pieces(mel, size):
    return (mel[:, start : start + size] for start in range(0, mel.shape[1], size))


async def samples_awaited(chunks):
    return sum([len(chunk) async for chunk in chunks])


# Each returns the samples that it keeps.
WAYS = {
    "one-shot": lambda voice, mel: len(voice.synthesize(mel)),
    "converted": lambda voice, mel: len(voice.synthesize(mel, recipe="tacotron2-2018")),
    "parallel": lambda voice, mel: len(voice.synthesize(mel, parallel=True)),
    "astream": lambda voice, mel: 0 * asyncio.run(samples_awaited(voice.astream(pieces(mel, 50)))),
    "batch": lambda voice, mel: samples_in(voice.synthesize_batch(pieces(mel, 304))),
    "stream of one mel": lambda voice, mel: 0 * samples_in(voice.stream(mel)),
    "stream of one piece": lambda voice, mel: 0 * samples_in(voice.stream([mel])),
    "stream of pieces": lambda voice, mel: 0 * samples_in(voice.stream(pieces(mel, 50))),
}


@pytest.mark.parametrize("way", WAYS)
def test_ten_minutes_take_the_host_memory_of_one(way):
    model = dataclasses.replace(tiny_model(C=80, unfolds=(4, 64)), recipe=RECIPES["tacotron2"])
    backend = Instant(model, 4)

    def extra_bytes(mel):
        tracemalloc.start()
        try:
            kept = WAYS[way](voice, mel)
            return tracemalloc.get_traced_memory()[1] - 4 * kept
        finally:
            tracemalloc.stop()

    with voice_on(backend) as voice:
        WAYS[way](voice, speech_like(100))
        short = extra_bytes(speech_like(MINUTE))
        backend.steps = 0
        long = extra_bytes(speech_like(10 * MINUTE))
    assert backend.steps >= 10 * MINUTE * 256
    assert long < short + 2_000_000  # one copy of the long mel would be 16 MB


def resident_bytes():
    """Less what malloc keeps of freed blocks, which can both pass for a leak and hide one."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


@pytest.fixture
def small_pages():
    """Earlier large arrays leave parts of the heap marked for huge pages, where one new byte can take 2 MB."""
    libc, set_thp_disable = ctypes.CDLL(None), 41
    libc.prctl(set_thp_disable, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    yield
    libc.prctl(set_thp_disable, *map(ctypes.c_ulong, (0, 0, 0, 0)))


def free_on_gpu():
    torch = pytest.importorskip("torch")
    return torch.cuda.mem_get_info()[0]


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs Linux's /proc and glibc's malloc_trim")
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_500_calls_of_mixed_length_leave_memory_flat(device, small_pages):
    model, rng = with_short_segments(tiny_model(C=80, unfolds=(4, 16))), np.random.default_rng(0)
    mel = rng.standard_normal((80, 70), np.float32)

    def call(count):
        for index, frames in enumerate(rng.integers(1, 70, count)):
            if index % 5 > 1:
                voice.synthesize(mel[:, :frames], parallel=index % 2)
            elif index % 5:
                asyncio.run(samples_awaited(voice.astream(mel[:, :frames])))
            else:
                next(voice.stream(mel[:, :frames]))
        voice.synthesize(mel)

    with Vocoder.load(model, device=device) as voice:
        call(50)
        free = device == "cuda" and free_on_gpu()
        resident, objects = resident_bytes(), len(gc.get_objects())
        call(500)
        assert resident_bytes() - resident < 2_000_000
        assert len(gc.get_objects()) - objects < 100
        assert free == (device == "cuda" and free_on_gpu())
