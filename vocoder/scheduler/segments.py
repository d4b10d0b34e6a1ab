"""Where to cut a mel so that its segments can run side by side, and how to join their audio again.

A segment starts early, from an empty history, and runs on past its end. It draws the whole utterance's random numbers,
so it often locks to the phase of the one before, and around each cut the two takes have a place where they agree.
"""

import functools
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from vocoder.intake.mels import Mel
from vocoder.mel.analysis import band_edges
from vocoder.mel.scales import to_log
from vocoder.model import Model

_WARM_UP = 0.09  # seconds, or the network's reach into the past if that is longer
_LOW_HZ = 1000  # the pitch's phase is what can clash at a seam, and its energy lies below this
_BLOCK = 1 << 10  # frames whose loudness is found at once
_CANDIDATES = 16  # equal parts of an overlap. A seam is judged over four of them, and faded over the middle two
_SEAMS = 32  # that are made at once


class Segment(NamedTuple):
    """In frames. It is generated from `first` to `last`, and stands for `start` to `stop`."""

    first: int
    start: int
    stop: int
    last: int


class Cutter:
    """The cuts depend on the mel and the model alone."""

    def __init__(self, model: Model) -> None:
        self._model = model
        samples = max(_WARM_UP * model.sample_rate, sum(model.network.history_rows) * model.network.bands)
        self.warm_up = math.ceil(samples / model.hop)  # frames, as the next three are
        self.overlap = max(self.warm_up // 4, 1)  # on each side of a cut
        # Shorter segments cost more in warm-ups and in the scores, and longer ones make a short mel wait.
        self.shortest, self.longest = 5 * self.warm_up, 9 * self.warm_up
        self._low_bins = model.recipe and max(int((band_edges(model.recipe)[1:-1] < _LOW_HZ).sum()), 1)

    def estimate(self, lengths: Iterable[int]) -> tuple[int, int]:
        """About how many segments mels of so many samples make, and the samples of each."""
        usual, hop = (self.shortest + self.longest) // 2, self._model.hop
        return sum(length // (usual * hop) + 1 for length in lengths), (self.warm_up + usual + self.overlap) * hop

    def segments(self, mel: Mel | np.ndarray) -> Iterator[Segment]:
        start = 0
        for stop in self._quietest(mel) if self._low_bins else self._even(len(mel)):
            yield Segment(max(start - self.warm_up, 0), start, stop, stop + self.overlap)
            start = stop
        yield Segment(max(start - self.warm_up, 0), start, len(mel), len(mel))

    def _even(self, frames: int) -> Iterator[int]:
        count = math.ceil(2 * frames / (self.shortest + self.longest)) if frames > self.longest else 1
        return (frames * index // count for index in range(1, count))

    def _quietest(self, mel: Mel | np.ndarray) -> Iterator[int]:
        """Each is the quietest of the frames that are far enough from the last, and from the end."""
        frames, cut, origin, levels = len(mel), 0, 0, np.empty(0)
        while frames - cut > self.longest:
            first, stop = cut + self.shortest, min(cut + self.longest, frames - self.overlap - 1) + 1
            if stop > origin + len(levels):
                origin, levels = first, self._levels(mel[first - 1 : stop + _BLOCK])
            cut = first + int(levels[first - origin : stop - origin].argmin())
            yield cut

    def _levels(self, frames: np.ndarray) -> np.ndarray:
        """The log of the low bands' sum, over each inner frame and its two neighbours."""
        recipe, stats, values = self._model.recipe, self._model.stats, frames[:, : self._low_bins]
        assert recipe is not None
        if recipe.standardised and stats is not None:
            values = values * stats[1, : self._low_bins] + stats[0, : self._low_bins]
        logs = to_log(values, recipe).clip(-80, 80)
        return np.convolve(np.log(np.exp(logs).sum(1)), np.ones(3), "valid")


class Joiner:
    """Takes go straight into the whole audio, in any order, but for their lead-ins, which end an overlap past a cut."""

    def __init__(self, audio: np.ndarray, hop: int, overlap: int) -> None:
        self._audio, self._hop, self._overlap, self._missing = audio, hop, overlap, len(audio) // hop
        self._lead_ins: dict[int, np.ndarray] = {}  # by their cuts
        self._half_met: set[int] = set()  # cuts that one take has reached
        self._met: list[int] = []

    def places(self, segment: Segment) -> tuple[np.ndarray, np.ndarray]:
        """For a take's lead-in, and for the rest of it."""
        own = segment.start and segment.start + self._overlap
        lead_in = np.empty((own - segment.first) * self._hop, np.float32)
        if own:
            self._lead_ins[segment.start] = lead_in
        return lead_in, self._audio[own * self._hop : segment.last * self._hop]

    def add(self, segment: Segment) -> bool:
        """Its take has been made. Returns whether the audio is now whole."""
        cuts = {segment.start, segment.stop} - {0, segment.last}
        self._met += cuts & self._half_met
        self._half_met ^= cuts
        self._missing -= segment.stop - segment.start
        if len(self._met) >= (_SEAMS if self._missing else 1):
            reach = self._overlap * self._hop
            ends = [self._audio[cut * self._hop - reach : cut * self._hop + reach] for cut in self._met]
            lead_ins = [self._lead_ins.pop(cut)[-2 * reach :] for cut in self._met]
            for end, joined in zip(ends, seams(np.array(ends), np.array(lead_ins)), strict=True):
                end[:] = joined
            self._met.clear()
        return not self._missing


def seams(earlier: np.ndarray, later: np.ndarray) -> np.ndarray:
    """In each row, cross-fades two takes of the same samples where they differ least for their loudness."""
    (count, length), change = earlier.shape, later - earlier
    size = length // _CANDIDATES
    squares = np.square([change, earlier, later])[..., : _CANDIDATES * size]
    parts = squares.reshape(3, count, _CANDIDATES, size).sum(-1)
    differences, own, other = parts[..., :-3] + parts[..., 1:-2] + parts[..., 2:-1] + parts[..., 3:]
    fades = _fades(length)[(differences / np.sqrt(own + other + 1e-10)).argmin(1)]
    return np.where(fades < 1, earlier + change * fades, later)


@functools.lru_cache(maxsize=8)
def _fades(length: int) -> np.ndarray:
    """The later take's share of each sample, for each place that a seam may have."""
    size = length // _CANDIDATES
    starts = size * np.arange(1, _CANDIDATES - 2)[:, None]
    return ((np.arange(length) - starts) / max(2 * size, 1)).clip(0, 1).astype(np.float32)
