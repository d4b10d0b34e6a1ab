"""PyCUDA behind a few methods: the context, memory, copies, modules and launches."""

import contextlib
import contextvars
import dataclasses
import functools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from vocoder.cuda import bindings
from vocoder.cuda.cache import cubin_for
from vocoder.cuda.plans import Limits, Plan
from vocoder.cuda.presence import gpu_present
from vocoder.cuda.source import STAGE_KERNELS, STAGE_THREADS, Source, read_source
from vocoder.errors import InputError, VocoderError

OLDEST_CAPABILITY, HOPPER = (7, 5), (9, 0)
NON_BLOCKING_STREAM, NON_PORTABLE_CLUSTER_SIZE_ALLOWED = 1, 14  # PyCUDA has names for neither

Launcher = Callable[[np.ndarray, tuple[int, int]], None]

_contexts: dict[int, Any] = {}  # kept for the life of the process: PyCUDA may not release one from another thread
_contexts_lock = threading.Lock()
_parents_objects: list[Any] = []  # in a forked child, where their destructors must not call the driver
_pretended: contextvars.ContextVar[dict[str, Any] | None] = contextvars.ContextVar("pretended", default=None)


class OutOfMemory(VocoderError):
    pass


@contextlib.contextmanager
def pretending(**limits: Any) -> Iterator[None]:
    """Engines opened inside plan for a lesser GPU, with these fields of `Limits`."""
    token = _pretended.set(limits)
    try:
        yield
    finally:
        _pretended.reset(token)


@functools.cache
def pycuda() -> Any:
    if not gpu_present():
        raise VocoderError('no NVIDIA GPU with a driver was found; use device="cpu" (--device cpu)')
    try:
        import pycuda.driver as cuda
    except ImportError as error:
        raise VocoderError(f"PyCUDA cannot be imported ({error}); {bindings.INSTALL}") from error
    return cuda


@contextlib.contextmanager
def active(index: int) -> Iterator[Any]:
    """Makes the GPU's primary context, which PyTorch shares, current on this thread. Yields `pycuda.driver`."""
    cuda = pycuda()
    try:
        _context(index).push()
        try:
            yield cuda
        finally:
            cuda.Context.pop()
    except cuda.MemoryError as error:
        raise OutOfMemory(f"cuda:{index} is out of memory; lower max_streams, or free some of it") from error
    except cuda.Error as error:
        raise VocoderError(f"cuda:{index} failed: {error}") from error


def _context(index: int) -> Any:
    cuda = pycuda()
    with _contexts_lock:
        try:
            cuda.init()
        except cuda.Error as error:
            cure = "A process forked after CUDA started cannot use it; start it by spawn. Otherwise, see nvidia-smi"
            raise VocoderError(f"CUDA cannot start ({error}). {cure}") from error
        if index not in _contexts:
            if index >= cuda.Device.count():
                raise InputError(
                    f"there is no cuda:{index}; this machine has {cuda.Device.count()} GPU(s), from cuda:0"
                )
            _contexts[index] = cuda.Device(index).retain_primary_context()
        return _contexts[index]


@functools.cache
def _limits(index: int) -> Limits:
    with active(index) as cuda:
        device = cuda.Device(index)
        capability, shared_bytes = device.compute_capability(), device.max_shared_memory_per_block_optin
        if capability < OLDEST_CAPABILITY:
            found = ".".join(map(str, capability))
            raise VocoderError(f'{device.name()} has compute capability {found}, and 7.5 is needed; use device="cpu"')
        clusters = {}
        if capability == HOPPER:  # later GPUs have clusters too, but nothing has been measured on them
            probe = bindings.RawKernel(cubin_for(read_source("occupancy"), HOPPER), "whole_sm", 256, shared_bytes, True)
            clusters = {size: count for size in range(2, 17) if (count := probe.clusters_that_fit(size))}
            probe.unload()
        return Limits(device.name(), capability, device.multiprocessor_count, shared_bytes, clusters)


