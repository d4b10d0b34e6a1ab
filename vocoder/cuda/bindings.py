"""What PyCUDA lacks, from cuda-bindings: NVRTC, the occupancy of clusters, and the cooperative launch."""

import ctypes
import importlib
from typing import Any

import numpy as np

from vocoder.cuda.plans import Kernel
from vocoder.cuda.source import Source
from vocoder.errors import VocoderError

USUAL_SHARED_BYTES, PORTABLE_CLUSTER = 48 << 10, 8  # beyond which a kernel has to ask


class Missing(VocoderError):
    """A package that an extra would install."""


def compiler_version() -> tuple[int, int]:
    try:
        major, minor = _checked(_module("nvrtc").nvrtcVersion())
    except (RuntimeError, OSError) as error:
        raise Missing("NVRTC, which compiles the GPU's kernels, was not found") from error
    return major, minor


def compiler_architectures() -> list[tuple[int, int]]:
    """The compute capabilities that NVRTC can compile for."""
    (numbers,) = _checked(_module("nvrtc").nvrtcGetSupportedArchs())
    return [divmod(number, 10) for number in numbers]


def compile_cubin(source: Source, options: list[str]) -> tuple[bytes, str]:
    """The machine code, and the compiler's report."""
    nvrtc = _module("nvrtc")
    headers = {name.encode(): text.encode() for name, text in source.files.items() if name != source.main}
    text, name = source.files[source.main].encode(), source.main.encode()
    (program,) = _checked(nvrtc.nvrtcCreateProgram(text, name, len(headers), [*headers.values()], [*headers]))
    try:
        (failed,) = nvrtc.nvrtcCompileProgram(program, len(options), [option.encode() for option in options])
        log = bytearray(*_checked(nvrtc.nvrtcGetProgramLogSize(program)))
        _checked(nvrtc.nvrtcGetProgramLog(program, log))
        report = log.rstrip(b"\0").decode(errors="replace")
        if failed:
            raise VocoderError(f"NVRTC could not compile {source.main} with {options[0]}: {report.strip()}")
        cubin = bytearray(*_checked(nvrtc.nvrtcGetCUBINSize(program)))
        _checked(nvrtc.nvrtcGetCUBIN(program, cubin))
        return bytes(cubin), report
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def device_of(address: int) -> int | None:
    """The number of the GPU whose memory this is, if it is any's."""
    if not 0 < address < 1 << 64:
        return None
    driver = _module("driver")
    failed, device = driver.cuPointerGetAttribute(
        driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address
    )
    return None if failed else int(device)


class RawKernel:
    """A kernel with a handle of its own, since PyCUDA gives none out. Every method needs the context current."""

    def __init__(self, cubin: bytes, name: str, kernel: Kernel) -> None:
        self._driver = driver = _module("driver")
        (self._module,) = _checked(driver.cuModuleLoadData(cubin))
        (self._function,) = _checked(driver.cuModuleGetFunction(self._module, name.encode()))
        self._threads, self._shared_bytes = kernel.threads, kernel.shared_bytes
        if kernel.shared_bytes > USUAL_SHARED_BYTES:
            self._set("MAX_DYNAMIC_SHARED_SIZE_BYTES", kernel.shared_bytes)
        if kernel.cluster > PORTABLE_CLUSTER:
            self._set("NON_PORTABLE_CLUSTER_SIZE_ALLOWED", 1)

    def clusters_that_fit(self, size: int) -> int:
        attribute = self._attribute("CLUSTER_DIMENSION")
        attribute.value.clusterDim.x, attribute.value.clusterDim.y, attribute.value.clusterDim.z = size, 1, 1
        refused, count = self._driver.cuOccupancyMaxActiveClusters(self._function, self._config(size, attribute))
        return 0 if refused else int(count)

    def launch_cooperatively(self, stream: int, argument: np.ndarray, grid: tuple[int, int]) -> None:
        attribute = self._attribute("COOPERATIVE")
        attribute.value.cooperative = 1
        config = self._config(grid[0], attribute)
        config.hStream = self._driver.CUstream(stream)
        pointers = (ctypes.c_void_p * 1)(argument.ctypes.data)
        (refusal,) = self._driver.cuLaunchKernelEx(config, self._function, ctypes.addressof(pointers), 0)
        if refusal:
            raise VocoderError(
                f"the GPU refused to run {grid[0]} blocks at once ({refusal.name}). Give this process all of the GPU: "
                'lift any limit such as CUDA_MPS_ACTIVE_THREAD_PERCENTAGE. Or use device="cpu" (--device cpu)'
            )

    def unload(self) -> None:
        self._driver.cuModuleUnload(self._module)

    def _set(self, name: str, value: int) -> None:
        attribute = getattr(self._driver.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")
        _checked(self._driver.cuFuncSetAttribute(self._function, attribute, value))

    def _attribute(self, name: str) -> Any:
        attribute = self._driver.CUlaunchAttribute()
        attribute.id = getattr(self._driver.CUlaunchAttributeID, f"CU_LAUNCH_ATTRIBUTE_{name}")
        return attribute

    def _config(self, blocks: int, attribute: Any) -> Any:
        config = self._driver.CUlaunchConfig()
        config.gridDimX, config.gridDimY, config.gridDimZ = blocks, 1, 1
        config.blockDimX, config.blockDimY, config.blockDimZ = self._threads, 1, 1
        config.sharedMemBytes, config.attrs, config.numAttrs = self._shared_bytes, [attribute], 1
        return config


def _module(name: str) -> Any:
    try:
        return importlib.import_module(f"cuda.bindings.{name}")
    except ImportError as error:
        raise Missing("cuda-bindings is not installed") from error


def _checked(result: tuple[Any, ...]) -> tuple[Any, ...]:
    if result[0]:
        raise VocoderError(f"a CUDA call failed with {result[0].name}")
    return result[1:]
