"""The memory that the kernel's pointers lead to. All of it comes from `aligned_zeros`."""

import ctypes
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

LINE = 64  # bytes of a cache line


def aligned_zeros(count: int, dtype: DTypeLike) -> np.ndarray:
    size = count * np.dtype(dtype).itemsize
    raw = np.zeros(size + LINE, np.uint8)
    start = -raw.ctypes.data % LINE
    return raw[start : start + size].view(dtype)


def adjacent(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Returns C-contiguous copies that lie one after another, each at the start of a cache line."""
    sizes = [-(-array.nbytes // LINE) * LINE for array in arrays.values()]
    memory, start, copies = aligned_zeros(sum(sizes), np.uint8), 0, {}
    for (name, array), size in zip(arrays.items(), sizes, strict=True):
        copies[name] = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
        copies[name][...] = array
        start += size
    return copies


class Tables:
    """Keeps copies of what it is given for as long as it lives, and gives their addresses."""

    def __init__(self) -> None:
        self._kept: list[np.ndarray] = []

    def add(self, values: np.ndarray, dtype: DTypeLike = np.float32) -> int:
        self._kept.append(table := aligned_zeros(values.size, dtype))
        table[:] = values.ravel()
        return table.ctypes.data

    def add_structures(self, structures: Sequence[ctypes.Structure]) -> int:
        return self.add(np.frombuffer(b"".join(map(bytes, structures)), np.uint8), np.uint8)


class StateLayout:
    """Gives each part of a slot's floats a place that begins a cache line."""

    def __init__(self) -> None:
        self.parts: dict[str, slice] = {}
        self.floats = 0

    def add(self, name: str, floats: int) -> int:
        """Returns the new part's offset, in floats."""
        self.parts[name] = slice(self.floats, self.floats + floats)
        self.floats += floats + -floats % (LINE // 4)
        return self.parts[name].start
