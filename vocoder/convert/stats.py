"""The arrays that lie beside a checkpoint."""

import numpy as np

from vocoder.errors import require
from vocoder.files import PathLike
from vocoder.formats.contents import opening
from vocoder.formats.stored import Stored
from vocoder.mel.stats import MAX_BYTES, feature_stats, read_datasets
from vocoder.mel.stats import load_stats as read_stats

__all__ = ["feature_stats", "read_datasets", "read_matrix", "read_stats"]


def read_matrix(path: PathLike) -> np.ndarray:
    """A file's one array of real numbers, with a vector as one row."""
    with opening(path, MAX_BYTES) as contents:
        require(isinstance(contents, Stored | np.ndarray), "it must hold one array, as a .npy file does")
        matrix = np.asarray(contents)
        valid = matrix.dtype.kind in "fiu" and matrix.ndim in (1, 2) and matrix.size and np.isfinite(matrix).all()
        require(valid, "it must hold a matrix of finite numbers")
        return np.array(matrix, np.float64, ndmin=2)
