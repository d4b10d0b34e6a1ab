"""Between a recipe's values and the natural logarithm of its bands."""

import math

import numpy as np

from vocoder.model.recipe import Recipe

_FAINTEST = 0.01  # of the addend. A fainter band hardly shows in the values, and a prediction may undershoot them all.


def from_log(logs: np.ndarray, recipe: Recipe) -> np.ndarray:
    """Floored and clipped as the recipe says, but not standardised. Each value depends on its own logarithm alone."""
    return _clipped(_scaled(logs, recipe), recipe)


def from_whole_log(logs: np.ndarray, recipe: Recipe) -> np.ndarray:
    """`from_log` for all of a clip's frames, on whose greatest value `relative` and `depth` depend."""
    values = _scaled(logs, recipe)
    if recipe.relative:
        values += recipe.offset - values.max()
    return _clipped(np.maximum(values, values.max() - recipe.depth) if recipe.depth else values, recipe)


def to_log(values: np.ndarray, recipe: Recipe) -> np.ndarray:
    plain = (values - recipe.offset) / recipe.scale
    if not recipe.logarithm:
        return np.log(np.maximum(plain, recipe.floor))
    if recipe.addend:
        above = np.maximum(plain - math.log(recipe.addend), math.log1p(_FAINTEST))
        return math.log(recipe.addend) + above + np.log1p(-np.exp(-above))
    return plain


def silence(recipe: Recipe) -> float:
    """The least value that the recipe makes."""
    least = recipe.scale * (math.log(max(recipe.floor, recipe.addend)) if recipe.logarithm else 0) + recipe.offset
    if recipe.relative and recipe.depth:
        least = recipe.offset - recipe.depth
    return least if recipe.low is None else max(least, recipe.low)


def _scaled(logs: np.ndarray, recipe: Recipe) -> np.ndarray:
    if recipe.addend:
        logs = np.logaddexp(logs, math.log(recipe.addend))
    plain = np.maximum(logs, math.log(recipe.floor)) if recipe.logarithm else np.exp(logs)
    return recipe.scale * plain + recipe.offset


def _clipped(values: np.ndarray, recipe: Recipe) -> np.ndarray:
    return values.clip(-np.inf if recipe.low is None else recipe.low, recipe.high)
