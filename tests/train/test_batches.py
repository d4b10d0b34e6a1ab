from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.train.conftest import hum
from vocoder.errors import InputError, VocoderWarning
from vocoder.mel.analysis import mel_for
from vocoder.mel.recipes import RECIPES
from vocoder.train import batches, corpus
from vocoder.train.batches import Batch, Batches
from vocoder.train.corpus import Corpus, load_corpus
from vocoder.train.untrained import untrained_model

CPU = torch.device("cpu")
MODEL = untrained_model(layers=1, residual=2, skip=2, width=2)
HISS = np.random.default_rng(0).normal(0, 0.05, 22_050).astype(np.float32)


@pytest.fixture
def unvaried(monkeypatch):
    for share in ("QUIET", "SILENT", "GAPPED", "BLURRED"):
        monkeypatch.setattr(batches, share, 0)
    monkeypatch.setattr(batches, "GAIN_DB", (0, 0))


def draw(audio, size, *, model=MODEL, frames=4, cooling=0.25, device=CPU):
    source = Corpus(torch.tensor(audio, device=device), len(audio) // 2, 1, len(audio) / 22_050)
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


def test_silence_is_exact_and_about_a_fiftieth_of_the_time():
    batch = draw(HISS * 4, 2000, frames=2)
    silent = (batch.classes[:, 1:].reshape(-1, 64) == 128).all(1)
    assert 0.012 < silent.mean() < 0.03
    at_floor = (batch.mel < np.log(1.001e-5)).all(2)
    assert at_floor.all(1).any()
    assert (batch.classes[at_floor[:, 3:6].all(1)] == 128).all()
    assert (~at_floor[:, 0] & at_floor[:, 4] & ~at_floor[:, -1]).any()


def test_blurring_smooths_both_axes_and_leaves_the_targets(unvaried, monkeypatch):
    sharp = draw(HISS, 16)
    monkeypatch.setattr(batches, "BLURRED", 1)
    blurred = draw(HISS, 16)
    for axis in (1, 2):
        assert np.diff(blurred.mel, axis=axis).std() < 0.8 * np.diff(sharp.mel, axis=axis).std()
    assert blurred.mel.mean() == pytest.approx(sharp.mel.mean(), abs=1e-3)
    assert (blurred.classes == sharp.classes).all()
    assert (blurred.temperature == sharp.temperature).all()


def test_every_rate_is_resampled_and_narrow_recordings_come_last(recordings):
    loaded = load_corpus(recordings, 22_050, CPU)
    stretch = sum(1 / speed for speed in corpus.SPEEDS)
    assert (loaded.files, loaded.seconds) == (3, 2.5)
    assert len(loaded.audio) == pytest.approx(2.5 * 22_050 * stretch, abs=18)
    assert loaded.narrow_from == pytest.approx(2 * 22_050 * stretch, abs=12)
    narrow = loaded.audio[loaded.narrow_from :][:11_025].numpy()
    assert np.abs(np.fft.rfft(narrow)).argmax() * 2 == 110


def test_a_corpus_that_is_all_narrow_is_not_marked(recordings):
    loaded = load_corpus(recordings, 96_000, CPU)
    assert loaded.narrow_from == len(loaded.audio)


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
