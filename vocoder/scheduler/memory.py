"""The arrays for a batch's results. New pages take the system longer to provide than a GPU takes to fill them."""

import itertools
import weakref
from collections import deque

import numpy as np

from vocoder.errors import VocoderError

# Results that are drawn together share an array of about so many samples, since only a large array gets huge pages.
SHARED_SAMPLES = 1 << 23


class ResultMemory:
    """For one call. A shared array is used again once the caller has dropped every result in it."""

    def __init__(self) -> None:
        self._spares: deque[np.ndarray] = deque()

    def arrays(self, lengths: list[int]) -> list[np.ndarray]:
        """A few small results get arrays of their own, and so does a huge last one, which others must not keep."""
        try:
            if len(lengths) == 1 or sum(lengths) < SHARED_SAMPLES // 4:
                return [np.empty(length, np.float32) for length in lengths]
            if lengths[-1] >= SHARED_SAMPLES:
                return [*self.arrays(lengths[:-1]), *self.arrays(lengths[-1:])]
            shared = self._shared(sum(lengths))
        except MemoryError:
            raise VocoderError(f"there is no memory for {sum(lengths)} samples; stream() needs little") from None
        return [shared[start:stop] for start, stop in itertools.pairwise([0, *itertools.accumulate(lengths)])]

    def _shared(self, samples: int) -> np.ndarray:
        memory = self._spares.pop() if self._spares else None
        if memory is None or len(memory) < samples:
            memory = np.empty(max(samples, SHARED_SAMPLES * 9 // 8), np.float32)  # so that most later groups fit
        # Views of this keep it alive, where views of a slice would refer to `memory` itself.
        shared = np.frombuffer(memory.data, np.float32, samples)
        weakref.finalize(shared, _give_back, weakref.ref(self._spares), memory).atexit = False
        return shared


def _give_back(spares: "weakref.ref[deque[np.ndarray]]", memory: np.ndarray) -> None:
    """It runs on whichever thread drops the last result, perhaps after the call has ended."""
    if (living := spares()) is not None:
        living.append(memory)
