"""Tells what kind of file an open one is, and reads it as that."""

import contextlib
from collections.abc import Iterator
from typing import Any, BinaryIO

from vocoder.audio.reading import is_audio
from vocoder.errors import InputError
from vocoder.files import PathLike, reading
from vocoder.formats import kaldi, npy
from vocoder.formats.hdf5 import Hdf5, is_hdf5

_TORCH_MAGIC = b"\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19"  # of its older format
_PICKLE_MAGIC = (b"\x80", b"\x1f\x8b", b"\x78", b"\xfd7zXZ", b"\x5d\x00\x00", b"BZh")  # joblib may compress one


def file_kind(path: PathLike) -> str:
    with reading(path) as (file, _):
        return kind_of(file)


def kind_of(file: BinaryIO) -> str:
    """npy, npz, torch, hdf5, raw, kaldi, audio, model, pickle or unknown."""
    head, name = file.read(kaldi.MAX_ID_BYTES), str(file.name).lower()
    file.seek(0)
    if head.startswith(npy.MAGIC):
        return "npy"
    if head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        import zipfile

        entries = zipfile.ZipFile(file).namelist()
        return "torch" if any(entry.endswith("/data.pkl") for entry in entries) else "npz"
    signs = {
        "torch": _TORCH_MAGIC in head[:32],
        "hdf5": is_hdf5(file),
        "raw": name.endswith(".bin"),
        "kaldi": kaldi.OPENING.match(head) or name.endswith(".ark"),
        "model": head[5:10] == b'\0\0\0{"',
        "pickle": head.startswith(_PICKLE_MAGIC) or name.endswith((".pkl", ".pickle", ".joblib")),
    }
    return next((kind for kind, sign in signs.items() if sign), None) or ("audio" if is_audio(file) else "unknown")


def contents_of(file: BinaryIO, size: int, kind: str, hdf5: Hdf5) -> Any:
    """An array, a dict of them, what was pickled, or an iterator of Kaldi's (id, matrix). Arrays may be `Stored`."""
    file.seek(0)
    match kind:
        case "npy":
            return npy.read_npy(file, size)
        case "npz":
            return npy.read_npz(file, size)
        case "hdf5":
            return hdf5.datasets(file.name, size)
        case "kaldi":
            return kaldi.read_archive(file, size)
        case "torch" | "pickle":
            from vocoder.formats import pickles

            return (pickles.read_torch if kind == "torch" else pickles.read_pickle)(file, size)
        case "audio":
            raise InputError("it is audio, not a mel; `vocoder mel` makes a mel from it")
        case "model":
            raise InputError("it is a safetensors file, not a mel; a model goes after --model")
    raise InputError("it is not a .npy, .npz, .pt, .h5, .ark or .pkl file, nor audio that can be read")


@contextlib.contextmanager
def opening(path: PathLike, limit: int) -> Iterator[Any]:
    """Yields one file's contents, as `reading` guards them."""
    with reading(path, limit) as (file, size), contextlib.closing(Hdf5()) as hdf5:
        yield contents_of(file, size, kind_of(file), hdf5)
