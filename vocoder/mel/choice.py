"""What the options `recipe` and `stats` mean together, for reading a mel and for making one."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from vocoder.errors import naming, require
from vocoder.mel.analysis import own_stats, recipe_of
from vocoder.mel.stats import read_stats, stated_settings
from vocoder.model import Model
from vocoder.model.limits import check_number
from vocoder.model.recipe import Recipe
from vocoder.model.recipes import RECIPES, RecipeLike, find_recipe, spell_changes, with_fields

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
    settings = dict(stated_settings(stats))
    gain, logarithm = settings.pop("spec_gain", None), settings.pop("log_func", None)
    chosen = _as_stated(chosen, settings)
    if not _has_coquis_range(chosen):
        return chosen, read_stats(stats, chosen)
    # Given statistics, Coqui standardises `spec_gain * log10` and maps to no range. They tell a gain of 1 from 20.
    scale = 1 if logarithm == "np.log" else 1 / math.log(10)
    chosen = replace(chosen, scale=scale, offset=0, floor=1e-8, low=None, high=None, standardised=True)
    values = read_stats(stats, chosen)
    if gain is None:
        gain = 20 if values[1].mean() > _DECIBEL_DEVIATION else 1
    check_number("the statistics' spec_gain", gain, 1e-3)
    return replace(chosen, scale=gain * scale), values


def _as_stated(recipe: Recipe, settings: dict[str, Any]) -> Recipe:
    """`coqui` is only that library's defaults, so statistics fill in what its name leaves open. Others must agree."""
    if not settings:
        return recipe
    with naming("the settings in the statistics"):
        stated = with_fields(
            recipe, {name: value for name, value in settings.items() if name == "fmax" or value is not None}
        )
    changes = spell_changes(recipe, stated)
    settled = [change for change in changes if f",{change.partition('=')[0]}=" in recipe.name]
    conflicts = ",".join(settled if _has_coquis_range(recipe) else changes)
    require(
        not conflicts,
        f"the statistics were made with {conflicts}, and the recipe {recipe.name} differs; "
        f"name the mel's own with recipe= (--recipe), as in {recipe.name.partition(',')[0]},{conflicts}",
    )
    return stated


def _has_coquis_range(recipe: Recipe) -> bool:
    same_range = (recipe.scale, recipe.offset) == (_COQUI.scale, _COQUI.offset)
    return same_range and recipe.name.partition(",")[0] == _COQUI.name and not recipe.standardised
