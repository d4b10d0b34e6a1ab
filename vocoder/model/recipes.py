"""The mel conventions of other projects by name, and the ways of stating any other."""

import functools
import math
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from vocoder.errors import InputError, naming, require
from vocoder.files import file_version
from vocoder.model.json_file import read_json
from vocoder.model.recipe import Recipe

RecipeLike = str | os.PathLike[str] | Recipe

_LOG10: dict[str, Any] = {"scale": 1 / math.log(10), "floor": 1e-10}


def _decibels(reference: float, low: float, high: float) -> dict[str, Any]:
    """Maps the 100 dB below `reference` to [low, high], and clips."""
    per_decibel = (high - low) / 100
    scale = per_decibel * 20 / math.log(10)
    return {"scale": scale, "offset": high - per_decibel * reference, "low": low, "high": high}


_TACOTRON2 = Recipe(name="tacotron2")
_HIFIGAN = Recipe(name="hifigan", padding="hifigan", epsilon=1e-9)
_NV_WAVENET = Recipe(name="nv-wavenet", sample_rate=16_000, n_fft=800, hop=200, window_length=800)
_R9Y9 = Recipe(name="r9y9-0.1", window="lws", padding="lws", fmin=125, fmax=7600, peak=0.999, **_decibels(20, 0, 1))
_ESPNET = Recipe(name="espnet", fmin=80, fmax=7600, standardised=True, **_LOG10)
_WAVERNN = Recipe(name="torchaudio-wavernn", n_fft=2048, hop=275, window_length=1100, fmin=40, fmax=11_025)
_RAYHANE = replace(_WAVERNN, padding="centre-zeros", fmin=55, fmax=7600, emphasis=0.97, peak=0.999, power=2)
# As under librosa 0.8, which it long pinned: that pads by reflection.
_RTVC = replace(_NV_WAVENET, fmin=55, fmax=7600, emphasis=0.97, peak=0.9, peak_first=True)
_BIGVGAN_44K = replace(_HIFIGAN, sample_rate=44_100, n_fft=2048, hop=512, window_length=2048, bins=128, fmax=22_050)
_AT_24K: dict[str, Any] = {"sample_rate": 24_000, "n_fft": 2048, "hop": 300, "window_length": 1200}
# It does not tell torchaudio the rate, so the filters are those of that library's default.
_STYLETTS = Recipe(name="styletts", fmax=12_000, filters="htk", filter_rate=16_000, power=2, **_AT_24K)

RECIPES: dict[str, Recipe] = {
    recipe.name: recipe
    for recipe in (
        _TACOTRON2,
        _HIFIGAN,
        _NV_WAVENET,
        replace(_TACOTRON2, name="waveglow"),
        replace(_TACOTRON2, name="speechbrain"),
        replace(_TACOTRON2, name="torchaudio-griffin-lim"),
        replace(_TACOTRON2, name="tacotron2-2018", fmax=11_025),
        _WAVERNN,
        replace(_HIFIGAN, name="bigvgan", sample_rate=24_000, bins=100, fmax=12_000),
        replace(_BIGVGAN_44K, name="bigvgan-44k"),
        replace(_HIFIGAN, name="cosyvoice2", sample_rate=24_000, n_fft=1920, hop=480, window_length=1920),
        replace(_STYLETTS, addend=1e-5, scale=0.25, offset=1),
        Recipe(name="vocos", sample_rate=24_000, bins=100, fmax=12_000, filters="htk", floor=1e-7),
        _R9Y9,
        Recipe(name="autovc", sample_rate=16_000, fmin=90, fmax=7600, **_decibels(16, 0, 1)),
        replace(_R9Y9, name="r9y9-0.1-16k", sample_rate=16_000),
        replace(_RAYHANE, name="rayhane", **_decibels(20, -4, 4)),
        replace(_RAYHANE, name="rayhane-wavenet", **_decibels(20, 0, 1)),
        Recipe(name="coqui", fmax=11_025, **_decibels(20, -4, 4)),
        replace(_RAYHANE, name="rayhane-asymmetric", **_decibels(20, 0, 4)),
        replace(_RTVC, name="rtvc", **_decibels(20, -4, 4)),
        replace(_ESPNET, name="parallel-wavegan"),
        _ESPNET,
        replace(_ESPNET, name="r9y9-0.2", fmin=125, highpass=70),
        replace(_ESPNET, name="speecht5", sample_rate=16_000, standardised=False),
        # Its feature files are not standardised: the model does that.
        Recipe(name="kan-bayashi", fmax=11_025, highpass=70, **_LOG10),
        replace(_ESPNET, name="espnet-v1", fmin=0, fmax=11_025),
        replace(_ESPNET, name="espnet-24k", **_AT_24K),
        # What a script of one's own tends to make.
        replace(_TACOTRON2, name="tacotron2-db", scale=20 / math.log(10)),
        replace(_TACOTRON2, name="tacotron2-power-db", power=2, scale=10 / math.log(10), floor=1e-10),
        replace(_TACOTRON2, name="tacotron2-log10", **_LOG10),
        replace(_TACOTRON2, name="tacotron2-linear", logarithm=False),
        replace(_TACOTRON2, name="tacotron2-power", power=2, logarithm=False, floor=1e-10),
    )
}


