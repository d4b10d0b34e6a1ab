"""Readies a trained model to learn another recipe. Its network is kept, and its conditioner is fitted to the new mels.

The new mels are read as if their audio were played with the old number of steps a second. The conditioner and the
network then still agree, and only have to learn a voice that is higher or lower. At about twice the rate the network
gains four more bands, so that its own four keep their frequencies.
"""

from dataclasses import replace

import numpy as np

from vocoder.errors import require
from vocoder.mel.bands import band_map
from vocoder.mel.stats import read_stats
from vocoder.model import Conditioner, Model, Network, Recipe, Stage
from vocoder.train.untrained import DESIGNS, bands_for, interpolation, knots_for, untrained_conditioner
from vocoder.train.whitening import smooth_envelope


def with_recipe(model: Model, recipe: Recipe, stats: np.ndarray | None) -> Model:
    require(model.conditioner, "this model cannot be fine-tuned: it takes projected conditioning, and no mel")
    network, decoder = model.network, model.decoder
    if network.bands == 4 and bands_for(recipe) == 8:
        network, decoder = _with_bands_doubled(network), replace(decoder, synthesis=None)
    require(
        recipe.hop % network.bands == 0,
        f"this model makes {network.bands} samples a step, which do not divide {recipe.name}'s hop of {recipe.hop}; "
        "leave out --init, to train a new model",
    )
    steps, outputs = recipe.hop // network.bands, network.shape.C
    conditioner = _refitted(model, recipe, stats, steps)
    changed = replace(
        model,
        network=network,
        decoder=decoder,
        conditioner=conditioner
        or untrained_conditioner(recipe, steps, DESIGNS["voice"].width, outputs, np.random.default_rng(0)),
        envelope=None if model.envelope is None else smooth_envelope(recipe),
        sample_rate=recipe.sample_rate,
        recipe=recipe,
        stats=stats,
        match_mel=False,
    )
    return replace(changed, match_mel=model.match_mel and not changed.why_not_matchable())


def _with_bands_doubled(network: Network) -> Network:
    """The new ones begin as noise that the network does not hear."""
    bands, width = network.bands, network.shape.R
    embedding, start = network.embedding.reshape(-1, bands, width), np.array(network.start, object).reshape(-1, bands)
    return replace(
        network,
        bands=2 * bands,
        embedding=np.hstack([embedding, 0 * embedding]).reshape(-1, 1, width),
        start=tuple(np.tile(start, 2).ravel().tolist()),
        output=np.vstack([network.output, 0 * network.output]),
        output_bias=np.tile(network.output_bias, 2),
    )


def _refitted(model: Model, recipe: Recipe, stats: np.ndarray | None, steps: int) -> Conditioner | None:
    """None if the model's conditioner is of a design that cannot take such mels, or make so many steps of a frame."""
    assert model.conditioner is not None
    first, *later = model.conditioner.stages
    if model.recipe and first.unfold == first.groups == 1 and not first.residual:
        first = _first_stage(model, first, recipe, stats, recipe.hop // steps)
    if steps != model.steps_a_frame and _ends_in_knots(later):
        *convolutions, knots, _ = later
        count = knots_for(steps)
        nearest = replace(knots, weight=knots.weight[np.arange(count) * knots.unfold // count])
        later = [*convolutions, nearest, interpolation(steps // count, knots.outputs)]
    conditioner = replace(model.conditioner, stages=(first, *later))
    return conditioner if (first.inputs, conditioner.hop) == (recipe.bins, steps) else None


def _ends_in_knots(stages: list[Stage]) -> bool:
    if len(stages) < 2:
        return False
    found, line = stages[-1].weight, interpolation(stages[-1].unfold, stages[-1].outputs).weight
    return found.shape == line.shape and np.allclose(found, line, atol=1e-3)


def _first_stage(model: Model, first: Stage, recipe: Recipe, stats: np.ndarray | None, bands: int) -> Stage:
    """Typical speech gives it the values that it did before. The network will have so many `bands`."""
    old = model.recipe
    assert old is not None
    (old_mean, old_deviation), (mean, deviation) = _typical(old, model.stats), _typical(recipe, stats)
    if (recipe.sample_rate, recipe.bins) == (old.sample_rate, old.bins):
        weight = first.weight * (old_deviation / deviation)
    else:
        played_rate = old.sample_rate * bands // model.network.bands
        weight = first.weight * old_deviation @ _old_bins(recipe, played_rate, old).T / deviation
    return replace(first, weight=weight, bias=first.bias + (first.weight @ old_mean - weight @ mean).sum((0, 2)))


def _old_bins(recipe: Recipe, played_rate: int, old: Recipe) -> np.ndarray:
    """[new bins, old bins]: the share of each new one in each old one, were the audio played at that rate."""
    ratio = played_rate / recipe.sample_rate
    played = replace(
        recipe,
        sample_rate=played_rate,
        filter_rate=recipe.filter_rate or recipe.sample_rate,
        fmin=recipe.fmin * ratio,
        fmax=recipe.fmax * ratio,
        power=old.power,
    )
    weights, _ = band_map(played, old)
    assert weights is not None
    return weights


def _typical(recipe: Recipe, stats: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """The mean and deviation in each bin of speech, as the model is given it."""
    mean, deviation = read_stats("typical", recipe)
    if not recipe.standardised:
        return mean, deviation
    centre, spread = (mean, deviation) if stats is None else stats
    return (mean - centre) / spread, deviation / spread
