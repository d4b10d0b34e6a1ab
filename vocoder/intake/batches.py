"""Takes a batch apart: a list of mels, or one padded array and its lengths."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from vocoder.arrays import as_array, is_tensor
from vocoder.errors import InputError, require
from vocoder.intake.arrays import FRAMES_FIRST, Orientation
from vocoder.model import Model
from vocoder.model.recipes import find_recipe


def split_batch(
    model: Model, mels: Any, *, lengths: Any = None, layout: str | None = None, recipe: Any = None
) -> list[tuple[Any, str | None]]:
    """Each item, cut to its length, and its layout. `mels` is an iterable of mels, or one padded array."""
    bins = model.bins if recipe is None else find_recipe(recipe, model.recipe).bins
    if is_tensor(mels) or (hasattr(mels, "__array__") and getattr(mels, "dtype", None) != np.dtype(object)):
        items = _unstack(model, as_array(mels, "the batch"))
        shared = Orientation(model, bins, layout)  # so that a square batch is warned of once
    else:
        listed = isinstance(mels, Iterable) and not isinstance(mels, str | bytes | Mapping)
        require(listed, f"a batch must be a list of mels or one padded array, not a {type(mels).__name__}")
        items, shared = list(mels), None
    if lengths is None and shared is None:
        return [(item, layout) for item in items]
    split: list[tuple[Any, str | None]] = []
    for index, length in enumerate([None] * len(items) if lengths is None else _as_lengths(lengths, len(items))):
        try:
            frames = (shared or Orientation(model, bins, layout)).frames_first(items[index])
            if length is not None and not 0 <= length <= len(frames):
                raise InputError(f"lengths gives it {length} frames, but it has {len(frames)}")
        except InputError as error:
            raise InputError(f"item {index} of the batch: {error}") from None
        split.append((frames[:length], FRAMES_FIRST))
    return split


def _unstack(model: Model, batch: np.ndarray) -> list[np.ndarray]:
    if model.conditioner is None and batch.ndim == 4:
        layers, gate = model.network.gate_bias.shape
        if batch.shape[2:] != (layers, gate) and batch.shape[::2] == (gate, layers):  # nv-wavenet's cond_input
            return list(batch.transpose(1, 3, 2, 0))
    require(
        batch.ndim > 2,
        f"a padded batch has three dimensions, [items, bins, frames] or [items, frames, bins], not the shape "
        f"{batch.shape}; pass one mel to synthesize, or several in a list",
    )
    return list(batch)


def _as_lengths(lengths: Any, count: int) -> list[int]:
    if isinstance(lengths, list | tuple):
        lengths = [length.tolist() if is_tensor(length) else length for length in lengths]
    array = as_array(lengths, "lengths").ravel()
    require(len(array) == count, f"there are {count} mels, but lengths has {len(array)} values")
    whole = np.isfinite(array).all() and (array == np.floor(array)).all()
    require(whole, "lengths must be whole numbers of frames; multiply relative lengths by the padded length, and round")
    return [int(length) for length in array]
