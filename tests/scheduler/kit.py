"""Small models, and backends that tests can watch, hold up and break."""

import asyncio
import dataclasses
import threading
from concurrent.futures import Future

import numpy as np

from vocoder import Vocoder
from vocoder.backend.interface import Outcome
from vocoder.backend.reference import ReferenceBackend
from vocoder.model.shapes import random_mel, random_model
from vocoder.scheduler.engine import Engine

PATIENCE = 60  # seconds, after which a wait counts as a hang


def tiny_model(**changes):
    """A hop of 4, with context on both sides."""
    return random_model(**{"L": 3, "R": 8, "H": 8, "S": 8, "M": 8, "O": 16, "C": 6, "unfolds": (2, 2)} | changes)


def with_short_segments(model):
    """At this rate a hop of 4 gives segments of 20 to 36 frames, and a warm-up of 4."""
    return dataclasses.replace(model, sample_rate=44 * model.hop)


def with_margin(model, frames):
    return dataclasses.replace(model, conditioner=dataclasses.replace(model.conditioner, margin=frames))


def mel_of(model, frames, seed=0):
    """[frames, bins], and never square."""
    assert frames != model.bins
    return random_mel(model, frames, seed)


def pieces_of(mel, size):
    return [mel[start : start + size] for start in range(0, len(mel), size)]


def joined(chunks):
    return np.concatenate([np.empty(0, np.float32), *chunks])


def in_thread(function, *arguments, **options):
    """A daemon, so that a hang fails its test and no more."""
    future = Future()

    def run():
        try:
            future.set_result(function(*arguments, **options))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


class Watched(ReferenceBackend):
    """Records each round as {seed: slot}. After `hold()`, rounds wait inside the engine until `release()`."""

    def __init__(self, model, slots, window=16):
        super().__init__(model, slots)
        self.window, self.rounds, self.steps, self.parked = window, [], 0, 0
        self.failure, self.poisoned, self.closed = None, {}, False
        self.entered, self._open = threading.Event(), threading.Event()
        self._open.set()

    def hold(self):
        self._open.clear()
        self.entered.clear()

    def release(self):
        self._open.set()

    def start(self, round):
        self.entered.set()
        assert self._open.wait(PATIENCE)
        assert not self.closed
        if self.failure:
            raise self.failure
        self.rounds.append(dict(round.tasks[["seed", "slot"]].tolist()))
        self.steps += round.tasks["steps"].sum()
        audio, failed = super().start(round)()
        failed |= [at >= self.poisoned.get(seed, np.inf) for seed, at in round.tasks[["seed", "sample"]].tolist()]
        return lambda: Outcome(audio, failed)

    def save(self, slot):
        self.parked += 1
        return super().save(slot)

    def close(self):
        self.closed = True


class Overlapping(Watched):
    """Like a GPU, it delivers a round only when asked, and takes the next before that."""

    overlaps, in_flight, most_in_flight = True, 0, 0

    def start(self, round):
        end = super().start(round)
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)

        def counted_end():
            self.in_flight -= 1
            return end()

        return counted_end


class Instant(ReferenceBackend):
    """Makes silence in no time, for tests of the host's side alone."""

    def __init__(self, model, slots):
        super().__init__(model, slots)
        self.window, self.steps = 4096, 0

    def start(self, round):
        self.steps += int(round.tasks["steps"].sum())
        audio = np.zeros(round.tasks["audio_samples"].sum(), np.float32)
        return lambda: Outcome(audio, np.zeros(len(round.tasks), bool))

    def save(self, slot):
        return None

    def restore(self, slot, state):
        pass


async def collected(stream):
    return [chunk async for chunk in stream]


def on_a_loop(stream):
    """The chunks of an `astream`."""
    return asyncio.run(collected(stream))


# Every way to speak a whole mel.
WAYS = {
    "one-shot": lambda voice, mel, **options: voice.synthesize(mel, **options),
    "parallel": lambda voice, mel, **options: voice.synthesize(mel, parallel=True, **options),
    "stream": lambda voice, mel, **options: joined(voice.stream(mel, **options)),
    "astream": lambda voice, mel, **options: joined(on_a_loop(voice.astream(mel, **options))),
}


def voice_on(backend):
    return Vocoder(Engine(backend))


def until(condition):
    pause = threading.Event()
    for _ in range(PATIENCE * 500):
        if condition():
            return
        pause.wait(0.002)
    raise AssertionError("it never happened")


def count_submissions(voice):
    """Returns a set that gains each call once it has handed frames to the scheduler."""
    calls, submit = set(), voice.engine.submit

    def counting(call, utterances):
        submit(call, utterances)
        if utterances:
            calls.add(call)

    voice.engine.submit = counting
    return calls
