import numpy as np
import pytest

from tests.mel.samples import syllables
from vocoder import VocoderWarning
from vocoder.evaluation.pairing import Pair

librosa, pesq, pystoi = map(pytest.importorskip, ("librosa", "pesq", "pystoi"))
measures = pytest.importorskip("vocoder.evaluation.measures")
RATE, score = measures.RATE, measures.score

SPEECH = syllables(3, RATE)


def noisy(audio, level=0.003):
    return audio + level * np.random.default_rng(1).standard_normal(len(audio), np.float32)


def scored(recording, output):
    return score(Pair(recording, RATE, output, RATE))


def test_a_perfect_copy():
    assert scored(SPEECH, SPEECH) == pytest.approx((4.644, 1, 0, 0), abs=1e-3)


def test_the_measures_are_their_libraries():
    output = noisy(SPEECH)
    mels = (
        librosa.feature.melspectrogram(y=audio, sr=RATE, n_fft=768, hop_length=192, n_mels=80, power=1)
        for audio in (SPEECH, output)
    )
    error = np.abs(np.subtract(*(np.log(mel).clip(-9) for mel in mels))).mean()
    expected = pesq.pesq(RATE, SPEECH, output, "wb"), pystoi.stoi(SPEECH, output, RATE), error, 0
    assert scored(SPEECH, output) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(("level", "change", "dropped"), [(0, -13, 40), (0, -7, 0), (0, 13, 0), (-35, -13, 0)])
def test_a_frame_is_dropped_if_it_was_loud_and_lost_ten_decibels(level, change, dropped):
    recording, stretch = noisy(np.zeros(3 * RATE, np.float32), 0.1), slice(100 * 192, 140 * 192)
    recording[90 * 192 : 150 * 192] *= 10 ** (level / 20)
    output = recording.copy()
    output[stretch] *= 10 ** (change / 20)
    assert scored(recording, output).dropped_frames == pytest.approx(dropped, rel=0.06)


@pytest.mark.parametrize(
    ("recording", "gain", "lacking", "reason"),
    [
        (SPEECH[2000:2001], 1, "PESQ or STOI", "it is silent|too little speech"),
        (SPEECH[2000:4000], 1, "PESQ or STOI", "too little speech"),
        (np.pad(SPEECH[:5500], RATE), 1, "STOI", "too little speech"),
        (0 * SPEECH, 1, "PESQ or STOI", "it is silent"),
        (noisy(0 * SPEECH, 2e-5), 1, "PESQ or STOI", "it is silent"),
        (SPEECH, 0, "PESQ", "its output is silent"),
    ],
    ids=["one sample", "short", "one syllable", "zeros", "dither", "silent output"],
)
def test_what_cannot_be_scored_has_no_score_and_one_warning(recording, gain, lacking, reason):
    with pytest.warns(VocoderWarning, match=f"no {lacking}, because .*({reason})") as warned:
        scores = scored(recording, gain * recording)
    assert len(warned) == 1
    assert (scores.pesq is None, scores.stoi is None) == ("PESQ" in lacking, "STOI" in lacking)
    assert np.isfinite(scores.mel_error)


def test_more_utterances_than_pesq_has_room_for():
    """As close together as it tells them apart. Given all 80 at once, it crashes."""
    burst = np.sin(2 * np.pi * 1000 * np.arange(3072) / RATE, dtype=np.float32) / 4
    recording = noisy(np.tile(np.pad(burst, (0, 3392)), 80), 1e-4)
    assert scored(recording, recording) == pytest.approx((4.644, 1, 0, 0), abs=1e-3)


def test_a_long_clip_is_judged_on_all_its_speech_and_not_on_its_pauses():
    speech, pause = np.tile(SPEECH, 5), noisy(np.zeros(15 * RATE, np.float32), 1e-3)
    outputs = noisy(speech, 0.001), noisy(speech, 0.03)
    whole = scored(np.concatenate([speech, pause, speech]), np.concatenate([outputs[0], pause[::-1], outputs[1]]))
    good, bad = (scored(speech, output) for output in outputs)
    assert good.pesq > bad.pesq + 1
    assert whole[:2] == pytest.approx(np.mean([good[:2], bad[:2]], 0), abs=0.005)
