from dataclasses import replace

import numpy as np
import pytest
import soundfile
import torch

from tests.train.conftest import hum
from vocoder.errors import InputError, VocoderWarning
from vocoder.mel.analysis import mel_for
from vocoder.mel.recipes import RECIPES
from vocoder.train import batches, corpus
from vocoder.train.bandwidth import cutoff
from vocoder.train.batches import Batch, Batches
from vocoder.train.corpus import Corpus, load_corpus
from vocoder.train.untrained import untrained_model

CPU = torch.device("cpu")
MODEL = untrained_model(layers=1, residual=2, skip=2, width=2)
HISS = np.random.default_rng(0).normal(0, 0.05, 22_050).astype(np.float32)


@pytest.fixture
def unvaried(monkeypatch):
    for share in ("QUIET", "SILENT", "BLURRED"):
        monkeypatch.setattr(batches, share, 0)
    monkeypatch.setattr(batches, "GAIN_DB", (0, 0))


def draw(audio, size, *, model=MODEL, frames=4, cooling=0.25, device=CPU):
    ends, narrow = torch.tensor([len(audio) // 2, len(audio)], device=device), torch.tensor([0, 0.4], device=device)
    source = Corpus(torch.tensor(audio, device=device), ends, narrow, 1, len(audio) / 22_050)
    drawer = Batches(model, source, size=size, frames=frames, cooling=cooling)
    drawer.generator.manual_seed(0)
    return Batch(*(part.cpu().numpy() for part in drawer.draw(1)[0]))


@pytest.mark.parametrize("where", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("recipe", ["tacotron2", "hifigan", "espnet", "r9y9-0.1"])
def test_a_segment_has_the_mel_and_the_classes_that_synthesis_would(unvaried, recipe, where):
    stats = np.array([[-2.0] * 80, [0.5] * 80], np.float32)
    model = replace(MODEL, recipe=replace(RECIPES[recipe], peak=0), stats=stats)
    audio = hum(1, 22_050) + HISS
    batch = draw(audio, 1, model=model, device=torch.device(where))
    classes = model.decoder.encode(audio)
    stretches = np.lib.stride_tricks.sliding_window_view(classes, batch.classes.shape[1])
    matches = (stretches == batch.classes[0]).mean(1)
    assert matches.max() > 0.998  # float32 and float64 may round a tie differently
    first = matches.argmax() + 1
    # Synthesis gives frame f the samples from f * hop on. Here f is 8.
    mel = mel_for(model, np.pad(audio, (8 * 256, 0))[first:], 22_050).T
    np.testing.assert_allclose(batch.mel[0], mel[8 - model.lookbehind : 8 + 4 + model.lookahead], atol=2e-3)


def test_only_voiced_sounds_and_background_are_cooled(unvaried):
    np.testing.assert_allclose(draw(hum(1, 22_050), 4).temperature, 0.75, atol=0.01)
    np.testing.assert_allclose(draw(HISS / 300, 4).temperature, 0.75, atol=0.01)
    np.testing.assert_allclose(draw(HISS, 4).temperature, 1, atol=0.01)
    assert (draw(hum(1, 22_050), 4, cooling=0).temperature == 1).all()


def test_a_hundredth_of_the_segments_are_silent_and_no_other_has_a_gap():
    batch = draw(HISS * 4, 2000, frames=2)
    at_floor = (batch.mel < np.log(1.001e-5)).all(2)
    silent = at_floor.all(1)
    assert 0.005 < silent.mean() < 0.015
    assert (batch.classes[silent] == 128).all()
    assert not at_floor[~silent].any()
    assert not (batch.classes[~silent, 1:].reshape(-1, 16) == 128).all(1).any()


def test_a_segment_has_the_mark_of_its_own_recording(unvaried):
    batch = draw(np.concatenate([HISS, 0 * HISS]), 200)
    from_second = (batch.mel[:, batch.mel.shape[1] // 2] < -11).all(1)
    whole = np.ptp(batch.mel.mean(2), axis=1) < 1
    assert batch.narrow.dtype == np.float32 and 0.3 < from_second.mean() < 0.7
    np.testing.assert_allclose(batch.narrow[whole], 0.4 * from_second[whole])


def test_blurring_smooths_both_axes_and_leaves_the_targets(unvaried, monkeypatch):
    sharp = draw(HISS, 16)
    monkeypatch.setattr(batches, "BLURRED", 1)
    blurred = draw(HISS, 16)
    for axis in (1, 2):
        assert np.diff(blurred.mel, axis=axis).std() < 0.8 * np.diff(sharp.mel, axis=axis).std()
    assert blurred.mel.mean() == pytest.approx(sharp.mel.mean(), abs=1e-3)
    assert (blurred.classes == sharp.classes).all()
    assert (blurred.temperature == sharp.temperature).all()


def test_every_rate_is_resampled_to_every_speed(recordings):
    loaded = load_corpus(recordings, 22_050, CPU)
    assert (loaded.files, loaded.seconds, loaded.ends[-1]) == (3, 2.5, len(loaded.audio))
    copies = np.split(loaded.audio.numpy(), loaded.ends[:-1])
    pitches = [np.abs(np.fft.rfft(copy, 22_050 * 2)).argmax() / 2 for copy in copies]
    np.testing.assert_allclose(pitches, np.outer(corpus.SPEEDS, [110, 140, 190]).ravel(), atol=1)


def hiss_up_to(hertz, rate, seconds=1):
    spectrum = np.fft.rfft(np.random.default_rng(0).normal(0, 0.05, rate * seconds))
    return np.fft.irfft(spectrum * (np.arange(len(spectrum)) <= hertz * seconds))


@pytest.mark.parametrize(("hertz", "rate"), [(3400, 8000), (7600, 22_050), (11_025, 22_050), (16_000, 48_000)])
def test_the_cutoff_is_measured(hertz, rate):
    assert cutoff(hiss_up_to(hertz, rate) + hum(1, rate), rate) == pytest.approx(hertz, rel=0.015)


@pytest.mark.parametrize("audio", [np.zeros(5000), np.ones(1)])
def test_a_recording_with_nothing_to_measure_counts_as_wide(audio):
    assert cutoff(audio, 16_000) == 8000


def marks(folder, sample_rate, *recordings):
    """[speeds, recordings]"""
    for index, (hertz, rate, seconds) in enumerate(recordings):
        soundfile.write(folder / f"{index}.wav", hiss_up_to(hertz, rate, seconds), rate)
    return load_corpus(folder, sample_rate, CPU).narrow.numpy().reshape(-1, len(recordings))


@pytest.mark.parametrize("scale", [1, 2])
def test_each_copy_is_marked_by_its_cutoff_times_its_speed(tmp_path, scale):
    cutoffs, rates = np.array([10_600, 7600, 9000, 20_000]), [22_050, 16_000, 44_100, 48_000]
    found = marks(tmp_path, 22_050 * scale, *((c * scale, r * scale, 1) for c, r in zip(cutoffs, rates, strict=True)))
    np.testing.assert_allclose(found, ((10_500 - np.outer(corpus.SPEEDS, cutoffs)) / 2700).clip(0, 1), atol=0.06)
    assert 0.3 < found[corpus.SPEEDS.index(0.9), 0] < 0.4


def test_a_corpus_that_is_almost_all_narrow_teaches_its_own_band(tmp_path):
    found = marks(tmp_path, 22_050, (7600, 16_000, 10), (10_600, 22_050, 1))
    assert not found[np.array(corpus.SPEEDS) >= 1].any()
    assert 0.3 < found[corpus.SPEEDS.index(0.9), 0] < 0.4
    assert marks(tmp_path, 22_050, (7600, 16_000, 8), (10_600, 22_050, 1))[0].tolist() == [1, 0]


def test_a_large_corpus_gets_fewer_speeds(recordings, monkeypatch):
    monkeypatch.setattr(corpus, "ROOM", 1000)
    assert len(load_corpus(recordings, 22_050, CPU).audio) == 2.5 * 22_050


def test_unreadable_audio_is_reported_and_other_files_are_not(recordings):
    (recordings / "broken.wav").write_bytes(b"RIFF")
    (recordings / "gone.flac").symlink_to("nowhere")
    (recordings / "transcripts.txt").write_text("hello")
    (recordings / "._mono.wav").write_bytes(b"macOS's own")
    with pytest.warns(VocoderWarning) as caught:
        assert load_corpus(recordings, 22_050, CPU).files == 3
    broken, gone = (str(warning.message) for warning in caught)
    assert "broken.wav" in broken and "gone.flac" in gone


def test_too_little_audio_is_refused():
    with pytest.raises(InputError, match="too little"):
        draw(HISS[:2000], 1)
