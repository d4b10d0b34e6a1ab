"""PyTorch's layers as a conditioner's stages, and its weight norm. PyTorch itself is not needed.

Arguments are those of `torch.nn.functional`, and `fields` are a stage's own: edge, activation, slope and residual.
Step t of a stage is step t of PyTorch's result, of which the stage keeps `stride` steps for each of its input's.
"""

from typing import Any

import numpy as np

from vocoder.errors import require
from vocoder.model import limits
from vocoder.model.arrays import as_weights
from vocoder.model.conditioner import Stage
from vocoder.model.limits import check_choice, check_derived, check_integer


def conv1d(
    weight: Any, bias: Any = None, *, padding: Any = 0, dilation: Any = 1, groups: int = 1, **fields: Any
) -> Stage:
    """`weight` is [out, in / groups, taps]. `padding` is that on the left, so a causal convolution has taps - 1."""
    kernel = _dilated(as_weights("conv1d's weight", weight, None, None, None), dilation)
    left = _padding(padding, kernel.shape[2:])[0]
    return Stage(weight=kernel.transpose(0, 2, 1)[None], bias=bias, left=left, groups=groups, **fields)


def conv_transpose1d(
    weight: Any, bias: Any = None, *, stride: Any = 1, padding: Any = 0, groups: int = 1, **fields: Any
) -> Stage:
    """`weight` is [in, out / groups, window]. `padding` is the number of steps cut from the start."""
    kernel = as_weights("conv_transpose1d's weight", weight, None, None, None)
    inputs, outputs, window = kernel.shape
    check_integer("groups", groups, 1, inputs)
    require(inputs % groups == 0, f"{inputs} channels do not divide into {groups} groups")
    by_output = kernel.reshape(groups, -1, outputs, window).swapaxes(1, 2).reshape(groups * outputs, -1, window)
    phases, left = _phases(by_output, _sizes("stride", stride, 1)[0], _padding(padding, (window,))[0])
    return Stage(weight=phases, bias=bias, left=left, groups=groups, **fields)


def conv2d(weight: Any, bias: Any = None, *, bins: int, padding: Any = 0, **fields: Any) -> Stage:
    """Over the mel as an image of one channel: `weight` is [1, 1, taps in frequency, taps in time]."""
    kernel = as_weights("conv2d's weight", weight, 1, 1, None, None)[0, 0]
    return over_bins(kernel.T[None], bins, bias, left=_padding_in_time(padding, kernel), **fields)


def conv_transpose2d(
    weight: Any, bias: Any = None, *, bins: int, stride: Any = 1, padding: Any = 0, **fields: Any
) -> Stage:
    """The same, transposed. `stride` is (1, steps in time)."""
    kernel = as_weights("conv_transpose2d's weight", weight, 1, 1, None, None)[0, 0]
    in_frequency, in_time = _sizes("stride", stride, 2)
    require(in_frequency == 1, f"a stride of {in_frequency} in frequency does not keep the number of bins")
    phases, left = _phases(kernel[None, ::-1], in_time, _padding_in_time(padding, kernel))  # transposing flips the taps
    return over_bins(phases[:, 0], bins, bias, left=left, **fields)


def upsample(channels: int, scale: int, *, mode: str = "nearest") -> Stage:
    """`interpolate` in time, without aligned corners. The nearest step is what `repeat_interleave` gives."""
    check_integer("an upsampling scale", scale, 1, limits.MAX_HOP)
    check_choice("an upsampling mode", mode, ("nearest", "linear", "bilinear", "bicubic"))
    if mode == "nearest":
        return over_bins(np.ones((scale, 1, 1)), channels)
    reach = 2 if mode == "bicubic" else 1
    d: np.ndarray = np.abs(((np.arange(scale) + 0.5) / scale - 0.5)[:, None] - np.arange(-reach, reach + 1))
    a = -0.75  # Keys' cubic, with PyTorch's constant
    cubic = np.select([d <= 1, d < 2], [(a + 2) * d**3 - (a + 3) * d**2 + 1, a * (d - 1) * (d - 2) ** 2])
    shares = cubic if mode == "bicubic" else np.maximum(1 - d, 0)
    return over_bins(shares[:, :, None], channels, left=reach, edge="replicate")


