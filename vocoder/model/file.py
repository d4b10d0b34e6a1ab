"""Puts a model together from the settings and tensors in its file. `Model.save` takes it apart."""

from typing import Any

from vocoder.errors import require
from vocoder.files import PathLike, reading
from vocoder.model import container, limits
from vocoder.model.conditioner import Conditioner, Stage
from vocoder.model.container import Tensors
from vocoder.model.decoder import Decoder
from vocoder.model.model import Model
from vocoder.model.network import HEAD_TENSORS, INPUT_TENSORS, LAYER_TENSORS, Network, Sampler
from vocoder.model.recipe import Recipe


def read(path: PathLike) -> Model:
    with reading(path, limits.MAX_FILE_BYTES):
        return _model(*container.read(path))


def _model(settings: dict[str, Any], tensors: Tensors) -> Model:
    conditioner, recipe = settings["conditioner"], settings["recipe"]
    filters: dict[str, Any] = {name: tensors.get(f"decoder.{name}") for name in ("table", "synthesis", "mlsa")}
    parts: dict[str, Any] = {
        "network": _network(settings["network"], tensors),
        "conditioner": None if conditioner is None else _conditioner(conditioner, tensors),
        "decoder": Decoder(**filters, **settings["decoder"]),
        "envelope": tensors.get("envelope"),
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
