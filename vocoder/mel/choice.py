"""What the options `recipe` and `stats` mean together, for reading a mel and for making one."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from vocoder.mel.analysis import own_stats, recipe_of
from vocoder.mel.stats import read_stats
from vocoder.model import Model
from vocoder.model.recipe import Recipe
from vocoder.model.recipes import RECIPES, RecipeLike, find_recipe

_COQUI = RECIPES["coqui"]
_DECIBEL_DEVIATION = 5  # speech deviates by about 1 in log10, and by about 20 in dB


def choose_recipe(
    model: Model | None, recipe: RecipeLike | None = None, stats: Any = None
) -> tuple[Recipe, np.ndarray | None]:
    """A mel's recipe, and the statistics that it is standardised with. A `recipe` needs no model."""
    if recipe is not None:
        chosen = find_recipe(recipe, model.recipe if model else None)
    else:
        assert model is not None
        chosen = recipe_of(model)
        if stats is None:
            return chosen, own_stats(model)
    if stats is None:
        return chosen, None
    if _has_coquis_range(chosen):
        return _standardised_by_coqui(chosen, stats)
    return chosen, read_stats(stats, chosen)


def _has_coquis_range(recipe: Recipe) -> bool:
    same_range = (recipe.scale, recipe.offset) == (_COQUI.scale, _COQUI.offset)
    return same_range and recipe.name.partition(",")[0] == _COQUI.name and not recipe.standardised


def _standardised_by_coqui(recipe: Recipe, stats: Any) -> tuple[Recipe, np.ndarray]:
    """Given statistics, Coqui standardises `spec_gain * log10` and maps to no range. They tell a gain of 1 from 20."""
    recipe = replace(recipe, scale=1 / math.log(10), offset=0, floor=1e-8, low=None, high=None, standardised=True)
    values = read_stats(stats, recipe)
    return (replace(recipe, scale=20 * recipe.scale) if values[1].mean() > _DECIBEL_DEVIATION else recipe), values