def find_recipe(recipe: RecipeLike, own: Recipe | None = None) -> Recipe:
    """From a name, a JSON file of fields, or either with changes after it: `coqui,fmin=50,fmax=7600`.

    A model's `own` recipe answers to its name first, since it may have another rate or hop than the table's.
    """
    if isinstance(recipe, Recipe):
        return recipe
    if isinstance(recipe, os.PathLike):
        return _from_file(os.fspath(recipe))
    if not isinstance(recipe, str):
        raise InputError(f"a recipe is a name, a Recipe or the path of a JSON file, not {recipe!r:.40}")
    if own is not None and recipe == own.name:
        return own
    if recipe.lower().endswith(".json"):
        return _from_file(recipe)
    start, comma, changes = recipe.partition(",")
    if comma:
        return _changed(find_recipe(start.strip(), own), changes)
    if own is not None and _letters(recipe) == _letters(own.name):
        return own
    if (named := _BY_LETTERS.get(_letters(recipe))) is None:
        names = ", ".join(RECIPES if own is None else RECIPES | {own.name: own})
        raise InputError(
            f"there is no recipe {recipe!r:.40}; choose from {names}. "
            "Changes may follow a name, as in coqui,fmin=50,fmax=7600, and a .json file may stand for one"
        )
    return named


def spell_changes(start: Recipe, recipe: Recipe) -> list[str]:
    """What must follow `start`'s name for `find_recipe` to give `recipe`."""
    changes = {name: value for name, value in vars(recipe).items() if name != "name" and value != getattr(start, name)}
    return [f"{name}={value}".lower().removesuffix(".0") for name, value in changes.items()]


# Every item of a batch names the same recipe, hence the caches.
@functools.lru_cache(maxsize=32)
def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))


@functools.lru_cache(maxsize=32)
def _changed(start: Recipe, changes: str) -> Recipe:
    values: dict[str, Any] = {}
    for change in filter(str.strip, changes.split(",")):
        name, equals, value = (part.strip() for part in change.partition("="))
        require(equals, f"a change to a recipe is written field=value, not {change!r:.40}")
        require(name not in values, f"the recipe changes {name:.40} twice")
        values[name] = _value(value)
    changed = with_fields(start, values)
    # Under the plain name, a model trained in it would take that name's mels for its own.
    return replace(changed, name=",".join([changed.name, *spell_changes(start, changed)]))


def _value(text: str) -> Any:
    try:
        return float(text)
    except ValueError:
        return {"true": True, "false": False}.get(text.lower(), text.lower())


def _from_file(path: str) -> Recipe:
    return _read(path, file_version(path))


@functools.lru_cache(maxsize=8)
def _read(path: str, version: object) -> Recipe:
    values = read_json(Path(path))
    with naming(path):
        # A file that is called after a recipe changes that one, and must not pass for it unchanged.
        if (start := _BY_LETTERS.get(_letters(str(values.get("name"))))) is None:
            return with_fields(Recipe(), values)
        changed = with_fields(start, values)
        return replace(changed, name=",".join([start.name, *spell_changes(start, changed)]))


def with_fields(start: Recipe, values: dict[str, Any]) -> Recipe:
    for name in values:
        require(name in vars(start), f"a recipe has no field {name!r:.40}; it has {', '.join(vars(start))}")
    unclipped: dict[str, Any] = {name: None for name in ("low", "high") if values.get(name) in ("none", "null")}
    if values.get("fmax", 0) in (None, "none", "null"):  # as librosa says half the rate
        rate = Recipe(sample_rate=values.get("sample_rate", start.sample_rate)).sample_rate
        values = values | {"fmax": rate / 2}
    return replace(start, **values | unclipped)


_BY_LETTERS = {_letters(name): recipe for name, recipe in RECIPES.items()}
