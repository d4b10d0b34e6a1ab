"""Mel files: NumPy's, PyTorch's and nv-wavenet's. No code in them runs, and no size they claim is trusted."""

import contextlib
import json
import math
import os
import stat
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from vocoder.errors import InputError, require
from vocoder.files import PathLike, replacing
from vocoder.mel.batches import split_batch
from vocoder.model import Model

SUFFIXES = (".npy", ".npz", ".pt")  # what a folder is searched for; a file that is named may have any
_AUDIO_MAGIC = (b"RIFF", b"RIFX", b"RF64", b"fLaC", b"OggS", b"ID3", b"FORM", b"NIST", b"\xff\xfb", b"\xff\xf3")
_MEL_KEYS = ("mel", "mels", "mel_outputs_postnet", "mel_postnet", "feat_gen_denorm", "feats", "cond_input")
_LENGTH_KEYS = ("lengths", "mel_lengths", "mel_lens")
_CHECKPOINT_KEYS = ("state_dict", "optimizer", "embedding_curr", "model")
_BLOCK = 1 << 20


def load_mel(path: PathLike, model: Model) -> np.ndarray:
    """The one mel in a file, as it was saved."""
    mels = load_mels(path, model)
    require(len(mels) == 1, f"{path} holds a batch of {len(mels)} mels, but one is wanted")
    return mels[0][0]


def load_mels(
    path: PathLike, model: Model, *, layout: str | None = None, recipe: Any = None, batch: int | None = None
) -> list[tuple[np.ndarray, str | None]]:
    """Each mel in a file, with its layout. A raw `cond_input.bin` cannot tell its own `batch`."""
    if file_kind(path) == "raw":
        return [(conditioning, None) for conditioning in _load_raw(path, model, batch or _recorded_batch(path))]
    array, lengths = load_array(path)
    if model.conditioner is None:
        layers, gate = model.network.gate_bias.shape
        single = array.ndim < 3 or array.shape[1:] == (layers, gate) or (array.ndim == 3 and len(array) == 1)
        single |= array.ndim == 3 and array.shape[2] != layers * gate  # to be refused as the mel that it is
    else:
        single = array.ndim < 3 or (len(array) == 1 and lengths is None)
    if single:
        return [(array, layout)]
    with _naming(path):
        require(array.size, f"it holds no values: its shape is {array.shape}")
        return split_batch(model, array, lengths=lengths, layout=layout, recipe=recipe)


def load_array(path: PathLike) -> tuple[np.ndarray, Any]:
    """The mel, or the batch of them, among a file's contents; and its lengths, if the file has those."""
    contents = load_file(path)
    if isinstance(contents, np.ndarray):
        return contents, None
    named = dict(enumerate(contents)) if isinstance(contents, list | tuple) else contents
    with _naming(path):
        require(isinstance(named, dict), "it holds no array")
        arrays = {key: value for key, value in named.items() if isinstance(value, np.ndarray) and value.ndim > 1}
        keys: list[Any] = [key for key in _MEL_KEYS if key in arrays][:1]
        checkpoint = not keys and any(key in named for key in _CHECKPOINT_KEYS)
        require(not checkpoint, "it is a checkpoint, not a mel; `vocoder convert` makes a model from it")
        keys = keys or list(arrays)
        if len(keys) > 1:
            keys = [key for key in keys if isinstance(key, str) and "mel" in key.lower()] or keys
        require(keys, "it holds no array of two or more dimensions")
        found = ", ".join(f"{key!s:.30}" for key in keys[:6])
        require(len(keys) == 1, f"it holds several arrays ({found}); save the mel alone, or under the name `mel`")
    return arrays[keys[0]], next((named[key] for key in _LENGTH_KEYS if key in named), None)


def load_file(path: PathLike) -> Any:
    """An array, a dict of arrays, or whatever `torch.save` was given. The contents decide, not the extension."""
    kind = file_kind(path)
    if kind == "torch":
        from vocoder.pickles import load_torch

        return load_torch(path)
    with _opened(path) as (file, size):
        require(kind != "audio", "it is audio, not a mel; `vocoder mel` makes a mel from it")
        require(kind != "model", "it is a safetensors file, not a mel; a model goes after --model")
        require(kind in ("npy", "npz"), "it is not a .npy, .npz or .pt file")
        if kind == "npz":
            return _read_npz(file, size)
        array = _read_npy(file, size)
        require(array is not None, "it holds pickled objects, text or records, not numbers; save a plain array")
        return array


def save_mel(path: PathLike, mel: np.ndarray) -> None:
    """As .npy. `np.save` would report a full disk without its cause."""
    mel = np.ascontiguousarray(mel)
    with replacing(path) as scratch, open(scratch, "wb") as file:
        npy.write_array_header_1_0(file, npy.header_data_from_array_1_0(mel))
        file.write(mel.ravel().data)


