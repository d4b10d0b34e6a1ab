import struct

import numpy as np
import pytest

from tests.formats.writers import KALDI_KINDS, kaldi_matrix, write_ark
from vocoder.errors import InputError
from vocoder.files import reading
from vocoder.formats import kaldi

MATRIX = np.random.default_rng(0).uniform(-8, 0, (20, 6)).astype(np.float32)
ERRORS = {"FM": 0, "DM": 0, "text": 1e-7, "CM2": 8 / 65535, "CM3": 8 / 255, "CM": 8 / 128}  # a step of each


@pytest.fixture
def path(tmp_path):
    return tmp_path / "feats.ark"


def read(path, span=None):
    with reading(path) as (file, size):
        pairs = kaldi.read_archive(file, size)
        return {name: np.asarray(kaldi.cut(matrix, span) if span else matrix) for name, matrix in pairs}


@pytest.mark.parametrize("kind", KALDI_KINDS)
def test_each_kind_in_an_archive_and_alone(path, kind):
    write_ark(path, [("one", MATRIX), ("é.2", MATRIX[:3])], kind)
    found = read(path)
    assert list(found) == ["one", "é.2"]
    np.testing.assert_allclose(np.concatenate([*found.values()]), [*MATRIX, *MATRIX[:3]], 0, ERRORS[kind])
    path.write_bytes(kaldi_matrix(MATRIX, kind))
    np.testing.assert_array_equal(read(path)[None], found["one"])


def test_compressed_bytes_lie_between_their_columns_knots(path):
    knots = struct.pack("<8H", 0, 64, 320, 383, 1000, 1640, 2920, 3550)
    codes = bytes([0, 32, 128, 193, 255, 1, 64, 65, 192, 254])
    path.write_bytes(b"a \0BCM " + struct.pack("<ffii", -5, 65535, 5, 2) + knots + codes)
    wanted = np.array([[0, 32, 192, 321, 383], [1010, 1640, 1650, 2920, 3540]]).T - 5
    np.testing.assert_allclose(read(path)["a"], wanted, atol=1e-3)


def test_text_as_people_save_it(path):
    path.write_bytes(b"a  [\r\n  1 2\r\n  3 -4e-1 ]\r\n\r\nb\t[ 5 6 ]\r\nc [ ]")
    assert {name: matrix.tolist() for name, matrix in read(path).items()} == {
        "a": [[1, 2], [3, -0.4]],
        "b": [[5, 6]],
        "c": [],
    }


@pytest.mark.parametrize(
    ("span", "wanted"),
    [("2:4", MATRIX[2:5]), (":,1:2", MATRIX[:, 1:3]), ("0:0,5:5", MATRIX[:1, 5:]), ("18:22", MATRIX[18:])],
)
def test_ranges_include_both_ends(path, span, wanted):
    write_ark(path, [("a", MATRIX)])
    np.testing.assert_array_equal(read(path, span)["a"], wanted)


@pytest.mark.parametrize("span", ["4:2", "18:23", "20:21", "0:3,0:6", "-1:3", "3", "0:9:2"])
def test_bad_ranges(path, span):
    write_ark(path, [("a", MATRIX)])
    with pytest.raises(InputError, match="range"):
        read(path, span)


@pytest.mark.parametrize("kind", KALDI_KINDS)
def test_every_truncation_is_refused(path, kind):
    whole = b"a " + kaldi_matrix(MATRIX[:3, :2], kind).removesuffix(b"\n" if kind == "text" else b"")
    for size in range(len(whole)):
        path.write_bytes(whole[:size])
        with pytest.raises(InputError):
            read(path)


@pytest.mark.parametrize(
    ("contents", "words"),
    [
        (b"a PKL\x80\x04N.", "'a': byte 2 begins no Kaldi matrix"),
        (b"a \0BFV \4\1\0\0\0....", "no Kaldi matrix"),
        (b"a \0BFM " + struct.pack("<bibi", 4, -1, 4, -1), "negative"),
        (b"a [\n 1 2\n 3 ]\n", "number of columns"),
        (b"a [\n" + b"1 2\n" * 99 + b"]", "over 99 bytes"),
        (b"a" * 2000, "no id"),
        (b"\n", "no matrix"),
    ],
)
def test_what_is_no_matrix(path, monkeypatch, contents, words):
    monkeypatch.setattr(kaldi, "MAX_TEXT_BYTES", 99)
    path.write_bytes(contents)
    with pytest.raises(InputError, match=words):
        read(path)
