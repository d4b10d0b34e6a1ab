"""Puts a model together from the settings and tensors in its file. `Model.save` takes it apart."""

from typing import Any

import safetensors

from vocoder.errors import InputError, require
from vocoder.files import PathLike
from vocoder.model import container, limits
from vocoder.model.conditioner import Conditioner, Stage
from vocoder.model.container import Tensors
from vocoder.model.decoder import Decoder
from vocoder.model.model import Model
from vocoder.model.network import HEAD_TENSORS, INPUT_TENSORS, LAYER_TENSORS, Network, Sampler
from vocoder.model.recipe import Recipe


def read(path: PathLike) -> Model:
    try:
        return _model(*container.read(path))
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


def _model(settings: dict[str, Any], tensors: Tensors) -> Model:
    conditioner, recipe = settings["conditioner"], settings["recipe"]
    parts: dict[str, Any] = {
        "network": _network(settings["network"], tensors),
        "conditioner": None if conditioner is None else _conditioner(conditioner, tensors),
        "decoder": Decoder(table=tensors.get("decoder.table"), mlsa=tensors.get("decoder.mlsa"), **settings["decoder"]),
        "recipe": None if recipe is None else Recipe(**recipe),
        "stats": tensors.get("stats"),
    }
    model = Model(**settings | parts)
    used = model.tensors()
    for name, tensor in used.items():  # a script may leave things to their defaults, but a file is whole
        limits.check_tensor(name, tensors.get(name), *tensor.shape)
    unused = sorted(tensors.keys() - used.keys())
    require(not unused, f"it holds a tensor that no part of the model uses: {next(iter(unused), ''):.80}")
    return model


def _network(settings: dict[str, Any], tensors: Tensors) -> Network:
    layers = len(settings["dilations"])
    limits.check_integer("the number of layers", layers, 1, limits.MAX_LAYERS)
    parts: dict[str, Any] = {name: tensors.get(name) for name in INPUT_TENSORS + HEAD_TENSORS}
    for name in LAYER_TENSORS:
        present = f"layers.0.{name}" in tensors
        parts[name] = [tensors.get(f"layers.{layer}.{name}") for layer in range(layers)] if present else None
    parts |= {"start": tuple(settings["start"]), "sampler": Sampler(**settings["sampler"])}
    return Network(**settings | parts)


def _conditioner(settings: dict[str, Any], tensors: Tensors) -> Conditioner:
    stages = tuple(
        Stage(weight=tensors[f"conditioner.{index}.weight"], bias=tensors[f"conditioner.{index}.bias"], **stage)
        for index, stage in enumerate(settings["stages"])
    )
    return Conditioner(stages, settings["margin"])
