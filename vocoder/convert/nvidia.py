"""NVIDIA's nv-wavenet: the training checkpoint, and the dict that `export_weights` makes of one."""

import dataclasses
from typing import Any

import numpy as np

from vocoder.convert.settings import Settings
from vocoder.convert.tensors import Tensors
from vocoder.model import Model, Network, Recipe, conv_transpose1d, limits, nv
from vocoder.model.recipes import RECIPES

# Where each form keeps a tensor; {} is the layer.
_TRAINED = {
    "taps": "dilate_layers.{}.conv.weight", "gate_bias": "dilate_layers.{}.conv.bias",
    "residual": "res_layers.{}.conv.weight", "residual_bias": "res_layers.{}.conv.bias",
    "skip": "skip_layers.{}.conv.weight", "skip_bias": "skip_layers.{}.conv.bias",
    "hidden": "conv_out.conv.weight", "hidden_bias": "conv_out.conv.bias",
    "output": "conv_end.conv.weight", "output_bias": "conv_end.conv.bias",
}  # fmt: skip
_EXPORTED = {
    "taps": "dilate_weights.{}", "gate_bias": "dilate_biases.{}",
    "residual": "res_weights.{}", "residual_bias": "res_biases.{}",
    "skip": "skip_weights.{}", "skip_bias": "skip_biases.{}",
    "hidden": "conv_out_weight", "hidden_bias": "conv_out_bias",
    "output": "conv_end_weight", "output_bias": "conv_end_bias",
}  # fmt: skip


def convert_exported(tensors: Tensors, settings: Settings) -> Model:
    current = tensors.take("embedding_curr", None, None)
    embedding = nv.embedding(tensors.take("embedding_prev", *current.shape), current)
    layers = _layers(tensors, _EXPORTED, current.shape[1])
    network = _network(tensors, settings, _EXPORTED, embedding, layers, settings.flag("embed_tanh"))
    return Model(
        network=network,
        sample_rate=settings.sample_rate() if "sample_rate" in settings else nv.assumed_sample_rate(),
        description="Converted from weights exported for nv-wavenet",
    )


def convert_trained(tensors: Tensors, settings: Settings) -> Model:
    embedding = tensors.take("embed.weight", None, None)[None]
    gate, upsampler = 2 * embedding.shape[2], tensors.take("upsample.weight", None, None, None)
    bins, channels, window = upsampler.shape
    layers = _layers(tensors, _TRAINED, embedding.shape[2])
    if tensors.has("cond_layers.conv"):
        modules, rows = ["cond_layers.conv"], gate * len(layers)
    else:  # the first release has one for each layer
        modules, rows = [f"cond_layers.{index}.conv" for index in range(len(layers))], gate
    conditions = np.concatenate([tensors.matrix(module, rows, channels) for module in modules])
    biases = np.concatenate([tensors.bias(module, rows) for module in modules])
    for layer, weight, bias in zip(layers, np.split(conditions, len(layers)), biases.reshape(-1, gate), strict=True):
        layer |= {"condition": weight, "gate_bias": layer["gate_bias"] + bias}
    network = _network(tensors, settings, _TRAINED, embedding, layers, settings.flag("embed_tanh", False))
    longest = min(window, limits.MAX_HOP)
    hop = settings.integer("upsamp_stride", 1, longest, allowed=f"the mel's hop, up to {longest}", stand_in=longest)
    settings.compare(n_layers=len(layers), hop_length=hop)
    return Model(
        network=network,
        conditioner=tensors.conditioner([conv_transpose1d(upsampler, tensors.bias("upsample", channels), stride=hop)]),
        sample_rate=settings.sample_rate(),
        recipe=_recipe(settings, sample_rate=settings.sample_rate(), hop=hop, bins=bins),
        description="Converted from an nv-wavenet checkpoint",
    )


def _layers(tensors: Tensors, names: dict[str, str], R: int) -> list[dict[str, np.ndarray]]:
    count, S, K, layers = tensors.count(names["taps"]), None, None, []
    for index in range(count):
        name = {role: pattern.format(index) for role, pattern in names.items()}
        taps, skip = tensors.take(name["taps"], 2 * R, R, K), _matrix(tensors, name["skip"], S, R)
        S, K = len(skip), taps.shape[2]
        ends = index == count - 1 and name["residual"] not in tensors  # nothing would read its result
        layers.append({
            "taps": taps.transpose(2, 0, 1),
            "gate_bias": tensors.take(name["gate_bias"], 2 * R),
            "residual": np.zeros((R, R), np.float32) if ends else _matrix(tensors, name["residual"], R, R),
            "residual_bias": np.zeros(R, np.float32) if ends else tensors.take(name["residual_bias"], R),
            "skip": skip,
            "skip_bias": tensors.take(name["skip_bias"], S),
        })  # fmt: skip
    return layers


def _network(
    tensors: Tensors,
    settings: Settings,
    names: dict[str, str],
    embedding: np.ndarray,
    layers: list[dict[str, np.ndarray]],
    tanh: bool,
) -> Network:
    E, A, _ = embedding.shape
    hidden = _matrix(tensors, names["hidden"], None, len(layers[0]["skip"]))
    return tensors.network(
        layers,
        embedding=embedding,
        embedding_tanh=tanh,
        dilations=nv.dilations(len(layers), settings.integer("max_dilation", 1, limits.MAX_DILATION)),
        hidden=hidden,
        hidden_bias=tensors.optional(names["hidden_bias"], len(hidden)),
        output=_matrix(tensors, names["output"], A, len(hidden)),
        output_bias=tensors.optional(names["output_bias"], A),
        start=(nv.start_class(A),) * E,
    )


def _matrix(tensors: Tensors, name: str, outputs: int | None, inputs: int) -> np.ndarray:
    """The wrapper takes these with or without a convolution's last axis."""
    last = (1,) * (tensors.dimensions(name) != 2)
    return tensors.take(name, outputs, inputs, *last).reshape(-1, inputs)


def _recipe(settings: Settings, **fields: Any) -> Recipe | None:
    if recipe := settings.named_recipe(**fields):
        return recipe
    if "filter_length" not in settings:
        settings.warn(
            "without its config.json (--config) or --set filter_length=N, this model cannot make mels from audio"
        )
        return None
    n_fft = settings.integer("filter_length", 2, 1 << 16)
    return dataclasses.replace(
        RECIPES["nv-wavenet"],
        n_fft=n_fft,
        window_length=settings.integer("win_length", 1, n_fft, n_fft),
        fmin=settings.number("mel_fmin", 0),
        fmax=settings.number("mel_fmax", fields["sample_rate"] / 2),
        **fields,
    )
