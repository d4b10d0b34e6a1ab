"""From the analysis to the whole recipe: its padding and scale, and what it does with a clip's level and extremes.

One clip cannot tell a constant from something that is measured on each clip, such as its peak. But people write round
numbers, so the reading in which the numbers are round is taken.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from vocoder.finder.pair import Guess, Pair
from vocoder.mel.analysis import analyse, first_centre, prefilter
from vocoder.model.recipe import PADDINGS, Recipe
from vocoder.model.recipes import RECIPES

_DECIBELS = (10 / math.log(10), 20 / math.log(10))
# Decibels mapped to a range: the scale that does it, and the range.
_RANGES = [
    ((high - low) / span * decibels, float(low), float(high))
    for decibels in reversed(_DECIBELS)
    for span in (100, 80, 120, 115, 90)
    for low, high in ((0, 1), (-4, 4), (0, 4), (-1, 1))
    if (high - low) / span * decibels != 1 / math.log(10)
]
_SCALES = (1.0, 1 / math.log(10), *_DECIBELS, 1 / math.log(2), *(scale for scale, _, _ in _RANGES))
_FLOORS = (1e-5, 1e-10, 1e-30)
_PEAKS = (1.0, 0.95, 0.9, 0.999, 0.99, 0.98, 0.8, 0.5)
_PEAK_ODDS = 20  # against any one of them
_INEXACT = 1e-4  # as a natural log: a typical error over this is more than rounding
_RIPPLE, _PEAK_SPREAD = 0.003, 0.02  # as natural logs: by how much two resamplers' gains differ, and their peaks
_LEAST_LOG = -60


class Reading(NamedTuple):
    recipe: Recipe
    roundness: float  # of its level. At 0, that may be measured on each clip in a way that no recipe states.
    floor_limit: float = 0  # where the floor does not show, it may be anything up to this


class _Level(NamedTuple):
    """One way to explain the mel's level."""

    fields: dict[str, Any]
    gain: float  # what they add to the bands' logarithms
    slack: float  # how far that may be out


def read_levels(pair: Pair, guess: Guess, precision: float) -> Reading:
    """`precision` is that of the mel's values as they were stored."""
    addend, usable = pair.addend(guess, pair.bands(guess)), pair.usable(guess)
    recipe, logs = _padded(pair, guess, addend, usable)
    mel, usable = pair.mel[: len(logs)], usable[: len(logs)]
    if pair.linear and not addend:
        return _without_logarithm(pair, recipe, (pair.values[: len(logs)] - logs)[usable])
    logs = np.logaddexp(logs, math.log(addend)) if addend else logs
    scale, _, noise = _line(logs[usable], mel[usable])
    noise += precision / 4
    scale = next(value for value in _round_scales(scale) if abs(value - scale) * logs[usable].std() < 2 * noise)
    fitted = scale * logs + np.median((mel - scale * logs)[usable])

    recipe, gain, roundness = _with_level(pair, replace(recipe, scale=scale), logs, fitted, noise)
    if recipe.relative and scale not in _SCALES:  # each clip may be stretched to a range of its own
        roundness = 0
    if addend := addend * math.exp(gain):
        recipe = replace(recipe, addend=_digits(addend, 1 if abs(_digits(addend, 1) / addend - 1) < 0.05 else 6))
    limits = _limits(recipe, mel, fitted, float(logs.max()), 5 * noise, precision)
    if "floor" in limits:
        return Reading(replace(recipe, **limits), roundness)
    # The floor does not show, so it lies below all that does.
    least = limits.get("low", max(mel.min(), fitted.min()))
    lowest = max(recipe.addend or math.exp(gain + logs.max() + (least - fitted.max()) / scale), _FLOORS[-1])
    limit = min(lowest, 1e-10 if recipe.power == 2 and (recipe.relative or "depth" in limits) else 1e-5)
    floor = next(floor for floor in _FLOORS if floor <= limit)
    return Reading(replace(recipe, floor=floor, **limits), roundness, limit)


def _padded(pair: Pair, guess: Guess, addend: float, usable: np.ndarray) -> tuple[Recipe, np.ndarray]:
    """The recipe with the padding that puts its frames where the guess has them, and its bands' logarithms."""

    def trial(recipe: Recipe) -> tuple[float, Recipe, np.ndarray]:
        logs = analyse(pair.at_rate(recipe.sample_rate), recipe.sample_rate, recipe)[: len(pair.mel)].astype(np.float64)
        bent, values, kept = pair.bent(np.exp(logs), addend), pair.values[: len(logs)], usable[: len(logs)]
        scale, offset, _ = _line(bent[kept], values[kept])
        return np.abs((scale * bent + offset).clip(values.min(), values.max()) - values).mean(), recipe, logs

    recipes = [replace(guess.recipe(pair.bins), padding=padding, floor=1e-30) for padding in PADDINGS]
    nearest = min(abs(first_centre(recipe) - guess.first) for recipe in recipes)
    trials = (trial(recipe) for recipe in recipes if abs(first_centre(recipe) - guess.first) <= nearest + 1)
    return min(trials, key=lambda tried: tried[0])[1:]


def _line(x: np.ndarray, y: np.ndarray) -> tuple[float, float, float]:
    """The slope, the intercept and the typical error, which outliers do not sway."""
    kept = np.ones(len(x), bool)
    for _ in range(3):
        dx = x[kept] - x[kept].mean()
        slope = max(float(dx @ y[kept] / (dx @ dx + 1e-30)), 1e-9)
        intercept = float(np.mean(y[kept] - slope * x[kept]))
        errors = np.abs(slope * x + intercept - y)
        kept = errors <= np.quantile(errors, 0.8)
    return slope, intercept, float(np.median(errors)) + 1e-5 * float(y.std())


