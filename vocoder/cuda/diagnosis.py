"""Each way in which a GPU's set-up can be wrong, and its cure. All are found at load."""

import functools
from typing import Any

from vocoder.cuda import bindings
from vocoder.cuda.presence import driver_version, gpu_present
from vocoder.errors import VocoderError

OLDEST_DRIVERS = {12: 525, 13: 580}  # by the CUDA that they serve
OLDEST_CAPABILITY = (6, 0)
_ON_THE_CPU = 'device="cpu" (--device cpu)'


@functools.cache
def pycuda() -> Any:
    """`pycuda.driver`, once the driver and the compiler are known to suit each other."""
    if not gpu_present():
        raise VocoderError(f"no NVIDIA GPU with a driver was found; use {_ON_THE_CPU}")
    served = driver_version()
    serves = f"the NVIDIA driver serves CUDA {_dotted(served)}"
    if served[0] < 12:
        raise VocoderError(f"{serves}, and 12 is needed; upgrade it to {OLDEST_DRIVERS[12]} or later")
    cure = _install(served[0])
    try:
        import pycuda.driver as cuda
    except ImportError as error:
        if (error.name or "") in ("pycuda", "pycuda.driver"):
            raise VocoderError(f"PyCUDA is not installed; {cure}") from error
        raise VocoderError(
            f"PyCUDA is installed, but cannot be imported ({error}). Put the lib64 folder of the CUDA toolkit that "
            "built it on LD_LIBRARY_PATH, or install conda-forge's PyCUDA, which brings its own libraries"
        ) from error
    try:
        major, _ = bindings.compiler_version()
    except bindings.Missing as error:
        raise VocoderError(f"{error}; {cure}") from error
    if major > served[0]:
        needed = f"{OLDEST_DRIVERS[major]} or later" if major in OLDEST_DRIVERS else "a newer one"
        raise VocoderError(
            f"{serves}, but the packages are for CUDA {major}; upgrade the driver to {needed}, or {cure}"
        )
    return cuda


def compiler_target(name: str, capability: tuple[int, int]) -> tuple[int, int]:
    """What to compile for. Machine code also runs on later GPUs of its own generation."""
    known, has = bindings.compiler_architectures(), f"{name} has compute capability {_dotted(capability)}"
    if capability < OLDEST_CAPABILITY:
        raise VocoderError(f"{has}, and {_dotted(OLDEST_CAPABILITY)} is needed; use {_ON_THE_CPU}")
    if usable := [target for target in known if target[0] == capability[0] and target <= capability]:
        return max(usable)
    version = bindings.compiler_version()
    if capability < min(known):
        raise VocoderError(f"{has}, which NVRTC {_dotted(version)} no longer compiles for; {_install(12)}")
    package = "nvidia-cuda-nvrtc-cu12" if version[0] == 12 else "nvidia-cuda-nvrtc"
    raise VocoderError(
        f"{has}, which is newer than NVRTC {_dotted(version)} knows; pip install --upgrade {package}"
        + f", or {_install(13)}" * (version[0] == 12)
    )


def _install(cuda: int) -> str:
    extra = "cuda12" if cuda == 12 else "cuda"
    return f"install the {extra} extra: pip install -e '.[{extra}]' in the project's folder"


def _dotted(version: tuple[int, int]) -> str:
    return f"{version[0]}.{version[1]}"
