"""Joins two versions of the same samples. kernels/host/seams.c does so in place, and the rest is its reference."""

import functools

import numpy as np

from vocoder import native
from vocoder.backend import copies
from vocoder.native import address_of
from vocoder.scheduler.utterance import SAMPLE_BYTES

_PARTS = 16  # of an overlap. A seam is judged over four of them, and faded over the middle two


def make_seams(earlier: np.ndarray, later: np.ndarray, length: int) -> None:
    """The runs of so many samples at the `earlier` addresses fade into those at the `later` ones."""
    earlier, later = np.ascontiguousarray([earlier, later], np.int64)
    if native.host:
        native.host.make_seams(address_of(earlier), address_of(later), len(earlier), length)
    elif len(earlier):
        versions, sizes = np.empty((2, len(earlier), length), np.float32), np.full(len(earlier), SAMPLE_BYTES * length)
        copies.gather(versions[0], earlier, sizes)
        copies.gather(versions[1], later, sizes)
        copies.scatter(seams(*versions), earlier, sizes)


def seams(earlier: np.ndarray, later: np.ndarray) -> np.ndarray:
    """In each row, cross-fades two versions of the same samples where they differ least for their loudness."""
    change = later - earlier
    loudness = np.sqrt(_energies(earlier) + _energies(later) + 1e-10)
    places = (_energies(change) / loudness).argmin(1)
    change *= _fades(change.shape[1]).take(places, 0)
    return np.add(earlier, change, out=change)


def _energies(signals: np.ndarray) -> np.ndarray:
    """In each row, the energy of every run of four parts."""
    size = signals.shape[1] // _PARTS
    parts = signals[:, : _PARTS * size].reshape(len(signals), _PARTS, size)
    energies = np.einsum("ijk,ijk->ij", parts, parts)
    pairs = energies[:, :-1] + energies[:, 1:]
    return pairs[:, :-2] + pairs[:, 2:]


@functools.lru_cache(maxsize=8)
def _fades(length: int) -> np.ndarray:
    """The later version's share of each sample, for each place that a seam may have."""
    size = length // _PARTS
    starts = size * np.arange(1, _PARTS - 2)[:, None]
    return ((np.arange(length) - starts) / max(2 * size, 1)).clip(0, 1).astype(np.float32)
