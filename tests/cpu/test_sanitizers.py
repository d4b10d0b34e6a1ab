"""Builds the kernel with each sanitizer, and runs the backend's tests on that build."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
FILES = [f"tests/cpu/test_{name}.py" for name in ("backend", "audio", "int8")]
PYTEST_ARGUMENTS = [*FILES, "-x", "-s", "-p", "no:cacheprovider", "-k"]

# Each weight and table gets an allocation of its own and of its exact size, so that reading past one is seen.
RUN_TESTS = """
import importlib.util, sys
import numpy, pytest
import vocoder.cpu.memory

spec = importlib.util.spec_from_file_location("vocoder.cpu._kernel", sys.argv[1])
sys.modules[spec.name] = vocoder.cpu._kernel = importlib.util.module_from_spec(spec)
vocoder.cpu.memory.adjacent = lambda arrays: {name: numpy.array(array, order="C") for name, array in arrays.items()}
vocoder.cpu.memory.aligned_zeros = numpy.zeros
sys.exit(pytest.main([*sys.argv[2:]]))
"""


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("gcc"), reason="needs GCC on Linux")
@pytest.mark.parametrize(
    ("sanitizers", "runtime", "tests"),
    [
        ("address,undefined,float-cast-overflow", "libasan.so", "not emulated"),
        ("thread", "libtsan.so", "batch_or_thread and not emulated"),
    ],
    ids=["address-and-undefined", "thread"],
)
def test_the_kernel_is_clean(tmp_path, sanitizers, runtime, tests):
    runtime = subprocess.check_output(["gcc", f"-print-file-name={runtime}"], text=True).strip()
    environment = os.environ | {
        "LD_PRELOAD": runtime,
        "ASAN_OPTIONS": "detect_leaks=0",  # Python's own
        "TSAN_OPTIONS": "halt_on_error=1",
        "OMP_NUM_THREADS": "1",  # BLAS's threads are not instrumented
    }
    if (
        subprocess.run([sys.executable, "-c", ""], env=environment, capture_output=True).returncode
        or "/" not in runtime
    ):
        pytest.skip(f"Python does not start here with {runtime}")

    library = tmp_path / "_kernel.so"
    flags = f"-shared -fPIC -std=c11 -O1 -g1 -ffp-contract=off -fsanitize={sanitizers} -fno-sanitize-recover=all"
    sources = sorted(ROOT.glob("kernels/cpu/*.c"))
    include = sysconfig.get_path("include")
    subprocess.run(
        ["gcc", *flags.split(), "-Wall", "-Werror", "-I", include, *sources, "-lm", "-o", library], check=True
    )

    command = [sys.executable, "-c", RUN_TESTS, library, *PYTEST_ARGUMENTS, tests]
    result = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[:6000]


@pytest.mark.usefixtures("arm")
def test_the_emulated_neon_version_is_clean():
    """In the shared memory AddressSanitizer sees only the gaps in the scratch. ThreadSanitizer cannot be emulated."""
    environment = os.environ | {"ARM_CFLAGS": "-O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all"}
    tests = "emulated_neon and (references_bits or any_network or decoder or odd)"
    command = [sys.executable, "-m", "pytest", *PYTEST_ARGUMENTS, tests]
    result = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[:6000]
