"""What callers hand to the scheduler's thread."""

from collections import deque
from dataclasses import dataclass, field
from queue import SimpleQueue

import numpy as np

from vocoder.engine.backend import Utterance
from vocoder.errors import VocoderError
from vocoder.model import Model

_MOST_VALUES = 1 << 23


@dataclass(eq=False, slots=True)
class Segment:
    """A stretch of one utterance, with all the frames that it depends on."""

    job: "Job"
    mel: np.ndarray  # [frames, bins]
    start: int  # where the audio begins, in samples from the start of `mel`
    audio: np.ndarray  # the engine writes straight into it
    last: bool
    begun: int = 0  # samples that the engine has been asked for
    done: int = 0  # samples written so far
    error: VocoderError | None = None  # why the utterance ended here


@dataclass(eq=False, slots=True)
class Job:
    """One utterance of a call. Only the scheduler's thread changes it."""

    utterance: Utterance
    segments: deque[Segment] = field(default_factory=deque)
    failed: bool = False


class Call:
    """One caller's batch or stream. Only the scheduler's thread changes its fields."""

    def __init__(self, *, live: bool = False, watched: bool = False) -> None:
        self.live = live  # somebody is listening, so rounds stay short
        self.watched = watched  # its caller is woken by every round, not only by a segment's end
        self.jobs: set[Job] = set()  # those that may hold a slot
        self.runnable: dict[Job, None] = {}  # those with segments, oldest first
        self.ended: deque[Segment] = deque()  # segments that are complete or have failed, for a batch to collect
        self.samples = 0  # made so far
        self.dismissed = False
        self.error: BaseException | None = None  # what ended the whole call
        self._bell: SimpleQueue[None] = SimpleQueue()

    def wake(self) -> None:
        if self._bell.empty():
            self._bell.put(None)

    def wait(self) -> None:
        """Returns once something may have changed."""
        self._bell.get()


class Cutter:
    """Cuts an utterance's frames into segments as they arrive, keeping the context that the next one needs."""

    def __init__(self, model: Model, utterance: Utterance, audio: np.ndarray | None = None) -> None:
        self.job = Job(utterance)
        self._model = model
        self._unfilled = audio  # without it, each segment gets an array of its own
        self._held: np.ndarray | None = None
        self._spoken = 0  # of the held frames, those that are only context

    def cut(self, frames: np.ndarray, *, last: bool) -> Segment | None:
        """All that can be spoken now that `frames` have come, if anything can."""
        model, first = self._model, self._spoken
        mel = frames if self._held is None else np.concatenate([self._held, frames])
        stop = len(mel) if last else max(len(mel) - model.lookahead, first)
        if not last:
            dropped = max(stop - model.lookbehind, 0)
            self._held, self._spoken = mel[dropped:].copy(), stop - dropped  # a caller may reuse its array
        if not (samples := (stop - first) * model.hop):
            return None
        if self._unfilled is None:
            audio = np.empty(samples, np.float32)
        else:
            audio, self._unfilled = self._unfilled[:samples], self._unfilled[samples:]
        return Segment(self.job, mel, first * model.hop, audio, last)


def frames_in(model: Model, samples: int) -> int:
    """For a segment of about `samples`; fewer where frames are so wide that a copy of them would be large."""
    return max(min(samples // model.hop, _MOST_VALUES // model.bins), 1)
