"""What setup.cfg cannot say: the modules in C, and a list of packages that is found, not written."""

import os
import sysconfig
from glob import glob

from setuptools import Extension, find_packages, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import BaseError, CCompilerError, CompileError

CURE = """The CPU kernel could not be built. It needs GCC or Clang, and Python's headers:

    Debian, Ubuntu    apt-get install gcc libc6-dev python3-dev
    Fedora, RHEL      dnf install gcc python3-devel
    macOS             xcode-select --install
    Windows           use WSL

Or install one of the project's wheels, which hold the kernel. If only a GPU will run it, set VOCODER_NO_KERNEL=1 to
build without: on a CPU, the far slower NumPy reference then runs."""

WITH_KERNEL = os.environ.get("VOCODER_NO_KERNEL") != "1"
STABLE_ABI = not sysconfig.get_config_var("Py_GIL_DISABLED")  # free-threaded Python has none


class BuildKernel(build_ext):
    def run(self) -> None:
        try:
            super().run()
        except (BaseError, CCompilerError) as error:
            raise CompileError(f"{error}\n\n{CURE}") from error


def extension(name: str, folder: str) -> Extension:
    return Extension(
        name,
        sources=sorted(glob(f"{folder}/*.c")),
        depends=sorted(glob(f"{folder}/*.h")),
        # A compiler left to fuse products and sums may fuse them differently for each batch size.
        extra_compile_args=["-std=c11", "-O3", "-g0", "-ffp-contract=off", "-fvisibility=hidden", "-pthread"],
        extra_link_args=["-pthread"],
        libraries=["m"],
        define_macros=[("Py_LIMITED_API", "0x030A0000")] if STABLE_ABI else [],
        py_limited_api=STABLE_ABI,
    )


EXTENSIONS = [extension("vocoder.cpu._kernel", "kernels/cpu"), extension("vocoder._host", "kernels/host")]

setup(
    packages=[*find_packages(include=["vocoder", "vocoder.*"]), "vocoder.kernels", "vocoder.weights"],
    ext_modules=EXTENSIONS if WITH_KERNEL else [],
    cmdclass={"build_ext": BuildKernel},
    options={"bdist_wheel": {"py_limited_api": "cp310"}} if STABLE_ABI else {},
)
