"""Every path through the kernels, on small models: on the emulator, and on the GPU where there is one."""

import dataclasses

import numpy as np
import pytest

from tests.backend.recipes import RECIPES, enveloped_model, matching_model, noise_and_mel
from tests.cuda.cases import CASES, SHAPED, batch, few, float_ring, general, ring, small_model, warpgroup
from tests.engines import backend_of, run_in_step
from vocoder import Vocoder, VocoderError
from vocoder.backend.options import Sampling
from vocoder.backend.reference import ReferenceBackend
from vocoder.checks import TOLERANCES, check_engine, relative_error
from vocoder.cuda.device_array import DeviceArray
from vocoder.model.shapes import random_mel
from vocoder.scheduler.engine import Engine
from vocoder.scheduler.segments import Cutter
from vocoder.scheduler.utterance import Utterance

MODEL = small_model()
KERNELS = {
    "ring": ring(MODEL, 3, sms=3),
    "float ring": float_ring(MODEL, 3, depth=3, sms=3),
    "batch": batch(MODEL, 3, groups=1),
    "warpgroup": warpgroup(MODEL, 3),
    "general": general(MODEL, 3),
}


def mel_for(model, steps, seed=0):
    return random_mel(model, -(-steps // model.steps_a_frame), seed)


@pytest.mark.parametrize("name", CASES)
def test_a_kernel_matches_the_reference(open_case, name):
    case = CASES[name]
    engine, steps = open_case(case), 2 * max(case.model.network.history_rows) + 5
    mels = [mel_for(case.model, steps, seed) for seed in range(case.streams + 1)]  # one too many, so some are parked
    check_engine(engine, mels, steps=steps, inspected=2)
    assert_dump_matches_the_reference(engine, mels[: min(case.streams, 2)], steps)


def assert_dump_matches_the_reference(engine, mels, steps):
    model, reference, slot = engine.model, Engine(ReferenceBackend(engine.model, 2)), len(mels) - 1
    samples = steps * model.network.bands
    forced = [model.decoder.encode(np.random.default_rng(seed).uniform(-0.3, 0.3, samples)) for seed in range(2)]
    for each in (engine, reference):
        run_in_step(each, mels, [samples], forced=forced)
    found, wanted, weights = engine.buffers(slot), reference.buffers(slot), model.tensors()
    assert set(wanted) - set(found) <= {"decoder.mlsa"}
    for name in set(wanted) & set(found):
        assert found[name].values.shape == wanted[name].values.shape, name
        if name in weights:
            np.testing.assert_array_equal(found[name].values, weights[name].astype(found[name].stored_as), name)
        else:
            assert relative_error(found[name].values, wanted[name].values) < TOLERANCES[engine.precision], name


@pytest.mark.parametrize("name", KERNELS)
def test_streams_are_independent(open_case, name):
    engine, mels = open_case(KERNELS[name]), [mel_for(MODEL, 12, seed) for seed in range(3)]
    together, _ = run_in_step(engine, mels, [12], audible=True)
    alone, _ = run_in_step(engine, mels[2:], [1, 5, 12], audible=True, samplings=[Sampling(2, 1.0)])
    np.testing.assert_array_equal(alone[0], together[2])

    beside_a_failure, errors = run_in_step(engine, [mels[0], np.full_like(mels[1], 3e38), mels[2]], [12], audible=True)
    assert [error is not None for error in errors] == [False, True, False]
    np.testing.assert_array_equal(beside_a_failure[::2], together[::2])

    check_engine(engine, mels[:1], steps=12, temperature=0.0)


@pytest.mark.parametrize("name", ["ring", "batch", "warpgroup"])
def test_an_overflow_that_tanh_would_hide_names_the_precision(open_case, name):
    bias = np.zeros_like(MODEL.network.residual_bias)
    bias[1, 3] = 1e5  # reaches only the last layer's gate
    model = dataclasses.replace(MODEL, network=dataclasses.replace(MODEL.network, residual_bias=bias))
    with pytest.raises(VocoderError, match=r"overflowed float16.*precision"):
        open_case(KERNELS[name]._replace(model=model)).generate(mel_for(model, 1))
    assert len(open_case(KERNELS["float ring"]._replace(model=model)).generate(mel_for(model, 1))) == model.hop


@pytest.mark.parametrize("cluster", [1, 2])
@pytest.mark.parametrize("kind", [ring, float_ring])
def test_a_wait_that_expires_is_an_error_and_the_engine_goes_on(open_case, kind, cluster):
    case = kind(small_model(L=3, H=80), 1, cluster=cluster)
    engine, mel = open_case(case), mel_for(case.model, 1)
    backend, before = backend_of(engine), engine.generate(mel)
    plan, patience = backend.plan, backend._stagings[0][1]["patience"].copy()

    def run_with(plan, patience):
        backend.plan = plan
        for _, argument in backend._stagings:
            argument["patience"] = patience
        return engine.generate(mel)

    with pytest.raises(VocoderError, match="gave up"):  # since the head never starts
        run_with(dataclasses.replace(plan, kernel=plan.kernel._replace(together=2)), 10**6)
    np.testing.assert_array_equal(run_with(plan, patience), before)


@pytest.mark.parametrize("name", ["ring", "float ring", "warpgroup"])
def test_given_uniforms_choose_the_samples_and_step_numbers_may_wrap(open_case, name):
    engine, mel = open_case(KERNELS[name]), mel_for(MODEL, 6)
    backend_of(engine)._epoch = 2**32 - 8
    assert engine.generate(mel, uniforms=np.zeros(6)).tolist() == [0] * 6
    assert engine.generate(mel, uniforms=np.ones(6)).min() > 30


@pytest.mark.parametrize("name", RECIPES)
def test_mel_matching_matches_the_reference(open_case, name):
    model = matching_model(RECIPES[name], L=1, priming=2)
    if name == "plain":
        model = dataclasses.replace(model, decoder=dataclasses.replace(SHAPED, mu=0, table=model.decoder.table))
    no_room = few(shared_bytes=512 if name == "standardised" else 1 << 16)  # so its spectra go to global memory
    engine, (_, mel) = open_case(general(model, 1)._replace(limits=no_room)), noise_and_mel(model, 9)
    check_engine(engine, [mel, mel[::-1].copy()], steps=8 * model.hop + 5)
    for steps in (1, 2 * model.hop):
        check_engine(engine, [mel], steps=steps)
    whole, in_chunks = (run_in_step(engine, [mel], cuts, audible=True)[0] for cuts in ([100], [1, 17, 48, 99, 100]))
    np.testing.assert_array_equal(in_chunks, whole)


@pytest.mark.parametrize("name", RECIPES)
def test_the_envelope_matches_the_reference(open_case, name):
    model = enveloped_model(RECIPES[name], taps=150 if name == "plain" else 9, L=1, priming=2)
    model = dataclasses.replace(model, match_mel=name != "no logarithm")
    no_room = few(shared_bytes=64 if name == "standardised" else 1 << 16)  # so its filters go to global memory
    engine, (_, mel) = open_case(general(model, 2)._replace(limits=no_room)), noise_and_mel(model, 9)
    mel[4:6] = -30  # which is silence
    check_engine(engine, [mel, mel[::-1].copy(), mel], steps=8 * model.steps_a_frame + 1)
    check_engine(engine, [mel], steps=1)
    whole, in_chunks = (run_in_step(engine, [mel], cuts, audible=True)[0] for cuts in ([100], [4, 16, 52, 96, 100]))
    np.testing.assert_array_equal(in_chunks, whole)
    np.testing.assert_array_equal(engine.dump()["envelope"], model.envelope)
    uniforms = np.random.default_rng(0).random((9 * model.hop, 3))
    wanted = Engine(ReferenceBackend(model, 1)).generate(mel, uniforms=uniforms)
    np.testing.assert_allclose(engine.generate(mel, uniforms=uniforms)[:12], wanted[:12], atol=1e-4)


def test_segments_and_streams_get_the_audio_that_is_theirs(open_case):
    model = dataclasses.replace(enveloped_model(RECIPES["plain"], taps=9, L=1, K=1, priming=2), match_mel=True)
    engine, (_, mel) = open_case(general(model, 2)), noise_and_mel(model, 12)
    voice, cutter = Vocoder(engine), Cutter(model)
    whole = voice.synthesize(mel, layout="frames-first")
    chunks = voice.stream(np.array_split(mel, 5), layout="frames-first")
    np.testing.assert_array_equal(np.concatenate(list(chunks)), whole)

    cutter.warm_up, cutter.overlap, found = 2, 1, []
    for each in (engine, Engine(ReferenceBackend(model, 1))):
        (segments, lead_ins), audio = cutter.segments([0, 4, 8, len(mel)], len(mel)), np.full_like(whole, np.nan)
        with each.call() as call:
            utterance = Utterance(call, Sampling(0, 1.0), audio=audio, segments=segments, lead_ins=lead_ins)
            each.run(call, [utterance.push(mel, last=True)])
        found.append(np.concatenate([audio, lead_ins[1:].ravel()]))
    assert relative_error(*found) < 1e-3


@pytest.mark.parametrize("kind", ["float16", "bfloat16", "float32", "float64"])
def test_conditioning_is_read_where_it_lies(open_case, request, kind):
    torch, model = pytest.importorskip("torch"), small_model(L=2, C=0)
    engine = open_case(general(model, 2))
    values = torch.randn(40, 3, 2, 30, generator=torch.Generator().manual_seed(0)).to(getattr(torch, kind))
    view = values.to("cuda" if "real" in request.node.name else "cpu")[:, 1, :, 3::2].permute(2, 1, 0)
    samples = torch.zeros(len(view), dtype=torch.int32, device=view.device)
    wanted = engine.generate(view.float().cpu().numpy())
    run_in_step(engine, [DeviceArray.of(view)], [5, len(view)], samples=[DeviceArray.of(samples)])
    assert samples.tolist() == wanted.tolist()
