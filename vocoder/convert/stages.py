"""Other projects' upsamplers, as stages of the conditioner."""

from typing import Any

import numpy as np

from vocoder.convert.tensors import check_derived
from vocoder.errors import require
from vocoder.model import Stage, limits


def standardising(stats: np.ndarray) -> Stage:
    mean, deviation = stats.astype(np.float64)
    weight = (1 / deviation).reshape(1, -1, 1, 1).astype(np.float32)
    return Stage(weight=weight, bias=(-mean / deviation).astype(np.float32), groups=len(mean))


def repeating(bins: int, hop: int) -> Stage:
    return over_bins(np.ones((hop, 1, 1)), bins)


def transposed(weight: np.ndarray, bias: np.ndarray, stride: int) -> Stage:
    """A ConvTranspose1d, [in, out, window], less the samples that overhang the last frame."""
    inputs, outputs, window = weight.shape
    taps = -(-window // stride)
    spans = np.pad(weight, ((0, 0), (0, 0), (0, taps * stride - window))).reshape(inputs, outputs, taps, stride)
    return Stage(weight=spans[:, :, ::-1].transpose(3, 1, 2, 0), bias=bias, left=taps - 1)


def over_bins(kernel: np.ndarray, bins: int, bias: float = 0.0, **fields: Any) -> Stage:
    """One centred kernel, [U, taps in time, taps in frequency], slid over the bins with zeros beyond them."""
    unfold, taps, span = kernel.shape
    require(span % 2, f"an upsampler with {span} frequency taps does not keep the number of bins")
    check_derived("the upsampler", unfold * taps * bins * (bins if span > 1 else 1))
    if span == 1:
        weight = np.repeat(kernel[:, None].astype(np.float32), bins, 1)
    else:
        weight = np.zeros((unfold, bins, taps, bins), np.float32)
        for offset in range(-min(span // 2, bins), min(span // 2, bins) + 1):
            rows = np.arange(max(-offset, 0), min(bins - offset, bins))
            weight[:, rows, :, rows + offset] = kernel[:, :, span // 2 + offset]
    groups = bins if span == 1 else 1
    return Stage(weight=weight, bias=np.full(bins, bias, np.float32), left=taps // 2, groups=groups, **fields)


def stretch_and_filter(kernel: np.ndarray, bins: int, mode: str, **fields: Any) -> list[Stage]:
    """PyTorch's `interpolate` by a scale, then a zero-padded convolution of [frequency taps, 2 * scale + 1]."""
    span, length = kernel.shape
    scale = length // 2
    require(length % 2 and 1 <= scale <= limits.MAX_HOP, f"an upsampling filter cannot have {length} taps")
    if mode in ("bilinear", "bicubic"):
        stretch = over_bins(_interpolation(scale, mode)[:, :, None], bins, edge="replicate")
        return [stretch, over_bins(kernel.T[None], bins, **fields)]
    # On repeated steps the filter meets three of them, so its taps add up to three at the slower rate.
    check_derived("the upsampler", 3 * scale * span)
    sums = np.pad(kernel.T.astype(np.float64).cumsum(0), ((1, 0), (0, 0)))
    bounds = (np.arange(4) * scale - np.arange(scale)[:, None]).clip(0, length)
    return [over_bins(np.diff(sums[bounds], axis=1), bins, **fields)]


def _interpolation(scale: int, mode: str) -> np.ndarray:
    """[scale, taps]: the share of each neighbouring step, without aligned corners."""
    reach = 1 if mode == "bilinear" else 2
    d: np.ndarray = np.abs(((np.arange(scale) + 0.5) / scale - 0.5)[:, None] - np.arange(-reach, reach + 1))
    if mode == "bilinear":
        return np.maximum(1 - d, 0)
    a = -0.75  # Keys' cubic, with PyTorch's constant
    return np.select([d <= 1, d < 2], [(a + 2) * d**3 - (a + 3) * d**2 + 1, a * (d - 1) * (d - 2) ** 2])
