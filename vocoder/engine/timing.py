"""Which frames a stretch of samples depends on, and how far its audio trails it."""

from typing import NamedTuple

import numpy as np

from vocoder.engine.matching import Framing
from vocoder.model import Model


class Timing(NamedTuple):
    """In frames, but for the first two."""

    hop: int
    priming: int  # steps
    margin: int  # replicated at each end of a mel
    behind: int  # that a sample needs before its own frame
    ahead: int  # and after it
    delay: int | None  # of the audio, which then comes in whole frames; None without mel matching

    @classmethod
    def of(cls, model: Model) -> "Timing":
        margin = model.conditioner.margin if model.conditioner else 0
        plain = cls(model.hop, model.network.priming, margin, model.lookbehind, model.lookahead, None)
        if not model.match_mel:
            return plain
        framing = Framing.of(model)
        # With a frame held back, an utterance's end always brings steps, which the delayed audio leaves with.
        return plain._replace(behind=max(plain.behind, framing.lag), ahead=max(plain.ahead, 1), delay=framing.delay)

    @property
    def lookahead(self) -> int:
        """By which a stream's audio trails its mel."""
        return self.ahead + (self.delay or 0)

    def audio_after(self, samples: np.ndarray) -> np.ndarray:
        """How much of an utterance's audio is final once the network has made so many samples, and will make more."""
        return samples if self.delay is None else np.maximum(samples // self.hop - self.delay, 0) * self.hop
