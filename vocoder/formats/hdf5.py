"""HDF5, through h5py in a process of its own: a damaged file can make it crash, loop or allocate without end."""

import contextlib
import functools
import json
import math
import os
import subprocess
import sys
import threading
from typing import Any, BinaryIO

import numpy as np

from vocoder.errors import InputError, VocoderError
from vocoder.files import Allowance
from vocoder.formats.stored import Stored

SECONDS = 60  # for one dataset, or the list of them


def is_hdf5(file: BinaryIO) -> bool:
    """Its signature may follow a user block, as in MATLAB's files, of 512 bytes or any double of that."""
    size = file.seek(0, os.SEEK_END)
    for offset in (0, *(1 << power for power in range(9, size.bit_length()))):
        file.seek(offset)
        if file.read(8) == b"\x89HDF\r\n\x1a\n":
            return True
    return False


class Hdf5:
    """One process serves all the files that are read until `close`, since starting it takes far longer than a file."""

    def __init__(self) -> None:
        self._process: Any = None
        self.datasets = functools.lru_cache(64)(self._datasets)  # a .scp file names one archive again and again

    def close(self) -> None:
        process, self._process = self._process, None
        if process:
            process.kill()
            with contextlib.suppress(OSError), process:  # which closes its pipes and waits for it
                pass

    def _datasets(self, path: str, size: int) -> dict[str, Stored]:
        """Those of numbers, by their paths in the file."""
        found, load = self._ask(path, None)[0]["datasets"], functools.partial(self._load, path)
        Allowance(size).spend(sum(math.prod(shape) * np.dtype(code).itemsize for shape, code in found.values()))
        return {name: Stored(tuple(form[0]), functools.partial(load, name, *form)) for name, form in found.items()}

    def _load(self, path: str, name: str, shape: list[int], code: str) -> np.ndarray:
        return np.frombuffer(self._ask(path, name)[1], code).reshape(shape)

    def _ask(self, path: str, name: str | None) -> tuple[dict[str, Any], bytes]:
        process = self._process or self._start()
        watchdog = threading.Timer(SECONDS, process.kill)
        watchdog.start()
        try:
            process.stdin.write(json.dumps([os.path.abspath(path), name]).encode() + b"\n")
            process.stdin.flush()
            header = json.loads(process.stdout.readline())
            data = process.stdout.read(header.get("bytes", 0))
            if len(data) < header.get("bytes", 0):
                raise EOFError
        except (OSError, ValueError, EOFError):
            header = {"error": f"the HDF5 library crashed, or did not end in {SECONDS} s"}
        finally:
            watchdog.cancel()
        if "error" in header:
            self.close()  # the library's state may be damaged too
            raise InputError(f"it is damaged, or cannot be read safely ({header['error']:.200})")
        return header, data

    def _start(self) -> Any:
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
            "OPENBLAS_NUM_THREADS": "1",  # each thread's buffer would count against its memory limit
            "HDF5_PLUGIN_PRELOAD": "::",  # loads no filter that the file names
            "HDF5_USE_FILE_LOCKING": "FALSE",  # which read-only and network file systems may lack
        }
        command, pipe = [sys.executable, os.path.join(os.path.dirname(__file__), "hdf5_process.py")], subprocess.PIPE
        try:
            self._process = subprocess.Popen(
                command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, env=environment
            )
        except OSError as error:
            raise VocoderError(f"cannot start the process that reads HDF5: {error.strerror}") from None
        if not self._process.stdout.readline():
            self.close()
            raise VocoderError("reading HDF5 needs h5py, which cannot be imported; pip install h5py")
        return self._process
