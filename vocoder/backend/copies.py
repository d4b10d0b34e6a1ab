"""Copies between one buffer and thousands of arrays, by their addresses, with no Python for each array.

As in C, the caller must know that each run of bytes lies inside an array, and must keep that array alive.
"""

import ctypes
import functools

import numpy as np

from vocoder import native
from vocoder.backend.cores import usable_cores
from vocoder.native import address_of

_cores = functools.cache(usable_cores)
# `ctypes.memmove` itself would hand the GIL over at every call.
_memmove = ctypes.PYFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)(
    ctypes.cast(ctypes.memmove, ctypes.c_void_p).value or 0
)


def gather(buffer: np.ndarray, addresses: np.ndarray, sizes: np.ndarray) -> None:
    """Lays the runs of so many bytes at these addresses end to end, from the buffer's start."""
    _copy(np.stack([_places(buffer, sizes), addresses, sizes], 1, dtype=np.int64))


def scatter(buffer: np.ndarray, addresses: np.ndarray, sizes: np.ndarray) -> None:
    """The reverse of `gather`."""
    _copy(np.stack([addresses, _places(buffer, sizes), sizes], 1, dtype=np.int64))


def read_integers(addresses: np.ndarray) -> np.ndarray:
    """The int64 at each address."""
    gather(values := np.empty(len(addresses), np.int64), addresses, np.full(len(addresses), 8))
    return values


def write_integers(addresses: np.ndarray, values: np.ndarray) -> None:
    scatter(values.astype(np.int64), addresses, np.full(len(addresses), 8))


def _places(buffer: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The address of each run in the buffer."""
    ends = sizes.cumsum(dtype=np.int64)
    assert buffer.flags.c_contiguous and ends[-1] <= buffer.nbytes and sizes.min() >= 0
    return ends - sizes + address_of(buffer)


def _copy(runs: np.ndarray) -> None:
    """Each row is a run's destination, source and size."""
    if native.host:
        native.host.copy(address_of(runs), len(runs), _cores())
    else:
        for run in runs[runs[:, 2] > 0].tolist():
            _memmove(*run)
