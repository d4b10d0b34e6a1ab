from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from tests.mel.samples import FLOOR, mel_in, model_for, model_without_conditioner, some_stats, syllables
from vocoder.errors import InputError
from vocoder.mel.analysis import analyse, filterbank, mel_for, window
from vocoder.mel.scales import silence
from vocoder.model.recipes import RECIPES, find_recipe

HOMEMADE = {"tacotron2-db", "tacotron2-power-db", "tacotron2-log10", "tacotron2-linear", "tacotron2-power"}


@pytest.mark.parametrize("name", [name for name in RECIPES if name not in HOMEMADE])
def test_a_recipe_gives_its_projects_own_mel(name):
    """data/README.md says what made each."""
    stored, recipe = np.load(Path(__file__).parent / "data/projects.npz"), RECIPES[name]
    mel = analyse(stored["pcm"] / 32768, recipe.sample_rate, recipe)
    tolerance = 1e-3 if name == "autovc" else 5e-5  # it adds noise to its audio
    np.testing.assert_allclose(mel, stored[name], atol=tolerance, rtol=0)


@pytest.mark.parametrize(
    ("key", "recipe"),
    [
        ("tacotron2", RECIPES["tacotron2"]),
        ("hifigan", RECIPES["hifigan"]),
        ("r9y9_v02", replace(RECIPES["r9y9-0.2"], highpass=0)),
        ("r9y9_v02_highpass", RECIPES["r9y9-0.2"]),
        ("speecht5", RECIPES["speecht5"]),
    ],
)
def test_recorded_speech_gives_each_projects_own_mel(shared, key, recipe):
    expected = np.load(shared / "mels/recipes/expected.npz")
    np.testing.assert_allclose(analyse(expected["audio"], 22_050, recipe), expected[key], atol=1e-3, rtol=0)


@pytest.mark.parametrize("name", ["tacotron2", "autovc", "torchaudio-wavernn", "bigvgan", "vocos"])
def test_filters_match_librosa(name):
    filters, recipe = pytest.importorskip("librosa.filters"), RECIPES[name]
    htk = recipe.filters == "htk"
    sizes = {"sr": recipe.sample_rate, "n_fft": recipe.n_fft, "n_mels": recipe.bins}
    expected = filters.mel(**sizes, fmin=recipe.fmin, fmax=recipe.fmax, htk=htk, norm=None if htk else "slaney")
    np.testing.assert_allclose(filterbank(recipe), expected, atol=1e-6)


def test_the_lws_window_reconstructs_perfectly():
    np.testing.assert_allclose((window(RECIPES["r9y9-0.1"]) ** 2).reshape(4, 256).sum(0), 1)


@pytest.mark.parametrize(
    ("name", "frames"), [("tacotron2", [0, 1, 2, 11]), ("hifigan", [0, 0, 1, 10]), ("r9y9-0.1", [0, 4, 4, 14])]
)
def test_frame_counts(name, frames):
    assert [len(analyse(syllables()[:count], 22_050, RECIPES[name])) for count in (0, 1, 256, 2561)] == frames


@pytest.mark.parametrize("name", [name for name, recipe in RECIPES.items() if not recipe.epsilon])
def test_silence_lies_on_the_floor(name):
    np.testing.assert_allclose(analyse(np.zeros(2000), 22_050, RECIPES[name]), silence(RECIPES[name]), rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "of_decibels"),
    [
        ("autovc", lambda decibels: ((decibels - 16 + 100) / 100).clip(0, 1)),
        ("coqui", lambda decibels: (8 * (decibels - 20 + 100) / 100 - 4).clip(-4, 4)),
        ("tacotron2-db", lambda decibels: decibels),
    ],
)
def test_decibel_scales(name, of_decibels):
    plain = replace(RECIPES[name], scale=1, offset=0, low=None, high=None)
    decibels = 20 * np.log10(np.exp(analyse(syllables(), 22_050, plain)))
    np.testing.assert_allclose(mel_in(name), of_decibels(decibels), atol=1e-4)


def test_a_models_mel_is_what_its_callers_pass():
    mean, deviation = stats = some_stats()
    standardised = mel_for(replace(model_for("r9y9-0.2"), stats=stats), syllables(), 22_050)
    np.testing.assert_allclose(standardised, ((mel_in("r9y9-0.2") - mean) / deviation).T, atol=1e-6)
    np.testing.assert_array_equal(mel_for(model_for(), np.zeros(600), 22_050), np.full((80, 3), FLOOR))


@pytest.mark.parametrize(
    ("model", "words"), [(model_for("r9y9-0.2"), "--stats"), (model_without_conditioner(), "cond_input")]
)
def test_models_whose_input_cannot_be_made(model, words):
    with pytest.raises(InputError, match=words):
        mel_for(model, syllables(), 22_050)


def test_names():
    own = replace(RECIPES["r9y9-0.1"], sample_rate=8000, fmax=4000)
    assert find_recipe("HiFi-GAN") is RECIPES["hifigan"]
    assert find_recipe("r9y9-0.1", own) is own
    with pytest.raises(InputError, match=r"no recipe 'wavenet'.*tacotron2"):
        find_recipe("wavenet")
