"""Runs the kernel's Arm versions under qemu-user, on behalf of this Python.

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

COMPILER, EMULATOR = "aarch64-linux-gnu-gcc", "qemu-aarch64"
SOURCES = Path(__file__).resolve().parents[2] / "kernels/cpu"
_ADDRESS, _BYTES = 0x30_0000_0000, 1 << 32  # free in both, even beside AddressSanitizer's shadow; the file is sparse


def build(folder, *flags):
    sources = [source for source in SOURCES.glob("*.c") if source.name != "module.c"]
    options = ["-std=gnu11", "-ffp-contract=off", "-Wall", "-Werror", "-pthread", *flags, "-I", SOURCES]
    program = folder / "kernel"
    subprocess.run([COMPILER, *options, Path(__file__).with_suffix(".c"), *sources, "-lm", "-o", program], check=True)
    return program


class SharedMemory:
    """It is never given back: a test's pages are few."""

    def __init__(self, path):
        self.path, self._used = path, 0
        libc = ctypes.CDLL(None)
        libc.mmap.restype, libc.mmap.argtypes = ctypes.c_void_p, [ctypes.c_int64] * 6
        with open(path, "w+b") as file:
            file.truncate(_BYTES)
            access = mmap.PROT_READ | mmap.PROT_WRITE
            assert libc.mmap(_ADDRESS, _BYTES, access, mmap.MAP_SHARED, file.fileno(), 0) == _ADDRESS
        self._bytes = _bytes_at(_ADDRESS, _BYTES)

    def aligned_zeros(self, count, dtype):
        start, size = self._used, count * np.dtype(dtype).itemsize
        self._used += size + -size % memory.LINE
        return self._bytes[start : start + size].view(dtype)


class Emulated:
    """A process on one of qemu's processors. `versions` are by name."""

    def __init__(self, program, shared, processor):
        libc = subprocess.check_output([COMPILER, "-print-file-name=libc.so.6"], text=True)
        root = Path(libc.strip()).resolve().parents[1]
        command = [EMULATOR, "-cpu", processor, "-L", root, program, shared.path, str(_ADDRESS), str(_BYTES)]
        environment = os.environ | {"ASAN_OPTIONS": "detect_leaks=0"}  # which needs ptrace
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._process, self._shared = subprocess.Popen(command, env=environment, text=True, **pipes), shared
        self.versions = {}
        for index, (name, *facts) in enumerate(row.split(",") for row in self._answer().split()):
            calls = partial(self._run, index), partial(self._scratch_floats, index)
            self.versions[name] = Version(name, *map(int, facts), *calls)

    def close(self):
        self._process.communicate()
        assert self._process.returncode == 0

    def _answer(self):
        line = self._process.stdout.readline()
        assert line, "the emulated kernel has died"
        return line

    def _call(self, *words):
        print(*words, file=self._process.stdin, flush=True)
        return self._answer()

    def _scratch_floats(self, *arguments):
        return int(self._call("s", *arguments))

    def _run(self, index, program, address, count, *rest):
        network, copies = kernel.Program.from_address(program).network, []

        def share(source, size):
            copies.append((own := _bytes_at(source, size), shared := self._shared.aligned_zeros(size, np.uint8)))
            shared[:] = own
            return shared.ctypes.data

        first = kernel.Stage.from_address(network.conditioner.stages) if network.conditioner.count else None
        bins = first.matrix.inputs * first.groups if first else network.L * 2 * network.H
        tasks = (kernel.Task * count).from_address(share(address, count * ctypes.sizeof(kernel.Task)))
        for task in tasks:
            samples = task.steps * network.B
            floats = {"mel": task.frames * bins, "forced": samples, "uniforms": samples * network.sampler.draws}
            floats |= {"samples": samples, "outputs": task.steps * network.O, "audio": task.heard}
            for name, size in floats.items():
                if source := getattr(task, name):
                    setattr(task, name, share(source, 4 * size))
        self._call("r", index, program, ctypes.addressof(tasks), count, *rest)
        for own, shared in copies:
            own[:] = shared


def _bytes_at(address, size):
    return np.frombuffer((ctypes.c_uint8 * size).from_address(address), np.uint8)
