"""What PyCUDA lacks, from cuda-bindings: NVRTC, the occupancy of clusters, and the cooperative launch."""

import ctypes
import importlib
from typing import Any

import numpy as np

from vocoder.cuda.source import Source
from vocoder.errors import VocoderError

INSTALL = "install the cuda extra: pip install -e '.[cuda]' in the project's folder"


def compiler_version() -> tuple[int, int]:
    try:
        major, minor = _checked(_module("nvrtc").nvrtcVersion())
    except (RuntimeError, OSError) as error:
        raise VocoderError(f"NVRTC, which compiles the GPU's kernels, was not found; {INSTALL}") from error
    return major, minor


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


class RawKernel:
    """A kernel with a handle of its own, since PyCUDA gives none out. Every method needs the context current."""

    def __init__(self, cubin: bytes, name: str, threads: int, shared_bytes: int, large_clusters: bool) -> None:
        self._driver = driver = _module("driver")
        (self._module,) = _checked(driver.cuModuleLoadData(cubin))
        (self._function,) = _checked(driver.cuModuleGetFunction(self._module, name.encode()))
        self._threads, self._shared_bytes = threads, shared_bytes
        self._set("MAX_DYNAMIC_SHARED_SIZE_BYTES", shared_bytes)
        if large_clusters:
            self._set("NON_PORTABLE_CLUSTER_SIZE_ALLOWED", 1)

    def clusters_that_fit(self, size: int) -> int:
        attribute = self._attribute("CLUSTER_DIMENSION")
        attribute.value.clusterDim.x, attribute.value.clusterDim.y, attribute.value.clusterDim.z = size, 1, 1
        refused, count = self._driver.cuOccupancyMaxActiveClusters(self._function, self._config(size, attribute))
        return 0 if refused else int(count)

    def launch_cooperatively(self, argument: np.ndarray, blocks: int, stream: int) -> None:
        attribute = self._attribute("COOPERATIVE")
        attribute.value.cooperative = 1
        config = self._config(blocks, attribute)
        config.hStream = self._driver.CUstream(stream)
        pointers = (ctypes.c_void_p * 1)(argument.ctypes.data)
        _checked(self._driver.cuLaunchKernelEx(config, self._function, ctypes.addressof(pointers), 0))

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
        raise VocoderError(f"cuda-bindings is not installed; {INSTALL}") from error


def _checked(result: tuple[Any, ...]) -> tuple[Any, ...]:
    if result[0]:
        raise VocoderError(f"a CUDA call failed with {result[0].name}")
    return result[1:]
