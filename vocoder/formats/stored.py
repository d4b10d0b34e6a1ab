"""An array that is still in its file."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from vocoder.errors import require

_BLOCK = 1 << 20


@dataclass(frozen=True)
class Stored:
    """Its shape is known, and `np.asarray` reads it for as long as the file is open."""

    shape: tuple[int, ...]
    load: Callable[[], np.ndarray]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __array__(self, dtype: object = None, copy: object = None) -> np.ndarray:
        return self.load()


def check_claim(claimed: int, found: int) -> None:
    require(
        0 <= claimed <= found,
        f"it is cut short: its header claims {claimed:,} bytes, and {found:,} follow; fetch or save it again",
    )


def read_bytes(file: Any, count: int) -> np.ndarray:
    """In blocks, since a zip's entry would be held twice if it were read at once."""
    data = np.empty(count, np.uint8)
    check_claim(count, sum(file.readinto(data[start : start + _BLOCK].data) for start in range(0, count, _BLOCK)))
    return data
