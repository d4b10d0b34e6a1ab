"""Whether there is an NVIDIA GPU, found out without PyCUDA, so that a machine without one never imports it."""

import ctypes
import sys


def gpu_present() -> bool:
    try:
        driver = _driver()
    except OSError:
        return False
    no_device, stub_library = 100, 34
    return driver.cuInit(0) not in (no_device, stub_library)


def start_context(index: int) -> None:
    """The primary context, which PyCUDA would start without releasing the GIL. Opening the GPU reports any failure."""
    device, context = ctypes.c_int(), ctypes.c_void_p()
    if gpu_present() and not _driver().cuDeviceGet(ctypes.byref(device), index):
        _driver().cuDevicePrimaryCtxRetain(ctypes.byref(context), device)


def driver_version() -> tuple[int, int]:
    """The newest CUDA that the driver serves."""
    version = ctypes.c_int()
    _driver().cuDriverGetVersion(ctypes.byref(version))
    return version.value // 1000, version.value % 1000 // 10


def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
