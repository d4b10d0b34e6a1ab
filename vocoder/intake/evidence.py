"""What a mel's values say of its recipe. They reveal its scale, and nothing of its rate, hop or band edges."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from vocoder.mel.bands import level
from vocoder.mel.scales import silence
from vocoder.model.recipe import Recipe
from vocoder.model.recipes import RECIPES

_HUGE = 1e15  # float32 sums of squares overflow not far above
_LOGARITHMS = {"natural log": (1.0,), "log10": (1 / math.log(10),), "dB": (10 / math.log(10), 20 / math.log(10))}
_FINDER = "`vocoder recipe AUDIO MEL` finds the recipe from one recording and its mel"


@dataclass(slots=True)
class Evidence:
    """A summary of all the values seen so far."""

    frames: int = 0
    count: int = 0
    least: float = math.inf
    most: float = -math.inf
    total: float = 0.0
    squares: float = 0.0

    def add(self, block: np.ndarray, least: float, most: float) -> None:
        """A finite block of frames, and its extremes."""
        values = (block if -_HUGE < least <= most < _HUGE else block.clip(-_HUGE, _HUGE)).ravel("K")
        self.frames += len(block)
        self.count += block.size
        self.least, self.most = min(self.least, least), max(self.most, most)
        self.total += float(np.einsum("i->", values))
        self.squares += float(values.dot(values))

    @property
    def mean(self) -> float:
        return self.total / self.count

    @property
    def deviation(self) -> float:
        return math.sqrt(max(self.squares / self.count - self.mean**2, 0))

    def __str__(self) -> str:
        return f"{self.least:.3g} to {self.most:.3g}, mean {self.mean:.3g}"


class Verdict(NamedTuple):
    decisive: bool
    message: str


def judge(evidence: Evidence, recipe: Recipe) -> Verdict | None:
    """What speaks against a mel's being in the model's recipe. Only what no sound could give is decisive."""
    long = _lasts_a_second(evidence, recipe)
    if recipe.standardised:
        impossible, suspect = _against_standardised(evidence, long)
    elif not recipe.logarithm:
        impossible, suspect = evidence.mean < -0.1, False
    elif recipe.low is not None and recipe.high is not None:
        impossible, suspect = _against_range(evidence, recipe.low, recipe.high, long)
    else:
        impossible, suspect = _against_logarithm(evidence, recipe, long)
    if not (impossible or suspect):
        return None
    scales = [scale for scale in likely_scales(evidence) if scale != scale_of(recipe)]
    likely = f" Likely: {describe_scales(scales, recipe.bins)}." if scales else ""
    return Verdict(
        impossible,
        f"the mel's values ({evidence}) {'cannot be' if impossible else 'do not look like those'} "
        f"in the model's recipe, {recipe.name} ({scale_of(recipe)}).{likely} "
        f"Name its recipe with recipe= (--recipe) to convert it, or name {recipe.name} to use it as it is. {_FINDER}",
    )


def judge_unstandardised(evidence: Evidence, recipe: Recipe) -> Verdict | None:
    """For a recipe that is often standardised, named without statistics: is it a mel that needs them?"""
    mean = (evidence.mean - recipe.offset) / recipe.scale
    if mean < (-2.3 if _lasts_a_second(evidence, recipe) else -1):
        return None
    return Verdict(
        True,
        f"the mel's values ({evidence}) look standardised, which {recipe.name} alone cannot undo. Give the mean and "
        f"deviation with stats= (--stats): their file, or `typical` for those of average speech. {_FINDER}",
    )


def shows_standardising(frames: np.ndarray) -> bool:
    """Standardised speech has frames that average 0 or more. As a plain logarithm, that would be full-scale noise."""
    with np.errstate(all="ignore"):
        loud = frames.mean(1, dtype=np.float64) > -0.25
    return bool((loud & frames.any(1)).any())  # frames of zeros are padding


def scale_of(recipe: Recipe) -> str:
    if recipe.standardised:
        return "standardised"
    if not recipe.logarithm:
        return "no log"
    if recipe.low is not None and recipe.high is not None:
        return f"[{recipe.low:g}, {recipe.high:g}]"
    names = (name for name, scales in _LOGARITHMS.items() if np.isclose(recipe.scale, scales, rtol=1e-3).any())
    return next(names, "scaled log")


def likely_scales(evidence: Evidence) -> list[str]:
    """The likeliest first."""
    least, most, mean = evidence.least, evidence.most, evidence.mean
    if least > -0.5:
        # Without a logarithm, a few peaks dwarf the rest.
        if most > 1.3:
            return ["no log"] if least > -0.1 and evidence.deviation > 0.7 * mean else []
        return ["no log", "[0, 1]"] if evidence.deviation > 1.3 * mean else ["[0, 1]", "no log"]
    if mean < -12.5 or least < -25 or evidence.deviation > 5:
        return ["dB"]
    if mean < -4.6 or (least < -7 and least != -10 and mean < -3.5):
        return ["natural log"]
    if mean > -0.7:
        return ["standardised", "[-4, 4]"] if most < 8 else []
    return ["[-4, 4]", "log10", "standardised"] if most > 1 or least == -4 else ["log10", "standardised", "[-4, 4]"]


def describe_scales(scales: list[str], bins: int) -> str:
    """Each with the first few recipes that have it."""
    parts = []
    for scale in scales:
        names = [name for name, recipe in RECIPES.items() if recipe.bins == bins and scale_of(recipe) == scale]
        parts.append(f"{scale} ({', '.join(names[:3])})" if names else scale)
    return " or ".join(parts)


def _lasts_a_second(evidence: Evidence, recipe: Recipe) -> bool:
    return evidence.frames >= recipe.sample_rate // recipe.hop


def _against_logarithm(evidence: Evidence, recipe: Recipe, long: bool) -> tuple[bool, bool]:
    # As they would be in tacotron2. There, full-scale white noise has a mean of about 0, and no signal within full
    # scale passes 3.
    unit, zero = recipe.scale * recipe.power, recipe.offset + recipe.scale * level(recipe)
    least, most, mean = (evidence.least - zero) / unit, (evidence.most - zero) / unit, (evidence.mean - zero) / unit
    floor, deviation = (silence(recipe) - zero) / unit, evidence.deviation / unit
    if floor > -7 or 0 < recipe.depth < 8 * unit:  # the recipe itself makes speech flat and loud
        return most > max(floor, 0) + 4.5 or mean < floor - 2.5, False
    impossible = least > -0.5 or mean > 0.7 or most > 4.5 or mean < floor - 2.5
    too_flat = least > -5 or (mean > -4 and deviation < 1.25)
    # Speech in log10, read as natural logs, is flat and loud. Clean speech with a mean this high varies far more.
    too_loud = mean > -3.2 and least > -7 and deviation < 1.5
    # The other way round it is steep, as is speech with digital silence, but that rests on the floor.
    too_steep = unit < 0.45 and mean < -8 and deviation > 3.3 and abs(least - floor) > 0.01
    return impossible, mean > -1 or (long and (too_flat or too_loud or too_steep))


def _against_range(evidence: Evidence, low: float, high: float, long: bool) -> tuple[bool, bool]:
    least, most, mean = ((value - low) / (high - low) for value in (evidence.least, evidence.most, evidence.mean))
    # An acoustic model overshoots a little.
    impossible = least < -0.75 or most > 1.75 or not -0.15 < mean < 1
    return impossible, long and (least > 0.45 or least < -0.4 or most > 1.4)


def _against_standardised(evidence: Evidence, long: bool) -> tuple[bool, bool]:
    # Digital silence lies a dozen deviations down.
    impossible = evidence.mean < -20 or evidence.mean > 6 or evidence.most > 15
    positive = evidence.least > -0.2
    return impossible, (positive and evidence.least >= 0 and evidence.most <= 1) or (
        long and (positive or evidence.mean < -1.5)
    )
