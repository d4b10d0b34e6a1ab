"""When a stream's reader is given audio, on a clock that the test moves."""

import types

import numpy as np
import pytest

from tests.scheduler.kit import mel_of, tiny_model
from vocoder.backend.options import Sampling
from vocoder.backend.timing import Timing
from vocoder.scheduler import listener as listening
from vocoder.scheduler.listener import Listener
from vocoder.scheduler.utterance import MADE

MODEL = tiny_model(unfolds=(16, 16))
FRAME = MODEL.hop / MODEL.sample_rate


@pytest.fixture
def handed_out(monkeypatch):
    def run(speed, rounds=120):
        """(when, seconds of audio) for each chunk, from an engine that makes a frame a round."""
        clock, submitted, chunks = types.SimpleNamespace(now=100.0), [], []
        monkeypatch.setattr(listening, "time", types.SimpleNamespace(perf_counter=lambda: clock.now))
        scheduler = types.SimpleNamespace(
            model=MODEL,
            timing=Timing.of(MODEL),
            check=lambda call: None,
            others=lambda call: 0,
            submit=lambda call, utterances: submitted.extend(utterances),
        )
        listener = Listener(scheduler, Sampling(0, 1), scheduler.model.sample_rate, {})
        listener.open(mel_of(MODEL, 1000))
        listener.poll()
        for _ in range(rounds):
            clock.now += FRAME / speed
            submitted[0].counters[MADE] += MODEL.hop
            while submitted[0].is_due and isinstance(chunk := listener.poll(), np.ndarray):
                chunks.append((clock.now, len(chunk) / MODEL.sample_rate))
        return np.array(chunks).T

    return run


@pytest.mark.parametrize("speed", [1.01, 1.5, 3, 8, 100])
def test_a_player_never_runs_dry_while_the_engine_keeps_up(handed_out, speed):
    times, lengths = handed_out(speed)
    assert lengths[0] == FRAME
    assert (times[1:] - times[0] < lengths.cumsum()[:-1]).all()


def test_an_engine_that_is_behind_hands_out_every_round(handed_out):
    assert handed_out(0.5).shape[1] == 120


def test_a_reader_that_is_far_ahead_is_seldom_woken(handed_out):
    assert handed_out(8).shape[1] < 20
