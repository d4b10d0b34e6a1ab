import ctypes
from dataclasses import replace

import numpy as np
import pytest

from tests.engines import run_in_step
from vocoder import inspection
from vocoder.backend.interface import Buffer
from vocoder.backend.options import sampling_for
from vocoder.backend.reference import ReferenceBackend
from vocoder.checks import TOLERANCES, relative_error
from vocoder.cuda.driver import active
from vocoder.devices import open_engine
from vocoder.model import Conditioner
from vocoder.model.shapes import random_mel, random_model
from vocoder.scheduler.engine import Engine

SIZES = {"L": 5, "R": 16, "H": 12, "S": 24, "M": 20, "O": 32, "C": 6, "cycle": 4, "unfolds": (2, 4)}
MODEL = random_model(**SIZES)
MEL = random_mel(MODEL, 12)
KINDS = {
    "softmax": MODEL,
    "primed, with speakers": random_model(**SIZES, K=3, E=2, speakers=2, priming=5),
    "mixture": random_model(**SIZES | {"O": 9}, kind="logistic", residual_scale=0.7),
    "projected": random_model(**SIZES | {"C": 0}, K=1),
}


def overwrite(device, buffer, value):
    """Changes the first value at a buffer's address, behind the engine's back."""
    stored = np.array([value], buffer.stored_as)
    if device == "cuda":
        with active(0) as cuda:
            cuda.memcpy_htod(buffer.address, stored)
            cuda.Context.synchronize()
    else:
        ctypes.memmove(buffer.address, stored.ctypes.data, stored.nbytes)


def locate(engine, model=MODEL, mel=MEL, steps=60):
    """Holds an engine to `model`, whichever it was made from."""
    engine.model, sampling = model, sampling_for(model, seed=3)
    return inspection.first_wrong_step(engine, sampling, mel, inspection.run_and_dump(engine, sampling, mel, steps))


def shifted(name, index, by=1.0):
    tensor = getattr(MODEL.network, name).copy()
    tensor[index] += by
    return replace(MODEL, network=replace(MODEL.network, **{name: tensor}))


