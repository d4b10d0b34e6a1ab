"""The model file: safetensors, with the settings, a checksum and the format version as JSON in its metadata."""

import dataclasses
import hashlib
import json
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

Tensors = dict[str, np.ndarray]


def write(model: Model, path: PathLike) -> None:
    tensors = {name: np.ascontiguousarray(tensor) for name, tensor in model.tensors().items()}
    settings = _settings(model)
    header = {"format_version": FORMAT_VERSION, "checksum": _checksum(settings, tensors), "model": settings}
    with replacing(path) as scratch:
        scratch.write_bytes(safetensors.numpy.save(tensors, {METADATA_KEY: json.dumps(header)}))


def read(path: PathLike) -> Model:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header = _header(file.metadata() or {})
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (not iterable)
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
    unused = dict(tensors)
    parts = {
        "network": _network(settings["network"], unused),
        "conditioner": settings["conditioner"] and _conditioner(settings["conditioner"], unused),
        "decoder": Decoder(
            table=unused.pop("decoder.table", None), mlsa=unused.pop("decoder.mlsa", None), **settings["decoder"]
        ),
        "recipe": settings["recipe"] and Recipe(**settings["recipe"]),
        "stats": unused.pop("stats", None),
        "speakers": tuple(settings["speakers"]),
    }
    require(not unused, f"it holds a tensor that no part of the model uses: {next(iter(unused), '')}")
    return Model(**settings | parts)


def _network(settings: dict[str, Any], tensors: Tensors) -> Network:
    layers = range(len(settings["dilations"]))
    parts: dict[str, Any] = {name: tensors.pop(name, None) for name in INPUT_TENSORS + HEAD_TENSORS}
    for name in LAYER_TENSORS:
        present = f"layers.0.{name}" in tensors
        parts[name] = np.stack([tensors.pop(f"layers.{layer}.{name}") for layer in layers]) if present else None
    parts |= {"dilations": tuple(settings["dilations"]), "start": tuple(settings["start"])}
    return Network(**settings | parts | {"sampler": Sampler(**settings["sampler"])})


def _conditioner(settings: dict[str, Any], tensors: Tensors) -> Conditioner:
    stages = tuple(
        Stage(weight=tensors.pop(f"conditioner.{index}.weight"), bias=tensors.pop(f"conditioner.{index}.bias"), **stage)
        for index, stage in enumerate(settings["stages"])
    )
    return Conditioner(stages, settings["margin"])
