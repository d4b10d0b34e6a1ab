import collections
import contextlib
import gzip
import os
import pickle
import struct
import tracemalloc
import zipfile

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from vocoder import VocoderError
from vocoder.files import reading
from vocoder.formats.pickles import load_torch, read_pickle
from vocoder.formats.unpickler import Instance

both_formats = pytest.mark.parametrize("zipped", [False, True])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "saved.pt"


def load_pickle(path):
    with reading(path) as (file, size):
        return read_pickle(file, size)


def rewrite(path, change, compression=zipfile.ZIP_STORED):
    """Passes each entry of a zip through `change(name, data)`."""
    with zipfile.ZipFile(path) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, data in entries.items():
            archive.writestr(name, change(name.partition("/")[2], data))


@contextlib.contextmanager
def refused_cheaply(message, memory=4 << 20):
    tracemalloc.start()
    try:
        with pytest.raises(VocoderError, match=message):
            yield
        assert tracemalloc.get_traced_memory()[1] < memory
    finally:
        tracemalloc.stop()


@both_formats
@pytest.mark.parametrize(
    "dtype", [torch.float32, torch.float16, torch.bfloat16, torch.float64, torch.int64, torch.bool]
)
def test_tensors_keep_their_values_whatever_their_strides(path, zipped, dtype):
    base = (torch.arange(60.0) / 7).reshape(3, 4, 5).to(dtype)
    views = [base, base.permute(2, 0, 1)[1:, :, ::2], base[1, 2, 3], base[:0], base[0, 0].expand(4, 5)]
    if dtype.is_floating_point:
        views += [torch.nn.Parameter(base), base.clone().requires_grad_()]
        views[-1].note = "an attribute changes how a tensor is pickled"
    torch.save(views, path, _use_new_zipfile_serialization=zipped)
    for found, view in zip(load_torch(path), views, strict=True):
        wanted = view.detach().float() if dtype == torch.bfloat16 else view.detach()
        np.testing.assert_array_equal(found, wanted.numpy(), strict=True)


@both_formats
@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_plain_values_and_numpy_arrays(path, zipped, protocol):
    array = np.arange(6, dtype=">f4").reshape(2, 3)
    plain = {"text": "é", 3: (1, 2.5, None, True, 1 << 70, b"\xff"), "ordered": collections.OrderedDict(a=[[]])}
    saved = plain | {"arrays": [array, array.T, array], "scalar": np.float64(0.25)}
    torch.save(saved, path, _use_new_zipfile_serialization=zipped, pickle_protocol=protocol)
    found = load_torch(path)
    assert [item.tolist() for item in found.pop("arrays")] == [array.tolist(), array.T.tolist(), array.tolist()]
    assert found == plain | {"scalar": 0.25}


def test_a_file_from_a_gpu_on_a_big_endian_machine_and_then_compressed(path):
    def change(name, data):
        if name == "data/0":
            return np.frombuffer(data, "<f4").astype(">f4").tobytes()
        return b"big" if name == "byteorder" else data.replace(b"X\x03\0\0\0cpu", b"X\x06\0\0\0cuda:3")

    torch.save(torch.arange(4.0), path)
    rewrite(path, change, zipfile.ZIP_DEFLATED)
    assert load_torch(path).tolist() == [0, 1, 2, 3]


def test_a_file_saved_without_checksums_is_read_and_one_with_them_is_checked(path):
    torch.save(torch.arange(4.0), path)
    path.write_bytes(path.read_bytes().replace(np.float32(3).tobytes(), np.float32(4).tobytes()))
    with pytest.raises(VocoderError, match="CRC"):
        load_torch(path)
    with torch.utils.serialization.config.patch({"save.compute_crc32": False}):
        torch.save(torch.arange(4.0), path)
    assert {entry.CRC for entry in zipfile.ZipFile(path).infolist()} == {0}
    assert load_torch(path).tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("writer", ["legacy", "zip", "pickle"])
