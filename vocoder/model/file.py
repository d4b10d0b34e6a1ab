"""The model file: safetensors, with the settings, a checksum and the format version as JSON in its metadata."""

import dataclasses
import hashlib
import json
import os
import stat
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from vocoder.errors import InputError, require
from vocoder.files import PathLike, replacing
from vocoder.model import limits
from vocoder.model.conditioner import Conditioner, Stage
from vocoder.model.decoder import Decoder
from vocoder.model.model import Model
from vocoder.model.network import HEAD_TENSORS, INPUT_TENSORS, LAYER_TENSORS, Network, Sampler
from vocoder.model.recipe import Recipe

FORMAT_VERSION = 1
METADATA_KEY = "vocoder"
_LFS_POINTER = b"version https://git-lfs"

Tensors = dict[str, np.ndarray]


def write(model: Model, path: PathLike) -> None:
    tensors = {name: np.ascontiguousarray(tensor) for name, tensor in model.tensors().items()}
    settings = _settings(model)
    header = {"format_version": FORMAT_VERSION, "checksum": _checksum(settings, tensors), "model": settings}
    with replacing(path) as scratch:
        scratch.write_bytes(safetensors.numpy.save(tensors, {METADATA_KEY: json.dumps(header)}))


def read(path: PathLike) -> Model:
    try:
        _check_file(path)
        with safetensors.safe_open(path, "numpy") as file:
            header = _header(file.metadata() or {})
            tensors = {name: _tensor(file, name) for name in file.keys()}  # noqa: SIM118 (not iterable)
        require(header["checksum"] == _checksum(header["model"], tensors), "it is damaged: its checksum does not match")
        return _model(header["model"], tensors)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except FileNotFoundError:
        raise InputError(f"{path}: no such model file") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None
    except safetensors.SafetensorError as error:
        raise InputError(
            f"{path} is not a whole model file ({error}). If it is a checkpoint, run `vocoder convert` on it first"
        ) from None
    except (KeyError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise InputError(f"{path}: its settings are damaged ({type(error).__name__}: {error})") from None


def _check_file(path: PathLike) -> None:
    status = os.stat(path)
    require(stat.S_ISREG(status.st_mode), "it is not a file on a disk")  # opening a pipe could wait for ever
    size, most = status.st_size, limits.MAX_FILE_BYTES
    require(size <= most, f"it has {size:,} bytes, over the limit of {most:,} for a model")
    with open(path, "rb") as file:
        require(file.read(len(_LFS_POINTER)) != _LFS_POINTER, "it is only a Git LFS pointer; run `git lfs pull`")


def _tensor(file: Any, name: str) -> np.ndarray:
    dtype = file.get_slice(name).get_dtype()
    require(dtype in ("F16", "F32"), f"{name:.80} is {dtype}, but a model's tensors are float16 or float32")
    return np.asarray(file.get_tensor(name))


def _header(metadata: dict[str, str]) -> dict[str, Any]:
    require(METADATA_KEY in metadata, "these tensors are not a vocoder model; `vocoder convert` makes one")
    header: dict[str, Any] = json.loads(metadata[METADATA_KEY])
    version = header["format_version"]
    limits.check_integer("the format version", version, 1, 1 << 30)
    require(
        version <= FORMAT_VERSION,
        f"it has format version {version}, and this release reads up to {FORMAT_VERSION}; upgrade vocoder",
    )
    return header


def _checksum(settings: dict[str, Any], tensors: Tensors) -> str:
    digest = hashlib.sha256(json.dumps(settings, sort_keys=True).encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(json.dumps([name, tensor.dtype.name, tensor.shape]).encode())
        digest.update(tensor.tobytes())
    return digest.hexdigest()


def _settings(part: Any) -> Any:
    """All of a model but its tensors, as JSON holds it."""
    if isinstance(part, tuple):
        return [_settings(item) for item in part]
    if not dataclasses.is_dataclass(part):
        return part
    names = (field.name for field in dataclasses.fields(part) if "ndarray" not in str(field.type))
    return {name: _settings(getattr(part, name)) for name in names}


def _model(settings: dict[str, Any], tensors: Tensors) -> Model:
    unused, conditioner, recipe = dict(tensors), settings["conditioner"], settings["recipe"]
    require(isinstance(settings["speakers"], list), "its list of speakers is damaged")
    parts: dict[str, Any] = {
        "network": _network(settings["network"], unused),
        "conditioner": None if conditioner is None else _conditioner(conditioner, unused),
        "decoder": Decoder(
            table=unused.pop("decoder.table", None), mlsa=unused.pop("decoder.mlsa", None), **settings["decoder"]
        ),
        "recipe": None if recipe is None else Recipe(**recipe),
        "stats": unused.pop("stats", None),
        "speakers": tuple(settings["speakers"]),
    }
    require(not unused, f"it holds a tensor that no part of the model uses: {next(iter(unused), ''):.80}")
    return Model(**settings | parts)


def _network(settings: dict[str, Any], tensors: Tensors) -> Network:
    layers = len(settings["dilations"])
    limits.check_integer("the number of layers", layers, 1, limits.MAX_LAYERS)
    parts: dict[str, Any] = {name: tensors.pop(name, None) for name in INPUT_TENSORS + HEAD_TENSORS}
    parts |= {name: _stack(name, layers, tensors) for name in LAYER_TENSORS}
    parts |= {"dilations": tuple(settings["dilations"]), "start": tuple(settings["start"])}
    parts["sampler"] = Sampler(**settings["sampler"])
    return Network(**settings | parts)


def _stack(kind: str, layers: int, tensors: Tensors) -> np.ndarray | None:
    names = [f"layers.{layer}.{kind}" for layer in range(layers)]
    if names[0] not in tensors:
        return None
    for name in names:
        limits.check_tensor(name, tensors.get(name), *tensors[names[0]].shape)
    return np.stack([tensors.pop(name) for name in names])


def _conditioner(settings: dict[str, Any], tensors: Tensors) -> Conditioner:
    stages = tuple(
        Stage(weight=tensors.pop(f"conditioner.{index}.weight"), bias=tensors.pop(f"conditioner.{index}.bias"), **stage)
        for index, stage in enumerate(settings["stages"])
    )
    return Conditioner(stages, settings["margin"])
