import dataclasses
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.scheduler.kit import PATIENCE, in_thread, mel_of, tiny_model, with_margin, with_short_segments
from vocoder import Vocoder, VocoderError
from vocoder.engine.options import Sampling
from vocoder.intake.mels import Mel
from vocoder.model.recipes import RECIPES
from vocoder.scheduler import batch, segments
from vocoder.scheduler.segments import Cutter, Joiner, seams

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


@pytest.mark.parametrize("margin", [0, 2])
def test_a_network_with_no_memory_gives_the_serial_audio(device, margin):
    """So each segment has the whole utterance's conditioning and random numbers, and lands in its own place."""
    model = tiny_model(K=1)
    network = dataclasses.replace(model.network, embedding=0 * model.network.embedding)
    model = dataclasses.replace(model, network=network, decoder=dataclasses.replace(model.decoder, emphasis=0))
    with Vocoder.load(with_short_segments(with_margin(model, margin)), device=device) as voice:
        mel = mel_of(model, 131)
        assert np.array_equal(voice.synthesize(mel, seed=8, parallel=True), voice.synthesize(mel, seed=8))
        assert voice.status().samples > 2.1 * len(mel) * voice.hop  # the warm-ups did run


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
        found = Cutter(SPEAKING).segments(Mel(SPEAKING, mel, recipe="tacotron2"))
        assert [segment.stop for segment in found] == [*pauses, 280]


@pytest.mark.parametrize("model", [SPEAKING, dataclasses.replace(SPEAKING, recipe=None)], ids=["a mel", "no mel"])
@given(frames=st.integers(73, 400), data=st.data())
def test_takes_that_agree_are_joined_exactly_in_any_order(model, frames, data):
    rng, cutter = np.random.default_rng(frames), Cutter(model)
    mel = Mel(model, rng.normal(-6, 2, (frames, 80)).clip(-11, 1), layout="frames-first")
    whole, parts = rng.standard_normal(frames * model.hop, np.float32), list(cutter.segments(mel))
    assert all(before.stop == after.start for before, after in pairwise(parts))
    assert max(part.stop - part.start for part in parts) <= 72
    if model.recipe is None:
        assert np.ptp([part.stop - part.start for part in parts]) <= 1
    audio = np.full_like(whole, np.nan)
    joiner, verdicts = Joiner(audio, model.hop, cutter.overlap), []
    for part in data.draw(st.permutations(parts)):
        (lead_in, rest), take = joiner.places(part), whole[part.first * model.hop : part.last * model.hop]
        lead_in[:], rest[:] = np.split(take, [len(lead_in)])
        verdicts.append(joiner.add(part))
    assert np.array_equal(audio, whole) and verdicts.index(True) == len(parts) - 1


def test_a_seam_lies_where_the_takes_agree():
    earlier = np.sin(np.arange(2048, dtype=np.float32) / 9).reshape(2, 1024)
    later = -earlier
    later[0, 640:896], later[1, 64:320] = earlier[0, 640:896], earlier[1, 64:320]
    assert np.array_equal(seams(earlier, later), np.where(np.arange(1024) < [[768], [192]], earlier, later))
