"""From whatever a caller passes, NumPy's, torch's or another library's, to an array."""

import os
import sys
from typing import Any

import numpy as np

from vocoder.errors import InputError, require


def is_tensor(values: Any) -> bool:
    """Without importing torch: whoever holds a tensor has done that."""
    return isinstance(values, getattr(sys.modules.get("torch"), "Tensor", ()))


def as_array(values: Any, what: str) -> np.ndarray:
    """Real numbers on the host. An array that is there already is not copied."""
    if type(values) is np.ndarray and values.dtype.kind in "fiu":  # each of a stream's pieces comes through here
        return values
    if isinstance(values, str | bytes | os.PathLike):
        raise InputError(f"{what} must be an array or a tensor, not text or a path; load the file first")
    try:
        array = _from_tensor(values) if is_tensor(values) else np.asarray(values)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{what} cannot be read as an array of numbers: {error!s:.200}") from error
    if array.dtype.kind not in "fiu":
        found = type(values).__name__ if array.dtype == object and not array.ndim else array.dtype
        require(array.dtype.name == "bfloat16", f"{what} must be an array of real numbers, not {found}")
        return array.astype(np.float32)  # JAX's, which NumPy knows only as an extension
    return array


def _from_tensor(tensor: Any) -> np.ndarray:
    # The copy to the host is queued on torch's current stream, so it follows the work that writes the tensor.
    tensor = tensor.detach().cpu()
    if tensor.is_floating_point() and tensor.element_size() < 4 and tensor.dtype != sys.modules["torch"].float16:
        tensor = tensor.float()
    return np.asarray(tensor.resolve_neg().numpy())
