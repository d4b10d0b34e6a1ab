"""wavenet_vocoder's upsamplers. Which one a model has comes from its tensors, because 0.2 ignores that setting."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from vocoder.convert import stages
from vocoder.convert.settings import Settings
from vocoder.convert.tensors import Tensors, check_derived
from vocoder.errors import require
from vocoder.model import Conditioner, Stage, limits

_CONV_IN = "upsample_net.conv_in"
_INNER = "upsample_net.upsample.up_layers"
_PLAIN = "upsample_net.up_layers"
_MODES = ("nearest", "nearest-exact", "area", "bilinear", "bicubic")  # the first three all repeat
_ACTIVATIONS = ("ReLU", "LeakyReLU", "PReLU", "RReLU", "GELU", "Identity")


def is_version_01(tensors: Tensors) -> bool:
    if tensors.has(_CONV_IN) or tensors.has(f"{_PLAIN}.1"):
        return False
    return tensors.has("upsample_conv.0") or "conv_layers.0.conv1x1c.bias" in tensors


def conditioner(tensors: Tensors, settings: Settings, bins: int) -> Conditioner:
    margin = 0
    if tensors.has("upsample_conv.0"):
        made = _transposed(tensors, bins)
    elif tensors.has(_CONV_IN):
        made = itertools.chain([_context(tensors, bins)], _stretched(tensors, settings, _INNER, bins))
    elif tensors.has(f"{_PLAIN}.1"):
        made, margin = _stretched(tensors, settings, _PLAIN, bins), settings.integer("cin_pad", 0, limits.MAX_CONTEXT)
    else:
        made = iter([stages.repeating(bins, _hop(settings))])
    kept: list[Stage] = []
    for stage in itertools.islice(made, limits.MAX_STAGES + 1):
        kept.append(stage)
        check_derived("the upsampler", sum(stage.weight.size for stage in kept))
    return tensors.conditioner(kept, margin)


def _transposed(tensors: Tensors, bins: int) -> Iterator[Stage]:
    for name in itertools.takewhile(tensors.has, map("upsample_conv.{}".format, itertools.count(0, 2))):
        kernel = tensors.weight(name, 1, 1, None, None)[0, 0, ::-1]  # transposing a convolution flips its taps
        yield stages.over_bins(kernel.T[:, None], bins, tensors.bias(name, 1).item(), activation="relu")


def _context(tensors: Tensors, bins: int) -> Stage:
    """Its callers replicate the edge frames that this convolution consumes."""
    weight = tensors.weight(_CONV_IN, bins, bins, None)
    taps = weight.shape[2]
    require(taps % 2, f"{_CONV_IN} has {taps} taps, which is not twice cin_pad and one")
    return Stage(
        weight=weight.transpose(0, 2, 1)[None], bias=np.zeros(bins, np.float32), left=taps // 2, edge="replicate"
    )


def _stretched(tensors: Tensors, settings: Settings, modules: str, bins: int) -> Iterator[Stage]:
    # An activation takes a place in the list of modules, which shows where there is a second scale.
    if tensors.has(f"{modules}.3") or tensors.has(f"{modules}.4"):
        activated = not tensors.has(f"{modules}.3")
    else:
        activated = settings.text("upsample_activation", "none") != "none"
    mode = settings.text("mode", "nearest", _MODES)
    for index in itertools.count(1, 3 if activated else 2):
        if not tensors.has(f"{modules}.{index}"):
            return
        fields = _activation(tensors, settings, f"{modules}.{index + 1}") if activated else {}
        kernel = tensors.weight(f"{modules}.{index}", 1, 1, None, None)[0, 0]
        yield from stages.stretch_and_filter(kernel, bins, mode, **fields)


def _activation(tensors: Tensors, settings: Settings, module: str) -> dict[str, Any]:
    match settings.text("upsample_activation", choices=_ACTIVATIONS):
        case "Identity":
            return {}
        case "GELU":
            require(settings.text("approximate", "none") == "tanh", "only the tanh form of GELU can be converted")
            return {"activation": "gelu"}
        case "LeakyReLU":
            slope = settings.number("negative_slope", 0.01)
        case "PReLU":
            slope = tensors.weight(module, 1).item()
        case "RReLU":
            slope = (settings.number("lower", 1 / 8) + settings.number("upper", 1 / 3)) / 2
        case _:
            slope = 0.0
    return {"activation": "relu", "slope": slope}


def _hop(settings: Settings) -> int:
    require(
        not settings.flag("upsample_conditional_features", False),
        "its settings have upsample_conditional_features on, but it has no upsampler's tensors",
    )
    if "hop_size" in settings or "frame_shift_ms" not in settings:
        return settings.integer("hop_size", 1, limits.MAX_HOP)
    hop = int(settings.number("frame_shift_ms") / 1000 * settings.sample_rate())
    limits.check_integer("the hop", hop, 1, limits.MAX_HOP)
    return hop
