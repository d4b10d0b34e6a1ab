import collections
import contextlib
import io
import json
import os
import pickle
import struct
import tracemalloc
import warnings
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.formats.writers import KALDI_KINDS, kaldi_matrix, write_h5
from tests.mel.samples import mel_in, model_for, model_without_conditioner, syllables
from vocoder.audio import write_audio
from vocoder.corpus import mel_files
from vocoder.corpus.inputs import Input
from vocoder.corpus.mel_files import MelFiles, Reading, load_mel
from vocoder.errors import InputError, VocoderError
from vocoder.formats.npy import write_mel
from vocoder.intake.mels import read_mel

pytestmark = pytest.mark.filterwarnings("error")

MEL = mel_in(frames=3)


Output = collections.namedtuple("Output", "mel text")


class OnXla:
    """Pickles as a tensor on such a device does."""

    def __init__(self, tensor):
        self.tensor = tensor.detach()

    def __reduce__(self):
        rebuild = pytest.importorskip("torch")._utils._rebuild_device_tensor_from_cpu_tensor
        return rebuild, (self.tensor, self.tensor.dtype, "xla:0", False)


def torch_save(file, contents, **options):
    torch = pytest.importorskip("torch")
    torch.save(contents(torch.tensor(MEL, requires_grad=True)), file, **options)


SAVERS = {
    "npy": lambda file: np.save(file, MEL),
    "npy, big-endian float64 in Fortran order": lambda file: np.save(file, np.asfortranarray(MEL.T, ">f8")),
    "npy 2.0": lambda file: np.lib.format.write_array(file, MEL, version=(2, 0)),
    "npz": lambda file: np.savez(file, MEL),
    "npz, compressed, with company": lambda file: np.savez_compressed(
        file, linear=np.zeros((3, 9)), mel=MEL, text="hello", extras=np.array({"speaker": 1})
    ),
    "pt": lambda file: torch_save(file, lambda mel: mel.T[None]),
    "pt, older format": lambda file: torch_save(file, lambda mel: mel, _use_new_zipfile_serialization=False),
    "pt, dict": lambda file: torch_save(file, lambda mel: {"alignment": mel[:, :9], "log_mel": mel, "rate": 22_050}),
    "pt, tuple": lambda file: torch_save(file, lambda mel: (mel, "hello")),
    "npy, a pickled dict": lambda file: np.save(file, {"mel": MEL, "text": "hello"}),
    "pkl": lambda file: pickle.dump([("axb", MEL)], file),
    "pkl, a named tuple": lambda file: pickle.dump(Output(MEL, "hello"), file),
    "pkl, a named tuple in protocol 0": lambda file: file.write(b"\x80\2" + pickle.dumps(Output(MEL, "hello"), 0)),
    "pkl, protocol 5": lambda file: pickle.dump(np.stack([MEL.T] * 2, 1).transpose(1, 2, 0)[:1], file, 5),
    "pt, from XLA": lambda file: torch_save(file, OnXla),
    "h5": lambda file: write_h5(file, {"feats": MEL, "wave": np.zeros(9)}),
    "ark": lambda file: file.write(b"one " + kaldi_matrix(MEL)),
}
LOSSY = {
    f"ark, {kind}": lambda file, kind=kind: file.write(b"one " + kaldi_matrix(MEL, kind)) for kind in KALDI_KINDS[1:]
}


def saved(kind):
    (SAVERS | LOSSY)[kind](file := io.BytesIO())
    return file.getvalue()


def read_named(path, model=None, **options):
    model, source = model or model_for(), Input(str(path), "")
    with contextlib.closing(MelFiles(model, Reading(**options))) as files:
        mels = list(files.read(source))
        assert [mel.values.shape for mel in files.read(source, wanted=())] == [mel.values.shape for mel in mels]
    return {(mel.name or "") + mel.suffix: read_mel(model, files.frames(mel)) for mel in mels}


def read_file(path, model=None, **options):
    return list(read_named(path, model, **options).values())


@pytest.mark.parametrize("kind", SAVERS)
def test_every_kind_of_file_under_any_name(tmp_path, kind):
    (tmp_path / "mel").write_bytes(saved(kind))
    np.testing.assert_array_equal(read_file(tmp_path / "mel"), [MEL])


def test_what_is_saved_is_an_ordinary_npy(tmp_path):
    write_mel(tmp_path / "mel.npy", MEL.T)
    np.testing.assert_array_equal(np.load(tmp_path / "mel.npy"), MEL.T)


def test_a_padded_batch_with_its_lengths(tmp_path):
    np.savez(tmp_path / "batch.npz", mels=np.stack([MEL.T, MEL.T]), lengths=[3, 1])
    assert [len(frames) for frames in read_file(tmp_path / "batch.npz")] == [3, 1]
    with pytest.raises(InputError, match="several mels"):
        load_mel(tmp_path / "batch.npz", model_for())


