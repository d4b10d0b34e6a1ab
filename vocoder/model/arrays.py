"""How a model's parts take what a script gives them: tensors of any type, and fields left to their defaults."""

from typing import Any

import numpy as np

from vocoder.arrays import as_array, is_tensor
from vocoder.errors import require
from vocoder.model.limits import check_tensor

# The default of a field that is worked out from the others. Once its part is made, the field is never None.
DERIVED: Any = None


def as_weights(name: str, values: Any, *shape: int | None) -> np.ndarray:
    """Float16 stays, and other floats become float32. A `shape`, if given, is checked."""
    require(values is not None, f"the tensor {name} is missing")
    array = as_array(values, name)
    require(array.dtype.kind == "f", f"{name} holds {array.dtype} values, not floating-point weights")
    # A tensor is copied, because its module may go on training.
    convert: Any = np.array if is_tensor(values) else np.asarray
    with np.errstate(over="ignore"):  # what float32 cannot hold becomes infinite, and is refused as that
        weights: np.ndarray = convert(array, np.float16 if array.dtype == np.float16 else np.float32, order="C")
    if shape:
        check_tensor(name, weights, *shape)
    return weights


def settle(part: object, **fields: Any) -> None:
    """Gives a frozen part's fields their normal form, while it is being made."""
    vars(part).update(fields)