def _round_scales(scale: float) -> Iterator[float]:
    yield from _SCALES
    for count in (1, 2, 3, 6):
        yield from (_digits(scale, count), _digits(scale * math.log(10), count) / math.log(10))
    yield scale


def _levels(pair: Pair, recipe: Recipe, noise: float) -> list[_Level]:
    """The audio as it is, or scaled to a peak. `noise` is that of the bands' logarithms."""
    audio, taps = pair.at_rate(recipe.sample_rate), prefilter(recipe)
    peaks = {False: np.abs(np.convolve(audio, taps)[: len(audio)]).max()}
    if len(taps) > 1:
        peaks[True] = np.abs(audio).max()
    resampled = recipe.sample_rate != pair.rate and noise > _INEXACT
    slack = noise + resampled * recipe.power * _RIPPLE
    scaled = [
        _Level({"peak": peak, "peak_first": first}, recipe.power * math.log(peak / found), slack)
        for peak in _PEAKS
        for first, found in peaks.items()
    ]
    loosely = [level._replace(slack=recipe.power * _PEAK_SPREAD) for level in scaled[: 3 * len(peaks)] if resampled]
    return [_Level({}, 0.0, slack), *(loosely or scaled)]


def _with_level(
    pair: Pair, recipe: Recipe, logs: np.ndarray, fitted: np.ndarray, noise: float
) -> tuple[Recipe, float, float]:
    """The recipe with the roundest offset, what its peak adds to the bands' logarithms, and how round that is."""
    scale, most = recipe.scale, float(pair.mel.max())
    offset = float(fitted.max() - scale * logs.max())
    offsets = [(level, offset - scale * level.gain) for level in _levels(pair, recipe, noise / scale)]
    if (pair.mel == most).sum() < 3 and abs(fitted.max() - most) < 20 * noise:  # it is not clipped there
        offsets.insert(1, (_Level({"relative": True}, 0.0, 1e-6), most))

    usual = [0.0, *(named.offset for named in RECIPES.values() if math.isclose(named.scale, scale))]
    decibel = scale / _DECIBELS[1]
    # The match that chance would least often make is tried first, and among so many peaks it makes many.
    trials = [
        (step / (_PEAK_ODDS if "peak" in level.fields else 1), step, level, value)
        for step in (math.inf, 1, 0.1, 5 * decibel, 0.01, decibel / 2)
        for level, value in offsets
    ]
    for rarity, step, level, value in sorted(trials, key=lambda trial: -trial[0]):
        rounded = round(value / step) * step if step < math.inf else min(usual, key=lambda other: abs(other - value))
        if abs(rounded - value) < scale * level.slack < rarity / 20:
            return replace(recipe, offset=round(rounded, 9), **level.fields), level.gain, rarity
    return replace(recipe, offset=_digits(offset, 6)), 0.0, 0


def _limits(
    recipe: Recipe, mel: np.ndarray, fitted: np.ndarray, loudest: float, margin: float, precision: float
) -> dict[str, Any]:
    """The fields that make the mel of `fitted`, which is neither floored nor clipped. `loudest` is ln of a band."""
    least, most = float(mel.min()), float(mel.max())
    floor = max((least - recipe.offset) / recipe.scale, _LEAST_LOG)
    round_floor = _digits(math.exp(floor), 1)
    is_round = not recipe.relative and abs(math.log(round_floor) - floor) * recipe.scale < 2 * precision + 1e-6
    # One value may stray from the fit, but hardly to a round floor.
    raised = np.count_nonzero((mel <= least + precision) & (fitted < least - margin - precision)) > (not is_round)
    lowered = np.count_nonzero((mel >= most - precision) & (fitted > most + margin + precision)) > 1
    fields: dict[str, Any] = {"high": _digits(most, 6)} if lowered else {}
    for scale, low, high in _RANGES:
        if scale == recipe.scale and low - precision <= least and most <= high + precision:
            if not raised or least <= low + precision:
                return {"low": low, "high": high}
            fields = fields or {"high": high}  # the floor lies above `low`
    if not raised:  # whoever asks librosa for `ref=np.max` seldom changes its `top_db`
        return {"depth": 80} if recipe.relative and recipe.scale in _DECIBELS and most - least <= 80 else fields
    if is_round:
        return fields | {"floor": round_floor}
    if not lowered and abs(math.remainder(most - least, 0.25)) <= 2 * precision:
        return {"depth": round(most - least, 2)}
    if recipe.relative:  # the floor comes first, and then moves with the greatest value
        return {"floor": _digits(math.exp(max(floor + loudest, _LEAST_LOG)), 1)}
    return fields | {"low": _digits(least, 6)}


def _without_logarithm(pair: Pair, recipe: Recipe, gains: np.ndarray) -> Reading:
    """`gains` are ln of the mel's values over the bands."""
    recipe, gain = replace(recipe, logarithm=False, floor=1e-5 if recipe.power == 1 else 1e-10), float(np.median(gains))
    for level in _levels(pair, recipe, float(np.median(np.abs(gains - gain))) + 1e-5):
        if abs(gain - level.gain) < level.slack:
            return Reading(replace(recipe, **level.fields), 1)
    return Reading(replace(recipe, scale=max(_digits(math.exp(gain), 6), 1e-9)), 0)


def _digits(value: float, count: int) -> float:
    return float(f"{value:.{count}g}")
