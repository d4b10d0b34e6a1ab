"""The kernel's decoder, envelope and mel matching, against NumPy's."""

from dataclasses import replace

import numpy as np
import pytest

from tests.backend.recipes import RECIPES, enveloped_model, noise_and_mel, small
from tests.cpu.models import mels_for, small_model
from tests.cpu.versions import EMULATED_ASAN, also_under_emulated_asan
from tests.engines import run_in_step
from vocoder import Recipe
from vocoder.backend.reference import ReferenceBackend
from vocoder.checks import check_engine, relative_error
from vocoder.cpu.backend import CpuBackend
from vocoder.model import Decoder
from vocoder.scheduler.engine import Engine

MLSA = {"mlsa": np.array([0.2, 0.5, -0.3, 0.1]), "mlsa_alpha": 0.4}
DECODERS = {
    "classes through MLSA": ({}, Decoder(emphasis=0.97, gain=0.3, **MLSA)),
    "mu-law scalars": ({"kind": "logistic"}, Decoder(mu=255, gain=2.0)),
    "one filtered band": ({"kind": "gaussian"}, Decoder(synthesis=np.array([[1, -0.5, 0.2]]))),
    "bands of one tap": ({"kind": "gaussian", "B": 2, "E": 2}, Decoder(synthesis=np.array([[1.0], [-2.0]]))),
    "more bands than a vector has lanes": ({"kind": "gaussian", "B": 8, "E": 8, "O": 48}, Decoder()),
    "bands of odd taps": (
        {"kind": "gaussian", "B": 4, "E": 4, "O": 24},
        Decoder(synthesis=np.random.default_rng(0).normal(size=(4, 37)), mu=15, emphasis=-0.5, **MLSA),
    ),
}
MORE_RECIPES = {
    "tacotron2": Recipe(),
    "windows that begin frames late": small(n_fft=128, window_length=20, padding="none"),
    "windows with gaps between": small(n_fft=12, window_length=12, hop=32, bins=3),
}


def assert_cuts_change_no_bit(backend, mel, length):
    bands, engine = backend.model.network.bands, Engine(backend)
    cuts = [*range(bands, length // 2, 7 * bands), length]
    (whole, _), (cut, _) = (run_in_step(engine, [mel], each, audible=True) for each in ([length], cuts))
    np.testing.assert_array_equal(cut, whole)


@also_under_emulated_asan
@pytest.mark.parametrize("name", DECODERS)
def test_any_decoder_gives_numpys_audio_however_it_is_cut(version, name):
    shape, decoder = DECODERS[name]
    model = replace(small_model(L=1, **shape), decoder=decoder)
    mels = mels_for(model, 3, 200)
    check_engine(Engine(CpuBackend(model, "float32", 2, version=version)), mels, steps=200)
    assert_cuts_change_no_bit(CpuBackend(model, version=version), mels[0], 200)


@pytest.mark.parametrize("name", RECIPES | MORE_RECIPES)
def test_any_envelope_and_matching_give_numpys_audio_however_it_is_cut(version, name):
    model = enveloped_model((RECIPES | MORE_RECIPES)[name], taps=70, priming=2)
    _, mel = noise_and_mel(model, 12)
    with Engine(CpuBackend(model, "float32", 2, version=version)) as engine:
        for steps in (1, 2 * model.steps_a_frame, 11 * model.steps_a_frame + 1):
            check_engine(engine, [mel, mel[::-1].copy(), mel], steps=steps, inspected=2)
    assert_cuts_change_no_bit(CpuBackend(model, version=version), mel, 12 * model.hop)


@pytest.mark.parametrize("version", [EMULATED_ASAN], indirect=True)
def test_neon_is_clean_on_a_transform_of_odd_factors(version):
    test_any_envelope_and_matching_give_numpys_audio_however_it_is_cut(version, "hifigan, of odd factors")


@pytest.mark.parametrize("level", [-1e4, 60])
def test_a_mel_far_out_of_range_gives_numpys_audio(version, level):
    model = enveloped_model(RECIPES["plain"])
    _, mel = noise_and_mel(model, 20)
    mel[8:12] = level
    forced = np.random.default_rng(0).normal(size=(1, 20 * model.hop)).astype(np.float32)
    (found, _), (wanted, _) = (
        run_in_step(Engine(backend), [mel], [forced.size], audible=True, forced=forced)
        for backend in (CpuBackend(model, version=version), ReferenceBackend(model, 1))
    )
    assert relative_error(found, wanted) < 1e-4
