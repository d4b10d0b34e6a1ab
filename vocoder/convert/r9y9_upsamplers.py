"""wavenet_vocoder's upsamplers. Which one a model has comes from its tensors, because 0.2 ignores that setting."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from vocoder.convert.settings import Settings
from vocoder.convert.tensors import Tensors
from vocoder.errors import require
from vocoder.model import Conditioner, Stage, conv1d, conv2d, conv_transpose2d, limits, upsample
from vocoder.model.from_torch import over_bins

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
        made = iter([upsample(bins, _hop(settings))])
    kept: list[Stage] = []
    for stage in itertools.islice(made, limits.MAX_STAGES + 1):
        kept.append(stage)
        limits.check_derived("the upsampler", sum(stage.weight.size for stage in kept))
    return tensors.conditioner(kept, margin)


def _transposed(tensors: Tensors, bins: int) -> Iterator[Stage]:
    for name in itertools.takewhile(tensors.has, map("upsample_conv.{}".format, itertools.count(0, 2))):
        kernel, bias = tensors.weight(name, 1, 1, None, None), tensors.bias(name, 1)
        span, scale = kernel.shape[2:]
        yield conv_transpose2d(kernel, bias, bins=bins, stride=(1, scale), padding=(span // 2, 0), activation="relu")


def _context(tensors: Tensors, bins: int) -> Stage:
    """Its callers replicate the edge frames that this convolution consumes."""
    weight = tensors.weight(_CONV_IN, bins, bins, None)
    taps = weight.shape[2]
    require(taps % 2, f"{_CONV_IN} has {taps} taps, which is not twice cin_pad and one")
    return conv1d(weight, padding=taps // 2, edge="replicate")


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
        kernel = tensors.weight(f"{modules}.{index}", 1, 1, None, None)
        yield from _stretch_and_filter(kernel, bins, mode, **fields)


def _stretch_and_filter(kernel: np.ndarray, bins: int, mode: str, **fields: Any) -> list[Stage]:
    """PyTorch's `interpolate` by a scale, then a zero-padded convolution of [1, 1, frequency taps, 2 * scale + 1]."""
    span, length = kernel.shape[2:]
    scale = length // 2
    require(length % 2 and 1 <= scale <= limits.MAX_HOP, f"an upsampling filter cannot have {length} taps")
    if mode in ("bilinear", "bicubic"):
        return [upsample(bins, scale, mode=mode), conv2d(kernel, bins=bins, padding=(span // 2, scale), **fields)]
    # On repeated steps the filter meets three of them, so its taps add up to three at the slower rate.
    limits.check_derived("the upsampler", 3 * scale * span)
    sums = np.pad(kernel[0, 0].T.astype(np.float64).cumsum(0), ((1, 0), (0, 0)))
    bounds = (np.arange(4) * scale - np.arange(scale)[:, None]).clip(0, length)
    return [over_bins(np.diff(sums[bounds], axis=1), bins, left=1, **fields)]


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
