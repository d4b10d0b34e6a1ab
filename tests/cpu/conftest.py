import platform
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cpu import compilers
from tests.cpu.standalone import MAIN, Process, SharedMemory
from tests.cpu.versions import VERSIONS
from vocoder.cpu import memory
from vocoder.cpu.versions import TITLES, usable_versions

EMULATOR = "qemu-aarch64"


def _shared_memory(folders, address, size):
    path = folders.mktemp("kernel") / "memory"
    yield SharedMemory(path, address, size)
    path.unlink()


@pytest.fixture(scope="session")
def native_memory(tmp_path_factory):
    """At an address that both sanitizers leave to the program."""
    if sys.platform != "linux" or not shutil.which("gcc"):
        pytest.skip("the sanitizers need GCC on Linux")
    address = 0x7E90_0000_0000 if platform.machine() == "x86_64" else 0xFFF0_0000_0000
    yield from _shared_memory(tmp_path_factory, address, 1 << 35)


@pytest.fixture(scope="session")
def arm_memory(tmp_path_factory):
    """At an address that is free under the emulator, even beside AddressSanitizer's shadow."""
    if sys.platform != "linux" or platform.machine() == "aarch64":
        pytest.skip("Arm is emulated only on Linux, on other processors")
    if not (shutil.which(compilers.ARM_COMPILER) and shutil.which(EMULATOR)):
        pytest.skip(f"needs {compilers.ARM_COMPILER} and {EMULATOR} (Debian: gcc-aarch64-linux-gnu, qemu-user)")
    yield from _shared_memory(tmp_path_factory, 0x30_0000_0000, 1 << 33)


def _sanitized(compiler, shared):
    if not compiler.works():
        pytest.skip(f"even an empty program does not work here with {compiler.flags.split()[-1]}")
    process = Process([compiler.link("kernel", [compiler.compile(MAIN), *compiler.kernel_objects()])], shared)
    yield process
    process.close()


def _emulated(program, processor, shared):
    libc = subprocess.check_output([compilers.ARM_COMPILER, "-print-file-name=libc.so.6"], text=True)
    process = Process([EMULATOR, "-cpu", processor, "-L", Path(libc.strip()).resolve().parents[1], program], shared)
    yield process
    process.close()


def _arm_program():
    return compilers.ARM.link("kernel", [compilers.ARM.compile(MAIN), *compilers.ARM.kernel_objects()])


@pytest.fixture(scope="session")
def asan(native_memory):
    """With UBSan too."""
    yield from _sanitized(compilers.ADDRESS, native_memory)


@pytest.fixture(scope="session")
def tsan(native_memory):
    yield from _sanitized(compilers.THREAD, native_memory)


@pytest.fixture(scope="session")
def emulated_a76(arm_memory):
    yield from _emulated(_arm_program(), "cortex-a76", arm_memory)


@pytest.fixture(scope="session")
def emulated_a72(arm_memory):
    """It lacks the dot product."""
    yield from _emulated(_arm_program(), "cortex-a72", arm_memory)


@pytest.fixture(scope="session")
def emulated_asan(arm_memory):
    """For the NEON version, so the portable one is linked as it is. ThreadSanitizer cannot be emulated."""
    checked = [MAIN, compilers.SOURCES / "run.c", compilers.SOURCES / "neon.c"]
    objects = [*map(compilers.ARM_ADDRESS.compile, checked), compilers.ARM.compile(compilers.SOURCES / "portable.c")]
    yield from _emulated(compilers.ARM_ADDRESS.link("kernel", objects), "cortex-a76", arm_memory)


@pytest.fixture(params=VERSIONS)
def version(request, monkeypatch):
    """Each version of the kernel in turn. See versions.py for the parameters."""
    build, _, name = request.param.rpartition("-")
    installed = {version.name: version for version in usable_versions()}
    if name not in installed and not build.startswith("emulated"):
        pytest.skip(f"this processor lacks the instructions of the {TITLES[name]} version")
    if not build:
        return installed[name]
    process = request.getfixturevalue(build)
    monkeypatch.setattr(memory, "aligned_zeros", process.shared.aligned_zeros)
    if build.endswith("asan"):
        monkeypatch.setattr(memory, "adjacent", process.shared.apart)
    return process.versions[name]


@pytest.fixture
def short(request):
    """Whether a test should give `version` fewer layers, steps and streams, because its build is slow.

    The widths stay, since they are what reaches the code that differs between versions. The code that they share gets
    the long runs in the installed build, and in the fastest version under AddressSanitizer.
    """
    return request.node.callspec.params["version"] not in (*TITLES, f"asan-{usable_versions()[0].name}")
