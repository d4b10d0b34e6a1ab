"""Runs a build of the kernel in a process of its own, on behalf of this Python: under qemu-user, or with a sanitizer.

The two processes map one file at one address, so a pointer means the same in both. All that a backend allocates for the
kernel is put there, and a round's own arrays are copied in and out.
"""

import ctypes
import mmap
import os
import subprocess
from functools import partial
from pathlib import Path

import numpy as np

from vocoder.cpu import kernel, memory
from vocoder.cpu.versions import Version

MAIN = Path(__file__).with_suffix(".c")
# Finding leaks needs ptrace, and the kernel allocates nothing.
SANITIZER_OPTIONS = {
    "ASAN_OPTIONS": "detect_leaks=0:handle_sigill=1:handle_sigtrap=1",
    "TSAN_OPTIONS": "halt_on_error=1",
}
_GAP = 256  # bytes on each side of an array


class SharedMemory:
    """It is never given back: the file is sparse, and a test's pages are few.

    The gap before an array begins with the array's size plus one. From those standalone.c finds the gaps to guard.
    """

    def __init__(self, path, address, size):
        self.arguments, self._used = [path, str(address), str(size)], 0
        libc = ctypes.CDLL(None)
        libc.mmap.restype, libc.mmap.argtypes = ctypes.c_void_p, [ctypes.c_int64] * 6
        with open(path, "w+b") as file:
            file.truncate(size)
            access = mmap.PROT_READ | mmap.PROT_WRITE
            assert libc.mmap(address, size, access, mmap.MAP_SHARED, file.fileno(), 0) == address
        self._bytes = _bytes_at(address, size)

    def aligned_zeros(self, count, dtype):
        start, size = self._used + _GAP, count * np.dtype(dtype).itemsize
        self._bytes[self._used :][:8].view(np.int64)[0] = size + 1
        self._used = start + size + -size % memory.LINE + _GAP
        return self._bytes[start : start + size].view(dtype)

    def apart(self, arrays):
        """Stands in for `memory.adjacent`, so that reading past any one of the weights is seen."""
        copies = {name: self.aligned_zeros(each.size, each.dtype).reshape(each.shape) for name, each in arrays.items()}
        for name, copy in copies.items():
            copy[...] = arrays[name]
        return copies


class Process:
    """`versions` are by name. If the kernel dies, that call fails, and the next starts it again."""

    def __init__(self, command, shared):
        self.shared, self._command, self.versions = shared, [*command, *shared.arguments], {}
        for index, (name, *facts) in enumerate(row.split(",") for row in self._start().split()):
            calls = partial(self._run, index), partial(self._scratch_floats, index)
            self.versions[name] = Version(name, *map(int, facts), *calls)

    def close(self):
        if self._process.returncode is None:
            self._process.communicate()
            assert self._process.returncode == 0

    def _start(self):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._process = subprocess.Popen(self._command, env=os.environ | SANITIZER_OPTIONS, text=True, **pipes)
        return self._answer()

    def _answer(self):
        if not (line := self._process.stdout.readline()):
            self._process.communicate()
            raise AssertionError("the kernel has died; a sanitizer's report would be in the captured stderr")
        return line

    def _call(self, *words):
        if self._process.returncode is not None:
            self._start()
        print(*words, file=self._process.stdin, flush=True)
        return self._answer()

    def _scratch_floats(self, *arguments):
        return int(self._call("s", *arguments))

    def _run(self, index, program, address, count, *rest):
        network, copies = kernel.Program.from_address(program).network, []

        def share(source, size):
            copies.append((own := _bytes_at(source, size), shared := self.shared.aligned_zeros(size, np.uint8)))
            shared[:] = own
            return shared.ctypes.data

        first = kernel.Stage.from_address(network.conditioner.stages) if network.conditioner.count else None
        bins = first.matrix.inputs * first.groups if first else network.L * 2 * network.H
        tasks = (kernel.Task * count).from_address(share(address, count * ctypes.sizeof(kernel.Task)))
        for task in tasks:
            samples = task.steps * network.B
            floats = {"mel": task.frames * bins, "forced": samples, "uniforms": samples * network.sampler.draws}
            floats |= {"samples": samples, "outputs": task.steps * network.O, "audio": task.audio_samples}
            for name, size in floats.items():
                if source := getattr(task, name):
                    setattr(task, name, share(source, 4 * size))
        self._call("r", index, program, ctypes.addressof(tasks), count, *rest)
        for own, shared in copies:
            own[:] = shared


def _bytes_at(address, size):
    return np.frombuffer((ctypes.c_uint8 * size).from_address(address), np.uint8)
