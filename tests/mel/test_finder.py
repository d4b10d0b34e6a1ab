"""A recipe is found from one clip, and judged on another."""

import subprocess
import sys

import numpy as np
import pytest

from tests.mel.makers import Script, babble
from tests.mel.samples import some_stats
from vocoder import InputError, VocoderWarning, identify_recipe
from vocoder.audio import read_audio
from vocoder.mel.analysis import analyse
from vocoder.model.recipes import RECIPES, find_recipe

RATE = 22_050
ANOTHER = 0.6 * babble(1)
PAIRS = {
    "narrow_bands": Script(fmin=50, fmax=7600, scale="symmetric"),
    "short_hop": Script(16_000, 400, 160, 400, fmin=80, fmax=7600, scale="log10"),
    "emphasised": Script(24_000, 2048, 240, 1200, fmin=40, fmax=12_000, emphasis=0.97, scale="unit"),
    "htk_power": Script(24_000, padding="hifigan", bins=100, fmax=12_000, filters="htk", power=2),
}


def ours(name, audio=None):
    return analyse(babble() if audio is None else audio, RATE, find_recipe(name))


def error_of(made, mel):
    assert made.shape == mel.shape
    return np.sqrt(np.square(made - mel).mean()) / mel.std()


def analysis_of(recipe):
    names = "sample_rate", "n_fft", "hop", "window_length", "padding", "bins", "fmin", "fmax", "filters", "power"
    return {name: getattr(recipe, name) for name in (*names, "emphasis")}


def checked(script):
    recipe, error = identify_recipe(babble(), RATE, mel := script(babble(), RATE))
    assert error == pytest.approx(error_of(ours(recipe.name), mel.T), abs=1e-5) and error < 0.03
    assert error_of(ours(recipe.name, ANOTHER), script(ANOTHER, RATE).T) < 0.03
    return recipe


@pytest.mark.parametrize("name", PAIRS)
def test_every_setting_is_found(name):
    assert analysis_of(checked(PAIRS[name])) == analysis_of(PAIRS[name])


@pytest.mark.parametrize("name", PAIRS)
def test_pairs_made_elsewhere(shared, name):
    (audio, rate), mel = read_audio(shared / "inputs/pairs/clip.flac"), np.load(shared / f"inputs/pairs/{name}.npy")
    recipe, error = identify_recipe(audio, rate, mel)
    assert error < 0.03 and analysis_of(recipe) == analysis_of(PAIRS[name])


@pytest.mark.parametrize("seed", range(8))
def test_random_recipes(seed):
    checked(Script.drawn(seed))


@pytest.mark.parametrize("name", ["hifigan", "styletts", "r9y9-0.1", "rayhane", "kan-bayashi"])
def test_a_named_recipe_is_called_by_its_name(name):
    assert identify_recipe(babble(), RATE, ours(name)).recipe == RECIPES[name]


def test_a_standardised_mel_needs_its_statistics():
    mean, deviation = stats = some_stats()
    mel = (ours("parallel-wavegan") - mean) / deviation
    assert identify_recipe(babble(), RATE, mel, stats=stats).recipe == RECIPES["parallel-wavegan"]
    with pytest.raises(InputError, match=r"as in a standardised one.*--stats"):
        identify_recipe(babble(), RATE, mel)


def test_a_level_that_is_no_round_number_is_warned_of():
    with pytest.warns(VocoderWarning, match="suits this clip alone"):
        recipe, error = identify_recipe(babble(), RATE, ours("tacotron2", 1.7377 * babble()))
    assert recipe.offset == pytest.approx(np.log(1.7377), abs=1e-4) and error < 0.03


def test_a_mel_that_is_stretched_to_its_own_range_is_warned_of():
    mel = ours("tacotron2")
    with pytest.warns(VocoderWarning, match="suits this clip alone"):
        identify_recipe(babble(), RATE, (mel - mel.min()) / np.ptp(mel))


def test_a_quiet_clip_that_rests_on_the_floor_still_gives_the_ceiling():
    wanted = find_recipe(f"tacotron2,scale={20 / np.log(10) / 120},offset={104 / 120},low=0,high=1")
    recipe, _ = identify_recipe(babble() / 50, RATE, ours(wanted, babble() / 50))
    np.testing.assert_allclose(ours(recipe, 9 * ANOTHER), ours(wanted, 9 * ANOTHER), atol=1e-5)


def test_one_value_on_a_round_floor_shows_it():
    two_least = np.sort(ours("tacotron2,floor=1e-30"), None)[:2]
    audio = babble() * 1e-6 / np.exp(two_least.mean())
    assert identify_recipe(audio, RATE, ours("tacotron2,floor=1e-6", audio)).recipe.floor == 1e-6


def test_another_resamplers_copy():
    script = Script(16_000, 800, 200, 800)
    mel = script(pytest.importorskip("scipy.signal").resample_poly(babble(), 320, 441), 16_000)
    with pytest.warns(VocoderWarning, match="highest bands differ"):
        assert identify_recipe(babble(), RATE, mel).recipe == RECIPES["nv-wavenet"]


def test_a_mel_that_no_recipe_makes_is_refused():
    mel = ours("tacotron2")
    with pytest.raises(InputError, match=r"is of this audio, but no recipe fits it.*off by \d+\.\d%"):
        identify_recipe(babble(), RATE, mel + 0.1 * mel.std() * np.random.default_rng(0).standard_normal(mel.shape))


@pytest.mark.parametrize(
    ("audio", "rate", "mel", "words"),
    [
        (ANOTHER, RATE, ours("tacotron2"), "not seem to be of this audio"),
        (np.tile(babble(), 9), RATE, ours("tacotron2")[:60], "not seem to be of this audio"),
        (babble()[:5000], RATE, ours("tacotron2"), "must last 0.5 to 120 s"),
        (0 * babble(), RATE, ours("tacotron2"), "silent"),
        (babble(), 0, ours("tacotron2"), "sample rate"),
        (babble(), RATE, np.stack([ours("tacotron2")] * 2), "give one mel"),
        (babble(), RATE, ours("tacotron2")[:, :8], "16 to 320 bins"),
        (babble(), RATE, ours("tacotron2") * np.nan, "NaN"),
        (babble(), RATE, np.zeros((80, 130)), "all the same"),
        (babble(), RATE, np.sign(ours("tacotron2") + 6), "its least or its greatest"),
    ],
)
def test_bad_pairs(audio, rate, mel, words):
    with pytest.raises(InputError, match=words):
        identify_recipe(audio, rate, mel)


def test_the_finder_is_loaded_only_when_it_is_asked_for():
    code = "import sys, vocoder; print('vocoder.finder' in sys.modules, hasattr(vocoder, 'absent'))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["False", "False"]
