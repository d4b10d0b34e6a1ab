"""Reads HDF5 files for hdf5.py. It runs as a script, and imports nothing of the package.

A request is a line of JSON, [path, dataset]. The answer is a line of JSON, and then the dataset's bytes. With a null
for the dataset, it lists the file's.
"""

import contextlib
import json
import math
import sys
from typing import Any

import h5py

MAX_BYTES = 1 << 28  # of a dataset, or of one of its compressed chunks
MAX_MEMORY = 1 << 30


def listing(file: Any) -> dict[str, tuple[tuple[int, ...], str]]:
    """The shape and dtype of each dataset of numbers."""
    found = {}

    def visit(name: str, item: Any) -> None:
        if not isinstance(item, h5py.Dataset) or item.dtype.kind not in "fiu" or item.shape is None:
            return
        if item.external or item.is_virtual:
            raise ValueError(f"{name} is kept in another file")
        if max(math.prod(item.shape), math.prod(item.chunks or ())) * item.dtype.itemsize > MAX_BYTES:
            raise ValueError(f"{name} is over the limit of {MAX_BYTES:,} bytes")
        found[name] = item.shape, item.dtype.str

    file.visititems(visit)  # which follows no link to another file
    return found


def answer(header: dict[str, Any], data: bytes = b"") -> None:
    sys.stdout.buffer.writelines([json.dumps(header).encode(), b"\n", data])
    sys.stdout.buffer.flush()


def main() -> None:
    with contextlib.suppress(ImportError, ValueError, OSError):
        import resource

        resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY, MAX_MEMORY))
    answer({})  # ready
    for path, name in map(json.loads, sys.stdin):
        try:
            with h5py.File(path, "r") as file:
                datasets, data = (listing(file), b"") if name is None else (None, file[name][()].tobytes())
        except Exception as error:
            answer({"error": str(error) or type(error).__name__})
        else:
            answer({"datasets": datasets, "bytes": len(data)}, data)


if __name__ == "__main__":
    main()
