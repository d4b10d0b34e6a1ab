import ctypes

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.cpu.models import (
    KINDS,
    any_model,
    conditioned_models,
    interpolated,
    mels_for,
    models,
    small_model,
    with_network,
)
from tests.cpu.versions import also_under_emulated_asan, also_under_tsan
from tests.engines import run_in_step
from vocoder import VocoderError
from vocoder.backend import sampling
from vocoder.backend.int8_reference import integer_matrices
from vocoder.backend.options import Sampling
from vocoder.backend.reference import ReferenceBackend
from vocoder.checks import check_engine, relative_error, run_in_uneven_chunks, steps_to_check
from vocoder.cpu.backend import CpuBackend
from vocoder.model import Sampler
from vocoder.model.shapes import random_mel, random_model
from vocoder.scheduler.engine import Engine, predict

PRECISIONS = st.sampled_from(["int8", "float32", "float16"])


def run_together(backend, mels, steps, seed=0):
    """The last mel's samples and outputs."""
    samplings = [Sampling(len(mels) - index, 1.0) for index in range(len(mels))]
    samples, _, outputs = run_in_uneven_chunks(Engine(backend), samplings, mels, steps, seed)
    return samples[-1], outputs


def assert_same_bits(found, wanted):
    for one, other in zip(found, wanted, strict=True):
        np.testing.assert_array_equal(one, other)


def outputs_and_reference(model, precision, version, steps=40):
    (mel,) = mels_for(model, 1, steps)
    forced = np.arange(steps) % model.network.shape.O
    backends = CpuBackend(model, precision, version=version), ReferenceBackend(model, 1)
    return [predict(Engine(backend), Sampling(0, 1), mel, forced) for backend in backends]


@also_under_emulated_asan
@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=10)
@given(data=st.data())
def test_any_network_passes_the_three_checks(kind, version, short, data):
    model, precision = data.draw(models(kind, short)), data.draw(PRECISIONS)
    backend = CpuBackend(model, precision, data.draw(st.integers(1, 9)), version=version, threads=2)
    mels = mels_for(model, data.draw(st.integers(1, 3 if short else 10)), steps_to_check(model))
    check_engine(Engine(backend), mels, inspected=2)


@settings(max_examples=25)
@given(model=conditioned_models(), precision=st.sampled_from(["float32", "int8"]))
def test_any_conditioner_matches_the_reference(version, model, precision):
    steps = max(3 * model.hop, 40)
    check_engine(Engine(CpuBackend(model, precision, version=version)), mels_for(model, 2, steps), steps=steps)


@pytest.mark.parametrize("precision", ["auto", "int8"])
def test_full_sized_layers_pass_the_three_checks(version, short, precision):
    model, steps = interpolated(random_model(L=3, unfolds=(4, 16))), 50 if short else 200
    backend = CpuBackend(model, precision, threads=1, version=version)
    check_engine(Engine(backend), mels_for(model, 2, steps), steps=steps, inspected=1)


@also_under_tsan
@settings(max_examples=15)
@given(precision=PRECISIONS, data=st.data())
def test_bits_depend_on_no_chunk_slot_batch_or_thread(version, short, precision, data):
    model, steps = data.draw(any_model(short)), 50 if short else 110
    counts = [1, 2, 3, 5, 7] if short else [1, 2, 3, 5, 7, 13, 19, 35]
    mels = mels_for(model, data.draw(st.sampled_from(counts)), steps)
    cuts = data.draw(st.integers(1, 99))
    slots, threads = data.draw(st.sampled_from([40, 2])), data.draw(st.integers(1, 3))
    alone = run_together(CpuBackend(model, precision, 1, version=version, threads=1), mels[-1:], steps)
    crowded = run_together(CpuBackend(model, precision, slots, version=version, threads=threads), mels, steps, cuts)
    assert_same_bits(crowded, alone)


@settings(max_examples=20)
@given(model=any_model(), steps=st.integers(1, 330))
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


@pytest.mark.parametrize("precision", ["auto", "int8"])
def test_a_dump_reads_the_kernels_own_memory(precision):
    model = small_model(speakers=2, K=3)
    backend, integers = CpuBackend(model, precision), integer_matrices(model)
    for name in model.network.tensors() | model.conditioner.tensors():
        _, address, stored_as = backend.buffers(0, 0)[name]
        value = np.array([123], stored_as)
        ctypes.memmove(address, value.ctypes.data, value.nbytes)
        scale = integers[name].scales.flat[0] if stored_as == "int8" else 1
        assert backend.buffers(0, 0)[name].values.flat[0] == np.float32(123) * scale, name


