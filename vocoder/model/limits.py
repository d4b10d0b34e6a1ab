"""Bounds on a model, set far above real use, and the checks that every part of one shares."""

import numpy as np

from vocoder.errors import InputError, require

MAX_FILE_BYTES = 1 << 32
MAX_LAYERS = 1024
MAX_TAPS = 64
MAX_WIDTH = 16_384
MAX_CLASSES = 65_536
MAX_DILATION = 1 << 20
MAX_HISTORY = 1 << 28  # values a stream, over all layers
MAX_PRIMING = 1 << 20
MAX_STAGES = 64
MAX_HOP = 1 << 14
MAX_FRAME_VALUES = 1 << 23  # that any stage makes of one frame
MAX_CONTEXT = 1024  # frames on either side
MAX_FILTER_TAPS = 1024  # of a synthesis filter or an envelope
MAX_SAMPLE_RATE = 768_000
MAX_DERIVED = 1 << 26  # values in something that a converter builds from smaller tensors


def check_integer(name: str, value: object, low: int, high: int) -> None:
    valid = isinstance(value, int) and not isinstance(value, bool) and low <= value <= high
    require(valid, f"{name} must be a whole number from {low} to {high}, not {value!r:.40}")


def check_number(name: str, value: object, low: float = -1e30, high: float = 1e30) -> None:
    valid = isinstance(value, int | float) and not isinstance(value, bool) and low <= value <= high
    require(valid, f"{name} must be a number from {low:g} to {high:g}, not {value!r:.40}")


def check_choice(name: str, value: object, choices: tuple[object, ...]) -> None:
    valid = isinstance(value, str | int) and value in choices  # 1.0 and NumPy's True equal a choice, but are not one
    if not valid:  # every mel is checked, so the message is made only when it is needed
        raise InputError(f"{name} must be one of {', '.join(map(str, choices))}, not {value!r:.40}")


def check_derived(what: str, values: int) -> None:
    require(values <= MAX_DERIVED, f"{what} would take {values:,} values, and the limit is {MAX_DERIVED:,}")


def misfit(name: str, tensor: object, *shape: int | None) -> str | None:
    """What is wrong, unless the tensor is there and has this shape. A None in `shape` admits any size but zero."""
    if not isinstance(tensor, np.ndarray):
        return f"the tensor {name} is missing"
    sizes = zip(tensor.shape, shape, strict=False)
    if tensor.size and tensor.ndim == len(shape) and all(wanted in (None, found) for found, wanted in sizes):
        return None
    wanted_text = ", ".join("any" if size is None else str(size) for size in shape)
    return f"{name} has shape {list(tensor.shape)}, but should be [{wanted_text}]"


def check_tensor(name: str, tensor: np.ndarray | None, *shape: int | None) -> None:
    if problem := misfit(name, tensor, *shape):
        raise InputError(problem)
    require(tensor is not None and np.isfinite(tensor).all(), f"{name} holds NaN or infinity")
