"""What a frame of a model's mel says about its audio: where it lies, and how strong its bands are."""

import dataclasses
from typing import NamedTuple

import numpy as np

from vocoder.mel.analysis import first_centre, recipe_of
from vocoder.mel.scales import silence
from vocoder.model import Model


class Framing(NamedTuple):
    """Frame f's window covers `length` samples of the audio, from `f * hop + start` on."""

    hop: int
    start: int
    length: int

    @classmethod
    def of(cls, model: Model) -> "Framing":
        recipe = recipe_of(model)
        # Models learn from the audio after its high-pass, and under lws after its padding too.
        centre = first_centre(dataclasses.replace(recipe, highpass=0))
        start = 0 if recipe.padding == "lws" else round(centre - recipe.n_fft / 2)
        return cls(recipe.hop, start + (recipe.n_fft - recipe.window_length) // 2, recipe.window_length)

    @property
    def centre(self) -> int:
        """The sample that stands for frame 0."""
        return max(self.start + self.length // 2, 0)

    @property
    def lag(self) -> int:
        """Frame f can be matched once the samples of frame f + lag have been made."""
        return (self.start + self.length - 1) // self.hop

    @property
    def delay(self) -> int:
        """How many frames of the newest samples are held back, because later windows will still change them."""
        return self.lag - self.start // self.hop

    @property
    def held(self) -> int:
        """The samples that a slot keeps: the delay, the frame being made, and one more to reflect at the end."""
        return (self.delay + 2) * self.hop


class Levels:
    """Converts a mel's values to the natural logarithms of its bands, which lie from `lowest` to `highest`."""

    def __init__(self, model: Model) -> None:
        recipe = self._recipe = recipe_of(model)
        # A mel's value times `slope` plus `intercept` is its band's logarithm, or without a logarithm the band.
        mean, deviation = (0.0, 1.0) if model.stats is None or not recipe.standardised else model.stats.astype(float)
        self.slope = np.broadcast_to(deviation / recipe.scale, recipe.bins)
        self.intercept = np.broadcast_to((mean - recipe.offset) / recipe.scale, recipe.bins)
        ends = np.array([silence(recipe), 3e38 if recipe.high is None else recipe.high])
        self.lowest, self.highest = self._logs((ends - recipe.offset) / recipe.scale).clip(-80, 80).tolist()

    def of(self, values: np.ndarray) -> np.ndarray:
        return self._logs(values * self.slope + self.intercept).clip(self.lowest, self.highest)

    def _logs(self, plain: np.ndarray) -> np.ndarray:
        return plain if self._recipe.logarithm else np.log(np.maximum(plain, self._recipe.floor))