def file_kind(path: PathLike) -> str:
    """npy, npz, torch, audio, model, raw or unknown."""
    with _opened(path) as (file, _):
        head = file.read(32)
        require(head, "it is empty")
        require(not head.startswith(b"version https://git-lfs"), "it is a Git LFS pointer; run `git lfs pull`")
        if head.startswith(npy.MAGIC_PREFIX):
            return "npy"
        if head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
            import zipfile

            with zipfile.ZipFile(file) as archive:
                return "torch" if any(name.endswith("/data.pkl") for name in archive.namelist()) else "npz"
    if b"\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19" in head:  # the magic number of torch's older format
        return "torch"
    if os.fspath(path).lower().endswith(".bin"):
        return "raw"
    return "audio" if head.startswith(_AUDIO_MAGIC) else "model" if head[5:9] == b"\0\0\0{" else "unknown"


@contextlib.contextmanager
def _naming(path: PathLike) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


@contextlib.contextmanager
def _opened(path: PathLike) -> Iterator[tuple[IO[bytes], int]]:
    with _naming(path):
        try:
            status = os.stat(path)
            require(stat.S_ISREG(status.st_mode), "it is not a regular file")
            with open(path, "rb") as file:
                yield file, status.st_size
        except InputError:
            raise
        except (FileNotFoundError, PermissionError, NotADirectoryError) as error:
            raise InputError(f"cannot read it: {error.strerror}") from None
        except MemoryError:
            raise InputError("there is not enough memory to read it") from None
        except Exception as error:  # NumPy's header parser and zipfile answer bad bytes with nearly anything
            cause = f"{type(error).__name__}: {error!s:.100}"
            raise InputError(f"it is cut short or damaged ({cause}); fetch or save it again") from error


def _read_npy(file: IO[bytes], size: int) -> np.ndarray | None:
    """None if it holds anything but numbers. `np.load` would allocate whatever the header claims."""
    version = npy.read_magic(file)
    width = 2 if version == (1, 0) else 4
    require(int.from_bytes(file.read(width), "little") < min(size, 1 << 16), "its header is cut short or damaged")
    file.seek(npy.MAGIC_LEN)
    shape, fortran, dtype = (npy.read_array_header_1_0 if width == 2 else npy.read_array_header_2_0)(file)
    if dtype.kind not in "fiucb":
        return None
    claimed, found = math.prod(shape) * dtype.itemsize, size - file.tell()
    require(
        0 <= claimed <= found,
        f"it is cut short: its header claims {claimed:,} bytes, and {found:,} follow; fetch or save it again",
    )
    data = np.empty(claimed, np.uint8)
    for start in range(0, claimed, _BLOCK):
        data[start : start + _BLOCK] = np.frombuffer(
            file.read(wanted := min(_BLOCK, claimed - start)), np.uint8, wanted
        )
    return data.view(dtype).reshape(shape, order="F" if fortran else "C")


def _read_npz(file: IO[bytes], size: int) -> dict[str, np.ndarray]:
    import zipfile

    from vocoder.files import Allowance

    arrays = {}
    with zipfile.ZipFile(file) as archive:
        entries = [entry for entry in archive.infolist() if entry.filename.endswith(".npy")]
        Allowance(size).spend(sum(entry.file_size for entry in entries))
        for entry in entries:
            # zipfile bounds only these two while it unpacks.
            known = entry.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
            require(known, "it is compressed in a way that NumPy never is; save it with np.savez")
            with archive.open(entry) as stream:
                if (array := _read_npy(stream, entry.file_size)) is not None:
                    arrays[entry.filename.removesuffix(".npy")] = array
    return arrays


def _recorded_batch(path: PathLike) -> int:
    """What a `shape.json` beside the file says, if there is one."""
    try:
        with open(os.path.join(os.path.dirname(path), "shape.json"), "rb") as file:
            batch = json.loads(file.read(_BLOCK))["batch_size"]
    except (OSError, ValueError, TypeError, KeyError, RecursionError):
        return 1
    return batch if isinstance(batch, int) and batch > 0 else 1


def _load_raw(path: PathLike, model: Model, batch: int) -> list[np.ndarray]:
    """Little-endian float32, [samples, layers, batch, 2H]. Mapped, since a second of it can be over 100 MB."""
    layers, gate = model.network.gate_bias.shape
    with _opened(path) as (file, size):
        require(model.conditioner is None, "raw cond_input is for a model with no conditioner; this one takes a mel")
        step = 4 * layers * batch * gate
        require(
            size % step == 0,
            f"its {size:,} bytes are no multiple of the {step:,} that a sample takes "
            f"({layers} layers x a batch of {batch} x {gate} floats); is it for this model, and is --batch right?",
        )
        values = np.memmap(file, "<f4", "r", shape=(size // step, layers, batch, gate))
        return list(np.asarray(values).transpose(2, 0, 1, 3))
