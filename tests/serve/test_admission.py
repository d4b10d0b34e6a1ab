"""Admission, against engines that are only a formula and a clock."""

import asyncio
import contextlib
import math
from types import SimpleNamespace

import numpy as np
import pytest

from tests.scheduler.kit import Instant, Watched, voice_on
from tests.serve.kit import LONG, MODEL, SHORT, npy, read_all, serving, until
from vocoder.serve import pace
from vocoder.serve.admission import Admission
from vocoder.serve.failures import Refusal
from vocoder.serve.pace import measure_paces, served_paces, time_streams

HEADROOM = 1.25
# Each stream's pace by the number of streams, the slots, and the callers that the engine can keep at the headroom.
ENGINES = {
    "shared": (lambda streams: 14 / streams, 16, 11),
    "sixteen cores": (lambda streams: 2 / math.ceil(streams / 16), 128, 16),
    "GPU": (lambda streams: 8 / (1 + streams / 256), 128, 128),
    "GPU with many slots": (lambda streams: 8 / (1 + streams / 128), 1024, 691),
    "too slow": (lambda streams: 0.5 / streams, 16, 1),
}


class Simulation:
    def __init__(self):
        self.now, self.trials = 0.0, []

    async def start(self, pace_of, slots, speed_at=lambda now: 1):
        async def trial(streams, seconds):
            """The machine's speed is a function of the time, which passes as the audio is made."""
            self.trials.append(streams)
            began, pace = self.now, pace_of(streams)
            for _ in range(64):
                self.now += seconds / 64 / pace / speed_at(self.now)
            return round(seconds / (self.now - began), 9)

        self.admission = Admission(await measure_paces(trial, slots, HEADROOM), HEADROOM, lambda: self.now)
        return self

    def offer(self, callers, pace_of, seconds=10):
        """Returns how many were admitted. Each gets a chunk every half second."""
        with contextlib.ExitStack() as places:
            for _ in range(callers):
                with contextlib.suppress(Refusal):
                    places.enter_context(self.admission.place())
            admitted = self.admission.callers
            for _ in range(2 * seconds):
                mark = self.admission.mark()
                self.now += 0.5
                for _ in range(admitted):
                    self.admission.observe(0.5 * pace_of(admitted), mark)
        return admitted


@pytest.mark.parametrize("engine", ENGINES)
async def test_three_times_the_capacity_is_cut_to_what_keeps_the_headroom(engine):
    pace_of, slots, capacity = ENGINES[engine]
    simulation = await Simulation().start(pace_of, slots)
    assert [simulation.offer(3 * capacity, pace_of) for _ in range(3)] == [capacity] * 3
    assert len(simulation.trials) <= 3 * math.log2(slots)


@pytest.mark.parametrize("engine", ["shared", "GPU with many slots"])
@pytest.mark.parametrize(
    ("fast", "period", "least_pace"), [(2, 10, 0.99 * HEADROOM), (3, 10, 1), (1, 2, 1)], ids=["2 s", "3 s", "swinging"]
)
async def test_those_admitted_after_a_fast_spell_keep_ahead_when_it_is_over(engine, fast, period, least_pace):
    pace_of, slots, capacity = ENGINES[engine]
    for began in np.arange(0, period, 0.1):
        simulation = await Simulation().start(
            pace_of, slots, lambda now, began=began: 1.5 if (now - began) % period < fast else 1
        )
        admitted = simulation.admission.capacity
        assert pace_of(admitted) > least_pace and admitted > capacity / 2, began


@pytest.mark.parametrize("engine", ENGINES)
async def test_the_trials_take_a_few_seconds(engine):
    assert (await Simulation().start(*ENGINES[engine][:2])).now < 8


@pytest.mark.parametrize("which", range(12))
async def test_a_hiccup_in_any_trial_leaves_the_capacity_as_it_is(which):
    speeds = iter([1] * which + [0.05])
    simulation = await Simulation().start(lambda streams: next(speeds, 1) * 14 / streams, 16)
    assert simulation.admission.capacity == 11


async def test_one_hiccup_does_not_lower_the_capacity():
    hiccups = {4: 0.1}
    simulation = await Simulation().start(lambda streams: hiccups.pop(streams, 14 / streams), 16)
    assert simulation.admission.capacity == 11


