"""The compiled module: what happens without it, and how it behaves as part of a process."""

import os
import pickle
import shutil
import subprocess
import sys
import sysconfig
import threading
from pathlib import Path

import numpy as np
import pytest

from tests.cpu import compilers
from tests.cpu.models import small_model
from tests.cpu.standalone import SANITIZER_OPTIONS
from vocoder import InputError, Vocoder, VocoderWarning
from vocoder.backend.interface import Arrays
from vocoder.backend.options import Sampling
from vocoder.cpu import _kernel
from vocoder.cpu.backend import CpuBackend
from vocoder.cpu.versions import TITLES, usable_versions
from vocoder.devices import open_engine
from vocoder.model.shapes import random_mel, random_model
from vocoder.scheduler.engine import Engine, run_alone

SPEAK_WITH_LIBRARY = """
import importlib.util, sys
import numpy, vocoder.cpu

spec = importlib.util.spec_from_file_location("vocoder.cpu._kernel", sys.argv[1])
sys.modules[spec.name] = vocoder.cpu._kernel = importlib.util.module_from_spec(spec)
with vocoder.Vocoder.load(device="cpu", threads=2) as voice:
    voice.synthesize_batch([numpy.full((80, 3), -5.0)] * 2)
    assert voice.engine.cpu_kernel
"""
USE_THE_HOSTS_LIBRARY = """
import importlib.util, sys
import tests.conftest, vocoder.native

vocoder.native.host = importlib.util.module_from_spec(importlib.util.spec_from_file_location("_host", sys.argv[1]))
from tests.backend.test_copies import test_runs_go_to_their_places_and_come_back as copies
from tests.intake.test_summary import test_the_summary_in_c_is_the_references as summaries
from tests.scheduler.test_parallel import test_the_seams_in_c_are_the_references as seams
from tests.test_delivery import test_16_bits_are_the_nearest_and_never_wrap as pcm

copies(), summaries(), seams(), pcm()
"""


def run_sanitized(script, library):
    runtime = subprocess.check_output([compilers.ADDRESS.command, "-print-file-name=libasan.so"], text=True).strip()
    environment = os.environ | SANITIZER_OPTIONS | {"LD_PRELOAD": runtime}
    subprocess.run([sys.executable, "-c", script, library], cwd=Path(__file__).parents[2], env=environment, check=True)


def device_opened():
    with open_engine(small_model(), device="cpu") as engine:
        return engine.device


@pytest.mark.filterwarnings("error")
def test_the_cpu_device_is_the_kernel():
    assert device_opened() == "cpu"


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc/cpuinfo")
def test_the_fastest_version_that_the_processor_has_is_chosen_and_named():
    flags = set(Path("/proc/cpuinfo").read_text().split())
    needs = {"avx512": {"avx512_vnni"}, "avx2": {"avx2", "fma", "f16c"}, "neon": {"asimddp"}, "portable": set()}
    wanted = [name for name, needed in needs.items() if needed <= flags]
    assert [version.name for version in usable_versions()] == wanted
    with open_engine(small_model(), device="cpu") as engine:
        assert engine.cpu_kernel == wanted[0] and TITLES[wanted[0]] in engine.description


def test_an_emulated_processor_gets_neon_only_if_it_has_the_dot_product(emulated_a76, emulated_a72):
    assert emulated_a76.versions["neon"].runs_here and not emulated_a72.versions["neon"].runs_here


def test_threads_set_the_cores_and_the_default_streams():
    with Vocoder.load(small_model(), precision="int8", threads=3) as voice, pickle.loads(pickle.dumps(voice)) as copy:
        assert "over 3 cores" in copy.engine.description and (copy.precision, copy.status().slots) == ("int8", 24)
    for threads in (0, 257, 1.5):
        with pytest.raises(InputError, match="threads must be a whole number from 1 to 256"):
            Vocoder.load(small_model(), threads=threads)


def test_without_the_kernel_the_reference_runs_with_a_warning(monkeypatch):
    monkeypatch.setitem(sys.modules, "vocoder.cpu._kernel", None)
    with pytest.warns(VocoderWarning, match=r"was not built.*C compiler.*pip install -e \."):
        assert device_opened() == "reference"


def test_a_kernel_with_other_structures_is_not_called(monkeypatch):
    monkeypatch.setattr(_kernel, "STRUCTURE_BYTES", _kernel.STRUCTURE_BYTES - 8)
    with pytest.warns(VocoderWarning, match="older sources"):
        assert device_opened() == "reference"


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("nm"), reason="reads ELF symbols with nm")
def test_the_kernel_cannot_allocate():
    imported = subprocess.check_output(["nm", "--dynamic", "--undefined-only", _kernel.__file__], text=True)
    assert "pthread_join" in imported
    assert not [word for word in ("alloc", "memalign", "mmap", "PyMem") if word in imported]


def test_other_threads_run_during_a_call():
    """With the GIL held, no thread could see the first sample made and the last not yet."""
    model = random_model(C=0)
    backend = CpuBackend(model, slots=1, threads=1)
    engine, mel, start, seen = Engine(backend), random_mel(model, backend.window), backend.start, False
    filling = [np.zeros(1)]
    backend.start = lambda round: filling.append(round.arrays[0].samples) or start(round)
    for _ in range(50):
        arrays = Arrays(samples=np.full(len(mel), -1, np.int32))
        thread = threading.Thread(target=run_alone, args=(engine, Sampling(0, 1), mel, len(mel), arrays))
        thread.start()
        while thread.is_alive() and not seen:
            first, last = filling[-1][[0, -1]]
            seen = first >= 0 > last
        thread.join()
        if seen:
            return
    pytest.fail("the kernel holds the GIL")


@pytest.mark.usefixtures("asan")
def test_the_python_module_is_clean_under_the_sanitizers():
    """The other tests run the sanitized kernel as a program, which leaves module.c out."""
    compiler = compilers.ADDRESS
    module = compiler.compile(compilers.SOURCES / "module.c", "-I", sysconfig.get_path("include"))
    run_sanitized(SPEAK_WITH_LIBRARY, compiler.link("_kernel.so", [module, *compiler.kernel_objects()], "-shared"))


@pytest.mark.usefixtures("asan")
def test_the_hosts_module_is_clean_under_the_sanitizers():
    compiler, sources = compilers.ADDRESS, sorted(compilers.SOURCES.with_name("host").glob("*.c"))
    objects = [compiler.compile(source, "-I", sysconfig.get_path("include")) for source in sources]
    run_sanitized(USE_THE_HOSTS_LIBRARY, compiler.link("_host.so", objects, "-shared"))
