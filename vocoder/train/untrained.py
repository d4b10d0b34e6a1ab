"""The model that training starts from when it is given none."""

import numpy as np

from vocoder.mel.recipes import RECIPES
from vocoder.model import Conditioner, Decoder, Model, Network, Sampler, Stage, limits
from vocoder.model.decoder import mu_law_table
from vocoder.model.limits import check_integer
from vocoder.train.wavenet import mel_scale

CLASSES = 256
CONDITIONING = 80  # channels
KNOTS = 4  # conditioning vectors a frame; those between them are interpolated


def untrained_model(*, layers: int = 20, residual: int = 64, skip: int = 256, width: int = 320, seed: int = 0) -> Model:
    """`width` is the conditioner's. The defaults give the `nv-large` shape."""
    check_integer("--layers", layers, 1, limits.MAX_LAYERS)
    for name, channels in {"--residual": residual, "--skip": skip, "--width": width}.items():
        check_integer(name, channels, 1, limits.MAX_WIDTH)
    L, R, S, A, C = layers, residual, skip, CLASSES, CONDITIONING
    recipe, table, rng = RECIPES["tacotron2"], mu_law_table(A), np.random.default_rng(seed)

    def draw(*shape: int, deviation: float) -> np.ndarray:
        return rng.standard_normal(shape, np.float32) * np.float32(deviation)

    def zeros(*shape: int) -> np.ndarray:
        return np.zeros(shape, np.float32)

    def convolution(weight: np.ndarray, bias: np.ndarray, residual: bool) -> Stage:
        return Stage(weight=weight, bias=bias, left=1, edge="replicate", activation="gelu", residual=residual)

    centre, spread = mel_scale(recipe)
    first = draw(1, width, 3, recipe.bins, deviation=(3 * recipe.bins) ** -0.5 / spread)
    later = [draw(1, width, 3, width, deviation=(3 * width) ** -0.5) for _ in range(2)]
    stages = (
        convolution(first, -centre * first.sum((0, 2, 3)), False),
        *(convolution(weight, zeros(width), True) for weight in later),
        Stage(weight=draw(KNOTS, C, 1, width, deviation=width**-0.5), bias=zeros(C)),
        _interpolation(recipe.hop // KNOTS, C),
    )
    # Neighbouring classes start with neighbouring embeddings, so the first layer sees the waveform at once.
    companded = np.linspace(-1, 1, A, dtype=np.float32)
    embedding = np.outer(companded, draw(R, deviation=1)) + np.outer(table, draw(R, deviation=3))
    network = Network(
        embedding=embedding + draw(1, A, R, deviation=0.02),
        embedding_bias=zeros(R),
        dilations=tuple(2 ** (layer % 10) for layer in range(L)),
        taps=draw(L, 2, 2 * R, R, deviation=(2 * R + C) ** -0.5),
        condition=draw(L, 2 * R, C, deviation=(2 * R + C) ** -0.5),
        gate_bias=zeros(L, 2 * R),
        residual=draw(L, R, R, deviation=0.5 * R**-0.5),
        residual_bias=zeros(L, R),
        skip=draw(L, S, R, deviation=2 * (L * R) ** -0.5),
        skip_bias=zeros(L, S),
        hidden=draw(S, S, deviation=S**-0.5),
        hidden_bias=zeros(S),
        output=draw(A, S, deviation=0.1 * S**-0.5),
        output_bias=zeros(A),
        sampler=Sampler(temperature=0.9),
        start=(A // 2,),
    )
    return Model(
        network=network,
        conditioner=Conditioner(stages),
        decoder=Decoder(table=table, emphasis=0.85),
        sample_rate=recipe.sample_rate,
        recipe=recipe,
        match_mel=True,
    )


def _interpolation(steps: int, channels: int) -> Stage:
    """A straight line from each input to the next."""
    mix = np.arange(steps, dtype=np.float32) / steps
    weight = np.stack([1 - mix, mix], 1)[:, None, :, None].repeat(channels, 1)
    return Stage(weight=weight, bias=np.zeros(channels, np.float32), groups=channels, edge="replicate")
