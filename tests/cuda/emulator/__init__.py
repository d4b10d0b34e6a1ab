"""A stand-in for `vocoder.cuda.driver.Gpu` that runs the real kernels on the CPU."""

import contextlib
import ctypes
import shutil
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from tests.builds import cached, version_of
from tests.cuda.sources import trimmed
from vocoder.cuda.driver import Gpu

ENTRY = """
extern "C" void run_NAME(const void* argument) { NAME(*(const decltype(argument_of(NAME))*)argument); }
extern "C" const int size_of_NAME = sizeof(argument_of(NAME));
"""
FLAGS = ["-std=c++17", "-O1", "-fPIC", "-w", "-fno-strict-aliasing", "-U_FORTIFY_SOURCE", "-fno-gnu-unique", "-pipe"]
FLAGS += ["-fsanitize=alignment,bounds", "-fno-sanitize-recover", "-fno-semantic-interposition"]
GUARD = 256


def compiled(name, files, *arguments):
    """The file that g++ makes of `files`. Any path in `arguments` is from the cache, and so stands for its contents."""

    def make(path):
        with tempfile.TemporaryDirectory() as folder:
            for file, text in files.items():
                Path(folder, file).write_text(text)
            subprocess.run(["g++", *FLAGS, *arguments, "-o", path], cwd=folder, check=True)

    return cached(name, (files, FLAGS, arguments, version_of("g++")), make)


def build(program):
    own = {name: Path(__file__).with_name(name).read_text() for name in ("ptx.cuh", "launch.cpp")}
    # The standard headers take as long to parse as a kernel takes to compile, so they are precompiled.
    header = compiled("ptx.h.gch", {"ptx.h": own["ptx.cuh"]}, "ptx.h").with_suffix("")
    launch = compiled("launch.o", own, "-c", "launch.cpp")
    source = trimmed(program.source._replace(files={**program.source.files, "ptx.cuh": ""}))
    entries = "".join(ENTRY.replace("NAME", name) for name in program.kernels)
    files = source.files | {"main.cpp": source.files[source.main] + entries}
    return ctypes.CDLL(str(compiled("kernel.so", files, "-shared", "-include", header, "main.cpp", launch)))


class EmulatedGpu(Gpu):
    def __init__(self, limits):
        if not shutil.which("g++"):
            pytest.skip("the emulator needs g++")
        self.index, self.limits, self.allocations, self._kernels = 0, limits, [], {}

    def active(self):
        return contextlib.nullcontext()

    def free_bytes(self):
        return 1 << 30

    def allocate(self, size):
        """Between guards of NaNs, which spoil any result that reads them and must survive."""
        size = -(-size // 4) * 4
        memory = np.full(size + 3 * GUARD, 0xFF, np.uint8)
        memory = memory[-memory.ctypes.data % GUARD :][: size + 2 * GUARD]  # aligned, as the driver's are
        memory[GUARD:-GUARD] = 0
        self.allocations.append(memory)
        return memory.ctypes.data + GUARD

    def allocate_pinned(self, size):
        return np.full(size, 0xFF, np.uint8)

    def zero(self, address, size, queue=0):
        ctypes.memset(address, 0, size)

    def upload(self, address, array, queue=0):
        array = np.ascontiguousarray(array)
        ctypes.memmove(address, array.ctypes.data, array.nbytes)

    def download(self, array, address, queue=0):
        assert array.flags.c_contiguous
        ctypes.memmove(array.ctypes.data, address, array.nbytes)

    def copy(self, to, source, size, queue=0):
        ctypes.memmove(to, source, size)

    def new_queue(self):
        return 0

    def order(self, earlier, later):
        pass

    def wait(self, queue=0):
        assert all((memory[:GUARD] == 0xFF).all() and (memory[-GUARD:] == 0xFF).all() for memory in self.allocations)

    def load(self, programs):
        with ThreadPoolExecutor() as pool:
            for program, library in zip(programs, pool.map(build, programs), strict=True):
                self._kernels |= {name: (library, kernel) for name, kernel in program.kernels.items()}

    def launch(self, name, argument, grid):
        library, kernel = self._kernels[name]
        assert argument.nbytes == ctypes.c_int.in_dll(library, f"size_of_{name}").value
        library.emulate(getattr(library, f"run_{name}"), ctypes.c_void_p(argument.ctypes.data), *grid, *kernel)

    def close(self):
        self.allocations = []
