"""Prints an HDF5 file's small numeric datasets as JSON. It runs as a script, in a process of its own.

The HDF5 library can crash, loop or allocate without bound on a damaged file.
"""

import contextlib
import json
import math
import sys
from typing import Any

MAX_VALUES = 1 << 16  # in a dataset, or in one of its compressed chunks
MAX_DATASETS = 64
MAX_MEMORY = 1 << 29
NO_H5PY = 3


def datasets(path: str, h5py: Any) -> dict[str, Any]:
    found: dict[str, Any] = {}

    def visit(name: str, item: Any) -> None:
        if not isinstance(item, h5py.Dataset) or item.dtype.kind not in "fiu" or not item.size:
            return
        if item.external or item.is_virtual:
            raise ValueError(f"{name} is kept in another file")
        if max(item.size, math.prod(item.chunks or ())) > MAX_VALUES or len(found) == MAX_DATASETS:
            raise ValueError(f"{name} is far more than statistics need")
        found[name] = item[()].tolist()

    with h5py.File(path, "r") as file:
        file.visititems(visit)  # which follows no link to another file
    return found


def main(path: str) -> int:
    try:
        import h5py
    except ImportError:
        return NO_H5PY
    with contextlib.suppress(ImportError, ValueError, OSError):
        import resource

        resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY, MAX_MEMORY))
    json.dump(datasets(path, h5py), sys.stdout)
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
