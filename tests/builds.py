"""A cache of what compilers made, shared by pytest's workers and its later runs. `pytest --cache-clear` empties it."""

import functools
import hashlib
import subprocess
from pathlib import Path

from filelock import FileLock

FOLDER = Path(__file__).resolve().parents[1] / ".pytest_cache" / "d" / "builds"


def cached(name, inputs, make):
    """The file that `make(path)` writes. `inputs` must hold all that it depends on, the compiler's version included."""
    folder = FOLDER / hashlib.sha256(repr((name, inputs)).encode()).hexdigest()[:32]
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "lock"):
        if not (folder / name).exists():
            make(folder / "unfinished")
            (folder / "unfinished").rename(folder / name)
    return folder / name


@functools.cache
def version_of(compiler):
    return subprocess.check_output([compiler, "--version"], text=True)
