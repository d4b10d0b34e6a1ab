import json
import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import soundfile

from tests.cli.running import ON_CPU, files, samples, save
from tests.convert import originals
from tests.mel.makers import babble
from tests.mel.samples import some_stats
from vocoder.mel.analysis import analyse
from vocoder.model.recipes import RECIPES, find_recipe

MINE = "coqui,fmin=50,fmax=7600"


@pytest.fixture(autouse=True)
def pair(vocoder):
    soundfile.write("clip.wav", babble(), 22_050, "FLOAT")
    save("mine.npy", analyse(babble(), 22_050, find_recipe(MINE)).T)


def test_it_prints_an_argument_and_saves_the_same_recipe(vocoder):
    status, out, errors = vocoder("recipe", "clip.wav", "mine.npy", "-o", "new/mine.json")
    assert (status, errors) == (0, [])
    assert out.splitlines() == [f"--recipe {MINE}", "The error that remains is 0.000% of the mel's deviation."]
    assert replace(find_recipe("new/mine.json"), name=MINE) == find_recipe(MINE)
    for recipe, name in ((MINE, "printed.wav"), ("new/mine.json", "saved.wav")):
        assert vocoder("synth", "mine.npy", "--recipe", recipe, "-o", name, *ON_CPU).errors == []
    np.testing.assert_array_equal(samples("printed.wav"), samples("saved.wav"))
    assert vocoder("recipe", "clip.wav", "mine.npy", "-o", "new/mine.json").status == 0


def test_the_printed_options_make_a_standardised_mel_again(vocoder):
    mean, deviation = stats = some_stats()
    save("my stats.npy", stats)
    save("mine.npy", (analyse(babble(), 22_050, find_recipe("espnet,fmin=40")) - mean) / deviation)
    options = shlex.split(vocoder("recipe", "clip.wav", "mine.npy", "--stats", "my stats.npy").out.splitlines()[0])
    assert vocoder("mel", "clip.wav", *options).errors == []
    np.testing.assert_allclose(np.load("clip.npy").T, np.load("mine.npy"), atol=1e-4)


def test_a_mel_of_other_audio_writes_nothing(vocoder):
    soundfile.write("clip.wav", babble(1), 22_050)
    before = files()
    status, out, (error,) = vocoder("recipe", "clip.wav", "mine.npy", "-o", "new/mine.json")
    assert (status, out, files()) == (2, "", before) and not Path("new").exists()
    assert "not seem to be of this audio" in error


@pytest.mark.parametrize("text", ["{}", '{"name": "my project"}', '{"sample_rate": 16000}', '{"layers": 24}', "notes"])
def test_a_file_that_it_did_not_write_is_kept(vocoder, text):
    Path("config.json").write_text(text)
    status, _, (error,) = vocoder("recipe", "clip.wav", "mine.npy", "-o", "config.json")
    assert status == 2 and "--overwrite" in error and Path("config.json").read_text() == text


def test_overwrite_replaces_a_json_file_and_never_an_input(vocoder):
    Path("config.json").write_text("{}")
    assert vocoder("recipe", "clip.wav", "mine.npy", "-o", "config.json", "--overwrite").status == 0
    assert json.loads(Path("config.json").read_text())["fmin"] == 50
    assert "must end in .json" in vocoder("recipe", "clip.wav", "mine.npy", "-o", "mine.npy", "--overwrite").errors[0]


def test_a_converted_model_standardises_a_plain_mel_in_its_own_recipe(vocoder, tmp_path):
    case = originals.r9y9(tmp_path, 2)
    case.convert().save("v02.safetensors")
    mean, deviation = np.load(case.options["stats"])
    standardised = np.random.default_rng(0).standard_normal((20, len(mean)))
    save("standardised.npy", standardised)
    save("plain.npy", standardised * deviation + mean)
    model = "--model", "v02.safetensors", "--device", "cpu"
    assert vocoder("synth", "standardised.npy", "-o", "wanted.wav", *model).errors == []
    assert vocoder("synth", "plain.npy", "standardised.npy", "--recipe", "r9y9-0.2", *model).errors == []
    for name in ("plain.wav", "standardised.wav"):
        np.testing.assert_allclose(samples(name), samples("wanted.wav"), atol=1)


def test_the_cmu_arctic_preset_adds_to_the_bands_before_the_logarithm(vocoder, tmp_path):
    case = originals.r9y9(tmp_path, 1, layers=24, stacks=4, scales=(4, 4, 4, 4), frames=2)
    Path("hparams.json").write_text(json.dumps({"num_mels": originals.BINS}))
    assert vocoder("convert", case.path, "--preset", "r9y9-cmu-arctic", "-o", "arctic.safetensors").status == 0
    assert vocoder("mel", "clip.wav", "--model", "arctic.safetensors").errors == []
    plain = replace(RECIPES["r9y9-0.1-16k"], bins=originals.BINS, logarithm=False, scale=1, offset=0, high=None)
    decibels = 20 * np.log10(np.maximum(1e-5, analyse(babble(), 22_050, plain) + 0.01))
    np.testing.assert_allclose(np.load("clip.npy").T, ((decibels - 20 + 100) / 100).clip(0, 1), atol=1e-5)
