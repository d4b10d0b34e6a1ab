import pytest

from vocoder.scheduler.pace import ALONE, STREAMING, Pace


def settle(pace, jobs, seconds, cost):
    for _ in range(8):
        steps = pace.steps(jobs, seconds)
        pace.record(cost(steps, jobs), steps, steps * jobs)
    return pace.steps(jobs, seconds)


def gpu(steps, jobs):
    return 2e-4 + steps * (5e-6 if jobs <= 64 else 25e-6)


def cpu(steps, jobs):
    return steps * jobs * 40e-6


@pytest.mark.parametrize(
    ("cost", "jobs", "seconds", "steps"),
    [
        (gpu, 1, ALONE, 4096),
        (gpu, 1, STREAMING, 512),
        (gpu, 64, STREAMING, 768),
        (gpu, 64, 0, 256),
        (gpu, 2048, STREAMING, 2048),
        (gpu, 2048, ALONE, 3840),
        (cpu, 1, ALONE, 1024),
        (cpu, 1, STREAMING, 256),
        (cpu, 16, ALONE, 256),
    ],
)
def test_rounds_are_whole_frames_that_last_about_as_long_as_asked(cost, jobs, seconds, steps):
    assert settle(Pace(256, 4096), jobs, seconds, cost) == steps


def test_a_stalled_round_is_ignored():
    pace = Pace(256, 4096)
    steps = settle(pace, 1, ALONE, gpu)
    pace.record(3.0, steps, steps)
    assert pace.steps(1, ALONE) == steps


def test_a_sudden_crowd_gets_a_short_round():
    pace = Pace(256, 4096)
    settle(pace, 1, ALONE, cpu)
    assert pace.steps(16, ALONE) == 256


def test_a_slow_engine_takes_less_than_a_frame():
    assert settle(Pace(256, 4096), 2, ALONE, lambda steps, jobs: steps * jobs * 0.012) == 10


@pytest.mark.parametrize(("hop", "window", "steps"), [(1, 4096, 256), (200, 4096, 200), (5000, 1024, 1024)])
def test_the_shortest_round(hop, window, steps):
    assert settle(Pace(hop, window), 1, 0, gpu) == steps
