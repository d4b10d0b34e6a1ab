import ctypes

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.cpu.models import conditioned_models, interpolated, mels_for, models, small_model, with_network
from tests.engines import run_in_step
from vocoder import VocoderError
from vocoder.checks import check_engine, relative_error, run_in_uneven_chunks, steps_to_check
from vocoder.cpu.backend import CpuBackend
from vocoder.devices import open_engine
from vocoder.engine import sampling
from vocoder.engine.options import Sampling
from vocoder.engine.reference import ReferenceBackend
from vocoder.model import Sampler
from vocoder.model.shapes import random_mel, random_model
from vocoder.scheduler.engine import Engine, predict

KINDS = ["softmax", "logistic", "gaussian"]
both_paths = pytest.mark.parametrize("portable", [False, True], ids=["best", "portable"])


def run_together(backend, mels, steps, seed=0):
    """The last mel's samples and outputs."""
    samplings = [Sampling(len(mels) - index, 1.0) for index in range(len(mels))]
    samples, _, outputs = run_in_uneven_chunks(Engine(backend), samplings, mels, steps, seed)
    return samples[-1], outputs


def assert_same_bits(found, wanted):
    for one, other in zip(found, wanted, strict=True):
        np.testing.assert_array_equal(one, other)


def outputs_and_reference(model, precision, portable=False, steps=40):
    (mel,) = mels_for(model, 1, steps)
    forced = np.arange(steps) % model.network.shape.O
    backends = CpuBackend(model, precision, portable=portable), ReferenceBackend(model, 1)
    return [predict(Engine(backend), Sampling(0, 1), mel, forced) for backend in backends]


@both_paths
@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=15)
@given(data=st.data())
def test_any_network_passes_the_three_checks(kind, portable, data):
    model, precision = data.draw(models(kind)), data.draw(st.sampled_from(["float32", "float16"]))
    backend = CpuBackend(model, precision, data.draw(st.integers(1, 9)), portable=portable, threads=2)
    check_engine(Engine(backend), mels_for(model, data.draw(st.integers(1, 10)), steps_to_check(model)), inspected=2)


@both_paths
@settings(max_examples=40)
@given(model=conditioned_models())
def test_any_conditioner_matches_the_reference(portable, model):
    steps = max(3 * model.hop, 40)
    check_engine(Engine(CpuBackend(model, "float32", portable=portable)), mels_for(model, 2, steps), steps=steps)


@both_paths
def test_the_voices_shape_passes_the_three_checks(portable):
    model = interpolated(random_model(cycle=5))
    check_engine(Engine(CpuBackend(model, portable=portable)), mels_for(model, 3, 300), steps=300, inspected=1)


@both_paths
@settings(max_examples=20)
@given(model=conditioned_models() | st.sampled_from(KINDS).flatmap(models), data=st.data())
def test_bits_depend_on_no_chunk_slot_batch_or_thread(portable, model, data):
    mels = mels_for(model, data.draw(st.sampled_from([1, 2, 3, 5, 7, 13, 19, 35])), 110)
    cuts = data.draw(st.integers(1, 99))
    slots, threads = data.draw(st.sampled_from([40, 2])), data.draw(st.integers(1, 3))
    alone = run_together(CpuBackend(model, slots=1, portable=portable, threads=1), mels[-1:], 110)
    crowded = run_together(CpuBackend(model, slots=slots, portable=portable, threads=threads), mels, 110, cuts)
    assert_same_bits(crowded, alone)


@both_paths
def test_a_second_core_changes_no_bit_of_a_lone_stream(portable):
    model = small_model(L=9, H=67, S=131)
    assert CpuBackend(model, threads=2)._spare_core
    mels = mels_for(model, 1, 3000)
    alone, partnered = (
        run_together(CpuBackend(model, portable=portable, threads=threads), mels, 3000, threads) for threads in (1, 2)
    )
    assert_same_bits(partnered, alone)


