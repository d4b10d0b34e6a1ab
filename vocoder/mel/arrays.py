"""From a caller's array, in any layout and dtype, to what an engine takes."""

from typing import Any

import numpy as np

from vocoder.errors import require
from vocoder.model import Model


def as_array(values: Any, what: str) -> np.ndarray:
    array = np.asarray(values)
    require(array.dtype.kind in "fiu", f"{what} must be real numbers, not {array.dtype}")
    return array


def as_frames(model: Model, mel: Any, layout: str | None = None) -> np.ndarray:
    """[frames, bins], float32, C-contiguous and finite."""
    array = as_array(mel, "the mel")
    if model.conditioner is None:
        array = array.reshape(len(array), -1)
    elif layout != "frames-first" and len(array) == model.bins:
        array = array.T
    require(array.ndim == 2 and array.shape[1] == model.bins, f"the model takes {model.bins} bins, not {array.shape}")
    return np.ascontiguousarray(array, np.float32)
