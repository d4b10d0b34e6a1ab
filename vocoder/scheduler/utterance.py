"""What callers and the scheduler's thread share."""

from collections import deque
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any, NamedTuple

import numpy as np

from vocoder.engine.backend import AUDIBLE, Arrays, Rows
from vocoder.engine.options import Sampling
from vocoder.engine.timing import Timing
from vocoder.errors import VocoderError
from vocoder.model import Model

NEVER = 1 << 62  # as a number of samples
_NO_ARRAYS, _NO_FRAMES, _NO_AUDIO = Arrays(), np.empty((0, 0), np.float32), np.empty(0, np.float32)
_MOST_VALUES = 1 << 23  # of a mel, pushed at once


class Call:
    """One caller's utterances. Calls get equal shares of the slots.

    `notify` is called on the scheduler's thread when there is news. Without it, `Scheduler.wait` returns then.
    """

    def __init__(self, timing: Timing, *, live: bool = False, notify: Callable[[], object] | None = None) -> None:
        self.timing, self._notify = timing, notify
        self.live = live  # somebody is listening, so rounds stay short
        self.bell: SimpleQueue[None] = SimpleQueue()
        self.cancelled = False
        # Only the scheduler's thread changes the rest, except that the caller takes the news.
        self.news: deque[Utterance] = deque()  # those that are idle, or have reached their `wake_at`
        self.running: dict[Utterance, None] = {}  # those that have slots, oldest first
        self.waiting: deque[Utterance] = deque()  # those that have frames and no slot
        self.error: Exception | None = None  # what ended the whole call

    def wake(self) -> None:
        if self._notify:
            self._notify()
        elif self.bell.empty():
            self.bell.put(None)


class Feed(NamedTuple):
    """All that an utterance has to go on. Each push replaces it whole. Samples count from the utterance's first."""

    mel: Rows
    origin: int = 0  # the sample at which `mel` begins
    ready: int = 0  # the sample up to which it can be spoken
    length: int = NEVER  # of the whole utterance, once that is known


class Utterance:
    """One run of the network from an empty history: frames are pushed in, and audio comes out.

    The audio goes into `audio` if that is given, and is otherwise kept for `read`. With `arrays` and no `audio`, none
    is made. A segment of a longer utterance says which of its samples is the `first`, how many frames of `context`
    will be pushed before its own, and its `length`, which is of whole steps. Its audio fills `lead_in` first.
    """

    def __init__(
        self,
        call: Call,
        sampling: Sampling,
        *,
        audio: np.ndarray | None = None,
        lead_in: np.ndarray = _NO_AUDIO,
        arrays: Arrays = _NO_ARRAYS,
        first: int = 0,
        context: int = 0,
        length: int = NEVER,
    ) -> None:
        self.call, self.sampling, self.arrays, self.first = call, sampling, arrays, first
        self.flags = AUDIBLE if arrays is _NO_ARRAYS else arrays.flags | AUDIBLE * (audio is not None)
        self.feed = Feed(_NO_FRAMES, -context * call.timing.hop, 0, length)
        self._lead_in, self._audio, self._unread = lead_in, None if audio is None else audio.data, bytearray()
        self.wake_at = NEVER  # its caller is told when it has made so many samples, and when it falls idle
        # Only the scheduler's thread changes the rest.
        self.made = 0  # samples of audio so far
        self.reached = 0  # the sample at which it last fell idle
        self.error: VocoderError | None = None  # why it ended early
        self.slot = -1  # while it has one
        self.queued = False  # for one
        self.parked: Any = None  # its state, while another has its slot

    @property
    def idle(self) -> bool:
        """It can do no more with the frames that it has."""
        return self.reached >= self.feed.ready or self.error is not None

    @property
    def ended(self) -> bool:
        return self.reached >= self.feed.length or self.error is not None

    def push(self, frames: Rows, *, last: bool) -> "Utterance":
        """The next [frames, bins]. They are read from the caller's array only if they are both first and last."""
        timing, (held, origin, _, length) = self.call.timing, self.feed
        if len(held):
            spent = max((max(self.made, self.reached) - origin) // timing.hop - timing.behind, 0)
            mel, origin = np.concatenate([held[spent:], frames]), origin + spent * timing.hop
        else:
            mel = frames if last else frames.copy()
        ready = origin + (len(mel) - (0 if last else timing.ahead)) * timing.hop
        if timing.margin and len(mel):
            before, after = timing.margin * (not len(held)), timing.margin * last
            mel, origin = np.pad(mel, ((before, after), (0, 0)), "edge"), origin - before * timing.hop
        self.feed = Feed(mel, origin, min(ready, length), min(ready, length) if last else length)
        return self

    def read(self) -> np.ndarray:
        """The new audio, in whole frames: a player that started on less would run dry at once."""
        size = len(self._unread)
        size -= size % (4 * self.call.timing.hop)
        chunk = self._unread[:size]
        del self._unread[:size]
        return np.frombuffer(chunk, np.float32)

    def receive(self, audio: memoryview) -> None:
        """Unlike NumPy's copies these keep the GIL, which a busy thread would hold for 5 ms after each."""
        if self._audio is None:
            self._unread += audio
        elif (at := self.made - len(self._lead_in)) >= 0:
            self._audio[at : at + len(audio)] = audio
        else:
            early, rest = audio[:-at], audio[-at:]
            self._lead_in.data[self.made : self.made + len(early)], self._audio[: len(rest)] = early, rest
        self.made += len(audio)


def frames_in(model: Model, samples: int) -> int:
    """For a push of about `samples`; fewer where frames are so wide that a copy of them would be large."""
    return max(min(samples // model.hop, _MOST_VALUES // model.bins), 1)
