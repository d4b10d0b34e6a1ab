"""The module that is built from kernels/host. A pure wheel lacks it, and its callers then do the same work slowly."""

import ctypes

import numpy as np

try:
    from vocoder import _host as host
except ImportError:
    host = None  # type: ignore[assignment]


def address_of(array: np.ndarray) -> int:
    """`array.ctypes` is slower, and this runs for every piece of a stream."""
    try:
        return ctypes.addressof(ctypes.c_char.from_buffer(array))  # type: ignore[arg-type]
    except (TypeError, ValueError):  # it is read-only, or empty
        return array.ctypes.data