@pytest.mark.parametrize("slot", [0, 2])
@pytest.mark.parametrize("kind", KINDS)
def test_the_state_after_forced_steps_is_the_references(device, kind, slot):
    model, rng, dumps = KINDS[kind], np.random.default_rng(0), []
    network, mel = model.network, random_mel(model, 80 // model.hop)
    forced = rng.integers(32, size=(3, 80)) if network.shape.A else rng.uniform(-1, 1, (3, 80))
    for name in (device, "reference"):
        with open_engine(model, device=name, max_streams=3) as engine:
            assert run_in_step(engine, [mel] * 3, [30, 53], forced=forced.astype(network.sample_dtype))[1] == [None] * 3
            dumps.append((engine.dump(slot), TOLERANCES[engine.precision]))
    (found, tolerance), (wanted, _) = dumps
    state = [name for name in wanted if name not in model.tensors()]
    assert len(state) == 3 * network.shape.L + 4
    for name in state:
        assert found[name].shape == wanted[name].shape, name
        assert relative_error(found[name], wanted[name]) < tolerance, name
    # From first principles too: a history ends with the last input, and holds the embeddings of the last samples.
    assert found["sample"] == forced[slot, 52].astype(network.sample_dtype)
    if network.shape.K > 1:
        assert relative_error(found["layers.3.history"][-1], found["layers.3.input"]) < tolerance
    if kind == "softmax":
        embedded = network.embedding[0, forced[slot, 51]] + network.embedding_bias
        assert relative_error(found["layers.0.history"][0], embedded) < tolerance


@pytest.mark.parametrize("precision", ["float16", "float32"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_sound_engine_passes(device, kind, precision):
    model = KINDS[kind]
    with open_engine(model, device=device, precision=precision) as engine:
        assert locate(engine, model, random_mel(model, 80 // model.hop)) is None
        assert not list(inspection.changed_weights(model, engine.buffers(0)))


@pytest.mark.parametrize(
    "name", ["conditioner.0.weight", "embedding", "layers.0.taps", "layers.2.gate_bias", "layers.4.residual", "output"]
)
def test_an_overwritten_weight_shows_and_is_named(device, name):
    with open_engine(random_model(**SIZES), device=device) as engine:
        overwrite(device, engine.buffers(0)[name], 7.25)
        assert (engine.dump()[name] == 7.25).sum() == 1
        (difference,) = inspection.changed_weights(MODEL, engine.buffers(0))
    assert difference.tensor == name
    assert "in 1 of" in str(difference) and "holds 7.25" in str(difference)


def test_a_change_of_one_bit_is_caught(device):
    with open_engine(random_model(**SIZES), device=device) as engine:
        buffer = engine.buffers(0)["hidden"]
        overwrite(device, buffer, np.nextafter(*np.array([buffer.values[0, 0], 9], buffer.stored_as)))
        assert [difference.tensor for difference in inspection.changed_weights(MODEL, engine.buffers(0))] == ["hidden"]


def file_buffers():
    return {name: Buffer(tensor, 0, "float32") for name, tensor in MODEL.tensors().items()}


def test_a_missing_or_misshapen_weight_is_named_but_the_decoder_may_be_absent():
    buffers = file_buffers()
    del buffers["decoder.table"], buffers["embedding_bias"]
    buffers["hidden"] = Buffer(MODEL.network.hidden.T, 0, "float32")
    missing, misshapen = map(str, inspection.changed_weights(MODEL, buffers))
    assert missing.startswith("embedding_bias is missing") and misshapen.startswith("hidden has the shape")


@pytest.mark.parametrize("factors", [np.float16, np.float32])
@pytest.mark.parametrize("stored", ["float16", "float32"])
@pytest.mark.parametrize(("fold", "source"), [("folded", "residual"), ("folded_bias", "residual_bias")])
def test_a_folded_product_is_checked_within_rounding(fold, source, stored, factors):
    network, name = MODEL.network, f"derived.layers.2.{fold}"
    left, right = (
        part.astype(factors).astype(np.float32) for part in (network.taps[2, -1], getattr(network, source)[1])
    )
    buffers = file_buffers() | {name: Buffer((left @ right).astype(stored), 0, stored)}
    assert not list(inspection.changed_weights(MODEL, buffers))
    buffers[name].values.flat[5] += 0.002
    assert [difference.tensor for difference in inspection.changed_weights(MODEL, buffers)] == [name]


@pytest.mark.parametrize(
    ("faulty", "step", "tensor", "place"),
    [
        (shifted("embedding_bias", 0), 0, "layers.0.input", "the embedding"),
        (shifted("gate_bias", 3), 0, "layers.3.gated", "layer 3"),
        (shifted("residual_bias", 1), 0, "layers.2.input", "layer 1's residual"),
        (shifted("taps", (3, 0)), 8, "layers.3.gated", "layer 3"),  # that tap meets zeros until the dilation has passed
        (shifted("skip_bias", 4), 0, "skip", "the skip sum"),
        (shifted("hidden_bias", ...), 0, "outputs", "the head"),
    ],
)
def test_a_planted_fault_is_located(device, faulty, step, tensor, place):
    with open_engine(faulty, device=device) as engine:
        found = locate(engine)
    assert str(found).startswith(f"step {step}, {place}: {tensor} is ")


def test_a_fault_in_one_phase_of_the_conditioner_is_located(device):
    mix, spread = MODEL.conditioner.stages
    weight = spread.weight.copy()
    weight[3] += 1
    with open_engine(
        replace(MODEL, conditioner=Conditioner((mix, replace(spread, weight=weight)))), device=device
    ) as engine:
        assert str(locate(engine)).startswith("step 3, the conditioner")


class LateFault(ReferenceBackend):
    """Spoils layer 2's history once, just before step 37."""

    def _forward(self, state, inputs, c, position, speaker):
        state["layers.2.history"][1] += position == 37
        return super()._forward(state, inputs, c, position, speaker)


class WrongDraw(ReferenceBackend):
    def _remember(self, state, samples):
        state["steps"] = state.get("steps", np.zeros(1)) + 1
        if state["steps"] == 22:
            samples[:] = (samples + 16) % 32
        super()._remember(state, samples)


class SlightlyWrong(ReferenceBackend):
    def _forward(self, *arguments):
        return super()._forward(*arguments) * (1 + 2 * TOLERANCES["float64"])


@pytest.mark.parametrize(
    ("backend", "start"),
    [(LateFault, "step 37, layer 2"), (WrongDraw, "step 21, sampling"), (SlightlyWrong, "step 0, the head")],
)
def test_a_fault_that_is_in_no_weight_is_located(backend, start):
    assert str(locate(Engine(backend(MODEL, 1)))).startswith(start)


def test_an_overflow_is_dumped_and_located(device):
    with open_engine(random_model(**SIZES), device=device) as engine:
        overwrite(device, engine.buffers(0)["layers.1.residual_bias"], np.nan)
        trace = inspection.run_and_dump(engine, sampling_for(MODEL), MEL, 20)
        assert trace.failure is not None and np.isnan(trace.buffers["layers.2.input"].values).any()
        assert str(locate(engine)) == "step 0, layer 1's residual: layers.2.input holds NaN or infinity"


def test_the_table_counts_what_is_not_finite_and_leaves_it_out_of_the_figures():
    buffers = {
        "mixed": Buffer(np.array([[60_000, 60_000, -3, np.nan, np.inf]], np.float16), 0x1200, "float16"),
        "empty": Buffer(np.zeros((0, 4)), 16, "float32"),
    }
    assert [line.split() for line in inspection.table(buffers).splitlines()] == [
        ["name", "address", "shape", "dtype", "min", "max", "mean", "non-finite"],
        ["mixed", "0x1200", "[1,5]", "float16", "-3", "6e+04", "4e+04", "2"],
        ["empty", "0x10", "[0,4]", "float32", "-", "-", "-", "0"],
    ]
