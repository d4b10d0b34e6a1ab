"""Between a recipe's values and the natural logarithm of its bands."""

import math

import numpy as np

from vocoder.model.recipe import Recipe


def from_log(logs: np.ndarray, recipe: Recipe) -> np.ndarray:
    """Floored and clipped as the recipe says, but not standardised."""
    plain = np.maximum(logs, math.log(recipe.floor)) if recipe.logarithm else np.exp(logs)
    return (recipe.scale * plain + recipe.offset).clip(-np.inf if recipe.low is None else recipe.low, recipe.high)


def to_log(values: np.ndarray, recipe: Recipe) -> np.ndarray:
    plain = (values - recipe.offset) / recipe.scale
    return plain if recipe.logarithm else np.log(np.maximum(plain, recipe.floor))


def silence(recipe: Recipe) -> float:
    """The least value that the recipe makes."""
    least = recipe.scale * (math.log(recipe.floor) if recipe.logarithm else 0) + recipe.offset
    return least if recipe.low is None else max(least, recipe.low)
