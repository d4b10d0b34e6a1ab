"""The mel conventions of other projects, by name."""

import math
from dataclasses import replace
from typing import Any

from vocoder.errors import InputError
from vocoder.model.recipe import Recipe

_LOG10: dict[str, Any] = {"scale": 1 / math.log(10), "floor": 1e-10}


def _decibels(reference: float, low: float, high: float) -> dict[str, Any]:
    """Maps the 100 dB below `reference` to [low, high], and clips."""
    per_decibel = (high - low) / 100
    scale = per_decibel * 20 / math.log(10)
    return {"scale": scale, "offset": high - per_decibel * reference, "low": low, "high": high}


_TACOTRON2 = Recipe(name="tacotron2")
_HIFIGAN = Recipe(name="hifigan", padding="hifigan", epsilon=1e-9)
_R9Y9 = Recipe(name="r9y9-0.1", window="lws", padding="lws", fmin=125, fmax=7600, peak=0.999, **_decibels(20, 0, 1))
_ESPNET = Recipe(name="espnet", fmin=80, fmax=7600, standardised=True, **_LOG10)
_WAVERNN = Recipe(name="torchaudio-wavernn", n_fft=2048, hop=275, window_length=1100, fmin=40, fmax=11_025)
_RAYHANE = replace(_WAVERNN, padding="centre-zeros", fmin=55, fmax=7600, emphasis=0.97, peak=0.999, power=2)

RECIPES: dict[str, Recipe] = {
    recipe.name: recipe
    for recipe in (
        _TACOTRON2,
        _HIFIGAN,
        Recipe(name="nv-wavenet", sample_rate=16_000, n_fft=800, hop=200, window_length=800),
        replace(_TACOTRON2, name="waveglow"),
        replace(_TACOTRON2, name="speechbrain"),
        replace(_TACOTRON2, name="torchaudio-griffin-lim"),
        replace(_TACOTRON2, name="tacotron2-2018", fmax=11_025),
        _WAVERNN,
        replace(_HIFIGAN, name="bigvgan", sample_rate=24_000, bins=100, fmax=12_000),
        Recipe(name="vocos", sample_rate=24_000, bins=100, fmax=12_000, filters="htk", floor=1e-7),
        _R9Y9,
        Recipe(name="autovc", sample_rate=16_000, fmin=90, fmax=7600, **_decibels(16, 0, 1)),
        replace(_R9Y9, name="r9y9-0.1-16k", sample_rate=16_000),
        replace(_RAYHANE, name="rayhane", **_decibels(20, -4, 4)),
        replace(_RAYHANE, name="rayhane-wavenet", **_decibels(20, 0, 1)),
        Recipe(name="coqui", fmax=11_025, **_decibels(20, -4, 4)),
        replace(_ESPNET, name="parallel-wavegan"),
        _ESPNET,
        replace(_ESPNET, name="r9y9-0.2", fmin=125, highpass=70),
        replace(_ESPNET, name="speecht5", sample_rate=16_000, standardised=False),
        # Its feature files are not standardised: the model does that.
        Recipe(name="kan-bayashi", fmax=11_025, **_LOG10),
        replace(_ESPNET, name="espnet-v1", fmin=0, fmax=11_025),
        replace(_ESPNET, name="espnet-24k", sample_rate=24_000, n_fft=2048, hop=300, window_length=1200),
        # What a script of one's own tends to make.
        replace(_TACOTRON2, name="tacotron2-db", scale=20 / math.log(10)),
        replace(_TACOTRON2, name="tacotron2-power-db", power=2, scale=10 / math.log(10), floor=1e-10),
        replace(_TACOTRON2, name="tacotron2-log10", **_LOG10),
        replace(_TACOTRON2, name="tacotron2-linear", logarithm=False),
        replace(_TACOTRON2, name="tacotron2-power", power=2, logarithm=False, floor=1e-10),
    )
}


def find_recipe(name: str | Recipe, own: Recipe | None = None) -> Recipe:
    """A model's `own` recipe answers to its name first, since it may have another rate or hop than the table's."""
    if isinstance(name, Recipe):
        return name
    known = RECIPES if own is None else RECIPES | {own.name: own}
    if isinstance(name, str):
        if name in known:
            return known[name]
        for candidate, recipe in known.items():
            if _letters(candidate) == _letters(name):
                return recipe
    raise InputError(f"there is no recipe {name!r:.40}; choose from {', '.join(known)}")


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))
