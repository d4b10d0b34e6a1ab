"""The model that training starts from: a new one, or one that is to learn another recipe."""

from dataclasses import replace
from typing import Any

import numpy as np

from vocoder.errors import require
from vocoder.mel.stats import read_stats
from vocoder.model import Conditioner, Decoder, Model, Network, Recipe, Sampler, Stage, limits
from vocoder.model.decoder import mu_law_table
from vocoder.model.limits import check_integer
from vocoder.model.recipes import RECIPES
from vocoder.train.wavenet import mel_scale

CLASSES = 256
CONDITIONING = 80  # channels
# Conditioning vectors a frame, with those between them interpolated. The first that divides the hop is taken.
KNOTS = (4, 5, 3, 6, 7, 2, 1)


def untrained_model(
    recipe: Recipe = RECIPES["tacotron2"],
    stats: np.ndarray | None = None,
    *,
    layers: int = 20,
    residual: int = 64,
    skip: int = 256,
    width: int = 320,
    seed: int = 0,
) -> Model:
    """`width` is the conditioner's. The defaults give the `nv-large` shape."""
    check_integer("--layers", layers, 1, limits.MAX_LAYERS)
    for name, channels in {"--residual": residual, "--skip": skip, "--width": width}.items():
        check_integer(name, channels, 1, limits.MAX_WIDTH)
    L, R, S, A, C = layers, residual, skip, CLASSES, CONDITIONING
    table, rng = mu_law_table(A), np.random.default_rng(seed)
    knots = next(count for count in KNOTS if recipe.hop % count == 0)
    # Without padding, a frame is centred several hops after the samples that it conditions, so look back.
    left = 2 if recipe.padding in ("lws", "none") and recipe.n_fft > 4 * recipe.hop else 1

    def draw(*shape: int, deviation: float) -> np.ndarray:
        return rng.standard_normal(shape, np.float32) * np.float32(deviation)

    def convolution(weight: np.ndarray, **fields: Any) -> Stage:
        return Stage(weight=weight, left=left, edge="replicate", activation="gelu", **fields)

    centre, spread = mel_scale(recipe)
    first = draw(1, width, 3, recipe.bins, deviation=(3 * recipe.bins) ** -0.5 / spread)
    later = [draw(1, width, 3, width, deviation=(3 * width) ** -0.5) for _ in range(2)]
    stages = (
        convolution(first, bias=-centre * first.sum((0, 2, 3))),
        *(convolution(weight, residual=True) for weight in later),
        Stage(weight=draw(knots, C, 1, width, deviation=width**-0.5)),
        _interpolation(recipe.hop // knots, C),
    )
    # Neighbouring classes start with neighbouring embeddings, so the first layer sees the waveform at once.
    companded = np.linspace(-1, 1, A, dtype=np.float32)
    embedding = np.outer(companded, draw(R, deviation=1)) + np.outer(table, draw(R, deviation=3))
    network = Network(
        embedding=embedding + draw(1, A, R, deviation=0.02),
        dilations=tuple(2 ** (layer % 10) for layer in range(L)),
        taps=draw(L, 2, 2 * R, R, deviation=(2 * R + C) ** -0.5),
        condition=draw(L, 2 * R, C, deviation=(2 * R + C) ** -0.5),
        residual=draw(L, R, R, deviation=0.5 * R**-0.5),
        skip=draw(L, S, R, deviation=2 * (L * R) ** -0.5),
        hidden=draw(S, S, deviation=S**-0.5),
        output=draw(A, S, deviation=0.1 * S**-0.5),
        sampler=Sampler(temperature=0.9),
    )
    model = Model(
        network=network,
        conditioner=Conditioner(stages),
        decoder=Decoder(table=table, emphasis=0.85),
        sample_rate=recipe.sample_rate,
        recipe=recipe,
        stats=stats,
    )
    return replace(model, match_mel=not model.why_not_matchable())


def with_recipe(model: Model, recipe: Recipe, stats: np.ndarray | None) -> Model:
    """Its first stage is rescaled where it can be, so that typical speech gives it the values that it did before."""
    found, wanted = ((part.sample_rate, part.hop, part.bins) for part in (recipe, model))
    require(
        model.conditioner and found == wanted,
        f"--init keeps its model's rate, hop and bins, {wanted}, but {recipe.name} has {found}; leave out one of them",
    )
    assert model.conditioner is not None
    first, *later = model.conditioner.stages
    if model.recipe and first.unfold == first.groups == 1 and not first.residual:
        (old_mean, old_deviation), (mean, deviation) = _typical(model.recipe, model.stats), _typical(recipe, stats)
        weight = first.weight * (old_deviation / deviation)
        first = replace(first, weight=weight, bias=first.bias + (first.weight @ old_mean - weight @ mean).sum((0, 2)))
    changed = replace(
        model,
        conditioner=replace(model.conditioner, stages=(first, *later)),
        recipe=recipe,
        stats=stats,
        match_mel=False,
    )
    return replace(changed, match_mel=model.match_mel and not changed.why_not_matchable())


def _typical(recipe: Recipe, stats: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """The mean and deviation in each bin of speech, as the model is given it."""
    mean, deviation = read_stats("typical", recipe)
    if not recipe.standardised:
        return mean, deviation
    centre, spread = (mean, deviation) if stats is None else stats
    return (mean - centre) / spread, deviation / spread


def _interpolation(steps: int, channels: int) -> Stage:
    """A straight line from each input to the next."""
    mix = np.arange(steps, dtype=np.float32) / steps
    weight = np.stack([1 - mix, mix], 1)[:, None, :, None].repeat(channels, 1)
    return Stage(weight=weight, groups=channels, edge="replicate")
