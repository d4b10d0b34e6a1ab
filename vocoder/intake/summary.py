"""All that the check on a mel needs to know of a block of it. kernels/host/summary.c finds that in one call."""

from typing import NamedTuple

import numpy as np

from vocoder import native
from vocoder.mel.bands import POOLED, pooled_bands
from vocoder.native import address_of

NO_GROUPS = np.empty(0, np.float32)
_SAMPLED = 8  # one frame in so many shows how rough a mel is


class Summary(NamedTuple):
    least: float  # NaN if there is one, as `most` is
    most: float
    total: float
    squares: float
    steps: float  # about the sum of the distances between neighbouring bins
    has_zero: bool  # in the first bin, so that a frame may be padding
    is_loud: bool  # some group of bands is over its harmless value


def summarise(block: np.ndarray, harmless: np.ndarray = NO_GROUPS) -> Summary:
    """`block` is float32 [frames, bins], contiguous in either order. `harmless` is from `harmless_bands`."""
    if native.host is None:
        return _reference(block, harmless)
    (frames, bins), frames_first = block.shape, block.flags.c_contiguous
    assert block.dtype == np.float32 and block.flags.forc and block.flags.aligned and block.size
    assert harmless.dtype == np.float32 and len(harmless) * POOLED <= bins
    values = address_of(block if frames_first else block.T)
    return Summary(*native.host.summary_of(values, frames, bins, frames_first, address_of(harmless), len(harmless)))


def _reference(block: np.ndarray, harmless: np.ndarray) -> Summary:
    values, sample = block.ravel("K"), block[::_SAMPLED]
    with np.errstate(all="ignore"):
        return Summary(
            least=float(values.min()),
            most=float(values.max()),
            total=float(values.sum()),
            squares=float(values.dot(values)),
            steps=float(np.abs(np.diff(sample)).sum()) * len(block) / len(sample),
            has_zero=not block[:, 0].all(),
            is_loud=bool((pooled_bands(block, len(harmless)) > harmless[:, None]).any()),
        )