@pytest.mark.parametrize(("engine", "halved"), [("shared", 5), ("GPU", 128), ("GPU with many slots", 281)])
async def test_one_caller_shows_that_the_machine_has_slowed_and_that_it_has_recovered(engine, halved):
    pace_of, slots, capacity = ENGINES[engine]
    simulation = await Simulation().start(pace_of, slots)
    simulation.offer(1, lambda streams: pace_of(streams) / 2, seconds=30)
    assert simulation.admission.capacity == halved
    simulation.offer(1, pace_of, seconds=30)
    assert simulation.admission.capacity == capacity


async def test_no_more_are_admitted_than_were_measured():
    pace_of, slots, capacity = ENGINES["shared"]
    simulation = await Simulation().start(pace_of, slots)
    simulation.offer(1, lambda streams: 3 * pace_of(streams))
    assert simulation.offer(100, pace_of) == capacity


async def test_a_call_that_waits_for_its_caller_keeps_its_place_and_is_not_expected_to_share_the_engine():
    simulation = await Simulation().start(ENGINES["shared"][0], 16)
    admission = simulation.admission
    with admission.place(), admission.pause(), admission.place():
        mark = admission.mark()
        simulation.now += 100
        admission.observe(100 * 7, mark)  # half of what a lone caller should get
        assert (admission.callers, admission.capacity) == (2, 5)


async def test_callers_that_end_together_are_judged_by_the_company_that_they_had():
    simulation = await Simulation().start(ENGINES["shared"][0], 16)
    admission = simulation.admission
    with contextlib.ExitStack() as places:
        for _ in range(10):
            places.enter_context(admission.place())
        mark = admission.mark()
        simulation.now += 5
    admission.observe(5 * 1.4, mark)
    assert admission.capacity == 11


class Clocked(Instant):
    """Its clock moves by what its rounds would take if streams shared `pace` times real time."""

    now, pace = 0.0, 8.0

    def start(self, round):
        self.now += round.tasks["audio_samples"].sum() / MODEL.sample_rate / self.pace
        return super().start(round)


async def test_a_trial_gives_each_streams_pace(monkeypatch):
    backend = Clocked(MODEL, 4)
    monkeypatch.setattr(pace, "time", SimpleNamespace(perf_counter=lambda: backend.now))
    with voice_on(backend) as voice:
        assert [await time_streams(voice, 1e-3, streams) for streams in (1, 4)] == pytest.approx([8, 2])


async def test_some_of_the_trials_pace_is_left_for_http(monkeypatch):
    backend = Clocked(MODEL, 4)
    backend.pace = 4e-3  # four streams would just keep the headroom, which is so low that no trial is stopped
    monkeypatch.setattr(pace, "time", SimpleNamespace(perf_counter=lambda: backend.now))
    with voice_on(backend) as voice:
        assert await served_paces(voice, 4, 0.99e-3) == pytest.approx(0.85 * 4e-3 / np.arange(1, 4))


async def test_a_trial_that_is_too_slow_is_stopped():
    with voice_on(Watched(MODEL, 4)) as voice:
        assert await time_streams(voice, 1e6, 4) < 1e6
        await until(lambda: not voice.status().running)
        assert voice.status().samples < 4 * MODEL.sample_rate / 2


async def test_a_servers_calls_show_that_the_engine_has_slowed():
    backend = Clocked(MODEL, 4)
    admission = Admission(8 / np.arange(1, 5), HEADROOM, lambda: backend.now)
    async with serving(voice_on(backend), admission=admission) as running:
        assert (await running.metrics())["vocoder_capacity",] == 4
        backend.pace = 0.01
        await running.post(npy(LONG))
        assert (await running.metrics())["vocoder_capacity",] == 1


async def test_a_wait_for_the_caller_does_not_count_against_the_engine():
    backend = Clocked(MODEL, 4)
    backend.pace = math.inf
    admission = Admission(8 / np.arange(1, 5), HEADROOM, lambda: backend.now)
    async with serving(voice_on(backend), admission=admission) as running:
        with admission.place():  # another call, which works all the while
            async with running.session.ws_connect("/stream") as websocket:
                await websocket.receive_json()
                await websocket.send_bytes(npy(SHORT))
                await websocket.receive_bytes()
                await until(lambda: admission.working == 1)
                await asyncio.sleep(0.02)  # longer than a send takes
                backend.now += 1000
                await websocket.send_str("end")
                await read_all(websocket)
    assert admission.capacity == 4
