"""The per-bin mean and deviation that a mel was standardised with, in the forms in which people have them."""

import contextlib
import functools
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from vocoder.errors import InputError, require
from vocoder.mel.arrays import as_array
from vocoder.mel.bands import SPEECH_DEVIATION, typical_logs
from vocoder.mel.files import file_kind, load_file
from vocoder.mel.scales import from_log
from vocoder.model.recipe import Recipe

_PAIRS = (("mean", "scale"), ("mean", "std"), ("mean_", "scale_"), ("mel_mean", "mel_std"), ("mean", "deviation"))


def read_stats(stats: Any, recipe: Recipe) -> np.ndarray:
    """[2, bins] float32, from a file, an array, a pair, a mapping, a scikit-learn scaler or the word `typical`."""
    if isinstance(stats, str) and stats == "typical":
        deviation = SPEECH_DEVIATION * recipe.scale * recipe.power
        return np.stack([from_log(typical_logs(recipe), recipe), np.full(recipe.bins, deviation)]).astype(np.float32)
    if isinstance(stats, str | os.PathLike):
        version = None
        with contextlib.suppress(OSError, ValueError):
            status = os.stat(stats)
            version = status.st_dev, status.st_ino, status.st_mtime_ns, status.st_size
        return _from_file(os.fspath(stats), version, recipe.bins)
    return _checked(stats, recipe.bins)


@functools.lru_cache(maxsize=8)  # every item of a batch names the same file
def _from_file(path: str, version: object, bins: int) -> np.ndarray:
    if file_kind(path) in ("npy", "npz", "torch"):
        contents = load_file(path)
    else:
        from vocoder.convert.stats import read_stats as read_side_file

        contents = read_side_file(path)
    try:
        return _checked(contents, bins)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _checked(stats: Any, bins: int) -> np.ndarray:
    if hasattr(stats, "scale_"):
        stats = vars(stats)
    with np.errstate(all="ignore"):
        if isinstance(stats, Mapping):
            stats = _from_mapping(stats)
        if isinstance(stats, tuple | list) and len(stats) == 2:
            stats = [as_array(part, "stats").squeeze() for part in stats]
        array = as_array(stats, "stats").squeeze().astype(np.float32)
    array = array.T if array.shape == (bins, 2) != (2, bins) else array
    require(
        array.shape == (2, bins), f"stats must be a mean and a deviation of {bins} bins, not the shape {array.shape}"
    )
    valid = (np.abs(array) < 1e9).all() and (array[1] > 1e-9).all()
    require(valid, "stats must be a mean and then a deviation, both finite and the deviation above 0")
    return array


def _from_mapping(stats: Mapping[Any, Any]) -> tuple[Any, Any]:
    for mean, deviation in _PAIRS:
        if mean in stats and deviation in stats:
            return stats[mean], stats[deviation]
    names = ("count", "sum", "sum_square")  # ESPnet's feats_stats.npz
    found = ", ".join(f"{key!s:.30}" for key in list(stats)[:8])
    require(all(name in stats for name in names), f"stats must hold `mean`, and `scale` or `std`; found: {found}")
    count, total, squares = (as_array(stats[name], name).astype(np.float64) for name in names)
    require(count.size == 1 and total.shape == squares.shape, "stats must hold one count, and two sums of one shape")
    return total / count, np.sqrt(squares / count - (total / count) ** 2)
