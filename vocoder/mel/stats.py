"""The per-bin mean and deviation that a mel was standardised with, in the forms in which people have them."""

import functools
import itertools
import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from vocoder.arrays import as_array
from vocoder.errors import InputError, naming, require
from vocoder.files import PathLike, file_version
from vocoder.formats.contents import opening
from vocoder.formats.stored import Stored
from vocoder.mel.bands import SPEECH_DEVIATION, typical_logs
from vocoder.mel.scales import from_log
from vocoder.model.json_file import read_json
from vocoder.model.recipe import Recipe

MAX_BYTES = 1 << 28

_PAIRS = (("mean", "scale"), ("mean", "std"), ("mel_mean", "mel_std"), ("mean", "deviation"), ("mean_", "scale_"))
_SUMS = ("count", "sum", "sum_square")  # ESPnet's feats_stats.npz
_SETTINGS = {
    "sample_rate": ("sampling_rate", "sr", "fs"), "n_fft": ("fft_size",), "hop": ("hop_length", "hop_size"),
    "window_length": ("win_length", "win_size"), "bins": ("num_mels", "n_mels"), "fmin": ("mel_fmin",),
    "fmax": ("mel_fmax",), "emphasis": ("preemphasis",), "spec_gain": (), "log_func": (),
}  # fmt: skip


def read_stats(stats: Any, recipe: Recipe) -> np.ndarray:
    """[2, bins] float32, from a file, an array, a pair, a mapping, a scikit-learn scaler or the word `typical`."""
    if isinstance(stats, str) and stats == "typical":
        deviation = SPEECH_DEVIATION * recipe.scale * recipe.power
        return np.stack([from_log(typical_logs(recipe), recipe), np.full(recipe.bins, deviation)]).astype(np.float32)
    if isinstance(stats, str | os.PathLike):
        subject, values = stats, _cached(os.fspath(stats), file_version(stats))[0]
    else:
        subject, values = "stats", _choose(_named(stats), "")[1]
    bins = values.shape[1]
    require(bins == recipe.bins, f"{subject} has statistics for {bins} bins, but the mel has {recipe.bins} bins")
    return values


def stated_settings(stats: Any) -> dict[str, Any]:
    """The fields of a recipe that come with these statistics, as Coqui's do, and its `spec_gain` and `log_func`."""
    if isinstance(stats, str | os.PathLike) and stats != "typical":
        return _cached(os.fspath(stats), file_version(stats))[1]
    if not isinstance(stats, Mapping):
        return {}
    config = stats.get("audio_config")
    stated = {**stats, **(config if isinstance(config, Mapping) else {})}
    found = {field: stated[name] for field, names in _SETTINGS.items() for name in (field, *names) if name in stated}
    return {field: value.tolist() if hasattr(value, "tolist") else value for field, value in found.items()}


def load_stats(path: PathLike) -> np.ndarray:
    """[2, bins] float32, of any number of bins."""
    return feature_stats(read_datasets(path), path)[1]


def read_datasets(path: PathLike) -> dict[Any, Any]:
    """A file's entries by name. A stats.h5 may hold a filter too, and the statistics of several kinds of features."""
    if os.fspath(path).lower().endswith(".json"):
        return read_json(path)
    with opening(path, MAX_BYTES) as contents:
        return {
            name: np.asarray(value) if isinstance(value, Stored) else value for name, value in _named(contents).items()
        }


def feature_stats(datasets: dict[Any, Any], path: PathLike, kind: str = "") -> tuple[str, np.ndarray]:
    """The kind of features, where anything tells it, and their [2, bins] statistics."""
    with naming(path):
        return _choose(datasets, kind)


@functools.lru_cache(maxsize=8)  # every item of a batch names the same file
def _cached(path: str, version: object) -> tuple[np.ndarray, dict[str, Any]]:
    datasets = read_datasets(path)
    return feature_stats(datasets, path)[1], stated_settings(datasets)


def _named(stats: Any) -> Mapping[Any, Any]:
    if isinstance(stats, Mapping):
        return stats
    if isinstance(stats, Iterator):
        return _from_kaldi(stats)
    if hasattr(stats, "scale_") or hasattr(stats, "attributes"):  # a scaler, live or pickled
        return _from_scaler(getattr(stats, "attributes", None) or vars(stats))
    if not (isinstance(stats, tuple | list) and len(stats) == 2):
        stats = as_array(stats, "stats")
        stats = stats.squeeze() if stats.ndim > 2 else stats
        rows = stats.ndim == 2 and 2 in stats.shape
        require(rows, f"stats must be two rows, a mean and a deviation, not the shape {stats.shape}")
        stats = stats if len(stats) == 2 else stats.T
    return {"mean": stats[0], "scale": stats[1]}


def _from_kaldi(archive: Iterator[tuple[str | None, Stored]]) -> dict[str, Any]:
    """A row of sums that ends with the count of frames, and a row of sums of squares."""
    match list(itertools.islice(archive, 2)):
        case [(_, Stored(shape=(2, columns)) as matrix)] if columns > 1:
            sums, squares = matrix.load()
            return dict(zip(_SUMS, (sums[-1], sums[:-1], squares[:-1]), strict=True))
    raise InputError("it is not Kaldi's global CMVN statistics, which are one matrix of two rows")


def _from_scaler(fitted: Mapping[Any, Any]) -> dict[str, Any]:
    require(fitted.get("mean_") is not None, "it is no fitted scikit-learn StandardScaler")
    mean, scale = as_array(fitted["mean_"], "its mean"), fitted.get("scale_")
    return {
        "mean": np.zeros_like(mean) if fitted.get("with_mean") is False else mean,
        "scale": np.ones_like(mean) if scale is None else scale,
    }


def _choose(named: Mapping[Any, Any], kind: str) -> tuple[str, np.ndarray]:
    for group, pair in itertools.product((kind, "") if kind else ("melspc", "world", ""), _PAIRS):
        mean, deviation = (f"{group}/{name}".lstrip("/") for name in pair)
        if mean in named and deviation in named:
            return group or kind, _checked(named[mean], named[deviation])
    found = ", ".join(f"{name:.30}" for name in itertools.islice(named, 8) if isinstance(name, str)) or "no names"
    wanted = f"`{kind}/mean` and `{kind}/scale`" if kind else "`mean`, and `scale` or `std`"
    require(all(name in named for name in _SUMS), f"stats must hold {wanted}; found: {found}")
    count, total, squares = (as_array(named[name], name).astype(np.float64) for name in _SUMS)
    require(count.size == 1 and total.shape == squares.shape, "stats must hold one count, and two sums of one shape")
    with np.errstate(all="ignore"):
        return kind, _checked(total / count, np.sqrt(squares / count - (total / count) ** 2))


def _checked(*parts: Any) -> np.ndarray:
    mean, deviation = (np.atleast_1d(as_array(part, "stats").squeeze()) for part in parts)
    alike = mean.ndim == 1 and mean.size and mean.shape == deviation.shape
    require(alike, f"stats must be two vectors of one length, not the shapes {mean.shape} and {deviation.shape}")
    with np.errstate(all="ignore"):
        values = np.stack([mean, deviation]).astype(np.float32)
    valid = (np.abs(values) < 1e9).all() and (values[1] > 1e-9).all()
    require(valid, "stats must be a mean and then a deviation, both finite and the deviation above 0")
    return values