def test_float32_draws_rightly_just_beside_a_boundary(version):
    model, steps = small_model(O=256), 200
    (mel,) = mels_for(model, 1, steps)
    wanted = Engine(ReferenceBackend(model, 1)).generate(mel.T)
    outputs = predict(Engine(ReferenceBackend(model, 1)), Sampling(0, 1), mel, wanted).astype(np.float64)
    probabilities = sampling.relative_probabilities(outputs, 1)
    probabilities /= probabilities.sum(1, keepdims=True)
    ends, widths = (array[np.arange(steps), wanted] for array in (probabilities.cumsum(1), probabilities))
    inset = np.minimum(4e-6, widths / 2)
    engine = Engine(CpuBackend(model, "float32", version=version))
    for uniforms in (ends - inset, ends - widths + inset):
        np.testing.assert_array_equal(engine.generate(mel.T, uniforms=uniforms), wanted)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("uniform", [0.0, 1.0])
@pytest.mark.parametrize("temperature", [1e-300, 100.0])
def test_extreme_uniforms_and_temperatures_draw_as_the_reference_does(version, kind, uniform, temperature):
    model = small_model(kind=kind, sampler=Sampler(kind, temperature, probability_floor=0.99))
    mel, uniforms = random_mel(model, 2).T, np.full((20, model.network.sampler.draws), uniform)
    backends = CpuBackend(model, "float32", version=version), ReferenceBackend(model, 1)
    found, wanted = (Engine(backend).generate(mel, uniforms=uniforms) for backend in backends)
    np.testing.assert_allclose(found, wanted, atol=1e-4)


@pytest.mark.parametrize("scale", [1e-6, 1e-2, 30.0])
def test_faint_and_saturated_gates_stay_accurate(version, scale):
    model = small_model(L=1)
    scaled = {name: getattr(model.network, name) * np.float32(scale) for name in ("taps", "condition", "gate_bias")}
    model = with_network(model, **scaled, skip=model.network.skip / np.float32(min(scale, 1)))
    assert relative_error(*outputs_and_reference(model, "float32", version)) < 1e-5
    assert relative_error(*outputs_and_reference(model, "auto", version)) < 5e-3


def test_float16_files_give_the_same_bits_at_either_precision(version):
    model = small_model()
    names = ("taps", "condition", "residual", "skip", "hidden", "output")
    halves = {name: getattr(model.network, name).astype(np.float16) for name in names}
    halves["hidden"] *= np.float16(1e-4)  # mostly subnormal
    halves["output"] *= np.float16(1e4)
    model = with_network(model, **halves, hidden_bias=0 * model.network.hidden_bias)
    (narrow, wanted), (wide, _) = (outputs_and_reference(model, each, version) for each in ("float16", "float32"))
    np.testing.assert_array_equal(narrow, wide)
    assert relative_error(wide, wanted) < 1e-5


def test_weights_too_large_for_float16_name_the_cure():
    model = small_model()
    if CpuBackend(model).precision != "float16":
        pytest.skip("this processor always runs in float32")
    with pytest.raises(VocoderError, match=r"hidden holds .* too large for float16.*precision"):
        CpuBackend(with_network(model, hidden=model.network.hidden * np.float32(1e6)), "float16")


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("precision", ["auto", "int8"])
def test_an_overflow_fails_its_own_stream_only(version, kind, precision):
    model = small_model(kind=kind)
    engine, mel = Engine(CpuBackend(model, precision, version=version, threads=1)), random_mel(model, 4)
    samples, samplings = np.zeros((5, 40), model.network.sample_dtype), [Sampling(0, 1)] * 3
    _, errors = run_in_step(engine, [mel, np.full_like(mel, 3e38), mel], [40], samplings=samplings, samples=samples)
    assert [error is not None for error in errors] == [False, True, False]
    run_in_step(engine, [mel, mel], [40], samplings=samplings, samples=samples[3:])  # the last, in the slot that failed
    assert_same_bits(samples[[0, 2]], samples[[4, 4]])


def test_larger_models_and_batches_get_shorter_calls():
    model = random_model(L=4)
    windows = [CpuBackend(model, slots=slots, threads=1).window for slots in (1, 64, 512)]
    assert windows[0] > windows[1] > windows[2] > CpuBackend(random_model(L=20), slots=512, threads=1).window