def weight_norm(weight_g: Any, weight_v: Any) -> np.ndarray:
    """The weight that the two stand for. The shape of `weight_g` tells the norm's `dim`."""
    gain, direction = as_weights("weight_g", weight_g), as_weights("weight_v", weight_v)
    shape = gain.shape or (1,) * direction.ndim
    fits = len(shape) == direction.ndim and all(g in (1, v) for g, v in zip(shape, direction.shape, strict=True))
    require(
        fits, f"weight_g has shape {list(gain.shape)}, but should be {list(direction.shape)} with 1 on its norm's axes"
    )
    axes = tuple(axis for axis, size in enumerate(shape) if size == 1)
    norm = np.sqrt(np.square(direction, dtype=np.float64).sum(axes, keepdims=True))
    require(norm.all(), "weight_v has a row of zeros, which weight norm cannot scale")
    return np.asarray(direction * (gain / norm), direction.dtype)


def over_bins(kernel: np.ndarray, bins: int, bias: Any = None, **fields: Any) -> Stage:
    """One kernel, [U, taps in time, taps in frequency], centred on each bin in turn with zeros beyond them."""
    unfold, taps, span = kernel.shape
    check_integer("the number of bins", bins, 1, limits.MAX_WIDTH)
    require(span % 2, f"an upsampler with {span} frequency taps does not keep the number of bins")
    check_derived("the upsampler", unfold * taps * bins * (bins if span > 1 else 1))
    kernel = as_weights("the upsampler", kernel)
    if span == 1:
        weight = np.repeat(kernel[:, None], bins, 1)
    else:
        weight = np.zeros((unfold, bins, taps, bins), kernel.dtype)
        for offset in range(-min(span // 2, bins), min(span // 2, bins) + 1):
            rows = np.arange(max(-offset, 0), min(bins - offset, bins))
            weight[:, rows, :, rows + offset] = kernel[:, :, span // 2 + offset]
    biases: Any = None if bias is None else as_weights("a stage's bias", bias, 1).repeat(bins)
    return Stage(weight=weight, bias=biases, groups=bins if span == 1 else 1, **fields)


def _phases(kernel: np.ndarray, stride: int, padding: int) -> tuple[np.ndarray, int]:
    """A transposed convolution, [out, in, window], as `stride` ordinary ones, and their taps that look back."""
    check_integer("stride", stride, 1, limits.MAX_HOP)
    outputs, inputs, window = kernel.shape
    left, right = (window - 1 - padding) // stride, -(-padding // stride)
    check_derived("the upsampler", outputs * inputs * (left + 1 + right) * stride)
    spans = np.pad(kernel, ((0, 0), (0, 0), (right * stride - padding, (left + 1) * stride + padding - window)))
    return spans.reshape(outputs, inputs, -1, stride)[:, :, ::-1].transpose(3, 0, 2, 1), left


def _dilated(kernel: np.ndarray, dilation: Any) -> np.ndarray:
    (step,) = _sizes("dilation", dilation, 1)
    check_integer("dilation", step, 1, limits.MAX_CONTEXT)
    check_derived("the dilated convolution", kernel.size * step)
    spread = np.zeros((*kernel.shape[:2], (kernel.shape[2] - 1) * step + 1), kernel.dtype)
    spread[..., ::step] = kernel
    return spread


def _sizes(name: str, value: Any, axes: int) -> tuple[int, ...]:
    """One number for each axis, which PyTorch lets one number stand for."""
    sizes = tuple(value) if isinstance(value, list | tuple) else (value,) * axes
    require(len(sizes) == axes, f"{name} must have one number for each axis, {axes} in all, not {value!r:.40}")
    return sizes


def _padding(padding: Any, taps: tuple[int, ...]) -> tuple[int, ...]:
    if isinstance(padding, str):
        check_choice("padding", padding, ("same", "valid"))
        return tuple((count - 1) // 2 * (padding == "same") for count in taps)
    sizes = _sizes("padding", padding, len(taps))
    for size, count in zip(sizes, taps, strict=True):
        check_integer("padding", size, 0, count - 1)
    return sizes


def _padding_in_time(padding: Any, kernel: np.ndarray) -> int:
    (in_frequency, in_time), span = _padding(padding, kernel.shape), len(kernel)
    require(
        2 * in_frequency + 1 == span,
        f"{span} frequency taps with a padding of {in_frequency} do not keep the number of bins",
    )
    return in_time
