import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.scheduler.kit import PATIENCE, in_thread, mel_of, tiny_model, with_margin, with_short_segments
from vocoder import Vocoder, VocoderError
from vocoder.backend.options import Sampling
from vocoder.backend.timing import Timing
from vocoder.intake.mels import Mel
from vocoder.model.recipes import RECIPES
from vocoder.native import address_of
from vocoder.scheduler import batch, segments
from vocoder.scheduler.seams import make_seams, seams
from vocoder.scheduler.segments import Cutter
from vocoder.scheduler.utterance import Call, Utterance

MODELS = [tiny_model(), with_margin(tiny_model(priming=5, kind="logistic", O=6), 2), tiny_model(C=0)]
SPEAKING = dataclasses.replace(tiny_model(C=80, unfolds=(4, 64)), recipe=RECIPES["tacotron2"])


@pytest.mark.parametrize("model", [*map(with_short_segments, MODELS)])
def test_the_result_is_the_same_alone_in_a_batch_and_on_another_thread(model, device):
    mel, other = mel_of(model, 101), mel_of(model, 60, 1)
    with Vocoder.load(model, device=device, max_streams=3) as voice:
        alone = voice.synthesize(mel, seed=3, parallel=True)
        threaded = in_thread(voice.synthesize, mel, seed=3, parallel=True)
        batched = voice.synthesize_batch([other, mel, other[:0]], seed=3, parallel=True)
        assert [len(audio) for audio in batched] == [60 * voice.hop, 101 * voice.hop, 0]
        assert np.array_equal(batched[1], alone) and np.array_equal(threaded.result(PATIENCE), alone)
        assert np.array_equal(voice.synthesize(mel[:36], parallel=True), voice.synthesize(mel[:36]))


@pytest.mark.parametrize("push", [40, 360, 4000], ids=["part of a segment", "a few segments", "the whole mel"])
@pytest.mark.parametrize("margin", [0, 2])
def test_a_network_with_no_memory_gives_the_serial_audio(device, margin, push, monkeypatch):
    """So each segment has the whole utterance's conditioning and random numbers, and lands in its own place."""
    monkeypatch.setattr(batch, "_PUSH", push)
    model = tiny_model(K=1)
    network = dataclasses.replace(model.network, embedding=0 * model.network.embedding)
    model = dataclasses.replace(model, network=network, decoder=dataclasses.replace(model.decoder, emphasis=0))
    with Vocoder.load(with_short_segments(with_margin(model, margin)), device=device) as voice:
        mel = mel_of(model, 131)
        assert np.array_equal(voice.synthesize(mel, seed=8, parallel=True), voice.synthesize(mel, seed=8))
        assert voice.status().samples > 2.1 * len(mel) * voice.hop  # the warm-ups did run


@pytest.mark.parametrize("push", [40, 360])
def test_the_result_does_not_depend_on_how_much_is_converted_at_once(model, device, push, monkeypatch):
    mel = mel_of(model, 231)
    with Vocoder.load(model, device=device, max_streams=3) as voice:
        whole = voice.synthesize(mel, parallel=True)
        monkeypatch.setattr(batch, "_PUSH", push)
        assert np.array_equal(voice.synthesize(mel, parallel=True), whole)


def test_segments_run_side_by_side_and_progress_adds_up(model, watched):
    voice, backend = watched(4)
    made = []
    mels = [(0, Mel(model, mel_of(model, 200)), Sampling(0, 1))]
    list(batch.run_batch(voice.engine, mels, parallel=True, progress=made.append))
    assert len(backend.rounds) < backend.steps / backend.window / 2
    assert sum(made) == 200 * voice.hop and min(made) >= 0


def test_a_segments_overflow_fails_its_mel_once(model, watched):
    voice, backend = watched(2)
    backend.poisoned[1] = 200
    mels = [(seed, Mel(model, mel_of(model, 150)), Sampling(seed, 1)) for seed in range(3)]
    results = sorted(batch.run_batch(voice.engine, mels, parallel=True), key=lambda result: result[0])
    assert [type(result) for _, result in results] == [np.ndarray, VocoderError, np.ndarray]


def test_cuts_fall_where_the_low_bands_are_quietest(monkeypatch):
    mel, pauses = np.random.default_rng(0).normal(-4, 0.3, (280, 80)), [44, 105, 146, 217]
    for pause in pauses:
        mel[pause - 1 : pause + 2, :26] = -9
    mel[90:93, 30:] = -11.5  # quiet only above 1 kHz
    for block in (5, 1024):
        monkeypatch.setattr(segments, "_BLOCK", block)
        assert list(Cutter(SPEAKING).cuts(Mel(SPEAKING, mel, recipe="tacotron2"))) == pauses


@pytest.mark.usefixtures("either_build")
@pytest.mark.parametrize("model", [SPEAKING, dataclasses.replace(SPEAKING, recipe=None)], ids=["a mel", "no mel"])
@given(frames=st.integers(73, 400))
def test_segments_cover_the_mel_and_each_seam_passes_from_one_to_the_next(model, frames):
    rng, cutter = np.random.default_rng(frames), Cutter(model)
    mel = Mel(model, rng.normal(-6, 2, (frames, 80)).clip(-11, 1), layout="frames-first")
    bounds = [0, *cutter.cuts(mel), frames]
    assert 0 < min(np.diff(bounds)) <= max(np.diff(bounds)) <= 72
    if model.recipe is None:
        assert np.ptp(np.diff(bounds)) <= 1
    audio, (parts, lead_ins) = np.full(frames * model.hop, np.nan, np.float32), cutter.segments(bounds, frames)
    for number, (first, own, end) in enumerate(parts[["first", "own", "end"]].tolist()):
        lead_ins[number, : own - first] = audio[own:end] = number
    cutter.join([Utterance(Call(Timing.of(model)), Sampling(0, 1), audio=audio, segments=parts, lead_ins=lead_ins)])
    assert (audio[0], audio[-1]) == (0, len(parts) - 1)
    assert np.diff(audio).min() >= 0 and np.diff(audio).max() < 0.01


def test_a_seam_lies_where_the_takes_agree():
    earlier = np.sin(np.arange(2048, dtype=np.float32) / 9).reshape(2, 1024)
    later = -earlier
    later[0, 640:896], later[1, 64:320] = earlier[0, 640:896], earlier[1, 64:320]
    assert np.array_equal(seams(earlier, later), np.where(np.arange(1024) < [[768], [192]], earlier, later))


@given(length=st.integers(2, 300) | st.just(1024), seed=st.integers(0, 99))
def test_the_seams_in_c_are_the_references(length, seed):
    earlier, later = np.random.default_rng(seed).standard_normal((2, 3, length + 2), np.float32)
    wanted = earlier.copy()
    wanted[:, 1:-1] = seams(earlier[:, 1:-1], later[:, 1:-1])
    make_seams(*([address_of(row[1:]) for row in version] for version in (earlier, later)), length)
    np.testing.assert_allclose(earlier, wanted, atol=1e-6)
