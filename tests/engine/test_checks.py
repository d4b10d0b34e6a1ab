"""The checks that every engine is held to must themselves be able to fail."""

import dataclasses

import numpy as np
import pytest

from vocoder import VocoderError
from vocoder.engine.checks import check_engine, relative_error
from vocoder.engine.reference import ReferenceBackend
from vocoder.engine.slots import Slots
from vocoder.model.shapes import random_mel, random_model


class Faulty(ReferenceBackend):
    def __init__(self, model, fault):
        super().__init__(model, 2)
        self.precision, self._fault = "float16", fault

    def run(self, works):
        if self._fault == "seed":
            works = [
                dataclasses.replace(work, utterance=dataclasses.replace(work.utterance, seed=99)) for work in works
            ]
        if self._fault == "history":
            self._states[works[0].utterance.slot]["layers.1.history"][:] = 0
        failed = super().run(works)
        if self._fault == "audio" and works[0].audio is not None:
            works[0].audio[-1] = np.nan
        return failed


@pytest.mark.parametrize("head", [{"O": 16}, {"O": 6, "kind": "logistic"}], ids=["softmax", "logistic"])
@pytest.mark.parametrize(
    ("fault", "message"), [("seed", "random number"), ("history", "reference|random number"), ("audio", "decoding")]
)
def test_a_fault_is_found(head, fault, message):
    model = random_model(L=3, R=8, H=8, S=8, M=8, C=4, unfolds=(2, 2), **head)
    mels = [random_mel(model, 12, seed) for seed in range(3)]
    assert check_engine(Slots(Faulty(model, None)), mels) < 1e-6
    with pytest.raises(VocoderError, match=message):
        check_engine(Slots(Faulty(model, fault)), mels)


def test_nan_is_never_close():
    assert relative_error(np.array([np.nan]), np.ones(1)) == np.inf
