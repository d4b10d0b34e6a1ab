"""A mel for any model, where there is none to hand: for benchmarks and dumps."""

import functools
import math

import numpy as np

from vocoder.mel.analysis import analyse
from vocoder.model import Model
from vocoder.model.shapes import random_mel


@functools.lru_cache(maxsize=1)  # after an analysis BLAS's threads spin, on cores that the timed call needs
def sample_mel(model: Model, samples: int) -> np.ndarray:
    """[frames, bins] for at least so many samples: of a wavering buzz, if the model has a recipe, or else noise."""
    frames = math.ceil(samples / model.hop)
    if model.recipe is None:
        period = random_mel(model, min(frames, 1009))
    else:
        seconds = np.arange(2 * model.sample_rate) / model.sample_rate
        sawtooth = (140 * seconds + 4 * np.sin(2 * np.pi * seconds)) % 1 - 0.5
        audio = np.convolve(sawtooth * np.sin(3 * np.pi * seconds) ** 2, 0.03 * 0.9 ** np.arange(64), "same")
        period = analyse(audio + np.random.default_rng(0).normal(0, 1e-4, len(audio)), model.sample_rate, model.recipe)
        if model.recipe.standardised:
            period = (period - period.mean(0)) / (period.std(0) + 1e-3)
    return period[np.arange(frames) % len(period)]
