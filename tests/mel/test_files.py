import contextlib
import io
import json
import os
import tracemalloc
import warnings
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.mel.samples import mel_in, model_for, model_without_conditioner, syllables
from vocoder.audio import write_audio
from vocoder.errors import InputError, VocoderError
from vocoder.mel.files import MelFiles, load_mel, save_mel
from vocoder.mel.intake import read_mel

MEL = mel_in(frames=3)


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
    "pt, dict": lambda file: torch_save(file, lambda mel: {"alignment": mel * 0, "log_mel": mel, "rate": 22_050}),
    "pt, tuple": lambda file: torch_save(file, lambda mel: (mel, "hello")),
}


def saved(kind):
    SAVERS[kind](file := io.BytesIO())
    return file.getvalue()


def read_named(path, model=None, part="", **options):
    model = model or model_for()
    with contextlib.closing(MelFiles(model, **options)) as files:
        mels = list(files.read(path, part))
        assert [mel.values.shape for mel in files.read(path, part, wanted=())] == [mel.values.shape for mel in mels]
    return {(mel.name or "") + mel.suffix: read_mel(model, mel.values, layout=mel.layout) for mel in mels}


def read_file(path, model=None, **options):
    return list(read_named(path, model, **options).values())


@pytest.mark.parametrize("kind", SAVERS)
def test_every_kind_of_file_under_any_name(tmp_path, kind):
    (tmp_path / "mel").write_bytes(saved(kind))
    np.testing.assert_array_equal(read_file(tmp_path / "mel"), [MEL])


def test_what_is_saved_is_an_ordinary_npy(tmp_path):
    save_mel(tmp_path / "mel.npy", MEL.T)
    np.testing.assert_array_equal(np.load(tmp_path / "mel.npy"), MEL.T)


def test_a_padded_batch_with_its_lengths(tmp_path):
    np.savez(tmp_path / "batch.npz", mels=np.stack([MEL.T, MEL.T]), lengths=[3, 1])
    assert [len(frames) for frames in read_file(tmp_path / "batch.npz")] == [3, 1]
    with pytest.raises(InputError, match="several mels"):
        load_mel(tmp_path / "batch.npz", model_for())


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


@pytest.mark.parametrize("name", ["mel.npy", "mel.npz", "mel.pt"])
def test_no_pickled_code_runs(tmp_path, name):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    if name == "mel.pt":
        torch_save(tmp_path / name, lambda mel: MakesAFolder())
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


@pytest.mark.parametrize("kind", SAVERS)
@settings(max_examples=60)
@given(data=st.data())
def test_a_damaged_file_ends_in_frames_or_our_own_error(tmp_path, kind, data):
    damaged = bytearray(saved(kind))
    places = st.integers(0, len(damaged) - 1) | st.integers(0, 127) | st.integers(-100, -1)  # headers and directories
    for place, byte in data.draw(st.lists(st.tuples(places, st.integers(0, 255)), max_size=4)):
        damaged[place] = byte
    (tmp_path / "mel").write_bytes(damaged[: data.draw(st.none() | places)])
    with warnings.catch_warnings(), contextlib.suppress(VocoderError):
        warnings.simplefilter("ignore", UserWarning)
        for frames in read_file(tmp_path / "mel"):
            assert frames.shape[1] == 80 and np.isfinite(frames).all()
