"""Integer products: their rounding, who gets them, and that every version makes the reference's bits."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.cpu.models import any_model, mels_for, small_model, with_network
from tests.cpu.versions import also_under_emulated_asan
from tests.engines import run_in_step
from vocoder import InputError, devices
from vocoder.backend import int8
from vocoder.backend.int8_reference import Int8Reference
from vocoder.backend.options import Sampling
from vocoder.checks import relative_error
from vocoder.cpu.backend import CpuBackend
from vocoder.devices import open_engine
from vocoder.inspection import changed_weights, first_wrong_step, run_and_dump
from vocoder.model.load import load_model
from vocoder.scheduler.engine import Engine, predict


def assert_the_references_bits(model, version, steps):
    """Of all but the head's outputs, which are a float product."""
    (mel,), samples = mels_for(model, 1, steps), np.arange(steps * model.network.bands)
    forced = (samples % model.network.shape.A if model.network.shape.A else np.sin(samples))[None]
    dumps = []
    for backend in (CpuBackend(model, "int8", 1, version=version), Int8Reference(model, 1)):
        with Engine(backend) as engine:
            samplings = [Sampling(0, 1, len(model.speakers) // 2)]
            run_in_step(
                engine, [mel], [forced.size], False, samplings, forced=forced.astype(model.network.sample_dtype)
            )
            dumps.append(engine.dump())
    found, wanted = dumps
    assert list(found) == list(wanted)
    assert relative_error(found.pop("outputs"), wanted["outputs"]) < 1e-5
    for name, values in found.items():
        np.testing.assert_array_equal(values, wanted[name], name)


@also_under_emulated_asan
@settings(max_examples=20)
@given(data=st.data())
def test_every_version_has_the_references_bits(version, short, data):
    model, steps = data.draw(any_model(short)), data.draw(st.integers(1, 70 if short else 200))
    assert_the_references_bits(model, version, steps)


@pytest.mark.parametrize(
    "signs", [[1], [-1], [1, -1], [1, 0, 0, 0, 0, 0, 0, 0], [1, 1, 0, 0], [1, 1, 1, 1, -1, -1, -1, -1]]
)
@pytest.mark.parametrize("level", [1, -1])
def test_the_largest_products_overflow_no_sum(version, signs, level):
    model = small_model(L=1, R=32)
    taps = np.resize(np.float32(signs), model.network.taps.shape) / 64
    constant = {"embedding": 0 * model.network.embedding, "embedding_bias": np.full(32, level, np.float32)}
    assert_the_references_bits(with_network(model, taps=taps, **constant), version, 3)


@given(inputs=st.integers(1, 70), seed=st.integers(0, 99), size=st.sampled_from([1, 1e-20, 1e30]))
def test_weights_are_rounded_to_the_nearest_of_a_fine_scale(inputs, seed, size):
    weights = (np.random.default_rng(seed).normal(0.3, 1, (2, 40, inputs)) * size).astype(np.float32)
    matrix = int8.Matrix.of(weights)
    assert (np.abs(matrix.values() - weights) <= 0.5001 * matrix.scales[..., None]).all()
    runs = np.pad(matrix.integers.astype(int), ((0, 0), (0, 0), (0, -inputs % 8))).reshape(80, -1, 8)
    runs = np.concatenate([runs[..., [0, 1, 4, 5]], runs[..., [2, 3, 6, 7]]], 1)
    largest = np.maximum(runs.clip(0).sum(2), -runs.clip(max=0).sum(2)).max(1)
    assert largest.min() >= 124 and largest.max() <= 128 and matrix.integers.min() >= -127


def test_zeros_stay_zeros():
    matrix = int8.Matrix.of(np.float32([[0, 0], [1, 2]]))
    np.testing.assert_allclose(matrix.times(np.float32([[0, 0], [1, 0]])), [[0, 0], [0, 1]], rtol=0.02)


def test_the_fitted_functions_are_near_the_true_ones():
    x = np.linspace(-30, 30, 6001, dtype=np.float32)
    np.testing.assert_allclose(int8.tanh(x), np.tanh(x), atol=7e-5)
    np.testing.assert_allclose(
        int8.gate(x[:, None], x[::50]), np.tanh(x[:, None]) / (1 + np.exp(-x[::50])), atol=1.1e-4
    )
    np.testing.assert_allclose(int8.gelu(x), x / 2 * (1 + np.tanh(0.79788456 * (x + 0.044715 * x**3))), atol=2e-4)


@settings(max_examples=15)
@given(model=any_model())
def test_int8_is_the_same_network_but_for_rounding(model):
    (mel,), samples = mels_for(model, 1, 60), np.arange(60) % 2
    with (
        open_engine(model, device="reference", precision="int8") as rounded,
        open_engine(model, device="reference") as exact,
    ):
        found, wanted = (predict(engine, Sampling(0, 1), mel, samples) for engine in (rounded, exact))
    assert 0 < relative_error(found, wanted) < 0.05


def test_auto_chooses_it_only_for_a_file_that_says_so(tmp_path):
    replace(small_model(), suits_int8=True).save(tmp_path / "model")
    suited, other = load_model(tmp_path / "model"), small_model()
    assert CpuBackend(suited).precision == CpuBackend(other, "int8").precision == "int8"
    assert CpuBackend(other).precision == CpuBackend(suited, "float16").precision != "int8"
    assert open_engine(suited, device="reference").precision == "float64"
    with pytest.raises(InputError, match="suits_int8 must be one of False, True"):
        replace(other, suits_int8="yes")


def test_asking_for_it_means_the_cpu(monkeypatch):
    monkeypatch.setattr(devices, "gpu_present", lambda: True)
    monkeypatch.setattr(devices, "_gpu_engine", lambda *_: pytest.fail("a GPU was tried"))
    assert open_engine(small_model(), precision="int8").device == "cpu"
    with pytest.raises(InputError, match=r"int8 runs only on the CPU.*--device cpu"):
        open_engine(small_model(), device="cuda:0", precision="int8")


@pytest.mark.parametrize("device", ["cpu", "reference"])
def test_a_dump_shows_the_integers_and_its_check_finds_one_that_is_off(device):
    model, options = small_model(), Sampling(0, 1.0)
    (mel,) = mels_for(model, 1, 40)
    with open_engine(model, device=device, precision="int8") as engine:
        trace = run_and_dump(engine, options, mel, 40)
        assert first_wrong_step(engine, options, mel, trace) is None
    skip = trace.buffers["layers.2.skip"]
    assert skip.stored_as == "int8" and trace.buffers["output"].stored_as == "float32"
    assert not list(changed_weights(model, trace.buffers))
    skip.values[3, 4] += int8.Matrix.of(model.network.skip[2]).scales[3]
    assert [difference.tensor for difference in changed_weights(model, trace.buffers)] == ["layers.2.skip"]
