"""What can go wrong around a GPU gives a clear error or recovers, and leaks nothing."""

import os
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from tests.cuda.cases import small_model
from tests.engines import backend_of
from vocoder import Vocoder, VocoderError
from vocoder.cuda import PersistentWaveNet, bindings, cache, driver
from vocoder.cuda.source import read_source
from vocoder.model.shapes import random_mel, random_model

MODEL = small_model()
MEL = random_mel(MODEL, 7)


def test_the_cache_is_used_and_a_damaged_entry_is_replaced(tmp_path, monkeypatch):
    monkeypatch.setenv("VOCODER_CACHE", str(tmp_path))
    compiled, compile_cubin = [], bindings.compile_cubin
    monkeypatch.setattr(bindings, "compile_cubin", lambda *given: compiled.append(given) or compile_cubin(*given))
    cubin = cache.cubin_for(read_source("occupancy"), (9, 0))
    (entry,) = tmp_path.iterdir()
    whole = entry.read_bytes()
    for count, stored in enumerate([whole, whole[:100], b"", b"x" + whole[1:]], 1):
        entry.write_bytes(stored)
        assert cache.cubin_for(read_source("occupancy"), (9, 0)) == cubin
        assert (len(compiled), entry.read_bytes()) == (count, whole)
    cache.cubin_for(read_source("occupancy", "// another model"), (9, 0))
    cache.cubin_for(read_source("occupancy"), (8, 0))
    assert len(list(tmp_path.iterdir())) == 3


def test_an_unwritable_cache_only_warns(tmp_path, monkeypatch, caplog):
    (tmp_path / "file").touch()
    monkeypatch.setenv("VOCODER_CACHE", str(tmp_path / "file" / "cache"))
    assert cache.cubin_for(read_source("occupancy"), (9, 0)).startswith(b"\x7fELF")
    assert "VOCODER_CACHE" in caplog.text


def run_python(script, *arguments, **environment):
    prelude = "import os, sys, numpy as np, vocoder\nfrom vocoder.model.shapes import *\n"
    command = [sys.executable, "-c", prelude + textwrap.dedent(script), *map(str, arguments)]
    root = Path(__file__).parents[2]
    done = subprocess.run(command, capture_output=True, text=True, timeout=200, cwd=root, env=os.environ | environment)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def used_bytes():
    """On the device, and on the host."""
    with driver.active(0) as cuda:
        free, total = cuda.mem_get_info()
    return np.array([total - free, int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")])


def torch_works():
    torch = pytest.importorskip("torch")
    return not torch.cuda.is_available() or torch.arange(4, device="cuda").sum().item() == 6


@pytest.mark.gpu
@pytest.mark.parametrize("clusters", [{}, {"clusters": {}}], ids=["as found", "cooperative"])
def test_loading_and_closing_leaves_memory_flat(clusters):
    def cycle():
        with driver.pretending(**clusters):
            voice = Vocoder.load(MODEL, device="cuda", max_streams=8)
        voice.synthesize(MEL)
        closer = threading.Thread(target=voice.close)  # PyCUDA leaks what another thread frees carelessly
        closer.start()
        closer.join()

    for _ in range(10):
        cycle()
    before = used_bytes()
    for _ in range(200):
        cycle()
    assert (used_bytes() - before <= [0, 8 << 20]).all()


@pytest.mark.gpu
def test_nothing_is_allocated_after_the_constructor(monkeypatch):
    with PersistentWaveNet(MODEL) as engine:
        for name in ("mem_alloc", "pagelocked_empty", "module_from_buffer"):
            monkeypatch.delattr(driver.pycuda(), name)
        mel = random_mel(MODEL, 2000)
        assert len(mel) * MODEL.hop > 2 * backend_of(engine).window
        assert np.isfinite(engine.predict(mel, engine.generate(mel))).all()
        assert engine.dump()["layers.1.history"].shape == (2, 24)


@pytest.mark.gpu
def test_running_out_of_memory_is_an_error_that_leaks_nothing():
    with PersistentWaveNet(MODEL) as engine:
        wanted = engine.generate(MEL)
    before = used_bytes()[0]
    with pytest.raises(VocoderError, match=r"out of memory.*max_streams"):
        PersistentWaveNet(small_model(dilations=(1 << 20,) * 3), max_streams=8192)
    assert used_bytes()[0] <= before
    assert torch_works()
    with PersistentWaveNet(MODEL) as engine:
        np.testing.assert_array_equal(engine.generate(MEL), wanted)


@pytest.mark.gpu
def test_a_gpu_that_does_not_exist_is_named():
    with pytest.raises(VocoderError, match="there is no cuda:99"):
        PersistentWaveNet(MODEL, device="cuda:99")


@pytest.mark.gpu
def test_a_forked_child_gets_errors_and_the_parent_goes_on():
    printed = run_python("""
        import warnings; warnings.simplefilter("ignore", DeprecationWarning)
        model = random_model(L=2)
        voice, mel = vocoder.Vocoder.load(model, device="cuda"), random_mel(model, 2)
        wanted = voice.synthesize(mel)
        if not os.fork():
            for call in (lambda: voice.synthesize(mel), lambda: vocoder.Vocoder.load(model, device="cuda")):
                try:
                    call()
                except vocoder.VocoderError as error:
                    print("spawn" in str(error), flush=True)
            sys.exit()
        print(os.wait()[1], (voice.synthesize(mel) == wanted).all())
    """)
    assert printed.split() == ["True", "True", "0", "True"]


SPEAK = """
    from vocoder.cuda.driver import pretending
    model = random_model(L=int(sys.argv[1]))
    with pretending(clusters={}) if sys.argv[2] == "L2" else pretending():
        voice = vocoder.Vocoder.load(model, device="cuda")
    print(np.sum(voice.synthesize_batch([random_mel(model, 40)] * 64, seed=range(64)), dtype=np.float64))
"""


@pytest.mark.gpu
def test_eight_processes_with_a_cold_cache_all_finish_alike(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        links = ["L2", "clusters"] * 4
        sums = list(pool.map(lambda link: run_python(SPEAK, 40, link, VOCODER_CACHE=str(tmp_path)), links))
    assert len(set(sums[::2])) == len(set(sums[1::2])) == 1
    assert {path.suffix for path in tmp_path.iterdir()} == {".cubin"}


@pytest.mark.gpu
@pytest.mark.parametrize("clusters", [{}, {"clusters": {}}], ids=["as found", "through L2"])
def test_engines_that_each_fill_the_gpu_all_finish(clusters):
    model = random_model(L=40)
    mels = [random_mel(model, 40)] * 64
    with driver.pretending(**clusters):
        voices = [Vocoder.load(model, device="cuda") for _ in range(3)]
    assert backend_of(voices[0].engine).plan.kernel.cooperative
    with ThreadPoolExecutor(3) as pool:
        first, *others = pool.map(lambda voice: voice.synthesize_batch(mels, seed=range(64)), voices)
    for other in others:
        np.testing.assert_array_equal(other, first)
    for voice in voices:
        voice.close()
    assert torch_works()
