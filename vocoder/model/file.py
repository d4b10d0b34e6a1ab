"""Puts a model together from the settings and tensors in its file. `Model.save` takes it apart."""

from typing import Any

import numpy as np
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
