"""A new model, for training to start from."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from vocoder.model import Conditioner, Decoder, Model, Network, Recipe, Sampler, Stage, limits
from vocoder.model.decoder import mu_law_table
from vocoder.model.limits import check_integer
from vocoder.model.recipes import RECIPES
from vocoder.train.wavenet import mel_scale
from vocoder.train.whitening import smooth_envelope

CLASSES = 256  # of a softmax
COMPONENTS = 5  # of a band's mixture
MIXTURE = Sampler("gaussian", log_scale_floor=-6.0, low=-32.0, high=32.0)  # for samples whose deviation is near 1
# Conditioning vectors a frame, with those between them interpolated. The first that divides its steps is taken.
KNOTS = (4, 5, 3, 6, 7, 2, 1)
EIGHT_BANDS_FROM = 32_000  # Hz


class Design(NamedTuple):
    layers: int
    residual: int
    skip: int
    width: int  # of the conditioner
    conditioning: int
    taps: int
    cycle: int  # layers after which the dilations start again
    banded: bool  # it makes bands under an envelope, rather than eight-bit audio


DESIGNS = {
    "voice": Design(layers=12, residual=64, skip=128, width=384, conditioning=64, taps=3, cycle=6, banded=True),
    "nv-large": Design(layers=20, residual=64, skip=256, width=320, conditioning=80, taps=2, cycle=10, banded=False),
}


def untrained_model(
    recipe: Recipe = RECIPES["tacotron2"],
    stats: np.ndarray | None = None,
    *,
    shape: str = "voice",
    seed: int = 0,
    **sizes: Any,
) -> Model:
    """In the shape of the shipped voice of that name, but for any `sizes` of its `Design`.

    A checkpoint knows its run by these weights, so the order of the draws must stay as it is.
    """
    for name, size in sizes.items():
        check_integer(f"--{name}", size, 1, limits.MAX_LAYERS if name == "layers" else limits.MAX_WIDTH)
    design, rng = DESIGNS[shape]._replace(**sizes), np.random.default_rng(seed)
    L, K, R, S, C = design.layers, design.taps, design.residual, design.skip, design.conditioning
    bands = bands_for(recipe) if design.banded else 1
    conditioner = untrained_conditioner(recipe, recipe.hop // bands, design.width, C, rng)
    ends = _mixture_ends(bands, R, rng) if design.banded else _softmax_ends(R, rng)
    network = Network(
        dilations=tuple(2 ** (layer % design.cycle) for layer in range(L)),
        taps=_draw(rng, (L, K, 2 * R, R), (K * R + C) ** -0.5),
        condition=_draw(rng, (L, 2 * R, C), (K * R + C) ** -0.5),
        residual=_draw(rng, (L, R, R), 0.5 * R**-0.5),
        skip=_draw(rng, (L, S, R), 2 * (L * R) ** -0.5),
        hidden=_draw(rng, (S, S), S**-0.5),
        output=_draw(rng, (len(ends["output_bias"]), S), 0.1 * S**-0.5),
        **ends,
    )
    model = Model(
        network=network,
        conditioner=conditioner,
        decoder=Decoder() if design.banded else Decoder(table=mu_law_table(CLASSES), emphasis=0.85),
        envelope=smooth_envelope(recipe) if design.banded else None,
        sample_rate=recipe.sample_rate,
        recipe=recipe,
        stats=stats,
    )
    return replace(model, match_mel=not model.why_not_matchable())


def untrained_conditioner(
    recipe: Recipe, steps: int, width: int, outputs: int, rng: np.random.Generator
) -> Conditioner:
    """It makes so many `steps` of each frame."""
    # Without padding, a frame is centred several hops after the samples that it conditions, so look back.
    left = 2 if recipe.padding in ("lws", "none") and recipe.n_fft > 4 * recipe.hop else 1

    def convolution(weight: np.ndarray, **fields: Any) -> Stage:
        return Stage(weight=weight, left=left, edge="replicate", activation="gelu", **fields)

    (centre, spread), knots = mel_scale(recipe), knots_for(steps)
    first = _draw(rng, (1, width, 3, recipe.bins), (3 * recipe.bins) ** -0.5 / spread)
    later = [_draw(rng, (1, width, 3, width), (3 * width) ** -0.5) for _ in range(2)]
    stages = (
        convolution(first, bias=-centre * first.sum((0, 2, 3))),
        *(convolution(weight, residual=True) for weight in later),
        Stage(weight=_draw(rng, (knots, outputs, 1, width), width**-0.5)),
        interpolation(steps // knots, outputs),
    )
    return Conditioner(stages)


def bands_for(recipe: Recipe) -> int:
    """So that there are about 6,000 steps a second, at which the network reaches back over a low voice's period."""
    return math.gcd(8 if recipe.sample_rate >= EIGHT_BANDS_FROM else 4, recipe.hop)


def knots_for(steps: int) -> int:
    return next(count for count in KNOTS if steps % count == 0)


def interpolation(steps: int, channels: int) -> Stage:
    """A straight line from each input to the next."""
    mix = np.arange(steps, dtype=np.float32) / steps
    weight = np.stack([1 - mix, mix], 1)[:, None, :, None].repeat(channels, 1)
    return Stage(weight=weight, groups=channels, edge="replicate")


def _mixture_ends(bands: int, width: int, rng: np.random.Generator) -> dict[str, Any]:
    """The fields of a network that depend on its head. The components start at different scales, and so part ways."""
    bias = np.concatenate([np.zeros(2 * COMPONENTS), np.linspace(-2, 0.5, COMPONENTS)])
    embedding = _draw(rng, (bands, 1, width), 0.4)
    return {"embedding": embedding, "output_bias": np.tile(bias, bands), "sampler": MIXTURE, "bands": bands}


def _softmax_ends(width: int, rng: np.random.Generator) -> dict[str, Any]:
    """Neighbouring classes start with neighbouring embeddings, so the first layer sees the waveform at once."""
    companded = np.linspace(-1, 1, CLASSES, dtype=np.float32)
    ramps = np.outer(companded, _draw(rng, (width,), 1)) + np.outer(mu_law_table(CLASSES), _draw(rng, (width,), 3))
    embedding = ramps + _draw(rng, (1, CLASSES, width), 0.02)
    return {"embedding": embedding, "output_bias": np.zeros(CLASSES), "sampler": Sampler(temperature=0.9)}


def _draw(rng: np.random.Generator, shape: tuple[int, ...], deviation: float) -> np.ndarray:
    return rng.standard_normal(shape, np.float32) * np.float32(deviation)
