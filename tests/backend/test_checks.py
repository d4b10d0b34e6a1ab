"""The checks that every engine is held to must themselves be able to fail."""

import numpy as np
import pytest

from vocoder import VocoderError
from vocoder.backend.reference import ReferenceBackend
from vocoder.checks import check_engine, relative_error
from vocoder.model.shapes import random_mel, random_model
from vocoder.scheduler.engine import Engine


class Faulty(ReferenceBackend):
    def __init__(self, model, fault):
        super().__init__(model, 2)
        self.precision, self._fault = "float16", fault

    def start(self, round):
        if self._fault == "seed":
            round.tasks["seed"] = 99
        if self._fault == "history" and self.states.get(round.tasks["slot"][0]):
            self.states[round.tasks["slot"][0]]["layers.1.history"][:] = 0
        end = super().start(round)
        if self._fault == "audio":
            end().audio[-1:] = np.nan
        if self._fault == "one step" and round.arrays[0].forced is not None and round.tasks["position"][0] == 0:
            round.arrays[0].outputs[0] *= 1.025  # too little for the whole run's error to show
        return end


@pytest.mark.parametrize("head", [{"O": 16}, {"O": 6, "kind": "logistic"}], ids=["softmax", "logistic"])
@pytest.mark.parametrize(
    ("fault", "message"),
    [("seed", "random number"), ("history", "reference|random number"), ("audio", "decoding"), ("one step", "step 0")],
)
def test_a_fault_is_found(head, fault, message):
    model = random_model(L=3, R=8, H=8, S=8, M=8, C=4, unfolds=(2, 2), **head)
    mels = [random_mel(model, 12, seed) for seed in range(3)]
    assert check_engine(Engine(Faulty(model, None)), mels) < 1e-6
    with pytest.raises(VocoderError, match=message):
        check_engine(Engine(Faulty(model, fault)), mels)


def test_nan_is_never_close():
    assert relative_error(np.array([np.nan]), np.ones(1)) == np.inf
