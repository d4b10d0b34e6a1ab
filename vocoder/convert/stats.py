"""The files in which other projects keep their features' mean and deviation."""

import json
import os
import struct
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np

from vocoder.convert import hdf5
from vocoder.errors import InputError, VocoderError, require
from vocoder.files import PathLike
from vocoder.pickles import Instance, load_joblib

MAX_BYTES = 1 << 24
HDF5_SECONDS = 20


def read_stats(path: PathLike) -> np.ndarray:
    """[2, bins] float32, from a meanvar.joblib, a stats.h5, a Kaldi cmvn.ark or a .npy of those two rows."""
    return feature_stats(read_datasets(path), path)[1]


def read_datasets(path: PathLike) -> dict[str, np.ndarray]:
    """The file's arrays, under the names that a stats.h5 gives them."""
    header = _header(path)
    if header.startswith(b"\x89HDF"):
        return _read_hdf5(path)
    if header.startswith(b"\x93NUMPY"):
        rows = read_matrix(path)
        require(len(rows) == 2, f"{path} must have two rows, the mean and the deviation, not {len(rows)}")
        return {"mean": rows[0], "scale": rows[1]}
    if b"\0BDM " in header or b"\0BFM " in header:
        return _read_kaldi(path)
    return _read_scaler(path)


def feature_stats(datasets: dict[str, np.ndarray], path: PathLike, kind: str = "") -> tuple[str, np.ndarray]:
    """The kind of features, where anything tells it, and their [2, bins] statistics."""
    for group in (kind, "") if kind else ("melspc", "world", ""):
        mean, scale = (datasets.get(f"{group}/{name}".lstrip("/")) for name in ("mean", "scale"))
        if mean is not None and scale is not None:
            require(mean.ndim == 1 and mean.shape == scale.shape, f"{path}: its mean and its scale do not match")
            with np.errstate(all="ignore"):
                stats = np.stack([mean, scale]).astype(np.float32)
            valid = stats.size and np.isfinite(stats).all() and (stats[1] > 1e-30).all()
            require(valid, f"{path}: its statistics must be finite, and its deviations positive")
            return group or kind, stats
    raise InputError(f"{path} holds no {kind or 'melspc'}/mean and scale, but: {', '.join(datasets) or 'nothing':.200}")


def read_matrix(path: PathLike) -> np.ndarray:
    """A small .npy file of real numbers, with a vector as one row."""
    require(_header(path).startswith(b"\x93NUMPY"), f"{path} is not a .npy file")
    try:
        mapped = np.load(path, mmap_mode="r")  # so that the header's claim is checked and never allocated
    except Exception as error:  # a damaged header can end in nearly any exception
        raise InputError(f"{path} is cut short or damaged ({error!s:.100})") from None
    valid = mapped.dtype.kind in "fiu" and mapped.ndim in (1, 2) and mapped.size and np.isfinite(mapped).all()
    require(valid, f"{path} must hold a matrix of finite numbers")
    return np.array(mapped, np.float64, ndmin=2)


def _header(path: PathLike) -> bytes:
    try:
        require(os.path.isfile(path), f"{path}: no such file")
        require(os.path.getsize(path) <= MAX_BYTES, f"{path} has over {MAX_BYTES:,} bytes, too many for statistics")
        with open(path, "rb") as file:
            return file.read(64)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def _read_hdf5(path: PathLike) -> dict[str, np.ndarray]:
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
        "OPENBLAS_NUM_THREADS": "1",  # each thread's buffer would count against its memory limit
        "HDF5_PLUGIN_PRELOAD": "::",  # loads no filter that the file names
        "HDF5_USE_FILE_LOCKING": "FALSE",  # which read-only and network file systems may lack
    }
    command = [sys.executable, hdf5.__file__, os.fspath(path)]
    try:
        child = subprocess.run(command, capture_output=True, env=environment, timeout=HDF5_SECONDS, check=False)
    except subprocess.TimeoutExpired:
        raise InputError(f"{path} is damaged: reading it did not end in {HDF5_SECONDS} s") from None
    except OSError as error:
        raise VocoderError(f"cannot start the process that reads {path}: {error.strerror}") from None
    if child.returncode == hdf5.NO_H5PY:
        raise VocoderError(f"reading {path} needs h5py; pip install h5py")
    cause = child.stderr.decode(errors="replace").strip().rpartition("\n")[2] or "the HDF5 library crashed"
    require(child.returncode == 0, f"{path} is damaged, or holds no statistics ({cause:.200})")
    return {name: np.array(values, np.float64) for name, values in json.loads(child.stdout).items()}


def _read_kaldi(path: PathLike) -> dict[str, np.ndarray]:
    """A row of sums that ends with the count of frames, and a row of sums of squares."""
    data = Path(path).read_bytes().partition(b"\0B")[2]
    try:
        kind, _, rows, _, columns = struct.unpack_from("<3sbibi", data)
        values = np.frombuffer(data, "<f8" if kind == b"DM " else "<f4", rows * columns, 13)
        sums, squares = values.astype(np.float64).reshape(2, columns)
        count = sums[-1]
    except (struct.error, ValueError, IndexError, OverflowError):
        raise InputError(f"{path} is cut short, or is not Kaldi's global CMVN statistics") from None
    with np.errstate(all="ignore"):
        mean = sums[:-1] / count
        return {"mean": mean, "scale": np.sqrt(squares[:-1] / count - mean**2)}


def _read_scaler(path: PathLike) -> dict[str, np.ndarray]:
    scaler = load_joblib(path)
    fitted: dict[str, Any] = scaler.attributes if isinstance(scaler, Instance) else {}
    mean, scale = fitted.get("mean_"), fitted.get("scale_")
    if isinstance(mean, np.ndarray):
        scale = np.ones_like(mean) if scale is None else scale
        if isinstance(scale, np.ndarray) and mean.dtype.kind == scale.dtype.kind == "f":
            return {"mean": np.zeros_like(mean) if fitted.get("with_mean") is False else mean, "scale": scale}
    raise InputError(f"{path} holds no fitted scikit-learn StandardScaler")
