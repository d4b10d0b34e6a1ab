import contextlib
import os
import subprocess
from unittest import mock

import h5py
import numpy as np
import pytest

from tests.formats.writers import write_h5
from vocoder.errors import InputError
from vocoder.formats import hdf5

MATRIX = np.arange(6, dtype=">f4").reshape(2, 3)


@pytest.fixture
def read():
    with contextlib.closing(hdf5.Hdf5()) as reader:
        yield lambda path: {k: np.asarray(v) for k, v in reader.datasets(str(path), os.path.getsize(path)).items()}


def test_one_process_reads_many_files(tmp_path, read):
    with mock.patch("subprocess.Popen", wraps=subprocess.Popen) as start:
        for number in range(3):
            write_h5(tmp_path / f"{number}.h5", {"group/a": MATRIX + number, "text": [b"a"]}, compression="gzip")
            assert read(tmp_path / f"{number}.h5")["group/a"].tolist() == (MATRIX + number).tolist()
    assert start.call_count == 1


def test_a_link_to_another_file_is_not_followed(tmp_path, read):
    write_h5(tmp_path / "other.h5", {"a": MATRIX})
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["linked"], file["own"] = h5py.ExternalLink(tmp_path / "other.h5", "a"), MATRIX
    assert list(read(tmp_path / "a.h5")) == ["own"]


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        ({"shape": (1 << 36,), "chunks": (16,)}, "over the limit"),
        ({"shape": (4,), "maxshape": (None,), "chunks": (1 << 28,), "compression": "gzip"}, "over the limit"),
        ({"shape": (1 << 24,), "chunks": (16,)}, "swollen"),
        ({"shape": (4,), "external": [("other.bin", 0, 16)]}, "kept in another file"),
    ],
)
def test_a_dataset_that_claims_more_than_the_file_holds(tmp_path, read, layout, message):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("feats", dtype="f4", **layout)
    with pytest.raises(InputError, match=message):
        read(tmp_path / "a.h5")


def test_a_reading_that_never_ends_is_stopped_and_the_next_file_is_read(tmp_path, read, monkeypatch):
    os.mkfifo(tmp_path / "endless.h5")  # nothing ever writes to it
    write_h5(tmp_path / "a.h5", {"a": MATRIX})
    with monkeypatch.context() as patch, pytest.raises(InputError, match="did not end"):
        patch.setattr(hdf5, "SECONDS", 0.1)
        read(tmp_path / "endless.h5")
    assert list(read(tmp_path / "a.h5")) == ["a"]
