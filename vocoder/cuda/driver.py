"""PyCUDA behind a few methods: the context, memory, copies, modules and launches."""

import contextlib
import contextvars
import dataclasses
import functools
import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from vocoder.backend.threads import in_background
from vocoder.cuda import bindings
from vocoder.cuda.cache import cubin_for
from vocoder.cuda.diagnosis import compiler_target, pycuda
from vocoder.cuda.plans import Kernel, Limits
from vocoder.cuda.plans.plan import HOPPER
from vocoder.cuda.presence import start_context
from vocoder.cuda.source import Program, Source, read_source
from vocoder.errors import InputError, VocoderError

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
            start_context(index)
            _contexts[index] = cuda.Device(index).retain_primary_context()
        return _contexts[index]


@functools.cache
def _limits(index: int) -> Limits:
    with active(index) as cuda:
        device = cuda.Device(index)
        capability, shared_bytes = device.compute_capability(), device.max_shared_memory_per_block_optin
        compiler_target(device.name(), capability)
        clusters, watchdog = {}, bool(device.kernel_exec_timeout)
        if capability == HOPPER:  # later GPUs have clusters too, but nothing has been measured on them
            probe = bindings.RawKernel(
                cubin_for(read_source("occupancy"), HOPPER), "whole_sm", Kernel(256, shared_bytes, 16)
            )
            clusters = {size: count for size in range(2, 17) if (count := probe.clusters_that_fit(size))}
            probe.unload()
        sms, hertz = device.multiprocessor_count, 1e3 * device.clock_rate
        return Limits(device.name(), capability, sms, shared_bytes, clusters, hertz, watchdog)


def open_gpu(device: str) -> "Gpu":
    """`device` is cuda or cuda:N."""
    return Gpu(int(device.partition(":")[2] or 0))


class Gpu:
    """One backend's share of a GPU, to be used only inside `active()`.

    Work goes through queues of its own, which CUDA calls streams. Launches go through queue 0.
    """

    def __init__(self, index: int) -> None:
        self.index = index
        self.limits = dataclasses.replace(_limits(index), **_pretended.get() or {})
        self._cuda, self._process = pycuda(), os.getpid()
        self._memory: list[Any] = []
        self._queues: list[tuple[Any, Any]] = []  # each with an event, for others to wait for
        self._launchers: dict[str, Launcher] = {}
        self._raw: bindings.RawKernel | None = None
        with self.active():
            self.new_queue()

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
        """Page-locked bytes on the host, which copies do not block on. They must not be touched after `close()`."""
        array: np.ndarray = self._cuda.pagelocked_empty(size, np.uint8)
        self._memory.append(array.base)
        return array

    def new_queue(self) -> int:
        self._queues.append(
            (self._cuda.Stream(NON_BLOCKING_STREAM), self._cuda.Event(self._cuda.event_flags.DISABLE_TIMING))
        )
        return len(self._queues) - 1

    def order(self, earlier: int, later: int) -> None:
        """What is put in the `later` queue from now on waits for what the `earlier` holds now."""
        stream, event = self._queues[earlier]
        event.record(stream)
        self._stream(later).wait_for_event(event)

    def wait(self, queue: int = 0) -> None:
        self._stream(queue).synchronize()

    def zero(self, address: int, size: int, queue: int = 0) -> None:
        self._cuda.memset_d32_async(address, 0, size // 4, self._stream(queue))

    def upload(self, address: int, array: np.ndarray, queue: int = 0) -> None:
        # PyCUDA copies in memory order, whatever the array's strides are.
        self._cuda.memcpy_htod_async(address, np.ascontiguousarray(array), self._stream(queue))

    def download(self, array: np.ndarray, address: int, queue: int = 0) -> None:
        self._cuda.memcpy_dtoh_async(array, address, self._stream(queue))

    def copy(self, to: int, source: int, size: int, queue: int = 0) -> None:
        self._cuda.memcpy_dtod_async(to, source, size, self._stream(queue))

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

    def compile(self, source: Source) -> bytes:
        return cubin_for(source, compiler_target(self.limits.name, self.limits.capability))

    def load(self, programs: Sequence[Program]) -> None:
        cubins = [in_background("compiler", self.compile, program.source) for program in programs]
        for cubin, program in zip(cubins, programs, strict=True):
            self._load_kernels(cubin.result(), program.kernels)

    def launch(self, kernel: str, argument: np.ndarray, grid: tuple[int, int]) -> None:
        """A kernel takes one structure, by value."""
        self._launchers[kernel](argument.view(np.uint8), grid)

    def close(self) -> None:
        if os.getpid() != self._process:
            _parents_objects.append(self)
        elif self._queues:
            with contextlib.suppress(VocoderError), self.active():  # a context that has failed holds nothing to free
                for queue in range(len(self._queues)):
                    self.wait(queue)
                while self._memory:
                    self._memory.pop().free()
                if self._raw is not None:
                    self._raw.unload()
                # PyCUDA frees these when they are dropped, but only if the context is current.
                self._launchers.clear()
                self._queues.clear()

    def _load_kernels(self, cubin: bytes, kernels: Mapping[str, Kernel]) -> None:
        module = self._cuda.module_from_buffer(cubin)
        for name, kernel in kernels.items():
            if kernel.cooperative:
                self._raw = raw = bindings.RawKernel(cubin, name, kernel)
                self._launchers[name] = functools.partial(raw.launch_cooperatively, self._stream().handle)
            else:
                self._launchers[name] = self._launcher(module.get_function(name), kernel)

    def _stream(self, queue: int = 0) -> Any:
        return self._queues[queue][0]

    def _launcher(self, function: Any, kernel: Kernel) -> Launcher:
        if kernel.shared_bytes > bindings.USUAL_SHARED_BYTES:
            function.set_attribute(self._cuda.function_attribute.MAX_DYNAMIC_SHARED_SIZE_BYTES, kernel.shared_bytes)
        if kernel.cluster > bindings.PORTABLE_CLUSTER:
            function.set_attribute(self._cuda.function_attribute(NON_PORTABLE_CLUSTER_SIZE_ALLOWED), 1)
        return lambda argument, grid: function(
            argument, grid=grid, block=(kernel.threads, 1, 1), shared=kernel.shared_bytes, stream=self._stream()
        )
