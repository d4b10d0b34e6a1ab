import numpy as np
import pytest

from vocoder import VocoderError
from vocoder.backend import sampling
from vocoder.devices import open_engine
from vocoder.model.shapes import random_mel, random_model

MODEL = random_model(L=3, R=8, H=8, S=8, M=8, O=16, C=4, unfolds=(2, 2))
MEL = random_mel(MODEL, 9)


def test_a_seed_is_its_uniforms_and_predict_gives_what_they_chose_from(device):
    with open_engine(MODEL, device=device, precision="float32") as engine:
        samples, draws = engine.generate(MEL, seed=2**63 + 5), sampling.uniforms(2**63 + 5, 0, 36)
        np.testing.assert_array_equal(engine.generate(MEL, uniforms=draws[:, 0]), samples)
        np.testing.assert_array_equal(
            sampling.draw(MODEL.network.sampler, engine.predict(MEL, samples), draws, 1), samples
        )
        assert engine.dump()["sample"].tolist() == [samples[-1]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda engine: engine.generate(MEL, seed=-1), "seed must be from 0"),
        (lambda engine: engine.generate(MEL, seed=1.5), "whole number"),
        (lambda engine: engine.generate(MEL, uniforms=np.zeros(35)), r"shape \(36, 1\)"),
        (lambda engine: engine.generate(MEL, uniforms=np.full(36, np.nan)), "between 0 and 1"),
        (lambda engine: engine.predict(MEL, [16]), "classes from 0 to 15"),
        (lambda engine: engine.predict(MEL, [0.5]), "classes from 0 to 15"),
        (lambda engine: engine.predict(MEL, np.zeros(37)), "condition only 36"),
        (lambda engine: engine.dump(slot=4), "slot must be"),
        (lambda engine: engine.close() or engine.generate(MEL), "closed"),
        (lambda engine: engine.close() or engine.dump(), "closed"),
    ],
)
def test_a_mistake_is_named(call, message):
    with open_engine(MODEL, device="reference", max_streams=4) as engine, pytest.raises(VocoderError, match=message):
        call(engine)
