"""The compiled module: what happens without it, and how it behaves as part of a process."""

import shutil
import subprocess
import sys
import threading

import numpy as np
import pytest

from tests.cpu.models import small_model
from vocoder import VocoderWarning
from vocoder.cpu import _kernel
from vocoder.cpu.backend import CpuBackend
from vocoder.devices import open_engine
from vocoder.engine.backend import Arrays
from vocoder.engine.options import Sampling
from vocoder.model.shapes import random_mel, random_model
from vocoder.scheduler.engine import Engine, run_alone


def device_opened():
    with open_engine(small_model(), device="cpu") as engine:
        return engine.device


@pytest.mark.filterwarnings("error")
def test_the_cpu_device_is_the_kernel():
    assert device_opened() == "cpu"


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
    engine, mel, generate, seen = Engine(backend), random_mel(model, backend.window), backend.generate, False
    filling = [np.zeros(1)]
    backend.generate = lambda round: filling.append(round.arrays[0].samples) or generate(round)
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
