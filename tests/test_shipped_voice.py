"""What the shipped networks themselves must do, without the help of mel matching."""

from pathlib import Path

import numpy as np
import pytest

from vocoder import Vocoder

SENTENCE = np.load(Path(__file__).parents[1] / "examples" / "mel.npy")


@pytest.fixture(scope="module", params=["voice", "nv-large"])
def name(request):
    return request.param


@pytest.fixture(scope="module")
def voice(name):
    with Vocoder.load(name, device="cpu", match_mel=False) as voice:
        yield voice


def decibels(mel):
    return 20 * np.log10(np.exp(mel).sum(0))


def share_of_onsets_swallowed(voice):
    hush, loudest = np.full((80, 10), -9, np.float32), np.argsort(-decibels(SENTENCE))[:60:10]
    mel = np.concatenate([part for frame in loudest for part in (hush, SENTENCE[:, frame : frame + 4])], 1)
    wanted = decibels(mel)
    loud = np.flatnonzero(wanted > wanted.max() - 30)
    heard = [decibels(voice.mel(audio, 22_050))[loud] for audio in voice.synthesize_batch([mel] * 4, seed=range(4))]
    return (heard < wanted[loud] - 10).mean()


def test_it_swallows_no_sharp_onset(voice):
    assert share_of_onsets_swallowed(voice) < 0.03


def test_the_default_voice_swallows_none_when_matched():
    with Vocoder.load(device="cpu") as matched:
        assert share_of_onsets_swallowed(matched) < 0.03


def test_it_has_sound_above_10_kilohertz(voice):
    power = np.abs(np.fft.rfft(voice.synthesize_batch([SENTENCE] * 2, seed=range(2)), 22_050 * 3)) ** 2
    assert power[:, 3 * 10_000 : 3 * 10_500].mean() > power[:, 3 * 8500 : 3 * 9300].mean() / 10


def test_it_is_matched_unless_told_otherwise(name, voice):
    with Vocoder.load(name, device="cpu") as matched:
        mel = SENTENCE[:, 30:90]
        errors = [np.abs(each.mel(each.synthesize(mel), 22_050)[:, :60] - mel).mean() for each in (matched, voice)]
    assert errors[0] < 0.7 * errors[1]
