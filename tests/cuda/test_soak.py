"""Every kind of call at once, for VOCODER_SOAK_SECONDS. Before a release, run it on a GPU with 300."""

import asyncio
import contextlib
import gc
import itertools
import os
import platform
import random
import time

import numpy as np
import pytest

from tests.scheduler.kit import PATIENCE, in_thread, joined, pieces_of, tiny_model, until, with_short_segments
from tests.scheduler.test_memory import resident_bytes
from vocoder import Vocoder
from vocoder.cuda import driver
from vocoder.mel.synthetic import sample_mel
from vocoder.model.load import load_model

SECONDS = float(os.environ.get("VOCODER_SOAK_SECONDS", "3"))
FRAMES = (1, 9, 37, 75, 150, 290)  # of the mels. Each is spoken with its place here as its seed


class Callers:
    """Each method makes one call, or begins one and gives it up. It compares what it gets with the solo runs."""

    def __init__(self, voice):
        model = voice.engine.model
        whole = sample_mel(model, (max(FRAMES) + len(FRAMES)) * model.hop)
        self.voice, self.crowd = voice, voice.status().slots + 3  # more than fit, so that some are parked
        self.mels = [whole[seed : seed + frames] for seed, frames in enumerate(FRAMES)]
        self.solos = {
            (seed, parallel): voice.synthesize(mel, seed=seed, parallel=parallel)
            for seed, mel in enumerate(self.mels)
            for parallel in (False, True)
        }

    def check(self, audio, seed, parallel=False, whole=True):
        solo = self.solos[seed, parallel]
        assert np.array_equal(audio, solo if whole else solo[: len(audio)]), (seed, parallel)

    def batch(self, rng):
        seeds, parallel = rng.choices(range(len(FRAMES)), k=rng.randint(1, self.crowd)), rng.random() < 0.5
        audios = self.voice.synthesize_batch([self.mels[seed] for seed in seeds], seed=seeds, parallel=parallel)
        for seed, audio in zip(seeds, audios, strict=True):
            self.check(audio, seed, parallel)

    def cancelled_batch(self, rng):
        seed, parallel = rng.randrange(len(FRAMES)), rng.random() < 0.5
        endless = itertools.repeat((None, self.mels[seed]))
        with contextlib.closing(self.voice.synthesize_each(endless, seed=seed, parallel=parallel)) as results:
            for _, audio in itertools.islice(results, rng.randint(1, 5)):
                self.check(audio, seed, parallel)

    def stream(self, rng):
        seed, most_chunks = rng.randrange(len(FRAMES)), rng.choice([1, 3, None])
        with self.voice.stream(self._source(rng, seed), seed=seed, layout="frames-first") as stream:
            self.check(joined(itertools.islice(stream, most_chunks)), seed, whole=most_chunks is None)

    def event_loop(self, rng):
        async def listen(seed):
            stream = self.voice.astream(self._source(rng, seed), seed=seed, layout="frames-first")
            self.check(joined([chunk async for chunk in stream]), seed)

        async def listen_and_cancel():
            tasks = [asyncio.create_task(listen(rng.randrange(len(FRAMES)))) for _ in range(self.crowd)]
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            for task in tasks[::3]:
                task.cancel()
            await asyncio.wait(tasks)
            return [task.result() for task in tasks if not task.cancelled()]

        assert asyncio.run(listen_and_cancel())

    def run_together(self, seconds):
        """Each kind of caller has a thread, and makes at least one call."""
        until_then = time.monotonic() + seconds

        def repeat(call, rng):
            call(rng)
            while time.monotonic() < until_then:
                call(rng)

        calls = [self.batch, self.batch, self.cancelled_batch, self.stream, self.stream, self.event_loop]
        for thread in [in_thread(repeat, call, random.Random(seed)) for seed, call in enumerate(calls)]:
            thread.result(seconds + PATIENCE)

    def _source(self, rng, seed):
        return rng.choice([self.mels[seed], pieces_of(self.mels[seed], rng.randint(10, 40))])


def device_bytes_free(device):
    if device == "cpu":
        return None
    with driver.active(0) as cuda:
        return cuda.mem_get_info()[0]


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs Linux's /proc and glibc's malloc_trim")
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_mixed_calls_equal_their_solo_runs_and_leak_nothing(device):
    model = load_model() if device == "cuda" else with_short_segments(tiny_model())
    with Vocoder.load(model, device=device, max_streams=None if device == "cuda" else 8) as voice:
        callers = Callers(voice)

        def used_after(seconds):
            callers.run_together(seconds)
            until(lambda: voice.status()[:2] == (0, 0))
            voice.synthesize(callers.mels[0])  # by its end, every cancellation has been dealt with
            slots = voice.engine._rounds._slots
            assert not any(slots.utterances) and not slots.queue
            return resident_bytes(), len(gc.get_objects()), device_bytes_free(device)

        resident, objects, free = used_after(SECONDS / 5)
        later_resident, later_objects, later_free = used_after(SECONDS * 4 / 5)
    assert later_resident - resident < 32 << 20
    assert later_objects - objects < 500
    assert later_free == free
