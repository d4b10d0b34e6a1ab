import os
import platform
import shutil
import sys

import pytest

from tests.cpu import emulated
from vocoder.cpu import memory
from vocoder.cpu.versions import TITLES, usable_versions

# Each version of an Arm build, on a processor that would choose it.
EMULATED = {"emulated_neon": ("neon", "cortex-a76"), "emulated_portable": ("portable", "cortex-a72")}


@pytest.fixture(scope="session")
def arm(tmp_path_factory):
    """The shared memory, and an emulated process for each processor. test_sanitizers.py sets the compiler's flags."""
    if sys.platform != "linux" or platform.machine() == "aarch64":
        pytest.skip("Arm is emulated only on Linux, on other processors")
    if not (shutil.which(emulated.COMPILER) and shutil.which(emulated.EMULATOR)):
        pytest.skip(f"needs {emulated.COMPILER} and {emulated.EMULATOR} (Debian: gcc-aarch64-linux-gnu, qemu-user)")
    folder = tmp_path_factory.mktemp("arm")
    program = emulated.build(folder, *os.environ.get("ARM_CFLAGS", "-O3").split())
    shared = emulated.SharedMemory(folder / "memory")
    processes = {processor: emulated.Emulated(program, shared, processor) for _, processor in EMULATED.values()}
    yield shared, processes
    shared.path.unlink()
    for process in processes.values():
        process.close()


@pytest.fixture(params=[*TITLES, *EMULATED])
def version(request, monkeypatch):
    """Each version of the kernel in turn."""
    if request.param in EMULATED:
        (name, processor), (shared, processes) = EMULATED[request.param], request.getfixturevalue("arm")
        monkeypatch.setattr(memory, "aligned_zeros", shared.aligned_zeros)
        return processes[processor].versions[name]
    for version in usable_versions():
        if version.name == request.param:
            return version
    pytest.skip(f"this processor lacks the instructions of the {TITLES[request.param]} version")
