from itertools import pairwise

import pytest

from tests.scheduler.kit import Instant, mel_of, tiny_model, voice_on
from vocoder.scheduler.jobs import Call
from vocoder.scheduler.player import Player

FRAME = 256 / 22050


def handed_out(speed, rounds=200):
    """(when, all the audio so far) for each wake, from an engine that makes a frame a round."""
    player, wakes = Player(), []
    for count in range(1, rounds + 1):
        made, now = count * FRAME, 100 + count * FRAME / speed
        if player.wants(made, now):
            player.give(made, now)
            wakes.append((now, made))
    return wakes


@pytest.mark.parametrize("speed", [1.01, 1.5, 3, 8, 100])
def test_a_listener_never_runs_dry_while_the_engine_keeps_up(speed):
    wakes = handed_out(speed)
    began = wakes[0][0]
    assert wakes[0][1] == FRAME
    assert all(now - began < given for (_, given), (now, _) in pairwise(wakes))


def test_an_engine_that_is_behind_hands_out_every_round():
    assert len(handed_out(0.5)) == 200


def test_a_reader_that_is_far_ahead_is_seldom_woken(monkeypatch):
    model, wakes, wake = tiny_model(unfolds=(16, 16)), [], Call.wake
    monkeypatch.setattr(Call, "wake", lambda call: wakes.append(call) or wake(call))
    backend = Instant(model, 1)
    backend.window = model.hop
    with voice_on(backend) as voice:
        assert sum(map(len, voice.stream(mel_of(model, 500)))) == 500 * model.hop
    assert len(wakes) < 100