OTHER, BATCH = MEL[:2], np.stack([MEL, MEL])


@pytest.mark.parametrize(
    ("contents", "wanted"),
    [
        ({"pamela_001": MEL, "john_001": OTHER, "mary_001": MEL}, {"pamela_001": 3, "john_001": 2, "mary_001": 3}),
        ({"mel_001": MEL, "john_001": OTHER}, {"mel_001": 3, "john_001": 2}),
        ({"pamela": MEL, "melissa": OTHER}, {"pamela": 3, "melissa": 2}),
        ({"logmel": OTHER, "residual": MEL}, {"logmel": 2, "residual": 3}),
        ({"x": MEL, "mean": MEL[:1], "f0": np.zeros(80)}, {"": 3}),
        ({"mel80": OTHER, "linear": np.zeros((3, 513))}, {"": 2}),
        ({"mel": MEL, "mel_postnet": OTHER}, {"mel": 3, "mel_postnet": 2}),
        ({"x": BATCH, "y": OTHER}, {"x_0": 3, "x_1": 3, "y": 2}),
        ({"mel": MEL[:, :, None]}, {"": 3}),
        ({"mel": MEL[:, None]}, {"": 3}),
        ({"mel": BATCH[..., None]}, {"_0": 3, "_1": 3}),
        ({"mel": MEL, "lengths": np.array(2)}, {"": 2}),
        ({"mel": MEL.T[None], "mel_lens": np.array([1])}, {"": 1}),
        ({"mel": MEL[:, :, None], "lengths": np.array([2])}, {"": 2}),
        ({"mel": BATCH, "olens": [2, 1], "text_lengths": [1, 1], "speaker_ids": [1, 2]}, {"_0": 2, "_1": 1}),
        ({"mel": BATCH, "lengths": [2, 1], "mel_lengths": [2, 1]}, {"_0": 2, "_1": 1}),
        ({"mel": MEL, "hop_length": 2, "frame_length": 1, "speaker": 1}, {"": 3}),
        ((BATCH, np.array([3, 1])), {"_0": 3, "_1": 1}),
        ((BATCH, [3, 1], np.zeros((2, 3, 7))), {"_0": 3, "_1": 1}),
        ((MEL, np.array([1])), {"": 3}),
        ((MEL, OTHER), {"_0": 3, "_1": 2}),
    ],
)
def test_which_arrays_are_mels_and_what_they_are_called(tmp_path, contents, wanted):
    if isinstance(contents, dict):
        np.savez(tmp_path / "a.npz", **contents)
    else:
        np.savez(tmp_path / "a.npz", *contents)
    torch_save(tmp_path / "a.pt", lambda _: contents)
    for name in ("a.npz", "a.pt"):
        assert {name: len(mel) for name, mel in read_named(tmp_path / name).items()} == wanted


@pytest.mark.parametrize(
    ("entries", "name", "wanted"),
    [
        ({"lengths": [1, 1], "mel_lengths": [3, 2]}, "mel_lengths", [3, 2]),
        ({"valid": [2, 1]}, "valid", [2, 1]),
        ({"emotion": [1, 2]}, "none", [3, 3]),
        ({"mel_lens": [1.0, 1.0]}, "mel_lens", [3, 3]),
        ({"wav_lens": [0.67, 1.0]}, "wav_lens", [2, 3]),
    ],
)
def test_lengths_that_are_not_certain_must_be_named(tmp_path, entries, name, wanted):
    np.savez(path := tmp_path / "a.npz", mels=BATCH, **entries)
    with pytest.raises(InputError, match=f"{next(iter(entries))}.*--lengths"):
        read_file(path)
    assert [len(mel) for mel in read_file(path, lengths=name)] == wanted


def test_numbers_after_a_batch_are_not_its_lengths_unless_one_fills_it(tmp_path):
    np.savez(path := tmp_path / "a.npz", BATCH, [1, 2])
    with pytest.raises(InputError, match="--lengths"):
        read_file(path)
    assert [len(mel) for mel in read_file(path, lengths="1")] == [1, 2]


def test_mels_at_any_depth_have_their_own_lengths_and_keys_pick_among_them(tmp_path):
    contents = {"a": {"mel": MEL, "lengths": 1, "post": MEL}, "b": [{"mel": OTHER}]}
    (path := tmp_path / "a.pkl").write_bytes(pickle.dumps(contents))
    for keys, wanted in [
        ((), {"a/mel": 1, "a/post": 1, "b/0/mel": 2}),
        (["mel"], {"a/mel": 1, "b/0/mel": 2}),
        (["b/0/mel"], {"": 2}),
    ]:
        assert {name: len(mel) for name, mel in read_named(path, keys=keys).items()} == wanted


