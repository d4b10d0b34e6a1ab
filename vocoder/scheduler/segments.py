"""Where to cut a mel so that its segments can run side by side, and how to join their audio again.

A segment starts early, from an empty history, and runs on past its end. It draws the whole utterance's random numbers,
so it often locks to the phase of the one before, and around each cut the two takes have a place where they agree.
"""

import functools
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from vocoder.mel.analysis import band_edges
from vocoder.mel.intake import Mel
from vocoder.mel.scales import to_log
from vocoder.model import Model

_WARM_UP = 0.09  # seconds, or the network's reach into the past if that is longer
_LOW_HZ = 1000  # the pitch's phase is what can clash at a seam, and its energy lies below this
_BLOCK = 1 << 10  # frames whose loudness is found at once
_CANDIDATES = 16  # equal parts of an overlap. A seam is judged over four of them, and faded over the middle two
_FOURS = sum(np.eye(_CANDIDATES, _CANDIDATES - 3, -shift, np.float32) for shift in range(4))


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
        samples = max(_WARM_UP * model.sample_rate, sum(model.network.history_rows))
        self.warm_up = math.ceil(samples / model.hop)  # frames, as the next three are
        self.overlap = max(self.warm_up // 4, 1)  # on each side of a cut
        # Shorter segments cost more in warm-ups and in the scores, and longer ones make a short mel wait.
        self.shortest, self.longest = 5 * self.warm_up, 9 * self.warm_up
        self._low_bins = model.recipe and max(int((band_edges(model.recipe)[1:-1] < _LOW_HZ).sum()), 1)

    def estimate(self, lengths: Iterable[int]) -> tuple[int, int]:
        """About how many segments mels of so many samples make, and the steps of each."""
        usual, hop = (self.shortest + self.longest) // 2, self._model.hop
        return sum(length // (usual * hop) + 1 for length in lengths), (self.warm_up + usual + self.overlap) * hop

    def segments(self, mel: Mel) -> Iterator[Segment]:
        start = 0
        for stop in self._quietest(mel) if self._low_bins else self._even(len(mel)):
            yield Segment(max(start - self.warm_up, 0), start, stop, stop + self.overlap)
            start = stop
        yield Segment(max(start - self.warm_up, 0), start, len(mel), len(mel))

    def _even(self, frames: int) -> Iterator[int]:
        count = math.ceil(2 * frames / (self.shortest + self.longest)) if frames > self.longest else 1
        return (frames * index // count for index in range(1, count))

    def _quietest(self, mel: Mel) -> Iterator[int]:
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
    """Writes the segments' takes into the whole audio, in any order."""

    def __init__(self, cutter: Cutter, audio: np.ndarray, hop: int) -> None:
        self._audio, self._hop, self._reach = audio, hop, cutter.overlap * hop
        self._unmatched: dict[int, np.ndarray] = {}  # by its cut, an end of a take whose neighbour is still to come

    def add(self, segment: Segment, take: np.ndarray) -> None:
        first, start, stop, last = (frame * self._hop for frame in segment)
        reach = self._reach
        inner = slice(start + reach * (start > 0), stop - reach * (stop < last))
        self._audio[inner] = take[inner.start - first : inner.stop - first]
        if start:
            self._meet(start, take[start - reach - first : start + reach - first], is_later=True)
        if stop < last:
            self._meet(stop, take[-2 * reach :], is_later=False)

    def _meet(self, cut: int, end: np.ndarray, *, is_later: bool) -> None:
        if (other := self._unmatched.pop(cut, None)) is None:
            self._unmatched[cut] = end
        else:
            seam(*((other, end) if is_later else (end, other)), self._audio[cut - self._reach : cut + self._reach])


def seam(earlier: np.ndarray, later: np.ndarray, joined: np.ndarray) -> None:
    """Cross-fades two takes of the same samples where they differ least for their loudness."""
    start, size = 0, len(earlier) // _CANDIDATES
    if size:
        takes = np.concatenate([earlier[: _CANDIDATES * size], later[: _CANDIDATES * size]]).reshape(
            2, _CANDIDATES, size
        )
        (own, shared), (_, other) = np.einsum("aps,bps->abp", takes, takes) @ _FOURS
        energy = own + other + 1e-10
        start = (int(((energy - 2 * shared) / np.sqrt(energy)).argmin()) + 1) * size
    fade = slice(start, start + 2 * size)
    joined[:start], joined[fade.stop :] = earlier[:start], later[fade.stop :]
    joined[fade] = earlier[fade] + (later[fade] - earlier[fade]) * _ramp(2 * size)


@functools.lru_cache(maxsize=8)
def _ramp(length: int) -> np.ndarray:
    return np.linspace(0, 1, length, endpoint=False, dtype=np.float32)
