"""Which frames a stretch of samples depends on, and how far its audio trails it."""

from typing import NamedTuple

import numpy as np

from vocoder.backend.frames import Framing
from vocoder.model import Model


class Timing(NamedTuple):
    hop: int  # samples a frame
    bands: int  # samples a step
    priming: int  # samples' worth of steps before the first
    margin: int  # frames replicated at each end of a mel
    behind: int  # frames that a sample needs before its own
    ahead: int  # and after it
    delay: int | None  # frames by which the audio, which then comes in whole frames, trails; None without mel matching

    @classmethod
    def of(cls, model: Model) -> "Timing":
        margin, bands = model.conditioner.margin if model.conditioner else 0, model.network.bands
        behind, ahead, delay = model.lookbehind, model.lookahead, None
        if model.envelope is not None:  # the envelope fades between the frames on either side of a sample
            behind, ahead = max(behind, -(-Framing.of(model).centre // model.hop)), max(ahead, 1)
        if model.match_mel:
            # Matching holds audio back, and gives the rest out only in an utterance's last task. So a stream keeps at
            # least one frame unspoken until its mel has ended, or it would have no steps left for that task.
            framing = Framing.of(model)
            behind, ahead, delay = max(behind, framing.lag), max(ahead, 1), framing.delay
        return cls(model.hop, bands, model.network.priming * bands, margin, behind, ahead, delay)

    @property
    def lookahead(self) -> int:
        """The frames by which a stream's audio trails its mel."""
        return self.ahead + (self.delay or 0)

    def position(self, samples: np.ndarray) -> np.ndarray:
        """The steps that a slot has taken when it has made so many samples, which are negative during priming."""
        return (samples + self.priming) // self.bands

    def audio_after(self, samples: np.ndarray) -> np.ndarray:
        """How much of an utterance's audio is final once the network has made so many samples, and will make more."""
        return samples if self.delay is None else np.maximum(samples // self.hop - self.delay, 0) * self.hop