def test_a_list_inside_itself_or_many_times_over_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("vocoder.corpus.entries.MAX_OPERATIONS", 999)
    loop, wide = [MEL], [MEL]
    loop.append(loop)
    for _ in range(20):
        wide = [wide] * 9
    for contents, words in ((loop, "nested"), (wide, "too many")):
        (tmp_path / "a.pkl").write_bytes(pickle.dumps(contents))
        with pytest.raises(InputError, match=words):
            read_file(tmp_path / "a.pkl")


@pytest.mark.parametrize("dump", [lambda file, mel: np.save(file, mel), lambda file, mel: pickle.dump(mel, file)])
def test_arrays_that_were_appended_are_all_read(tmp_path, dump):
    with open(tmp_path / "a", "wb") as file:
        dump(file, MEL)
        dump(file, OTHER)
    assert [len(mel) for mel in read_file(tmp_path / "a")] == [3, 2]


def test_a_ragged_list_in_an_npz(tmp_path):
    np.savez(tmp_path / "a.npz", mels=np.array([MEL, OTHER], object))
    assert [len(mel) for mel in read_file(tmp_path / "a.npz")] == [3, 2]


def test_a_transposed_batch_in_protocol_5(tmp_path):
    (tmp_path / "a").write_bytes(pickle.dumps(np.stack([MEL, MEL - 1]).transpose(0, 2, 1), 5))
    np.testing.assert_array_equal(read_file(tmp_path / "a"), [MEL, MEL - 1])


@pytest.mark.parametrize("size", [512, 4096])
def test_hdf5_with_a_user_block(tmp_path, size):
    with pytest.importorskip("h5py").File(tmp_path / "a.mat", "w", userblock_size=size) as file:
        file["mel"] = MEL
    np.testing.assert_array_equal(read_file(tmp_path / "a.mat"), [MEL])


def test_a_trailing_axis_of_one_changes_no_value(tmp_path):
    np.save(tmp_path / "a.npy", mel_in()[:, :, None])
    np.testing.assert_array_equal(read_file(tmp_path / "a.npy"), [mel_in()])


@pytest.mark.parametrize(
    ("text", "outcome"),
    [
        ('{"batch_size": 2.0}', 2),
        ('{"num_layers": 2}', 1),
        ('{"batch_size": 2,}', "not valid JSON"),
        ("", "empty"),
        ('{"batch_size": 2.5}', "whole number"),
        ('{"batch_size": "2"}', "whole number"),
        ('{"batch_size": 0}', "whole number"),
    ],
)
def test_the_batch_in_shape_json(tmp_path, text, outcome):
    np.zeros((5, 2, 2, 16), "<f4").tofile(path := tmp_path / "cond_input.bin")
    (tmp_path / "shape.json").write_text(text)
    if isinstance(outcome, int):
        assert len(read_file(path, model_without_conditioner())) == outcome
    else:
        with pytest.raises(InputError, match=rf"shape\.json.*{outcome}"):
            read_file(path, model_without_conditioner())
    assert len(read_file(path, model_without_conditioner(), batch=5)) == 5


def test_a_file_may_hold_only_so_many_mels(tmp_path, monkeypatch):
    monkeypatch.setattr(mel_files, "MAX_MELS", 2)
    (tmp_path / "a.ark").write_bytes(saved("ark") * 3)
    with pytest.raises(InputError, match="over 2 mels"):
        read_file(tmp_path / "a.ark")


def test_cond_input_in_both_of_nv_wavenets_orders(tmp_path):
    torch, model = pytest.importorskip("torch"), model_without_conditioner()
    values = np.random.default_rng(0).standard_normal((3, 5, 2, 16), np.float32)  # batch, samples, layers, 2H
    torch.save(torch.tensor(values).permute(3, 0, 2, 1), tmp_path / "cond_input.pt")
    values.transpose(1, 2, 0, 3).tofile(tmp_path / "cond_input.bin")
    np.testing.assert_array_equal(read_file(tmp_path / "cond_input.bin", model, batch=3), values.reshape(3, 5, 32))
    with pytest.raises(InputError, match=r"1,920 bytes .* 256 .*--batch"):
        read_file(tmp_path / "cond_input.bin", model, batch=2)
    (tmp_path / "shape.json").write_text(json.dumps({"batch_size": 3}))
    for name in ("cond_input.pt", "cond_input.bin"):
        np.testing.assert_array_equal(read_file(tmp_path / name, model), values.reshape(3, 5, 32))
        with pytest.raises(InputError, match="mel"):
            read_file(tmp_path / name)


