"""Where to cut a mel so that its segments can run side by side, and how to join their audio again.

A segment starts early, from an empty history, and runs on past its end. It draws the whole utterance's random numbers,
so it often locks to the phase of the one before, and around each cut the two have a place where they agree.
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from vocoder.intake.mels import Mel
from vocoder.mel.analysis import band_edges
from vocoder.model import Model
from vocoder.native import address_of
from vocoder.scheduler.seams import make_seams
from vocoder.scheduler.utterance import SAMPLE_BYTES, SEGMENT, Utterance, all_segments

_WARM_UP = 0.09  # seconds, or the network's reach into the past if that is longer
_LOW_HZ = 1000  # the pitch's phase is what can clash at a seam, and its energy lies below this
_BLOCK = 1 << 10  # frames whose loudness is found at once


class Cutter:
    """The cuts depend on the mel and the model alone."""

    def __init__(self, model: Model) -> None:
        self._hop = model.hop
        samples = max(_WARM_UP * model.sample_rate, sum(model.network.history_rows) * model.network.bands)
        self.warm_up = math.ceil(samples / model.hop)  # frames, as the next three are
        self.overlap = max(self.warm_up // 4, 1)  # on each side of a cut
        # Shorter segments cost more in warm-ups and in the scores, and longer ones make a short mel wait.
        self.shortest, self.longest = 5 * self.warm_up, 9 * self.warm_up
        self._usual = (self.shortest + self.longest) // 2
        self._low_bins = 0
        if model.recipe:
            centres = band_edges(model.recipe)[1:-1]
            self._low_bins = max(int((centres < _LOW_HZ).sum()), 1)

    def estimate(self, lengths: Iterable[int]) -> tuple[int, int]:
        """About how many segments mels of so many samples make, and the samples of each."""
        return sum(map(self.count, lengths)), (self.warm_up + self._usual + self.overlap) * self._hop

    def count(self, samples: int) -> int:
        """About how many segments one mel makes."""
        return samples // (self._usual * self._hop) + 1

    def cuts(self, mel: Mel | np.ndarray) -> Iterator[int]:
        """The frames at which its segments begin, but for the first."""
        return self._quietest(mel) if self._low_bins else self._even(len(mel))

    def segments(self, bounds: Sequence[int], frames: int) -> tuple[np.ndarray, np.ndarray]:
        """Those between neighbouring `bounds` of a mel of so many frames, and a row for each one's lead-in.

        A lead-in ends an overlap past its cut. Up to there, the segment before writes the audio.
        """
        hop, warm_up, overlap = self._hop, self.warm_up, self.overlap
        lead_ins = np.empty((len(bounds) - 1, (warm_up + overlap) * hop), np.float32)
        segments, address, row_bytes = [], address_of(lead_ins), lead_ins.strides[0]
        for start, stop in itertools.pairwise(bounds):
            first, own = (start - warm_up, start + overlap) if start else (0, 0)
            end = stop if stop == frames else stop + overlap
            segments.append((first * hop, own * hop, end * hop, address))
            address += row_bytes
        return np.array(segments, SEGMENT), lead_ins

    def join(self, utterances: Sequence[Utterance]) -> None:
        """Makes the seam at the start of each of their segments. Those and the ones before them must have ended."""
        segments = all_segments(utterance.segments for utterance in utterances)
        counts = [len(utterance.segments) for utterance in utterances]
        audios = np.repeat([address_of(utterance.audio) for utterance in utterances], counts)
        length, follows_a_cut = 2 * self.overlap * self._hop, segments["own"] > 0
        starts = segments["own"] - length
        in_audio = (audios + SAMPLE_BYTES * starts)[follows_a_cut]
        in_lead_ins = (segments["lead_in"] + SAMPLE_BYTES * (starts - segments["first"]))[follows_a_cut]
        make_seams(in_audio, in_lead_ins, length)

    def _even(self, frames: int) -> Iterator[int]:
        count = math.ceil(2 * frames / (self.shortest + self.longest)) if frames > self.longest else 1
        return (frames * index // count for index in range(1, count))

    def _quietest(self, mel: Mel | np.ndarray) -> Iterator[int]:
        """Each is the quietest of the frames that are far enough from the last cut, and from the end."""
        frames, cut = len(mel), 0
        origin, levels = 0, np.empty(0)  # of the frames from `origin` on
        while frames - cut > self.longest:
            first, stop = cut + self.shortest, min(cut + self.longest + 1, frames - self.overlap)
            if stop > origin + len(levels):
                origin, levels = first, self._levels(mel[first - 1 : stop + _BLOCK])
            cut = first + int(levels[first - origin : stop - origin].argmin())
            yield cut

    def _levels(self, frames: np.ndarray) -> np.ndarray:
        """The sum of the low bands' values, over each inner frame and its two neighbours."""
        levels = np.einsum("ij->i", frames[:, : self._low_bins])
        return levels[:-2] + levels[1:-1] + levels[2:]
