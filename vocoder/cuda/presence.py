"""Whether there is an NVIDIA GPU, found out without PyCUDA, so that a machine without one never imports it."""

import ctypes
import sys


def gpu_present() -> bool:
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    no_device, stub_library = 100, 34
    return driver.cuInit(0) not in (no_device, stub_library)