def test_no_code_runs(path, tmp_path, writer):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    if writer == "pickle":
        path.write_bytes(pickle.dumps(MakesAFolder()))
    else:
        torch.save(MakesAFolder(), path, _use_new_zipfile_serialization=writer == "zip")
    found = (load_pickle if writer == "pickle" else load_torch)(path)
    assert isinstance(found, Instance)
    assert found.name.endswith(".mkdir")
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"", "it is empty"),
        (b"<!DOCTYPE html>", "not written by torch.save"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"PK\x03\x04 and no more", "cut short or damaged"),
    ],
)
def test_files_that_are_something_else(path, contents, message):
    path.write_bytes(contents)
    with pytest.raises(VocoderError, match=message):
        load_torch(path)


@both_formats
def test_every_truncation_is_refused(path, zipped):
    torch.save({"a": torch.ones(3), "b": torch.ones(2)}, path, _use_new_zipfile_serialization=zipped)
    for size in reversed(range(path.stat().st_size)):
        os.truncate(path, size)
        with pytest.raises(VocoderError):
            load_torch(path)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b"K\x07t", b"J\xff\xff\xff\x7ft", "swollen"),  # the storage's size
        (b"K\x07t", b"K\x09t", "cut short"),
        (b"K\x07\x85", b"J\xff\xff\xff\x7f\x85", "swollen"),  # the tensor's
        (b"K\x01\x85", b"K\x02\x85", "needs 13 values of a storage that has 7"),  # its stride
        (b"K\x01\x85", b"J\xff\xff\xff\xff\x85", "not valid"),
    ],
)
def test_sizes_that_claim_more_than_the_file_holds(path, old, new, message):
    torch.save(torch.ones(7), path)
    rewrite(path, lambda name, data: data.replace(old, new) if name == "data.pkl" else data)
    with refused_cheaply(message):
        load_torch(path)


def test_a_zip_that_swells(path):
    torch.save(torch.zeros(6 << 20), path)
    rewrite(path, lambda name, data: data, zipfile.ZIP_DEFLATED)
    with refused_cheaply("swollen"):
        load_torch(path)


def test_a_joblib_file_that_swells(path):
    with gzip.open(path, "wb", compresslevel=1) as file:
        file.writelines([bytes(1 << 20)] * 64)
    with refused_cheaply("swell", memory=40 << 20):
        load_pickle(path)


@pytest.mark.parametrize("opcode", [pickle.BINBYTES8, pickle.BYTEARRAY8, pickle.BINUNICODE8])
def test_a_length_that_claims_more_than_the_file_holds(path, opcode):
    path.write_bytes(opcode + struct.pack("<Q", 1 << 33) + b"abc.")
    with refused_cheaply("cut short"):
        load_pickle(path)


@pytest.mark.parametrize("nesting", [pickle.TUPLE1 * 100_000, (pickle.DUP + pickle.TUPLE2) * 100], ids=["deep", "wide"])
def test_keys_that_could_not_be_hashed_in_time(path, nesting):
    path.write_bytes(pickle.EMPTY_DICT + pickle.NONE + nesting + pickle.NEWTRUE + pickle.SETITEM + pickle.STOP)
    assert list(load_pickle(path).values()) == [True]


def test_any_run_of_operations(path):
    pieces = [bytes([code]) for code in b"N(tl])}daesu02\x85\x86\x87Rb\x81\x92\x93\x94\x8f\x90\x91Q1"]
    pieces += [b"K\x01", b"h\x00", b"r\xff\xff\xff\x7f", b"U\x01a", b"ccollections\nOrderedDict\n", b"cnumpy\ndtype\n"]

    @settings(max_examples=200)
    @given(st.lists(st.sampled_from(pieces), max_size=12))
    def check(operations):
        path.write_bytes(b"NNN(NN" + b"".join(operations) + pickle.STOP)
        with contextlib.suppress(VocoderError):
            found = load_pickle(path)
            assert found is None or isinstance(found, int | str | tuple | list | dict | Instance)

    check()
