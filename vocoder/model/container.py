"""A model's container: safetensors, with the settings, a checksum and the version as JSON in its metadata."""

import hashlib
import json
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from vocoder.errors import InputError, require
from vocoder.files import PathLike, replacing
from vocoder.model import limits

# A setting that an earlier version lacks takes its field's default, so that default must keep the earlier meaning.
FORMAT_VERSION = 3
METADATA_KEY = "vocoder"

Tensors = dict[str, np.ndarray]


def write(path: PathLike, settings: dict[str, Any], tensors: Tensors, made_by: str = "") -> None:
    tensors = {name: np.ascontiguousarray(tensor) for name, tensor in tensors.items()}
    header = {"format_version": FORMAT_VERSION, "checksum": checksum(settings, tensors), "model": settings}
    header = {"made_by": made_by} | header if made_by else header
    with replacing(path) as scratch:
        scratch.write_bytes(safetensors.numpy.save(tensors, {METADATA_KEY: json.dumps(header)}))


def read(path: PathLike) -> tuple[dict[str, Any], Tensors]:
    """Inside `files.reading`."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header = _header(file.metadata() or {})
            tensors = {name: _tensor(file, name) for name in file.keys()}  # noqa: SIM118 (not iterable)
    except safetensors.SafetensorError as error:
        raise InputError(
            f"it is not a whole model file ({error}). If it is a checkpoint, run `vocoder convert` on it first"
        ) from None
    require(header["checksum"] == checksum(header["model"], tensors), "it is damaged: its checksum does not match")
    return header["model"], tensors


def _tensor(file: Any, name: str) -> np.ndarray:
    dtype = file.get_slice(name).get_dtype()
    require(dtype in ("F16", "F32"), f"{name:.80} is {dtype}, but a model's tensors are float16 or float32")
    return np.asarray(file.get_tensor(name))


def _header(metadata: dict[str, str]) -> dict[str, Any]:
    require(
        METADATA_KEY in metadata,
        "these tensors are not a vocoder model. `vocoder convert` makes one of a checkpoint that torch.save wrote, "
        "and docs/writing-a-converter.md shows how to for other files and for a WaveNet of another design",
    )
    header: dict[str, Any] = json.loads(metadata[METADATA_KEY])
    version = header["format_version"]
    limits.check_integer("the format version", version, 1, 1 << 30)
    require(
        version <= FORMAT_VERSION,
        f"it has format version {version}, and this release reads up to {FORMAT_VERSION}; upgrade vocoder",
    )
    return header


def checksum(settings: dict[str, Any], tensors: Tensors) -> str:
    digest = hashlib.sha256(json.dumps(settings, sort_keys=True).encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(json.dumps([name, tensor.dtype.name, tensor.shape]).encode())
        digest.update(tensor.tobytes())
    return digest.hexdigest()
