"""The shapes that people run, at full size."""

import functools
import re

import pytest

from tests.cuda.cases import GPUS, H100, SMALL
from tests.cuda.sources import nvrtc_report
from vocoder import Vocoder
from vocoder.bench import speed
from vocoder.checks import TOLERANCES, check_engine, steps_to_check
from vocoder.cuda import PersistentWaveNet, bindings
from vocoder.cuda.backend import programs_for
from vocoder.cuda.cache import compiler_options
from vocoder.cuda.driver import pretending
from vocoder.cuda.plans import Limits, choose_plan, default_precision, default_streams, ranked_plans
from vocoder.cuda.source import read_source
from vocoder.model.load import load_model
from vocoder.model.shapes import SHAPES, random_mel, random_model

MODELS = SHAPES | {
    "18 layers": {"L": 18},
    "R=96": {"R": 96, "H": 96},
    "projected": {"L": 16, "C": 0, "E": 2, "cycle": 8, "embedding_tanh": True},
    "espnet": {"L": 30, "R": 512, "H": 512, "K": 3, "E": 3},
}


@functools.lru_cache(maxsize=1)
def model_of(name):
    return load_model() if name == "voice" else random_model(**MODELS[name])


def compile_for(name, limits, precision="float16", streams=None, source=None):
    """The kernel that was chosen, and the bytes that it spills."""
    shape = model_of(name).network.shape
    plans = ranked_plans(shape, precision, streams or default_streams(shape, precision, limits), limits)
    plan = next(plan for plan in plans if source in (None, plan.source))
    report = "".join(nvrtc_report(program, limits.capability) for program in programs_for(model_of(name), plan, limits))
    spills = re.findall(r"(\d+) bytes spill stores", report)
    report = report.replace("warning: Architectures prior to", "")  # that CUDA 13 will drop them
    # ptxas gives a code to its notes, such as that it had to run a warpgroup's products one at a time.
    assert spills and "warning" not in report and "(C7" not in report, report
    return plan.source, sum(map(int, spills))


@pytest.mark.parametrize(
    ("name", "kernel", "options"),
    [
        pytest.param("voice", "ring", {}, id="ring"),
        pytest.param("voice", "batch", {"streams": 4096, "source": "batch"}, id="batch"),
        pytest.param("voice", "float_ring", {"precision": "float32"}, id="float_ring"),
        pytest.param("voice", "general", {"precision": "float32", "source": "general"}, id="general"),
        pytest.param("nv-large", "ring", {}, id="nv-large"),
    ],
)
@pytest.mark.parametrize("gpu", GPUS)
def test_the_voices_kernels_compile_without_spills_for_every_architecture(gpu, name, kernel, options):
    assert compile_for(name, GPUS[gpu], **options) == (kernel, 0)


@pytest.mark.parametrize("name", MODELS)
def test_every_shape_gets_a_ring_without_spills_on_hopper(name):
    assert compile_for(name, H100) == ("ring", 0)


@pytest.mark.parametrize("name", ["nv-default", "nv-medium", "nv-large", "nv-deep", "projected"])
def test_nv_wavenets_shapes_get_a_ring_without_spills_in_float32(name):
    assert compile_for(name, H100, "float32") == ("float_ring", 0)


@pytest.mark.parametrize("name", ["voice", "nv-large", "nv-medium"])
def test_thousands_of_streams_get_the_warpgroup_kernel_without_spills_on_hopper(name):
    assert compile_for(name, H100, streams=8192) == ("warpgroup", 0)


def test_other_gpus_and_wider_models_keep_the_batch_kernel():
    assert choose_plan(model_of("voice").network.shape, "float16", 8192, GPUS["sm_80"]).source == "batch"
    assert choose_plan(model_of("R=96").network.shape, "float16", 8192, H100).source == "batch"


@pytest.mark.parametrize("limits", [Limits("P100", (6, 0), 56, 48 << 10, {}), Limits("V100", (7, 0), 80, 96 << 10, {})])
def test_gpus_before_turing_get_the_float32_ring(limits):
    shape = model_of("voice").network.shape
    assert choose_plan(shape, default_precision(limits), 64, limits).source == "float_ring"
    assert choose_plan(shape, "float16", 64, limits).source == "general"
    if limits.capability not in bindings.compiler_architectures():
        pytest.skip("only CUDA 12's NVRTC compiles for this GPU")
    assert compile_for("voice", limits, "float32") == ("float_ring", 0)
    assert compile_for("voice", limits, "float16") == ("general", 0)


def test_the_occupancy_probe_compiles():
    probe = read_source("occupancy")
    assert bindings.compile_cubin(probe, compiler_options(probe, (9, 0)))[0]


def test_a_model_too_large_for_a_small_gpu_gets_the_general_kernel_and_the_reason():
    plan = choose_plan(model_of("espnet").network.shape, "float16", 64, GPUS["sm_86"])
    assert plan.source == "general"
    assert "no other kernel fits this model on 28 SMs with 99 KB" in plan.summary


def check_on_the_gpu(name, counts, **options):
    model = model_of(name)
    frames = -(-steps_to_check(model) // model.steps_a_frame)
    with PersistentWaveNet(model, **options) as engine:
        for count in counts:
            mels = [random_mel(model, frames, seed % 61) for seed in range(count or engine.slots)]
            check_engine(engine, mels, inspected=2)


@pytest.mark.gpu
@pytest.mark.parametrize("name", MODELS)
def test_a_shape_passes_the_checks_with_slots_full_and_partly_full(name):
    check_on_the_gpu(name, (None, 3))


@pytest.mark.gpu
@pytest.mark.parametrize("name", MODELS)
def test_a_shape_passes_the_checks_in_float32(name):
    check_on_the_gpu(name, (1,) if name == "espnet" else (None, 3), precision="float32", max_streams=20)


@pytest.mark.gpu
@pytest.mark.parametrize("limits", [{"clusters": {}}, SMALL], ids=["no clusters", "small"])
def test_float32_passes_the_checks_on_a_lesser_gpu(limits):
    with pretending(**limits):
        check_on_the_gpu("nv-large", (20, 1), precision="float32", max_streams=20)


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["nv-large", "nv-wide", "r9y9-128", "r9y9-512"])
def test_a_shape_passes_the_checks_on_a_small_gpu(name):
    with pretending(**SMALL):
        check_on_the_gpu(name, (20, 1), max_streams=20)


@pytest.mark.gpu
@pytest.mark.parametrize(("name", "streams"), [("nv-large", 8192), ("nv-medium", 2048), ("R=96", 2048)])
def test_thousands_of_streams_pass_the_checks(name, streams):
    check_on_the_gpu(name, (streams, 301), max_streams=streams)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("precision", "streams"), [("float16", 128), ("float16", 1024), ("float16", 4096), ("float32", 64)]
)
@pytest.mark.parametrize("name", ["voice", "nv-large"])
def test_a_shipped_voice_passes_the_checks(name, precision, streams):
    with Vocoder.load(name, device="cuda", precision=precision, max_streams=streams) as voice:
        assert speed.check(voice, streams) < TOLERANCES[precision]
        assert speed.check(voice, 3) < TOLERANCES[precision]
