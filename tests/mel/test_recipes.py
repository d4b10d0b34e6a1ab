"""The ways of stating a recipe, and the names against mels that are made without our analysis."""

import json
from dataclasses import asdict, fields, replace
from pathlib import Path

import numpy as np
import pytest
import soxr

from tests.backend.recipes import matching_model, noise_and_mel, small
from tests.mel.makers import Script, babble
from tests.mel.samples import mel_in, model_for, some_stats, syllables
from vocoder import InputError, Recipe, VocoderWarning
from vocoder.backend.matching import Matcher, MatchingState
from vocoder.intake.mels import MelStream, read_mel
from vocoder.mel.analysis import analyse
from vocoder.mel.bands import peak_gain
from vocoder.model.recipes import RECIPES, find_recipe, spell_changes

AT_16K = "parallel-wavegan,sample_rate=16000,n_fft=400,window_length=400,hop=160"


def test_a_name_takes_changes_and_then_spells_them():
    recipe = find_recipe("Coqui, fmin=50, fmax=7600, low=none, peak_first=True, hop=256")
    spelt = "coqui,fmin=50,fmax=7600,peak_first=true,low=none"
    assert recipe == replace(RECIPES["coqui"], name=spelt, fmin=50, fmax=7600, low=None, peak_first=True)
    assert find_recipe(spelt) == recipe


@pytest.mark.parametrize("name", RECIPES)
def test_any_recipe_can_be_stated_as_changes_or_as_a_file(tmp_path, name):
    changed = find_recipe(",".join(["coqui", *spell_changes(RECIPES["coqui"], RECIPES[name])]))
    assert replace(changed, name=name) == RECIPES[name]
    (path := tmp_path / "mine.json").write_text(json.dumps(asdict(RECIPES[name])))
    assert find_recipe(path) == find_recipe(str(path)) == RECIPES[name]


def test_a_file_has_tacotron2s_defaults_takes_changes_and_is_read_again(tmp_path):
    (path := tmp_path / "mine.json").write_text('{"fmin": 50}')
    assert find_recipe(f"{path},fmax=7600") == Recipe(name="custom,fmax=7600", fmin=50, fmax=7600)
    path.write_text('{"fmin": 125}')
    assert find_recipe(path) == Recipe(fmin=125)


def test_a_file_that_is_called_after_a_recipe_changes_that_one(tmp_path):
    (path := tmp_path / "mine.json").write_text('{"name": "coqui", "fmin": 50}')
    assert find_recipe(path) == find_recipe("coqui,fmin=50")


def test_no_fmax_is_half_the_rate(tmp_path):
    (path := tmp_path / "mine.json").write_text('{"fmax": null, "sample_rate": 24000}')
    assert (find_recipe(path).fmax, find_recipe("hifigan,fmax=none").fmax) == (12_000, 11_025)


@pytest.mark.parametrize(
    ("recipe", "words"),
    [
        ("coqui,fmin", "field=value"),
        ("coqui,f_min=50", "no field 'f_min'.*fmin"),
        ("coqui,fmin=50,fmin=60", "fmin twice"),
        ("coqui,hop=1.5", "hop"),
        ("coqui,fmin=nan", "fmin"),
        ("coqui,n_fft=512", "window_length"),
        ("coqui,window=square", "hann, hamming"),
        ("absent.json", "absent.json.*No such file"),
        ({"fmin": 50}, "a name, a Recipe or the path"),
    ],
)
def test_what_states_no_recipe(recipe, words):
    with pytest.raises(InputError, match=words):
        find_recipe(recipe)


def test_every_field_and_name_is_documented():
    page = (Path(__file__).parents[2] / "docs/recipes.md").read_text()
    names = [field.name for field in fields(Recipe)]
    assert not [name for name in names if f"`{name}`" not in Recipe.__doc__]
    assert not [name for name in (*names, *RECIPES) if f"`{name}`" not in page]


def styletts(audio, rate):
    """Its filters believe that the 24 kHz audio is at 16 kHz."""
    script = Script(16_000, 2048, 300, 1200, filters="htk", power=2, scale="ln-added-scaled")
    return script(soxr.resample(audio, rate, 24_000), 16_000)


def asymmetric(audio, rate):
    sizes = {"padding": "centre-zeros", "fmin": 55, "fmax": 7600}
    return 4 * Script(22_050, 2048, 275, 1100, **sizes, power=2, emphasis=0.97, peak=0.999, scale="unit")(audio, rate)


