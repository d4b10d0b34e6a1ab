import contextlib
import struct
import types

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.convert.originals import r9y9, write_hdf5
from tests.convert.test_damage import damage
from vocoder import VocoderError
from vocoder.mel.stats import load_stats

FRAMES = np.random.default_rng(0).normal(-2, 0.5, (50, 6))
WANTED = np.stack([FRAMES.mean(0), FRAMES.std(0)])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "stats"


def dump_scaler(path, compress=0, **changes):
    """With the attributes of a fitted StandardScaler."""
    names = np.array(list("abcdef"), object)
    fitted = {"with_mean": True, "feature_names_in_": names, "mean_": WANTED[0], "scale_": WANTED[1]}
    pytest.importorskip("joblib").dump(types.SimpleNamespace(**fitted | changes), path, compress=compress)


@pytest.mark.parametrize("compress", [0, "zlib", "gzip", "bz2", "xz", "lzma"])
def test_a_scaler_from_joblib(path, compress):
    dump_scaler(path, compress)
    np.testing.assert_allclose(load_stats(path), WANTED, rtol=1e-6)


def test_a_scaler_that_does_half_the_job(path):
    dump_scaler(path, with_mean=False)
    np.testing.assert_allclose(load_stats(path), [np.zeros(6), WANTED[1]], rtol=1e-6)
    dump_scaler(path, scale_=None)
    np.testing.assert_allclose(load_stats(path), [WANTED[0], np.ones(6)], rtol=1e-6)


def test_a_cut_or_corrupted_scaler(path):
    dump_scaler(path)
    whole = path.read_bytes()

    @given(st.randoms(use_true_random=True))
    def check(random):
        path.write_bytes(damage(whole, random))
        with contextlib.suppress(VocoderError):
            assert load_stats(path).shape[0] == 2

    check()


def test_hdf5_prefers_the_mels_statistics(path):
    write_hdf5(path, {"melspc/mean": WANTED[0], "melspc/scale": WANTED[1], "world/mean": [0], "world/scale": [1]})
    np.testing.assert_allclose(load_stats(path), WANTED, rtol=1e-6)


def test_coquis_pickled_dict(path):
    stats = {"mel_mean": WANTED[0], "mel_std": WANTED[1], "linear_mean": np.ones(9), "audio_config": {"spec_gain": 1}}
    with open(path, "wb") as file:
        np.save(file, stats, allow_pickle=True)
    np.testing.assert_allclose(load_stats(path), WANTED, rtol=1e-6)


def test_convert_takes_an_npz_as_synth_does(tmp_path):
    case = r9y9(tmp_path, 2, layers=2)
    mean, deviation = wanted = case.convert().stats + 1
    np.savez(tmp_path / "other.npz", mean=mean, std=deviation)
    np.testing.assert_array_equal(case.convert(stats=tmp_path / "other.npz").stats, wanted)


def test_kaldi_cmvn(path):
    sums = np.array([[*FRAMES.sum(0), 50], [*np.square(FRAMES).sum(0), 0]])
    path.write_bytes(b"\0BDM " + struct.pack("<bibi", 4, 2, 4, 7) + sums.tobytes())
    np.testing.assert_allclose(load_stats(path), WANTED, rtol=1e-6)
    path.write_bytes(b"\0BDM " + struct.pack("<bibi", 4, 2, 4, 1 << 30) + sums.tobytes())
    with pytest.raises(VocoderError, match="cut short"):
        load_stats(path)


def test_npy_that_claims_more_than_it_holds(path):
    with open(path, "wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (2, 1 << 36)})
    with pytest.raises(VocoderError, match="cut short"):
        load_stats(path)


def test_a_deviation_of_zero_is_refused(tmp_path):
    np.save(tmp_path / "stats.npy", [[1, 2], [1, 0]])
    with pytest.raises(VocoderError, match="deviation above 0"):
        load_stats(tmp_path / "stats.npy")
