from types import SimpleNamespace

import numpy as np
import pytest

from tests.mel.samples import some_stats
from vocoder.errors import InputError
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
