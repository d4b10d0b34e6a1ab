"""Reads device memory, for people who debug kernels of their own. docs/debugging.md has examples.

Each reader waits for the device, checks its range against the driver's own record of the allocation, and uses the
CUDA context that is current, or else cuda:0's. An address on another GPU is read in that GPU's primary context.
"""

import contextlib
import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from vocoder.cuda import bindings
from vocoder.cuda.diagnosis import pycuda
from vocoder.cuda.driver import active
from vocoder.errors import InputError, VocoderError, require

Size = int | Sequence[int] | None  # a shape; None reads to the end


def read_memory(source: Any, dtype: DTypeLike, shape: Size = None) -> np.ndarray:
    """From a PyCUDA allocation, or from an address anywhere inside any allocation."""
    require(not isinstance(source, tuple), "that is an (address, size) pair; pass its address, or use read_symbol")
    try:
        address = int(source) if isinstance(source, pycuda().DeviceAllocation) else operator.index(source)
    except TypeError:
        raise InputError(f"an allocation or an address is needed, not a {type(source).__name__}") from None
    with _context(address) as cuda:
        return _read(cuda, address, _bytes_from(cuda, address), dtype, shape, f"the allocation from {address:#x} on")


def read_symbol(module: Any, name: str, dtype: DTypeLike, shape: Size = None) -> np.ndarray:
    """A `__device__` or `__constant__` variable itself. If that is a pointer, `read_pointee` reads its data."""
    with _context() as cuda:
        return _read(cuda, *_symbol(cuda, module, name), dtype, shape, name)


def read_pointee(module: Any, name: str, dtype: DTypeLike, shape: Size = None) -> np.ndarray:
    """The data that a `__device__` or `__constant__` pointer points to."""
    with _context() as cuda:
        address, size = _symbol(cuda, module, name)
        require(size == 8, f"{name} has {size} bytes, so it is no pointer; read_symbol reads an array")
        target = int(_read(cuda, address, size, np.uint64, 1, name)[0])
        require(target, f"{name} is a null pointer")
        return _read(cuda, target, _bytes_from(cuda, target), dtype, shape, f"what {name} points to")


@contextlib.contextmanager
def _context(address: int = 0) -> Iterator[Any]:
    cuda = pycuda()
    with contextlib.nullcontext() if cuda.Context.get_current() else active(0), contextlib.ExitStack() as stack:
        try:
            device = bindings.device_of(address)
            if device is not None and cuda.Device(device) != cuda.Context.get_device():
                stack.enter_context(active(device))
            cuda.Context.synchronize()
            yield cuda
        except cuda.Error as error:
            raise VocoderError(f"device memory cannot be read: {error}") from error


def _symbol(cuda: Any, module: Any, name: str) -> tuple[int, int]:
    require(hasattr(module, "get_global"), f"a PyCUDA module is needed, not a {type(module).__name__}")
    try:
        address, size = module.get_global(name)
    except cuda.Error:
        raise InputError(f"the module has no variable {name}; one in a namespace goes by its mangled name") from None
    return address, size


def _bytes_from(cuda: Any, address: int) -> int:
    try:
        base, size = cuda.mem_get_address_range(address)
    except (cuda.Error, OverflowError, TypeError):
        raise InputError(f"{address:#x} is in no allocation on this GPU: a host address, or freed memory?") from None
    return int(base + size - address)


def _read(cuda: Any, address: int, available: int, dtype: DTypeLike, shape: Size, what: str) -> np.ndarray:
    try:
        kind = np.dtype(dtype)
        sizes = [available // kind.itemsize] if shape is None else [*map(operator.index, np.atleast_1d(shape))]
    except (TypeError, ZeroDivisionError):
        raise InputError(f"{dtype!r} and {shape!r} are not a dtype and a shape") from None
    require(not kind.hasobject and min(sizes, default=0) >= 0, f"an array of {kind} and shape {shape} cannot be read")
    wanted = math.prod(sizes) * kind.itemsize
    require(wanted <= available, f"{wanted} bytes were asked for, but {what} has {available}")
    array = np.empty(sizes, kind)
    if wanted:
        cuda.memcpy_dtoh(array.reshape(-1).view(np.uint8), address)
    return array
