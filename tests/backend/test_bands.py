"""Several samples a step, and the envelope."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.backend.recipes import RECIPES, enveloped_model, noise_and_mel
from tests.scheduler.kit import joined, mel_of, pieces_of, tiny_model, with_short_segments
from vocoder import InputError, Vocoder
from vocoder.backend import coding, sampling
from vocoder.backend.envelope import Envelope, EnvelopeState
from vocoder.backend.frames import Framing
from vocoder.backend.options import Sampling
from vocoder.checks import check_engine, relative_error
from vocoder.inspection import first_wrong_step, run_and_dump
from vocoder.model import Decoder
from vocoder.model.decoder import Decoding, filter_bank

MODEL = enveloped_model(RECIPES["plain"])
AUDIO, MEL = noise_and_mel(MODEL, 30)


def banded(bands, **changes):
    return tiny_model(**{"kind": "logistic", "B": bands, "O": 9 * bands, "E": bands} | changes)


@pytest.mark.parametrize("bands", [2, 4, 8])
def test_the_filter_bank_gives_back_what_it_split_but_for_the_ends(bands):
    decoder, audio = Decoder().for_bands(bands), np.random.default_rng(0).standard_normal(1001)
    found = decoder.decode(decoder.encode(audio))
    assert (
        len(found) == 1001 and relative_error(found[16 * bands : -16 * bands], audio[16 * bands : -16 * bands]) < 2e-3
    )


@pytest.mark.parametrize("band", range(4))
def test_bands_lie_side_by_side_lowest_first(band):
    tone = np.sin(np.pi * (band + 0.5) / 4 * np.arange(4000))
    energies = np.square(Decoder().for_bands(4).encode(tone).reshape(-1, 4)[:900]).sum(0)
    assert energies[band] > 0.9999 * energies.sum()


def test_a_sample_adds_its_bands_filter_from_its_step_on():
    samples = np.zeros(80, np.float32)
    samples[2 * 4 + 3] = 2
    wanted = np.pad(2 * filter_bank(4)[3], (8, 8))
    np.testing.assert_allclose(Decoder().for_bands(4).decode(samples), wanted, atol=1e-7)


def test_the_envelope_is_its_definition():
    model = enveloped_model(RECIPES["hifigan, of odd factors"])
    (_, mel), signal = noise_and_mel(model, 6), np.random.default_rng(1).standard_normal(6 * model.hop)
    centres, filters = np.arange(6) * model.hop + model.hop // 2, np.exp(mel) @ model.envelope
    wanted = [
        sum(np.interp(t, centres, filters[:, tap]) * signal[t - tap] for tap in range(min(t + 1, 9)))
        for t in range(len(signal))
    ]
    assert Framing.of(model).centre == model.hop // 2
    np.testing.assert_allclose(EnvelopeState(Envelope(model)).push(signal, mel, 0), wanted, atol=1e-6)


@pytest.mark.parametrize("name", RECIPES)
def test_decoding_undoes_encoding(name):
    model = enveloped_model(RECIPES[name])
    audio, mel = noise_and_mel(model, 60)
    mel = np.linspace(mel[10], mel[40], 60)  # a real filter changes little within its own length
    found = coding.decode(model, coding.encode(model, audio, mel), mel)
    assert relative_error(found[70:-70], audio[70:-70]) < 0.01


def test_the_samples_do_not_depend_on_the_loudness():
    quiet = coding.encode(MODEL, AUDIO / 50, MEL - np.log(50))
    np.testing.assert_allclose(quiet, coding.encode(MODEL, AUDIO, MEL), atol=1e-4)


@given(cuts=st.lists(st.integers(0, 120), max_size=6))
def test_chunks_give_the_same_bits(cuts):
    samples, decoding = coding.encode(MODEL, AUDIO, MEL), Decoding(MODEL.decoder)
    enveloping = EnvelopeState(Envelope(MODEL))
    chunks = [
        enveloping.push(decoding.decode(part), MEL, 0) for part in np.split(samples, 4 * np.sort(cuts).astype(int))
    ]
    np.testing.assert_array_equal(joined(chunks), coding.decode(MODEL, samples, MEL))


def test_frames_on_the_floor_are_silent_even_from_a_float16_file(device):
    mel = MEL.copy()
    mel[10:20] = np.float16(np.log(1e-5)) + np.float16(0.008)
    with Vocoder.load(MODEL, device=device, match_mel=False) as voice:
        frames = voice.synthesize(mel).reshape(30, -1)
    assert not frames[10:19].any() and frames[9].all() and frames[20].all()


def test_a_voice_with_an_envelope_says_that_it_needs_the_mel():
    with Vocoder.load(MODEL, device="reference") as voice:
        with pytest.raises(InputError, match=r"encode\(audio, mel\)"):
            voice.encode(AUDIO)
        with pytest.raises(InputError, match=r"decode\(samples, mel\)"):
            voice.decode(AUDIO)
        with pytest.raises(InputError, match="only 10 frames"):
            voice.encode(AUDIO, MEL[:10])


def test_generate_and_predict_count_in_samples(device):
    with Vocoder.load(MODEL, device=device, precision="float32", match_mel=False) as voice:
        samples = voice.engine.generate(MEL, seed=3)
        outputs, draws = voice.predict(MEL, samples), sampling.uniforms(3, 0, len(samples))
        assert samples.shape == (30 * 16,) and outputs.shape == (30 * 16, 6)
        np.testing.assert_allclose(sampling.draw(MODEL.network.sampler, outputs, draws, 1.0), samples, atol=1e-5)
        np.testing.assert_array_equal(voice.engine.generate(MEL, uniforms=draws[:, :3]), samples)
        np.testing.assert_allclose(voice.predict(MEL, samples[:13]), outputs[:13], atol=1e-6)
        np.testing.assert_allclose(voice.synthesize(MEL, seed=3), voice.decode(samples, MEL), atol=1e-6)


def test_a_step_sees_the_step_before_and_not_its_own_bands():
    model, samples = banded(4), np.zeros(16, np.float32)
    with Vocoder.load(model, device="reference") as voice:
        before = voice.predict(mel_of(model, 1), samples)
        samples[4] = 1
        changed = (voice.predict(mel_of(model, 1), samples) != before).any(1)
    assert changed.tolist() == [False] * 8 + [True] * 8


@pytest.mark.parametrize("name", RECIPES)
def test_every_engine_passes_the_checks_and_streams_the_same_bits(device, name):
    model = enveloped_model(RECIPES[name], priming=2)
    _, mel = noise_and_mel(model, 13)
    with Vocoder.load(model, device=device, precision="float32", max_streams=2) as voice:
        check_engine(voice.engine, [mel, mel[::-1].copy(), mel], steps=12 * model.steps_a_frame + 1)
        streamed = joined(voice.stream(pieces_of(mel, 1), layout="frames-first"))
        np.testing.assert_array_equal(streamed, voice.synthesize_batch([mel[:9], mel])[1])
        assert len(streamed) == 13 * model.hop and voice.status().samples % model.network.bands == 0


def test_parallel_segments_begin_as_the_serial_run_does(device):
    model = with_short_segments(banded(2))
    with Vocoder.load(model, device=device) as voice:
        serial, parallel = (voice.synthesize(mel_of(model, 90), parallel=parallel) for parallel in (False, True))
    assert len(parallel) == 90 * 8 and (parallel[: 19 * 8] == serial[: 19 * 8]).all() and (parallel != serial).any()


def test_a_dump_shows_every_band_and_blames_the_step(device):
    options = Sampling(0, 1.0)
    with Vocoder.load(MODEL, device=device, precision="float32") as voice:
        trace = run_and_dump(voice.engine, options, MEL, 9)
        np.testing.assert_array_equal(trace.buffers["sample"].values, trace.samples[-4:])
        assert first_wrong_step(voice.engine, options, MEL, trace) is None
        trace.outputs[5 * 4 + 2] += 1
        assert first_wrong_step(voice.engine, options, MEL, trace).step == 5


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: banded(3), "bands must be one of 1, 2, 4"),
        (lambda: banded(2, kind="softmax"), "embedding|mixtures"),
        (lambda: banded(4, E=2), "2 input taps do not divide among 4 bands"),
        (lambda: banded(2, O=8), "4 outputs are not 3"),
        (lambda: replace(banded(2), decoder=Decoder().for_bands(4)), "4 synthesis filters for 2 bands"),
        (lambda: Decoder(synthesis=np.zeros((2, 8))), "zeros"),
        (lambda: Decoder(synthesis=np.ones((2, 1025))), "length"),
        (lambda: replace(MODEL, envelope=np.ones((3, 9))), r"envelope has shape \[3, 9\]"),
        (lambda: replace(MODEL, recipe=None, match_mel=False), "cannot have an envelope"),
    ],
)
def test_what_does_not_fit_is_refused(make, cause):
    with pytest.raises(InputError, match=cause):
        make()


def test_a_shipped_voice_goes_by_name_unless_a_path_has_that_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Vocoder.load("nv-large", device="cpu") as voice, pickle.loads(pickle.dumps(voice)) as copy:
        assert copy.engine.model.network.shape.L == 20
    MODEL.save("nv-large")
    with Vocoder.load("nv-large", device="cpu") as voice:
        assert voice.hop == 16
