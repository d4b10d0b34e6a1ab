"""Takes a batch apart: a list of mels, or one padded array and its lengths."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from vocoder.arrays import as_array, is_tensor
from vocoder.errors import naming, require
from vocoder.intake.arrays import Orientation, shown_layout, usual_layout
from vocoder.model import Model
from vocoder.model.recipes import find_recipe


def split_batch(
    model: Model, mels: Any, *, lengths: Any = None, layout: str | None = None, recipe: Any = None
) -> list[np.ndarray]:
    """Each item, frames first and cut to its length. `mels` is an iterable of mels, or one padded array."""
    bins = model.bins if recipe is None else find_recipe(recipe, model.recipe).bins
    if is_tensor(mels) or (hasattr(mels, "__array__") and getattr(mels, "dtype", None) != np.dtype(object)):
        items = list(unstack(model, as_array(mels, "the batch")))
    else:
        listed = isinstance(mels, Iterable) and not isinstance(mels, str | bytes | Mapping)
        require(listed, f"a batch must be a list of mels or one padded array, not a {type(mels).__name__}")
        items = [as_array(mel, f"item {index} of the batch: the mel") for index, mel in enumerate(mels)]
    usual = usual_layout(shown_layout(item.shape, bins) for item in items)
    for index, length in enumerate(as_lengths(lengths, len(items))):
        with naming(f"item {index} of the batch"):
            items[index] = cut(Orientation(model, bins, layout, usual).frames_first(items[index]), length)
    return items


def cut(frames: np.ndarray, length: int | None) -> np.ndarray:
    require(length is None or 0 <= length <= len(frames), f"lengths gives it {length} frames, but it has {len(frames)}")
    return frames[:length]


def unstack(model: Model, batch: np.ndarray) -> np.ndarray:
    """With its items along the first axis."""
    if model.conditioner is None and batch.ndim == 4:
        layers, gate = model.network.gate_bias.shape
        if batch.shape[2:] != (layers, gate) and batch.shape[::2] == (gate, layers):  # nv-wavenet's cond_input
            return batch.transpose(1, 3, 2, 0)
    require(
        batch.ndim > 2,
        f"a padded batch has three dimensions, [items, bins, frames] or [items, frames, bins], not the shape "
        f"{batch.shape}; pass one mel to synthesize, or several in a list",
    )
    return batch


def are_shares(lengths: np.ndarray) -> bool:
    """Of the padded length, as SpeechBrain's are."""
    return bool(lengths.dtype.kind == "f" and 0 < lengths.max(initial=0) <= 1)


def as_lengths(lengths: Any, count: int) -> list[int | None]:
    if lengths is None:
        return [None] * count
    if isinstance(lengths, list | tuple):
        lengths = [length.tolist() if is_tensor(length) else length for length in lengths]
    array = as_array(lengths, "lengths").ravel()
    require(len(array) == count, f"there are {count} mels, but lengths has {len(array)} values")
    whole = np.isfinite(array).all() and (array == np.floor(array)).all() and not are_shares(array)
    require(whole, "lengths must be whole numbers of frames; multiply relative lengths by the padded length, and round")
    return [int(length) for length in array]
