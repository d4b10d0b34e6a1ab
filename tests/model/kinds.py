"""Small models that between them use every part of the format."""

from dataclasses import replace

import numpy as np

from vocoder.model import Conditioner, Decoder, Recipe, Sampler
from vocoder.model.shapes import random_model

SIZES = {"L": 3, "R": 4, "H": 3, "S": 5, "M": 6, "O": 8, "C": 2, "unfolds": (2, 3)}
MLSA = np.array([0.1, 0.4, -0.3, 0.2, 0.1], np.float32)


def tiny(**settings):
    return random_model(**SIZES | settings)


def with_everything():
    sampler = Sampler(temperature=0.9, probability_floor=0.02)
    model = tiny(K=3, E=2, speakers=2, embedding_tanh=True, residual_scale=0.75, start=(None, 3), priming=2)
    mix, spread = model.conditioner.stages
    return replace(
        model,
        network=replace(model.network, sampler=sampler, taps=model.network.taps.astype(np.float16)),
        conditioner=Conditioner((mix, replace(spread, activation="relu", slope=0.25)), margin=1),
        decoder=replace(model.decoder, mlsa=MLSA, mlsa_alpha=0.42),
        recipe=Recipe(name="tiny", n_fft=32, window_length=24, hop=6, bins=2, low=-9.0, standardised=True),
        stats=np.array([[-5, -6], [2, 3]], np.float32),
        speakers=("Ása", "二"),
        description='a "test"\nvoice',
    )


KINDS = {
    "softmax": tiny(),
    "everything": with_everything(),
    "logistic": replace(tiny(kind="logistic", O=6), decoder=Decoder(mu=255)),
    "gaussian": tiny(kind="gaussian", O=2, sampler=Sampler("gaussian", log_scale_floor=-7, low=-0.5, high=0.5)),
    "bands": replace(
        tiny(kind="gaussian", B=4, O=24, E=8, priming=1),
        recipe=Recipe(name="tiny", n_fft=64, window_length=64, hop=24, bins=2),
        envelope=np.array([[0.1, 0.5, 0.1], [-0.1, 0.4, -0.1]], np.float32),
    ),
    "projected": tiny(C=0, K=1, L=1),
}
