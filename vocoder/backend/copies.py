"""Copies between one buffer and thousands of arrays, with no Python for each array.

NumPy does the work, so this needs no compiler. The process's memory is viewed as one array that has an item at every
address, and indexing that array copies all the runs of bytes in one call, with the GIL released. As in C, the caller
must know that each run lies inside an array, and must keep that array alive.
"""

import ctypes
import functools
from collections.abc import Callable
from concurrent.futures import wait
from types import SimpleNamespace

import numpy as np

from vocoder.backend.cores import usable_cores
from vocoder.backend.threads import in_background

_ADDRESSES = 1 << 49  # times an item's size, this must fit in 63 bits
_LARGEST_ITEM = 1 << 10  # NumPy releases the GIL only to copy over 500 items, so a block must hold more than that
_BLOCK_BYTES = 1 << 22  # NumPy copies through a temporary array of this size, and waits for the GIL after each
_BLOCKS_A_THREAD, _MOST_THREADS = 2, 8  # one thread cannot take the page faults of new results as fast as a GPU speaks


def address_of(array: np.ndarray) -> int:
    """`array.ctypes` is slower, and this runs for every piece of a stream."""
    try:
        return ctypes.addressof(ctypes.c_char.from_buffer(array))  # type: ignore[arg-type]
    except (TypeError, ValueError):  # it is read-only, or empty
        return array.ctypes.data


def gather(buffer: np.ndarray, addresses: np.ndarray, sizes: np.ndarray) -> None:
    """Lays the runs of so many bytes at these addresses end to end, from the buffer's start."""

    def copy(items: np.ndarray, indices: np.ndarray) -> None:
        items[:] = _memory(items.itemsize)[indices]

    _copy_runs(copy, buffer, addresses, sizes)


def scatter(buffer: np.ndarray, addresses: np.ndarray, sizes: np.ndarray) -> None:
    """The reverse of `gather`."""

    def copy(items: np.ndarray, indices: np.ndarray) -> None:
        _memory(items.itemsize)[indices] = items

    _copy_runs(copy, buffer, addresses, sizes)


def read_integers(addresses: np.ndarray) -> np.ndarray:
    """The int64 at each address."""
    return _memory(8)[addresses - 1].view(np.int64)


def write_integers(addresses: np.ndarray, values: np.ndarray) -> None:
    _memory(8)[addresses - 1] = values.astype(np.int64).view("V8")


def _copy_runs(
    copy: Callable[[np.ndarray, np.ndarray], None], buffer: np.ndarray, addresses: np.ndarray, sizes: np.ndarray
) -> None:
    """Cuts the runs into items of one size, and gives `copy` the buffer's items with their indices in `_memory`."""
    ends = sizes.cumsum()
    if not (total := int(ends[-1])):
        return
    assert total <= buffer.nbytes
    size = _item_size(int(np.gcd.reduce(sizes)))
    items = buffer.view(np.uint8)[:total].view(f"V{size}")
    indices = (addresses - 1 - (ends - sizes)).repeat(sizes // size) + np.arange(0, total, size)

    step = _BLOCK_BYTES // size
    blocks = range(0, len(items), step)
    threads = max(min(len(blocks) // _BLOCKS_A_THREAD, _most_threads()), 1)

    def copy_share(thread: int) -> None:
        for start in blocks[thread * len(blocks) // threads : (thread + 1) * len(blocks) // threads]:
            copy(items[start : start + step], indices[start : start + step])

    helpers = []
    try:
        for thread in range(1, threads):
            helpers.append(in_background("copier", copy_share, thread))
        copy_share(0)
    finally:
        if helpers:
            wait(helpers)  # also after a failure, since the caller may then free the arrays
    for helper in helpers:
        helper.result()


@functools.cache
def _most_threads() -> int:
    return min(usable_cores(), _MOST_THREADS)


@functools.lru_cache(maxsize=1024)
def _item_size(common: int) -> int:
    """The largest that divides runs whose sizes are all multiples of `common`."""
    sizes = np.arange(1, min(common, _LARGEST_ITEM) + 1)
    return int(sizes[common % sizes == 0][-1])


@functools.lru_cache(maxsize=64)
def _memory(item_size: int) -> np.ndarray:
    """Item i begins at address i + 1, since NumPy takes 0 for no array.

    Never give this array a name: a debugger that printed it would crash the process.
    """
    layout = {"version": 3, "data": (1, False), "typestr": f"|V{item_size}", "shape": (_ADDRESSES,), "strides": (1,)}
    return np.asarray(SimpleNamespace(__array_interface__=layout))
