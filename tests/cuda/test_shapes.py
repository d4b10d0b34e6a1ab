"""The shapes that people run, at full size."""

import functools
import re

import pytest

from tests.cuda.cases import GPUS, H100, SMALL
from vocoder import Vocoder, bench
from vocoder.cuda import PersistentWaveNet, bindings
from vocoder.cuda.cache import compiler_options
from vocoder.cuda.driver import pretending
from vocoder.cuda.layout import Layout
from vocoder.cuda.plans import choose_plan, default_streams
from vocoder.cuda.source import model_source, read_source
from vocoder.engine.checks import TOLERANCES, check_engine, steps_to_check
from vocoder.engine.engine import slots_of
from vocoder.model.shapes import SHAPES, random_mel, random_model

MODELS = SHAPES | {
    "18 layers": {"L": 18},
    "R=96": {"R": 96, "H": 96},
    "projected": {"L": 16, "C": 0, "E": 2, "cycle": 8, "embedding_tanh": True},
    "espnet": {"L": 30, "R": 512, "H": 512, "K": 3, "E": 3},
}


@functools.lru_cache(maxsize=1)
def model_of(name):
    return random_model(**MODELS[name])


def compile_for(name, limits, precision="float16", streams=None):
    """The kernel that was chosen, and the bytes that it spills."""
    shape = model_of(name).network.shape
    plan = choose_plan(shape, precision, streams or default_streams(shape, precision, limits), limits)
    source = model_source(Layout(model_of(name), plan))
    _, report = bindings.compile_cubin(source, compiler_options(limits.capability))
    spills = re.findall(r"(\d+) bytes spill stores", report)
    assert spills and "warning" not in report, report
    return plan.kernel, sum(map(int, spills))


@pytest.mark.parametrize("gpu", GPUS)
def test_all_kernels_compile_without_spills_for_every_architecture(gpu):
    assert compile_for("nv-large", GPUS[gpu]) == ("ring", 0)
    assert compile_for("nv-large", GPUS[gpu], streams=4096) == ("batch", 0)
    assert compile_for("nv-large", GPUS[gpu], "float32") == ("general", 0)


@pytest.mark.parametrize("name", MODELS)
def test_every_shape_gets_a_ring_without_spills_on_hopper(name):
    assert compile_for(name, H100) == ("ring", 0)


def test_the_other_hopper_kernels_compile():
    assert compile_for("nv-large", H100, streams=2048) == ("batch", 0)
    assert bindings.compile_cubin(read_source("occupancy"), compiler_options((9, 0)))[0]


def test_a_model_too_large_for_a_small_gpu_gets_the_general_kernel_and_the_reason():
    plan = choose_plan(model_of("espnet").network.shape, "float16", 64, GPUS["sm_86"])
    assert plan.kernel == "general"
    assert "no tuned kernel fits this model on 28 SMs with 99 KB" in plan.summary


def check_on_the_gpu(name, counts, **options):
    model = model_of(name)
    frames = -(-steps_to_check(model) // model.hop)
    with PersistentWaveNet(model, **options) as engine:
        for count in counts:
            mels = [random_mel(model, frames, seed % 61) for seed in range(count or slots_of(engine).backend.slots)]
            check_engine(slots_of(engine), mels, inspected=2)


@pytest.mark.gpu
@pytest.mark.parametrize("name", MODELS)
def test_a_shape_passes_the_checks_with_slots_full_and_partly_full(name):
    check_on_the_gpu(name, (None, 3))


@pytest.mark.gpu
@pytest.mark.parametrize("name", MODELS)
def test_a_shape_passes_the_checks_in_float32(name):
    check_on_the_gpu(name, (1,) if name == "espnet" else (4, 1), precision="float32", max_streams=4)


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["nv-large", "nv-wide", "r9y9-128", "r9y9-512"])
def test_a_shape_passes_the_checks_on_a_small_gpu(name):
    with pretending(**SMALL):
        check_on_the_gpu(name, (20, 1), max_streams=20)


@pytest.mark.gpu
def test_thousands_of_streams_pass_the_checks():
    check_on_the_gpu("nv-large", (2048, 301), max_streams=2048)


@pytest.mark.gpu
@pytest.mark.parametrize(("precision", "streams"), [("float16", 64), ("float16", 2048), ("float32", 64)])
def test_the_voice_passes_the_checks(precision, streams):
    with Vocoder.load(device="cuda", precision=precision, max_streams=streams) as voice:
        assert bench.check(voice, streams) < TOLERANCES[precision]
        assert bench.check(voice, 3) < TOLERANCES[precision]