@settings(max_examples=20)
@given(model=conditioned_models() | st.sampled_from(KINDS).flatmap(models), steps=st.integers(1, 330))
def test_a_dump_of_the_second_slot_matches_the_references(model, steps):
    (mel,), dumps = mels_for(model, 1, steps), []
    forced = np.arange(steps * model.network.bands, dtype=np.int32) % model.network.shape.O
    if not model.network.shape.A:
        forced = np.sin(forced, dtype=np.float32)
    for backend in (CpuBackend(model, "float32", 2), ReferenceBackend(model, 2)):
        engine, samplings = Engine(backend), [Sampling(0, 1), Sampling(0, 1, len(model.speakers) // 2)]
        run_in_step(engine, [mel, mel], [len(forced)], samplings=samplings, forced=[forced[::-1].copy(), forced])
        dumps.append(engine.dump(1))
    found, wanted = dumps
    assert list(found) == list(wanted)
    for name, tensor in model.tensors().items():
        np.testing.assert_array_equal(found[name], tensor, name)
    for name, values in wanted.items():
        assert found[name].shape == values.shape, name
        assert relative_error(found[name], values) < 1e-4, name


def test_a_dump_reads_the_kernels_own_memory():
    backend = CpuBackend(small_model(speakers=2, K=3))
    for name in backend.model.network.tensors() | backend.model.conditioner.tensors():
        _, address, stored_as = backend.buffers(0, 0)[name]
        value = np.array([123], stored_as)
        ctypes.memmove(address, value.ctypes.data, value.nbytes)
        assert backend.buffers(0, 0)[name].values.flat[0] == 123, name


@both_paths
def test_float32_draws_rightly_just_beside_a_boundary(portable):
    model, steps = small_model(O=256), 200
    (mel,) = mels_for(model, 1, steps)
    wanted = Engine(ReferenceBackend(model, 1)).generate(mel.T)
    outputs = predict(Engine(ReferenceBackend(model, 1)), Sampling(0, 1), mel, wanted).astype(np.float64)
    probabilities = sampling.relative_probabilities(outputs, 1)
    probabilities /= probabilities.sum(1, keepdims=True)
    ends, widths = (array[np.arange(steps), wanted] for array in (probabilities.cumsum(1), probabilities))
    inset = np.minimum(4e-6, widths / 2)
    engine = Engine(CpuBackend(model, "float32", portable=portable))
    for uniforms in (ends - inset, ends - widths + inset):
        np.testing.assert_array_equal(engine.generate(mel.T, uniforms=uniforms), wanted)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("uniform", [0.0, 1.0])
@pytest.mark.parametrize("temperature", [1e-300, 100.0])
def test_extreme_uniforms_and_temperatures_draw_as_the_reference_does(kind, uniform, temperature):
    model = small_model(kind=kind, sampler=Sampler(kind, temperature, probability_floor=0.99))
    mel, uniforms = random_mel(model, 2).T, np.full((20, model.network.sampler.draws), uniform)
    backends = CpuBackend(model, "float32"), ReferenceBackend(model, 1)
    found, wanted = (Engine(backend).generate(mel, uniforms=uniforms) for backend in backends)
    np.testing.assert_allclose(found, wanted, atol=1e-4)


@both_paths
@pytest.mark.parametrize("scale", [1e-6, 1e-2, 30.0])
def test_faint_and_saturated_gates_stay_accurate(portable, scale):
    model = small_model(L=1)
    scaled = {name: getattr(model.network, name) * np.float32(scale) for name in ("taps", "condition", "gate_bias")}
    model = with_network(model, **scaled, skip=model.network.skip / np.float32(min(scale, 1)))
    assert relative_error(*outputs_and_reference(model, "float32", portable)) < 1e-5
    assert relative_error(*outputs_and_reference(model, "auto", portable)) < 5e-3


@both_paths
def test_float16_files_give_the_same_bits_at_either_precision(portable):
    model = small_model()
    names = ("taps", "condition", "residual", "skip", "hidden", "output")
    halves = {name: getattr(model.network, name).astype(np.float16) for name in names}
    halves["hidden"] *= np.float16(1e-4)  # mostly subnormal
    halves["output"] *= np.float16(1e4)
    model = with_network(model, **halves, hidden_bias=0 * model.network.hidden_bias)
    (narrow, wanted), (wide, _) = (outputs_and_reference(model, each, portable) for each in ("float16", "float32"))
    np.testing.assert_array_equal(narrow, wide)
    assert relative_error(wide, wanted) < 1e-5


def test_weights_too_large_for_float16_name_the_cure():
    model = small_model()
    if CpuBackend(model).precision != "float16":
        pytest.skip("this processor always runs in float32")
    with pytest.raises(VocoderError, match=r"hidden holds .* too large for float16.*precision"):
        CpuBackend(with_network(model, hidden=model.network.hidden * np.float32(1e6)), "float16")


def test_int8_is_refused():
    with pytest.raises(VocoderError, match="precision must be one of auto, float16, float32, not 'int8'"):
        open_engine(small_model(), device="cpu", precision="int8")


@both_paths
@pytest.mark.parametrize("kind", KINDS)
def test_an_overflow_fails_its_own_stream_only(portable, kind):
    model = small_model(kind=kind)
    engine, mel = Engine(CpuBackend(model, portable=portable, threads=1)), random_mel(model, 4)
    samples, samplings = np.zeros((5, 40), model.network.sample_dtype), [Sampling(0, 1)] * 3
    _, errors = run_in_step(engine, [mel, np.full_like(mel, 3e38), mel], [40], samplings=samplings, samples=samples)
    assert [error is not None for error in errors] == [False, True, False]
    run_in_step(engine, [mel, mel], [40], samplings=samplings, samples=samples[3:])  # the last, in the slot that failed
    assert_same_bits(samples[[0, 2]], samples[[4, 4]])


def test_larger_models_and_batches_get_shorter_calls():
    model = random_model(L=4)
    windows = [CpuBackend(model, slots=slots, threads=1).window for slots in (1, 64, 512)]
    assert windows[0] > windows[1] > windows[2] > CpuBackend(random_model(L=20), slots=512, threads=1).window
