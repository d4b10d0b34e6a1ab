"""What a mel's values say of its recipe. They reveal its scale, and nothing of its rate, hop or band edges."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from vocoder.intake.summary import Summary, summarise
from vocoder.mel.bands import SPEECH_DEVIATION, least_power, level, typical_logs
from vocoder.mel.scales import from_log, silence
from vocoder.model.recipe import Recipe
from vocoder.model.recipes import RECIPES

_HUGE = 1e15  # float32 sums of squares overflow not far above
MOST_POWER = 1.6  # of a frame. Speech that is clipped to a square wave comes to 0.8, and standardised speech to 16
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
    totals: Any = 0.0  # of each bin, if the mel has statistics to compare them with
    squares: float = 0.0
    steps: float = 0.0  # the sum of the distances between neighbouring bins
    power: float = 0.0  # of the loudest frame, if the recipe tells it and it may be too much

    def add(self, block: np.ndarray, summary: Summary) -> None:
        """A finite block of frames."""
        self.frames += len(block)
        self.count += block.size
        self.least, self.most = min(self.least, summary.least), max(self.most, summary.most)
        if not -_HUGE < summary.least <= summary.most < _HUGE:
            summary = summarise(block.clip(-_HUGE, _HUGE))
        self.total += summary.total
        self.squares += summary.squares
        self.steps += summary.steps

    def weigh(self, block: np.ndarray, recipe: Recipe, stats: np.ndarray | None) -> None:
        """Notes the power of the audio that these frames imply."""
        with np.errstate(all="ignore"):
            plain = block
            if stats is not None:
                self.totals += np.einsum("ij->j", block.clip(-_HUGE, _HUGE)).astype(np.float64)
                plain = block * stats[1] + stats[0]
            self.power = max(self.power, float(least_power(plain, recipe).max()))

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


def judge(
    evidence: Evidence, recipe: Recipe, stats: np.ndarray | None, named: bool, standardised: bool
) -> Verdict | None:
    """What speaks against a mel's being in this recipe. Only what no sound could give is decisive.

    It may be `standardised` although its `stats` are not known. A recipe that was `named` overrules a mere suspicion.
    """
    long = evidence.frames >= recipe.sample_rate // recipe.hop
    if stats is not None and long and _fits_unstandardised(evidence, stats):
        fault = f"lie at the statistics' own means, as plain {scale_of(replace(recipe, standardised=False))} does"
        cure = "name its recipe with recipe= (--recipe), and leave out stats"
        return Verdict(True, f"{_values(evidence)} {fault}; {cure}")
    if stats is not None or standardised:
        impossible, suspect = _against_standardised(evidence, long)
    elif recipe.standardised and (evidence.mean - recipe.offset) / recipe.scale >= (-2.3 if long else -1):
        return Verdict(
            True,
            f"{_values(evidence)} look standardised, which {recipe.name} alone cannot undo. Give the mean and "
            f"deviation with stats= (--stats): their file, or `typical` for those of average speech. {_FINDER}",
        )
    elif not recipe.logarithm:
        impossible, suspect = evidence.mean < -0.1, False
    elif recipe.low is not None and recipe.high is not None:
        impossible, suspect = _against_range(evidence, recipe.low, recipe.high, long)
    else:
        impossible, suspect = _against_logarithm(evidence, recipe, long)
    too_loud = evidence.power > MOST_POWER
    if not (impossible or too_loud or (suspect and not named)):
        return None
    where = ("in " if named else "in the model's recipe, ") + f"{recipe.name} ({scale_of(recipe)})"
    fault = f"cannot be {where}" if impossible or too_loud else f"do not look like those {where}"
    fault += f": the audio would be {10 * math.log10(evidence.power):.0f} dB beyond full scale" if too_loud else ""
    likely = likely_recipes(evidence, recipe.bins, unlike=scale_of(recipe))
    overrule = "" if impossible or too_loud else f", or name {recipe.name} to use it as it is"
    return Verdict(
        impossible or too_loud,
        f"{_values(evidence)} {fault}.{likely and f' Likely: {likely}.'} "
        f"Name its recipe with recipe= (--recipe) to convert it{overrule}. {_FINDER}",
    )


def _values(evidence: Evidence) -> str:
    return f"the mel's values ({evidence})"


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


def likely_recipes(evidence: Evidence, bins: int, unlike: str = "") -> str:
    """The named recipes in which speech has such values, by their scales, with the nearest scale first."""
    distances = {recipe: _distance(evidence, recipe) for recipe in RECIPES.values() if recipe.bins == bins}
    scales = [scale_of(recipe) for recipe in sorted(distances, key=distances.__getitem__) if distances[recipe] < 1]
    return " or ".join(
        f"{scale} ({', '.join(recipe.name for recipe in distances if scale_of(recipe) == scale)})"
        for scale in [scale for scale in dict.fromkeys(scales) if scale != unlike][:3]
    )


def _distance(evidence: Evidence, recipe: Recipe) -> float:
    """From the values of average speech in this recipe. At any usual level, speech is within 1."""
    if not recipe.logarithm:  # a few peaks dwarf the rest
        return 0.5 if evidence.least > -0.1 and evidence.deviation > 0.8 * evidence.mean else math.inf
    unit, mean = recipe.scale * recipe.power, float(from_log(typical_logs(recipe), recipe).mean())
    lowest, highest = silence(recipe) - 2 * unit, math.inf if recipe.high is None else recipe.high + unit
    if recipe.standardised:
        unit, mean, lowest = 1 / SPEECH_DEVIATION, 0, -math.inf
    if evidence.least < lowest or evidence.most > highest:
        return math.inf
    spread = math.log(evidence.deviation / unit / SPEECH_DEVIATION + 0.01)
    return math.hypot((evidence.mean - mean) / unit / 4, spread * min(evidence.frames / 50 + 0.3, 1))  # a pause is flat


def _against_logarithm(evidence: Evidence, recipe: Recipe, long: bool) -> tuple[bool, bool]:
    # As they would be in tacotron2. There, full-scale white noise has a mean of about 0, and no signal within full
    # scale passes 3.
    unit, zero = recipe.scale * recipe.power, recipe.offset + recipe.scale * level(recipe)
    least, most, mean = (evidence.least - zero) / unit, (evidence.most - zero) / unit, (evidence.mean - zero) / unit
    floor, deviation = (silence(recipe) - zero) / unit, evidence.deviation / unit
    if floor > -7 or 0 < recipe.depth < 8 * unit:  # the recipe itself makes speech flat and loud
        return most > max(floor, 0) + 4.5 or mean < floor - 2.5, False
    impossible = least > -0.5 or mean > 0.7 or most > 4.5 or mean < floor - 2.5
    # Speech in log10, read as natural logs, is flat and loud. So is noisy speech, but its bins differ by 0.32 or more.
    flat = least > -5 or (mean > -4 and deviation < 1.25) or (mean > -3.2 and least > -7 and deviation < 1.5)
    too_flat = least > -4.5 or (flat and evidence.steps / evidence.count < 0.29 * unit)
    # The other way round it is steep, as is speech with digital silence, but that rests on the floor.
    too_steep = unit < 0.45 and mean < -8 and deviation > 3.3 and abs(least - floor) > 0.01
    return impossible, mean > -1 or (long and (too_flat or too_steep))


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


def _fits_unstandardised(evidence: Evidence, stats: np.ndarray) -> bool:
    """Each bin's mean is near the statistics' own, and far from 0. Both are in deviations."""
    means = evidence.totals / evidence.frames
    return bool(np.square((means - stats[0]) / stats[1]).mean() < 0.5 and np.square(means).mean() > 2)
