import json
from types import SimpleNamespace

import numpy as np
import pytest

from tests.mel.samples import some_stats
from vocoder.errors import InputError
from vocoder.mel.choice import choose_recipe
from vocoder.mel.stats import read_stats
from vocoder.model.recipes import RECIPES

RECIPE = RECIPES["espnet"]
MEAN, DEVIATION = STATS = some_stats()
SUMS = {"count": 10, "sum": 10.0 * MEAN, "sum_square": 10 * (np.float64(MEAN) ** 2 + DEVIATION**2)}


@pytest.mark.parametrize(
    "stats",
    [
        STATS,
        STATS.T,
        (MEAN[:, None], DEVIATION[:, None]),
        {"mean": MEAN, "std": DEVIATION},
        SimpleNamespace(mean_=MEAN, scale_=DEVIATION),
        SUMS,
    ],
)
def test_forms(stats):
    np.testing.assert_allclose(read_stats(stats, RECIPE), STATS, atol=1e-5)


def test_numpy_files_are_read_again_when_they_change(tmp_path):
    np.savez(tmp_path / "feats_stats.npz", **SUMS)
    np.testing.assert_allclose(read_stats(tmp_path / "feats_stats.npz", RECIPE), STATS, atol=1e-5)
    for stats in (STATS, np.float64(STATS) * 2):
        np.save(tmp_path / "stats.npy", stats)
        np.testing.assert_array_equal(read_stats(str(tmp_path / "stats.npy"), RECIPE), stats)


def test_a_pickled_scaler(shared):
    folder = shared / "checkpoints/r9y9_v02_mol"
    (mean, deviation), expected = read_stats(folder / "meanvar.joblib", RECIPE), np.load(folder / "expected.npz")
    np.testing.assert_allclose(expected["mel"] * deviation + mean, expected["mel_raw"], atol=1e-5)


def test_hdf5(tmp_path):
    with pytest.importorskip("h5py").File(tmp_path / "stats.h5", "w") as file:
        file["mean"], file["scale"] = STATS
    np.testing.assert_array_equal(read_stats(tmp_path / "stats.h5", RECIPE), STATS)


@pytest.mark.parametrize(
    ("stats", "words"),
    [
        (STATS[:, :40], "80 bins"),
        (STATS[::-1], "above 0"),
        (STATS * np.nan, "finite"),
        ({"mu": MEAN}, "found: mu"),
        ("absent.npy", r"absent\.npy.*No such file"),
    ],
)
def test_bad_statistics(stats, words):
    with pytest.raises(InputError, match=words):
        read_stats(stats, RECIPE)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_json(tmp_path, encoding):
    text = json.dumps({"speaker": "Zoé", "mean": MEAN.tolist(), "std": DEVIATION.tolist()}, ensure_ascii=False)
    (tmp_path / "stats.json").write_text(text, encoding)
    np.testing.assert_array_equal(read_stats(tmp_path / "stats.json", RECIPE), STATS)


def test_the_settings_in_coquis_statistics_are_used(tmp_path):
    config = {"sample_rate": 16_000, "mel_fmin": 50.0, "mel_fmax": None, "spec_gain": 1, "log_func": "np.log"}
    np.save(tmp_path / "stats.npy", {"mel_mean": MEAN, "mel_std": DEVIATION, "audio_config": config})
    recipe, _ = choose_recipe(None, "coqui", tmp_path / "stats.npy")
    assert (recipe.sample_rate, recipe.fmin, recipe.fmax, recipe.scale) == (16_000, 50, 8000, 1)


@pytest.mark.parametrize("recipe", ["coqui,fmax=7600", "espnet"])
def test_a_recipe_that_the_statistics_contradict_is_refused(recipe):
    stats = {"mean": MEAN, "std": DEVIATION, "fmax": 8000, "hop_length": 256}
    with pytest.raises(InputError, match="made with fmax=8000, and"):
        choose_recipe(None, recipe, stats)
    assert choose_recipe(None, "espnet,fmax=8000", stats)[0].fmax == 8000
