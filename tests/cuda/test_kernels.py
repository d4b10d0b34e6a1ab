"""Every path through the kernels, on small models: on the emulator, and on the GPU where there is one."""

import dataclasses

import numpy as np
import pytest

from tests.cuda.cases import CASES, Case, few, small_model
from vocoder import VocoderError
from vocoder.engine.backend import Utterance
from vocoder.engine.checks import TOLERANCES, check_engine, relative_error
from vocoder.engine.engine import run_alone, slots_of
from vocoder.engine.reference import ReferenceBackend
from vocoder.engine.slots import Slots
from vocoder.model.shapes import random_mel

RING = Case(small_model(), 3, team=1, limits=few(sms=3))
BATCH = Case(small_model(), 3, groups=1)
GENERAL = Case(small_model(), 3, "float32")


def mel_for(model, steps, seed=0):
    return random_mel(model, -(-steps // model.hop), seed)


def run_together(slots, mels, cuts):
    """Each mel's audio, made in the same launches, with its place in the list as its seed."""
    utterances = [Utterance(seed, 1.0) for seed in range(len(mels))]
    audio = np.zeros((len(mels), cuts[-1]), np.float32)
    failed = {}
    for start, stop in zip([0, *cuts], cuts, strict=False):
        jobs = zip(utterances, mels, audio, strict=True)
        failed |= slots.advance(
            [slots.work(one, mel, start, stop - start, audio=out[start:stop]) for one, mel, out in jobs]
        )
    for utterance in utterances:
        slots.release(utterance)
    return audio, [failed.get(utterance) for utterance in utterances]


@pytest.mark.parametrize("name", CASES)
def test_a_kernel_matches_the_reference(open_case, name):
    case = CASES[name]
    slots, steps = slots_of(open_case(case)), 2 * max(case.model.network.history_rows) + 5
    assert slots.backend.plan.kernel == name.split()[0]
    mels = [mel_for(case.model, steps, seed) for seed in range(case.streams + 1)]  # one too many, so some are parked
    check_engine(slots, mels, steps=steps, inspected=2)
    assert_dump_matches_the_reference(slots, mels[0], steps)


def assert_dump_matches_the_reference(slots, mel, steps):
    model, reference = slots.model, Slots(ReferenceBackend(slots.model, 2))
    forced = model.decoder.encode(np.random.default_rng(0).uniform(-0.3, 0.3, steps))
    for each in (slots, reference):
        each.advance([each.work(Utterance(0, 1.0), mel, 0, 1)])  # keeps slot 0
        run_alone(each, Utterance(0, 1.0), mel, steps, forced=forced)
    found, wanted, weights = slots.buffers(1), reference.buffers(1), model.tensors()
    assert set(wanted) - set(found) <= {"decoder.mlsa"}
    for name in set(wanted) & set(found):
        assert found[name].values.shape == wanted[name].values.shape, name
        if name in weights:
            np.testing.assert_array_equal(found[name].values, weights[name].astype(found[name].stored_as), name)
        else:
            assert relative_error(found[name].values, wanted[name].values) < TOLERANCES[slots.backend.precision], name


@pytest.mark.parametrize("case", [RING, BATCH, GENERAL], ids=["ring", "batch", "general"])
def test_streams_are_independent(open_case, case):
    slots = slots_of(open_case(case))
    mels = [mel_for(case.model, 12, seed) for seed in range(3)]
    together, _ = run_together(slots, mels, [12])
    alone, _ = run_together(slots, mels[:1], [1, 5, 12])
    np.testing.assert_array_equal(alone[0], together[0])

    beside_a_failure, errors = run_together(slots, [mels[0], np.full_like(mels[1], 3e38), mels[2]], [12])
    assert [error is not None for error in errors] == [False, True, False]
    np.testing.assert_array_equal(beside_a_failure[::2], together[::2])

    check_engine(slots, mels[:1], steps=12, temperature=0.0)


@pytest.mark.parametrize("case", [RING, BATCH], ids=["ring", "batch"])
def test_an_overflow_that_tanh_would_hide_names_the_precision(open_case, case):
    bias = np.zeros_like(RING.model.network.residual_bias)
    bias[1, 3] = 1e5  # reaches only the last layer's gate
    model = dataclasses.replace(RING.model, network=dataclasses.replace(RING.model.network, residual_bias=bias))
    with pytest.raises(VocoderError, match=r"overflowed float16.*precision"):
        open_case(case._replace(model=model)).generate(mel_for(model, 1))


@pytest.mark.parametrize("cluster", [1, 2])
def test_a_wait_that_expires_is_an_error_and_the_engine_goes_on(open_case, cluster):
    case = Case(small_model(L=3, H=80), 1, team=1, cluster=cluster)
    engine, mel = open_case(case), mel_for(case.model, 1)
    backend, before = slots_of(engine).backend, engine.generate(mel)
    plan, patience = backend.plan, backend._argument["patience"].copy()
    backend.plan, backend._argument["patience"] = dataclasses.replace(plan, blocks=2), 10**6  # the head never starts
    with pytest.raises(VocoderError, match="gave up"):
        engine.generate(mel)
    backend.plan, backend._argument["patience"] = plan, patience
    np.testing.assert_array_equal(engine.generate(mel), before)


def test_given_uniforms_choose_the_samples_and_step_numbers_may_wrap(open_case):
    engine, mel = open_case(RING), mel_for(RING.model, 6)
    slots_of(engine).backend._epoch = 2**32 - 8
    assert engine.generate(mel, uniforms=np.zeros(6)).tolist() == [0] * 6
    assert engine.generate(mel, uniforms=np.ones(6)).min() > 30
