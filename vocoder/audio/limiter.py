"""Turns audio down around the samples that pass full scale, which 16 bits would otherwise clip."""

import math
from collections.abc import Iterable, Iterator

import numpy as np

from vocoder.audio.pcm import is_within_full_scale
from vocoder.errors import require

# The seconds that the gain would take to fall from 1 to 0, and to come back.
_ATTACK = 0.005
_RELEASE = 0.2
_UNIT = 1 << 30  # a cut in gain is a whole number of these parts, so no rounding depends on where a chunk begins


class Limiter:
    """The gain falls in a straight line to what each peak needs, and rises slowly after it. Elsewhere it is exactly 1.

    It holds back the last `_ATTACK` seconds, since a peak that has yet to come may lower them.
    """

    def __init__(self, rate: int) -> None:
        self._lookahead = math.ceil(_ATTACK * rate)
        self._fall, self._rise = -(-_UNIT // self._lookahead), math.ceil(_UNIT / (_RELEASE * rate))  # for each sample
        self._held = np.empty(0, np.float32)
        self._cut = 0  # what earlier peaks still take from the first held sample

    def push(self, chunk: np.ndarray) -> np.ndarray:
        audio = np.concatenate([self._held, chunk]) if len(self._held) else chunk
        return self._give(audio, max(len(audio) - self._lookahead, 0))

    def finish(self) -> np.ndarray:
        return self._give(self._held, len(self._held))

    def _give(self, audio: np.ndarray, count: int) -> np.ndarray:
        self._held = audio[count:].copy()
        if not count or (not self._cut and is_within_full_scale(audio)):
            return audio[:count]
        require(np.isfinite(audio).all(), "the audio holds NaN or infinity")
        needed = np.ceil(_UNIT * (1 - 1 / np.maximum(np.abs(audio), 1, dtype=np.float64))).astype(np.int64)
        ahead = _fading(needed[::-1], self._fall)[::-1]
        needed[0] = max(needed[0], self._cut)
        behind = _fading(needed, self._rise)
        self._cut = max(int(behind[count - 1]) - self._rise, 0)
        gain = 1 - np.maximum(ahead, behind)[:count] / _UNIT
        return (audio[:count] * gain).astype(np.float32)


def limited(chunks: Iterable[np.ndarray], rate: int) -> Iterator[np.ndarray]:
    limiter = Limiter(rate)
    yield from map(limiter.push, chunks)
    yield limiter.finish()


def limit(audio: np.ndarray, rate: int) -> np.ndarray:
    return np.concatenate([*limited([audio], rate)])


def _fading(values: np.ndarray, step: int) -> np.ndarray:
    """At each place, the greatest of the values so far, when each has lost `step` for every place since its own."""
    ramp = step * np.arange(len(values))
    return np.maximum.accumulate(values + ramp) - ramp
