"""From one recipe's frames to another's. A frame's bits do not depend on which others are converted with it."""

import math

import numpy as np

from vocoder.mel.analysis import first_centre
from vocoder.mel.bands import band_map
from vocoder.mel.scales import from_log, silence, to_log
from vocoder.mel.sharpening import FRAMES, Sharpening, spread
from vocoder.model.recipe import Recipe

# Logs and weights are rounded to multiples of these, so float64 holds every sum exactly, in whatever order BLAS adds.
_LOG_GRID, _WEIGHT_GRID, _LARGEST_LOG = 2.0**-12, 2.0**-20, 2.0**8
_SINK, _SINK_RANGE = 1.0, 0.5  # as natural logs of magnitude: how far a floor sinks, and up to what height


class Conversion:
    """Exact where the recipes differ only in scale and statistics, and an estimate where they differ in more."""

    def __init__(
        self, source: Recipe, source_stats: np.ndarray | None, target: Recipe, target_stats: np.ndarray | None
    ) -> None:
        self._source, self._source_stats, self._target, self._target_stats = source, source_stats, target, target_stats
        weights, self._offsets = band_map(source, target)
        self._weights = None if weights is None else _rounded(weights, _WEIGHT_GRID)
        # At the same frame rate, frames are kept as they are and the audio is moved, since moving frames blurs them.
        self._retimed = source.hop * target.sample_rate != target.hop * source.sample_rate
        self._step, self._shift = 1.0, 0.0  # target frame `j` lies at source frame `j * step + shift`
        rates = source.sample_rate / target.sample_rate
        shift = first_centre(target) * rates - first_centre(source)  # in the source's samples
        if self._retimed:
            self._step, self._shift = target.hop * rates / source.hop, shift / source.hop
        self.late = 0 if self._retimed else round(shift / rates)  # target samples by which kept frames come too late
        self._sharpening = Sharpening(source, target) if spread(source) > spread(target) else None
        self._framewise = not (self._retimed or self._sharpening)

    def length(self, frames: int) -> int:
        """The frames that `frames` of the source become."""
        if not self._retimed or not frames:
            return frames
        return max(round((frames - _surplus(self._source)) / self._step + _surplus(self._target)), 1)

    def settled(self, frames: int) -> int:
        """How many of those stay as they are, however the source goes on."""
        if self._framewise:
            return frames
        count = min(max(math.ceil((frames - self._shift) / self._step), 0), self.length(frames))
        while count and self.span(count - 1, count)[1] > frames:
            count -= 1
        return count

    def span(self, start: int, stop: int) -> tuple[int, int]:
        """The source frames that target frames `start` to `stop` depend on. It may reach past the source's end."""
        if self._framewise:
            return start, stop
        first, last = (math.floor(frame * self._step + self._shift) for frame in (start, stop - 1))
        return max(first + FRAMES.start, 0), max(last + FRAMES.stop, 1)

    def convert(self, frames: np.ndarray, first: int, start: int, stop: int) -> np.ndarray:
        """Target frames `start` to `stop`, from the source's frames from `first` on: their span, or to the end."""
        values = frames.astype(np.float64)
        if self._source_stats is not None:
            values = values * self._source_stats[1] + self._source_stats[0]
        logs = to_log(values, self._source).clip(-_LARGEST_LOG, _LARGEST_LOG)
        if self._source.emphasis > self._target.emphasis:
            # Undoing pre-emphasis would lift the floor into a rumble. What lies on it is in truth lower, so it sinks.
            least = to_log(np.array(silence(self._source)), self._source)
            logs -= self._source.power * _SINK * (1 - (logs - least) / (self._source.power * _SINK_RANGE)).clip(0, 1)
        if not self._framewise:
            near, logs, phases = interpolated(logs, np.arange(start, stop) * self._step + self._shift, first)
            if self._sharpening:
                logs += self._sharpening.changes(near, logs, phases)
        if self._weights is not None:
            logs = _rounded(logs, _LOG_GRID) @ self._weights
        values = from_log(np.minimum(logs + self._offsets, 50), self._target)
        if self._target_stats is not None:
            values = (values - self._target_stats[0]) / self._target_stats[1]
        return values.astype(np.float32)


def interpolated(logs: np.ndarray, times: np.ndarray, first: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The frames near each time, the Catmull-Rom curve through them there, and the time's fraction.

    `logs` begins at frame `first`. Its end frames repeat.
    """
    whole = np.floor(times)
    t, near = (times - whole)[:, None], logs.take(np.add.outer(FRAMES, whole.astype(np.intp) - first), 0, mode="clip")
    before, across, after = np.diff(near[FRAMES.index(-1) :], axis=0)
    bend = t * (1 - t) / 2 * ((1 - t) * (before - across) + t * (across - after))
    return near, near[FRAMES.index(0)] + t * across + bend, t


def _surplus(recipe: Recipe) -> float:
    """Frames beyond samples / hop that the padding gives, on average."""
    overlaps = recipe.n_fft / recipe.hop
    return {"hifigan": -0.5, "lws": overlaps - 0.5, "none": 0.5 - overlaps}.get(recipe.padding, 0.5)


def _rounded(values: np.ndarray, grid: float) -> np.ndarray:
    return np.rint(values / grid) * grid
