"""Finds a recipe from one recording and the mel that was made of it. docs/recipes.md gives the method."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from vocoder.arrays import as_array
from vocoder.audio import as_mono
from vocoder.errors import InputError, require, warn
from vocoder.finder.levels import Reading, read_levels
from vocoder.finder.outline import outline
from vocoder.finder.pair import Guess, Pair
from vocoder.finder.search import Search
from vocoder.finder.trials import RATES
from vocoder.mel.analysis import analyse, band_edges
from vocoder.mel.stats import read_stats
from vocoder.model.limits import check_integer
from vocoder.model.recipe import Recipe
from vocoder.model.recipes import RECIPES, find_recipe, spell_changes

TOLERANCE = 0.03  # of the mel's deviation
_SECONDS, _BINS, _HOP_SECONDS, _FEWEST_FRAMES = (0.5, 120), (16, 320), (0.001, 0.05), 24
_SAME_AUDIO = 0.45  # the bands' mean correlation, below which they have nothing to do with it
_PASSBAND = 0.4  # of the lower rate. Above it, resamplers differ.
# A converted model has its own copy of these, which the name would then mean.
_ADAPTED = ("nv-wavenet", "r9y9", "kan-bayashi")
_ANOTHER_AUDIO = (
    "the mel does not seem to be of this audio. Give the very recording that it was made from, trimmed as that was, "
    "and a mel that was computed from it, not predicted by a model"
)


class Fit(NamedTuple):
    recipe: Recipe  # whose name is also what `--recipe` takes for it
    error: float  # the root mean square of what it leaves unexplained, over the mel's deviation


def identify_recipe(audio: Any, sample_rate: int, mel: Any, *, stats: Any = None) -> Fit:
    """The recipe that made `mel` of `audio`, or of a resampled copy. `InputError` if there is none.

    The mel may lie either way. A standardised one needs its `stats`.
    """
    check_integer("the sample rate", rate := as_array(sample_rate, "the sample rate").tolist(), 4000, 384_000)
    stored = as_array(mel, "the mel").squeeze()
    pair, guesses = _oriented(as_mono(audio), rate, stored)
    # A float64 mel may have been float32 on its way.
    precision = max(float(np.finfo(np.result_type(stored, np.float16)).eps), 3e-7) * float(np.abs(pair.mel).max())
    if stats is not None:
        require(not isinstance(stats, str) or stats != "typical", "a recipe can be found only with the mel's own stats")
        mean, deviation = read_stats(stats, Recipe(bins=pair.bins))
        pair = Pair(pair.audio, rate, pair.mel * deviation + mean)
        precision = max(precision * float(deviation.max()), 3e-7 * float(np.abs(pair.mel).max()))

    each_band, all_bands = Search(pair), Search(pair, one_scale=True)
    found = each_band.exactly(each_band.roughly(guesses))
    finalists = [all_bands.rounded(all_bands.settle(guess)) for guess in found]
    reading = _likeliest(pair, all_bands.nearly_best(finalists, 0.1), precision)
    recipe = _named(replace(reading.recipe, standardised=stats is not None), reading.floor_limit)

    error, passband_error = _errors(pair, recipe)
    if min(error, passband_error) > TOLERANCE:
        scaled_by_band = each_band.loss(found[0]) < min(all_bands.loss(finalists[0]) - 1, math.log(TOLERANCE))
        raise InputError(_refusal(recipe, error, scaled_by_band, stats is not None))
    if error > TOLERANCE:
        warn(f"the mel's highest bands differ, as another resampler's do; the rest are within {passband_error:.2%}")
    if passband_error > TOLERANCE / 3:
        warn("this recipe is only close: the mel was made in a way that no recipe states, or of an altered copy")
    if not reading.roundness:
        warn("the mel's level is no round number; if its maker normalises each clip, the recipe suits this clip alone")
    return Fit(recipe, error)


def _oriented(audio: np.ndarray, rate: int, stored: np.ndarray) -> tuple[Pair, list[Guess]]:
    """The pair, with the mel lying as it best follows the audio, and the first guesses."""
    seconds = len(audio) / rate
    require(
        _SECONDS[0] <= seconds <= _SECONDS[1],
        f"the audio lasts {seconds:.3g} s, but must last {_SECONDS[0]} to {_SECONDS[1]} s; a sentence is best",
    )
    require(np.ptp(audio) > 0, "the audio is silent; give a recording of speech")
    require(stored.ndim == 2, f"give one mel, [bins, frames] or [frames, bins], not the shape {stored.shape}")
    mels = [mel for mel in (stored.T, stored) if _BINS[0] <= mel.shape[1] <= _BINS[1] and len(mel) >= _FEWEST_FRAMES]
    require(mels, f"the shape {stored.shape} is not {_BINS[0]} to {_BINS[1]} bins by {_FEWEST_FRAMES} or more frames")
    pairs = [Pair(audio, rate, _finite(mel)) for mel in mels if _HOP_SECONDS[0] < seconds / len(mel) < _HOP_SECONDS[1]]
    require(pairs, _ANOTHER_AUDIO)
    outlines = [(*outline(pair), pair) for pair in pairs if pair.informative]
    require(outlines, "nearly all of the mel's values are its least or its greatest; give a louder recording's")
    likeness, guesses, pair = max(outlines, key=lambda found: found[0])
    require(likeness > _SAME_AUDIO, _ANOTHER_AUDIO)
    return pair, guesses


def _finite(mel: np.ndarray) -> np.ndarray:
    """The logarithm of zero becomes the least other value."""
    values = mel.astype(np.float64)
    finite = values[values != -np.inf]
    require((np.abs(finite) < 1e30).all(), "the mel holds NaN or infinity; check the script that made it")
    require(finite.size and np.ptp(finite) > 0, "the mel's values are all the same; give that of a recording of speech")
    return np.maximum(values, finite.min())


def _likeliest(pair: Pair, guesses: list[Guess], precision: float) -> Reading:
    """Twice the rate with twice the sizes differs only in level. So round levels decide, and then common rates."""
    rates = [pair.rate, *RATES]
    possible = [guess for guess in guesses if guess.fmax <= guess.sample_rate / 2] or guesses
    readings = [read_levels(pair, guess, precision) for guess in possible]
    roundest = max(reading.roundness for reading in readings)
    errors = {reading: _errors(pair, reading.recipe)[0] for reading in readings if reading.roundness == roundest}
    # The search discounts the highest bands, which at too low a rate are shaped by the resampler.
    alike = [reading for reading, error in errors.items() if error < 2 * min(errors.values()) + TOLERANCE / 10]
    return min(alike, key=lambda reading: rates.index(reading.recipe.sample_rate))


def _named(recipe: Recipe, floor_limit: float) -> Recipe:
    """As the fewest changes to a named recipe. Any floor up to `floor_limit` makes the same mel."""
    spellings = []
    for name, start in RECIPES.items():
        akin = (start.filters, start.power) == (recipe.filters, recipe.power) and math.isclose(
            start.scale, recipe.scale
        )
        same: dict[str, Any] = {"floor": start.floor} if akin and start.floor <= floor_limit else {}
        for field in ("scale", "offset"):
            value, theirs = getattr(recipe, field), getattr(start, field)
            same[field] = theirs if math.isclose(value, theirs) else float(f"{value:.7g}")
        changes = spell_changes(start, replace(recipe, **same))
        if not (changes and name.startswith(_ADAPTED)):
            spellings.append([name, *changes])
    shortest = min(spellings, key=len)
    return find_recipe(",".join(shortest))


def _errors(pair: Pair, recipe: Recipe) -> tuple[float, float]:
    """Over all bands, and over those that no resampler has shaped."""
    made = analyse(pair.audio, pair.rate, recipe)[: len(pair.mel)]
    squares = np.square(made - pair.mel[: len(made)]).mean(0) / pair.mel.var()
    limit = math.inf if recipe.sample_rate == pair.rate else _PASSBAND * min(recipe.sample_rate, pair.rate)
    passband = max(np.count_nonzero(band_edges(recipe)[2:] <= limit), pair.bins // 2)
    return math.sqrt(squares.mean()), math.sqrt(squares[:passband].mean())


def _refusal(recipe: Recipe, error: float, scaled_by_band: bool, has_stats: bool) -> str:
    if scaled_by_band:
        cure = "these are not its statistics" if has_stats else "give its statistics with stats= (--stats)"
        return f"the mel is of this audio, but each band has a scale of its own, as in a standardised one; {cure}"
    return (
        f"the mel is of this audio, but no recipe fits it: the nearest, {recipe.name}, is off by {error:.1%} of its "
        f"deviation, and {TOLERANCE:.0%} is allowed. It may be a model's prediction, or be of a cleaned or trimmed copy"
    )