@pytest.mark.parametrize("shape", [(80, 9), (1, 80, 9), (2, 80, 9)])
def test_a_mel_for_a_model_with_no_conditioner(tmp_path, shape):
    np.save(tmp_path / "mel.npy", np.zeros(shape))
    with pytest.raises(InputError, match=r"no conditioner.*cond_input"):
        read_file(tmp_path / "mel.npy", model_without_conditioner())


@pytest.mark.parametrize(
    ("name", "make", "words"),
    [
        ("a.npy", lambda path: None, "No such file"),
        ("a.npy", lambda path: path.touch(), "empty"),
        ("a.npy", lambda path: os.mkfifo(path), "not a regular file"),
        ("a.npy", lambda path: path.write_text("1 2 3"), r"not a \.npy"),
        ("a.npy", lambda path: path.write_text("version https://git-lfs.github.com/spec/v1"), "git lfs pull"),
        ("a.wav", lambda path: write_audio(path, syllables(), 22_050), "audio.*`vocoder mel`"),
        ("a.safetensors", lambda path: model_for().save(path), "--model"),
        ("a.npz", lambda path: np.savez(path), "no array"),
        ("a.pt", lambda path: torch_save(path, lambda mel: {"state_dict": {"w": mel}}), "`vocoder convert`"),
    ],
)
def test_other_files_are_named(tmp_path, name, make, words):
    make(tmp_path / name)
    with pytest.raises(InputError, match=f"{name}.*{words}"):
        read_file(tmp_path / name)


@pytest.mark.parametrize("name", ["mel.npy", "mel.npz", "mel.pt", "mel.pkl", "mel.ark"])
def test_no_pickled_code_runs(tmp_path, name):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    if name == "mel.pt":
        torch_save(tmp_path / name, lambda mel: MakesAFolder())
    elif name in ("mel.pkl", "mel.ark"):
        (tmp_path / name).write_bytes((b"id PKL" if name == "mel.ark" else b"") + pickle.dumps([("a", MakesAFolder())]))
    else:
        (np.save if name == "mel.npy" else np.savez)(tmp_path / name, np.array([[MakesAFolder()]]))
    with pytest.raises(InputError):
        read_file(tmp_path / name)
    assert not (tmp_path / "ran").exists()


def claiming(shape):
    np.lib.format.write_array_header_1_0(file := io.BytesIO(), {"descr": "<f4", "fortran_order": False, "shape": shape})
    return file.getvalue()


def zipped(data):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("mel.npy", data)
    return file.getvalue()


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: claiming((80, 10**7)) + bytes(999), "claims 3,200,000,000 bytes, and 999 follow"),
        (lambda: zipped(claiming((80, 10**7))), "claims 3,200,000,000 bytes"),
        (lambda: zipped(claiming((80, 10**5)) + bytes(32 * 10**6)), "swollen"),
        (lambda: b"\x93NUMPY\x02\x00\xff\xff\xff\x7f" + bytes(99), "header"),
        (lambda: b"a \0BFM " + struct.pack("<bibi", 4, 10**7, 4, 80), "claims 3,200,000,000 bytes"),
        (lambda: b"a \0BCM " + struct.pack("<ffii", 0, 1, 0, 10**9), "claims 8,000,000,000 bytes"),
        (lambda: b"\x80\x04" + pickle.BINBYTES8 + struct.pack("<Q", 1 << 33) + b"abc.", "cut short"),
    ],
)
def test_claims_and_swelling_are_refused_before_anything_large_is_allocated(tmp_path, make, words):
    (tmp_path / "mel").write_bytes(make())
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=words):
            read_file(tmp_path / "mel")
        assert tracemalloc.get_traced_memory()[1] < 4_000_000
    finally:
        tracemalloc.stop()


@pytest.fixture(scope="module")
def files():
    """Shared, since each reader of HDF5 starts a process."""
    with contextlib.closing(MelFiles(model_for(), Reading())) as files:
        yield files


@pytest.mark.parametrize("kind", SAVERS | LOSSY)
@settings(max_examples=60)
@given(data=st.data())
def test_a_damaged_file_ends_in_frames_or_our_own_error(tmp_path, files, kind, data):
    damaged = bytearray(saved(kind))
    places = st.integers(0, len(damaged) - 1) | st.integers(0, 127) | st.integers(-100, -1)  # headers and directories
    for place, byte in data.draw(st.lists(st.tuples(places, st.integers(0, 255)), max_size=4)):
        damaged[place] = byte
    path = tmp_path / str(len(os.listdir(tmp_path)))
    path.write_bytes(damaged[: data.draw(st.none() | places)])
    with warnings.catch_warnings(), contextlib.suppress(VocoderError):
        warnings.simplefilter("ignore", UserWarning)
        for mel in files.read(Input(str(path), "")):
            frames = read_mel(model_for(), files.frames(mel), layout="frames-first")
            assert frames.shape[1] == 80 and np.isfinite(frames).all()
