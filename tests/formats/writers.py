"""Files laid out as Kaldi and h5py lay them out."""

import struct
from pathlib import Path

import h5py
import numpy as np

KALDI_KINDS = ("FM", "DM", "CM", "CM2", "CM3", "text")


def kaldi_matrix(matrix, kind="FM"):
    if kind == "text":
        return (" [" + "".join("\n  " + "".join(f"{value:.9g} " for value in row) for row in matrix) + "]\n").encode()
    opening, least, span = f"\0B{kind} ".encode(), matrix.min(), np.ptp(matrix)
    if kind in ("FM", "DM"):
        return (
            opening
            + struct.pack("<bibi", 4, len(matrix), 4, matrix.shape[1])
            + matrix.astype(kind[0].lower()).tobytes()
        )
    opening, shares = opening + struct.pack("<ffii", least, span, *matrix.shape), (matrix - least) / span
    if kind == "CM2":
        return opening + np.rint(shares * 65535).astype("<u2").tobytes()
    if kind == "CM3":
        return opening + np.rint(shares * 255).astype("u1").tobytes()
    knots = np.rint(np.percentile(shares * 65535, (0, 25, 75, 100), 0).T)
    codes = [np.interp(column * 65535, its, (0, 64, 192, 255)) for column, its in zip(shares.T, knots, strict=True)]
    return opening + knots.astype("<u2").tobytes() + np.rint(codes).astype("u1").tobytes()


def write_ark(path, pairs, kind="FM"):
    """Returns the lines of its .scp file."""
    data, lines = b"", []
    for name, matrix in pairs:
        data += f"{name} ".encode()
        lines.append(f"{name} {path}:{len(data)}")
        data += kaldi_matrix(matrix, kind)
    Path(path).write_bytes(data)
    return lines


def write_h5(path, arrays, **options):
    with h5py.File(path, "w") as file:
        for name, array in arrays.items():
            file.create_dataset(name, data=array, **options)
