"""Small recipes that between them take every path through mel matching."""

import dataclasses
import math

import numpy as np

from tests.scheduler.kit import tiny_model
from vocoder import Recipe
from vocoder.mel.analysis import analyse


def small(**fields):
    sizes = {"sample_rate": 8000, "n_fft": 64, "window_length": 64, "hop": 16, "bins": 8, "fmax": 3500}
    return Recipe(**sizes | fields)


RECIPES = {
    "plain": small(),
    "hifigan, of odd factors": small(n_fft=90, window_length=70, hop=18, padding="hifigan", epsilon=1e-9),
    "lws, clipped": small(window="lws", padding="lws", scale=0.087, offset=0.8, low=0.0, high=1.0),
    "a prime, of emphasised power": small(n_fft=61, window_length=61, hop=12, power=2, emphasis=0.9, addend=1e-6),
    "standardised": small(n_fft=128, window_length=48, hop=12, filters="htk", fmin=200, standardised=True),
    "no logarithm": small(logarithm=False, padding="none", window="hamming"),
}


def matching_model(recipe, **changes):
    model = tiny_model(**{"C": recipe.bins, "unfolds": (2, recipe.hop // 2)} | changes)
    stats = np.linspace((-3, 1), (-1, 2), recipe.bins, dtype=np.float32).T.copy() if recipe.standardised else None
    return dataclasses.replace(model, sample_rate=recipe.sample_rate, recipe=recipe, stats=stats, match_mel=True)


def enveloped_model(recipe, taps=9, **changes):
    """Of as many bands as divide the recipe's hop. Its filters are lopsided, so that reversed taps would show."""
    bands, rng = math.gcd(recipe.hop // 2, 4), np.random.default_rng(0)
    options = {"kind": "gaussian", "B": bands, "O": 6 * bands, "E": bands, "unfolds": (2, recipe.hop // 2 // bands)}
    filters = rng.normal(0, 0.01, (recipe.bins, taps)) + 0.2 * (np.arange(taps) == taps // 2)
    return dataclasses.replace(matching_model(recipe, **options | changes), envelope=filters)


def noise_and_mel(model, frames):
    """Noise that swells and fades, and its own [frames, bins]."""
    recipe, samples = model.recipe, frames * model.hop
    swell = 1.2 + np.sin(np.arange(samples + recipe.n_fft) / (3 * model.hop))
    audio = (0.1 * swell * np.random.default_rng(0).standard_normal(len(swell))).astype(np.float32)
    mel = analyse(audio, recipe.sample_rate, recipe)[:frames]
    return audio[:samples], (mel - model.stats[0]) / model.stats[1] if recipe.standardised else mel
