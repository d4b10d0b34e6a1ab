"""Small models, and sounds and mels that need no recordings."""

import functools
from dataclasses import replace

import numpy as np

from vocoder.mel.analysis import analyse
from vocoder.model.recipes import RECIPES
from vocoder.model.shapes import random_model

TINY = {"L": 2, "R": 8, "H": 8, "S": 8, "M": 8, "O": 16}
FLOOR = np.float32(np.log(1e-5))


@functools.cache
def model_for(recipe="tacotron2"):
    """Its hop is 4, so that it speaks in no time."""
    return replace(random_model(**TINY, C=RECIPES[recipe].bins, unfolds=(2, 2)), recipe=RECIPES[recipe])


@functools.cache
def model_without_conditioner():
    return random_model(**TINY, C=0)


@functools.cache
def syllables(seconds=1.5, rate=22_050):
    """A gliding voice that swells and fades over a little noise."""
    time = np.arange(int(seconds * rate)) / rate
    phase = 2 * np.pi * np.cumsum(170 + 30 * np.sin(2 * np.pi * 1.3 * time)) / rate
    voice = sum(np.sin(harmonic * phase) / harmonic**1.3 for harmonic in range(1, 36))
    noise = np.random.default_rng(0).standard_normal(len(time))
    return ((0.25 * voice + 0.002 * noise) * np.sin(2 * np.pi * 1.5 * time) ** 4 + 3e-4 * noise).astype(np.float32)


def mel_in(recipe="tacotron2", frames=None):
    """[frames, bins], not standardised."""
    return analyse(syllables(), 22_050, RECIPES[recipe])[:frames]


def some_stats(seed=0):
    rng = np.random.default_rng(seed)
    return np.stack([rng.uniform(-3, -2, 80), rng.uniform(0.6, 1, 80)]).astype(np.float32)
