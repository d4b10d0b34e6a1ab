"""What a round's length must achieve, on engines whose costs are known."""

import pytest

from vocoder.backend.timing import Timing
from vocoder.scheduler.pace import ALONE, SHARED, STREAMING, Pace

HOP, WINDOW = 256, 4096


def gpu(steps, tasks):
    return 2e-4 + steps * (5e-6 if tasks <= 64 else 25e-6)


def cpu(steps, tasks):
    return steps * tasks * 40e-6


def settled(cost, tasks, aim, hop=HOP, window=WINDOW):
    pace = Pace(Timing(hop, 1, 0, 0, 0, 0, None))
    for _ in range(8):
        steps = pace.steps(tasks, aim, window)
        pace.record(cost(steps, tasks), steps, steps * tasks)
    return pace


@pytest.mark.parametrize("aim", [STREAMING, SHARED, ALONE])
@pytest.mark.parametrize(("cost", "tasks"), [(gpu, 1), (gpu, 64), (gpu, 2048), (cpu, 1), (cpu, 16)])
def test_a_round_is_the_most_whole_frames_that_end_in_time(cost, tasks, aim):
    steps, seconds = settled(cost, tasks, aim).steps(tasks, aim, WINDOW), aim.seconds + tasks * aim.for_each
    assert steps % HOP == 0 and steps <= WINDOW
    assert steps == HOP or cost(steps, tasks) <= seconds
    assert steps == WINDOW or cost(steps + 2 * HOP, tasks) > seconds


def test_a_stalled_round_is_ignored():
    pace = settled(gpu, 1, SHARED)
    steps = pace.steps(1, SHARED, WINDOW)
    pace.record(3.0, steps, steps)
    assert pace.steps(1, SHARED, WINDOW) == steps


def test_a_sudden_crowd_does_not_get_a_long_round():
    assert cpu(settled(cpu, 1, ALONE).steps(16, ALONE, WINDOW), 16) < 0.25


def test_a_slow_engine_takes_part_of_a_frame_so_that_it_can_be_closed():
    def slow(steps, tasks):
        return steps * tasks * 0.012

    assert 0.1 < slow(settled(slow, 2, ALONE).steps(2, ALONE, WINDOW), 2) <= 0.25


@pytest.mark.parametrize(("hop", "window"), [(1, 4096), (200, 4096), (5000, 1024)])
def test_the_shortest_round_outweighs_its_launch_and_fits_the_window(hop, window):
    steps = settled(gpu, 1, STREAMING, hop, window).at_least(1, 1, window)
    assert 4 * gpu(0, 1) < gpu(steps, 1) and steps <= window