class Gpu:
    """One engine's share of a GPU. All work goes through a stream of its own, and only inside `active()`."""

    def __init__(self, index: int) -> None:
        self.index = index
        self.limits = dataclasses.replace(_limits(index), **_pretended.get() or {})
        self._cuda, self._process = pycuda(), os.getpid()
        self._memory: list[Any] = []
        self._markers: list[Any] = []
        self._launchers: dict[str, Launcher] = {}
        self._raw: bindings.RawKernel | None = None
        with self.active():
            self._stream = self._cuda.Stream(NON_BLOCKING_STREAM)

    def active(self) -> contextlib.AbstractContextManager[Any]:
        return active(self.index)

    def free_bytes(self) -> int:
        return int(self._cuda.mem_get_info()[0])

    def allocate(self, size: int) -> int:
        """The address of so many bytes of zeros, which last until `close()`."""
        size = max(-(-size // 4) * 4, 4)
        self._memory.append(self._cuda.mem_alloc(size))
        self.zero(int(self._memory[-1]), size)
        return int(self._memory[-1])

    def allocate_pinned(self, size: int) -> np.ndarray:
        """Bytes on the host that copies need not stage. They must not be touched after `close()`."""
        array: np.ndarray = self._cuda.pagelocked_empty(size, np.uint8)
        self._memory.append(array.base)
        return array

    def zero(self, address: int, size: int) -> None:
        self._cuda.memset_d32_async(address, 0, size // 4, self._stream)

    def upload(self, address: int, array: np.ndarray) -> None:
        self._cuda.memcpy_htod_async(address, np.ascontiguousarray(array), self._stream)  # it copies in memory order

    def download(self, array: np.ndarray, address: int) -> None:
        self._cuda.memcpy_dtoh_async(array, address, self._stream)

    def new_marker(self) -> int:
        self._markers.append(self._cuda.Event(self._cuda.event_flags.DISABLE_TIMING))
        return len(self._markers) - 1

    def mark(self, marker: int) -> None:
        self._markers[marker].record(self._stream)

    def wait(self, marker: int | None = None) -> None:
        """For all that has been queued, or for what came before the marker."""
        (self._stream if marker is None else self._markers[marker]).synchronize()

    def store(self, array: np.ndarray) -> int:
        """The address of a new copy of the array."""
        address = self.allocate(array.nbytes)
        self.upload(address, array)
        return address

    def read(self, address: int, shape: Sequence[int], dtype: DTypeLike) -> np.ndarray:
        array = np.empty(shape, dtype)
        self.download(array.reshape(-1).view(np.uint8), address)
        self.wait()
        return array

    def load(self, source: Source, plan: Plan) -> None:
        cubin = cubin_for(source, self.limits.capability)
        module = self._cuda.module_from_buffer(cubin)
        for name in STAGE_KERNELS:
            self._launchers[name] = self._launcher(module.get_function(name), STAGE_THREADS, 0, 1)
        if plan.cooperative:
            self._raw = raw = bindings.RawKernel(cubin, "generate", plan.threads, plan.shared_bytes, plan.cluster > 8)
            self._launchers["generate"] = lambda argument, grid: raw.launch_cooperatively(
                argument, grid[0], self._stream.handle
            )
        else:
            function = module.get_function("generate")
            self._launchers["generate"] = self._launcher(function, plan.threads, plan.shared_bytes, plan.cluster)

    def launch(self, kernel: str, argument: np.ndarray, grid: tuple[int, int]) -> None:
        """A kernel takes one structure, by value."""
        self._launchers[kernel](argument.view(np.uint8), grid)

    def close(self) -> None:
        if os.getpid() != self._process:
            _parents_objects.append(self)
        elif self._stream is not None:
            with contextlib.suppress(VocoderError), self.active():  # a context that has failed holds nothing to free
                self.wait()
                while self._memory:
                    self._memory.pop().free()
                if self._raw is not None:
                    self._raw.unload()
                # PyCUDA frees these when they are dropped, but only if the context is current.
                self._launchers.clear()
                self._markers.clear()
                self._stream = None

    def _launcher(self, function: Any, threads: int, shared_bytes: int, cluster: int) -> Launcher:
        function.set_attribute(self._cuda.function_attribute.MAX_DYNAMIC_SHARED_SIZE_BYTES, shared_bytes)
        if cluster > 8:
            function.set_attribute(self._cuda.function_attribute(NON_PORTABLE_CLUSTER_SIZE_ALLOWED), 1)
        return lambda argument, grid: function(
            argument, grid=grid, block=(threads, 1, 1), shared=shared_bytes, stream=self._stream
        )