MAKERS = {
    "cosyvoice2": Script(24_000, 1920, 480, 1920, padding="hifigan", epsilon=1e-9),
    "bigvgan-44k": Script(44_100, 2048, 512, 2048, padding="hifigan", epsilon=1e-9, bins=128, fmax=22_050),
    "rtvc": Script(
        16_000, 800, 200, 800, fmin=55, fmax=7600, emphasis=0.97, peak=0.9, peak_first=True,
        scale="symmetric",
    ),
    "styletts": styletts,
    "rayhane-asymmetric": asymmetric,
    "autovc": Script(16_000, fmin=90, fmax=7600, scale="unit-16"),
    "coqui": Script(fmax=11_025, scale="symmetric"),
    "espnet-24k": Script(24_000, 2048, 300, 1200, fmin=80, fmax=7600, scale="log10"),
    "nv-wavenet": Script(16_000, 800, 200, 800),
    "torchaudio-wavernn": Script(22_050, 2048, 275, 1100, fmin=40, fmax=11_025),
}  # fmt: skip


@pytest.mark.parametrize("name", MAKERS)
def test_a_name_is_what_librosa_makes_with_that_projects_settings(name):
    mel = MAKERS[name](babble(), 22_050)
    np.testing.assert_allclose(analyse(babble(), 22_050, RECIPES[name]), mel.T, atol=2e-3, rtol=0)
    assert len(read_mel(model_for(), mel, recipe=name)) == pytest.approx(len(mel_in()), abs=2)


def test_kan_bayashis_recipe_has_its_high_pass():
    signal = pytest.importorskip("scipy.signal")
    filtered = signal.lfilter(signal.firwin(255, 70 / 11_025, pass_zero=False), 1, babble())
    wanted = Script(fmax=11_025, scale="log10")(filtered, 22_050)
    np.testing.assert_allclose(analyse(babble(), 22_050, RECIPES["kan-bayashi"]), wanted.T, atol=1e-3, rtol=0)


def test_a_standardised_mel_in_a_changed_recipe_keeps_its_duration_and_level():
    mean, deviation = stats = some_stats()
    mel = Script(16_000, 400, 160, 400, fmin=80, fmax=7600, scale="log10")(syllables(1.2), 22_050).T
    found = read_mel(model_for(), (mel - mean) / deviation, recipe=AT_16K, stats=stats)
    wanted = analyse(syllables(1.2), 22_050, RECIPES["tacotron2"])
    assert len(found) == len(wanted) and np.abs(found - wanted).mean() < 0.5


@pytest.mark.parametrize("gain", [1, 20])
def test_with_statistics_coqui_maps_to_no_range(gain):
    logs = gain * Script(fmax=11_025, scale="log10")(syllables(), 22_050).T
    stats = logs.mean(0), logs.std(0)
    found = read_mel(model_for("tacotron2-2018"), (logs - stats[0]) / stats[1], recipe="coqui", stats=stats)
    np.testing.assert_allclose(found, mel_in("tacotron2-2018"), atol=2e-3)


@pytest.mark.parametrize("standardised", [False, True])
def test_a_models_own_standardised_recipe_takes_plain_mels_too(standardised):
    plain = mel_in("r9y9-0.2")
    mean, deviation = stats = np.stack([plain.mean(0), plain.std(0)])
    model, wanted = replace(model_for("r9y9-0.2"), stats=stats), (plain - mean) / deviation
    mel, stream = wanted if standardised else plain, MelStream(model, recipe="r9y9-0.2")
    whole = read_mel(model, mel, recipe="r9y9-0.2")
    np.testing.assert_allclose(whole, wanted, atol=1e-5)
    np.testing.assert_array_equal(np.concatenate([*map(stream.push, np.array_split(mel, 20)), stream.finish()]), whole)


def test_a_plain_mel_is_warned_of_where_the_model_cannot_standardise_it():
    with pytest.warns(VocoderWarning, match="does not look standardised.*--stats"):
        read_mel(model_for("r9y9-0.2"), mel_in("r9y9-0.2"), recipe="r9y9-0.2")


@pytest.mark.parametrize("mel", [mel_in("autovc"), mel_in("vocos"), mel_in()[:, :64]])
def test_a_suspect_mel_is_pointed_to_the_finder(mel):
    with pytest.raises(InputError, match="vocoder recipe AUDIO MEL"):
        read_mel(model_for(), mel)


def test_mel_matching_keeps_the_level_that_training_gives_a_peaked_recipe():
    model = matching_model(recipe := small(emphasis=0.9, peak=0.999))
    audio, _ = noise_and_mel(model, 60)
    audio *= recipe.peak / peak_gain(recipe) / np.abs(audio - 0.9 * np.append(0, audio[:-1])).max()
    matched = MatchingState(Matcher(model)).push(audio, analyse(audio, recipe.sample_rate, recipe), 0, last=True)
    assert peak_gain(recipe) > 1.5 and matched.std() == pytest.approx(audio.std(), rel=0.05)
