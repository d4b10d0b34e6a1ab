"""What callers and the scheduler's thread share. Samples are numbered from the first of the caller's mel."""

import array
from collections import deque
from collections.abc import Callable, Iterable
from queue import SimpleQueue
from typing import Any, NamedTuple

import numpy as np

from vocoder.audio.delivery import NO_AUDIO
from vocoder.backend.interface import AUDIBLE, Arrays, Rows
from vocoder.backend.options import Sampling
from vocoder.backend.timing import Timing
from vocoder.errors import VocoderError
from vocoder.model import Model

NEVER = 1 << 62  # as a sample's number
SAMPLE_BYTES = 4
MADE, WAKE_AT = range(2)  # the places of an utterance's counters
_NO_FRAMES = np.empty((0, 0), np.float32)
_MOST_VALUES = 1 << 23  # of a mel, pushed at once

# It notes that a call has news. It may return what will deliver that, which many calls can share.
Notify = Callable[[], Callable[[], object] | None]


class Call:
    """One caller's utterances. Calls get equal shares of the slots.

    `notify` is called on the scheduler's thread when there is news. Without it, `Scheduler.wait` returns then.
    """

    def __init__(self, timing: Timing, *, live: bool = False, notify: Notify | None = None) -> None:
        self.timing, self.notify = timing, notify
        self.live = live  # somebody is listening, so rounds stay short
        self.bell: SimpleQueue[None] = SimpleQueue()
        self.cancelled = False
        # Only the scheduler's thread changes the rest, except that the caller takes the news.
        self.news: deque[Utterance] = deque()  # those that are idle, or have reached their `wake_at`
        self.running = self.waiting = 0  # segments that hold a slot, and that wait for one
        self.error: Exception | None = None  # what ended the whole call


def wake(calls: Iterable[Call]) -> None:
    """An event loop is woken once, however many of the calls wait on it."""
    deliveries = set()
    for call in calls:
        if call.notify:
            deliveries.add(call.notify())
        elif call.bell.empty():
            call.bell.put(None)
    for deliver in filter(None, deliveries):
        deliver()


# One run of the network from an empty history, in a slot of its own.
SEGMENT = np.dtype([
    ("first", "i8"),  # the sample at which it begins
    ("own", "i8"),  # the sample from which it writes to the utterance's audio
    ("end", "i8"),
    ("lead_in", "i8"),  # the address to which its earlier samples go, inside the utterance's `lead_ins`
])  # fmt: skip
_WHOLE = np.array([(0, 0, NEVER, 0)], SEGMENT)


class Feed(NamedTuple):
    """All that an utterance has to go on. Each push replaces it whole."""

    mel: Rows
    audio: np.ndarray
    audio_origin: int  # the sample at which `audio` begins
    origin: int  # the sample at which `mel` begins
    ready: int  # the sample up to which it can be spoken
    length: int  # the sample at which it ends, once that is known


class Utterance:
    """Frames are pushed in, and audio comes out.

    Sample t goes to `audio[(t - audio_origin) % len(audio)]`, so a stream needs only a short array. Those two may
    change while the utterance is idle. With no `audio`, none is made. `length` is of whole steps.

    A part of a longer mel has `segments`, and its first push begins at `first_frame`. If it has several segments, that
    push must also be its last.
    """

    def __init__(
        self,
        call: Call,
        sampling: Sampling,
        *,
        audio: np.ndarray | None = None,
        arrays: Arrays | None = None,
        length: int = NEVER,
        segments: np.ndarray = _WHOLE,
        lead_ins: np.ndarray = NO_AUDIO,
        first_frame: int = 0,
    ) -> None:
        self.call, self.sampling, self.arrays = call, sampling, arrays
        self.segments, self.lead_ins = segments, lead_ins
        self.first = 0 if segments is _WHOLE else int(segments["first"][0])
        self.audio, self.audio_origin = NO_AUDIO if audio is None else audio, 0
        self.flags = (0 if audio is None else AUDIBLE) | (0 if arrays is None else arrays.flags)
        self.feed = Feed(_NO_FRAMES, self.audio, 0, first_frame * call.timing.hop, 0, length)
        # The scheduler's thread reads and writes these by their address, for all of a round's utterances at once.
        self.counters = array.array("q", (self.first, NEVER))
        # Only the scheduler's thread changes the rest.
        self.reached = self.first  # the sample at which it last fell idle
        self.error: VocoderError | None = None  # why it ended early
        self.slot: int | None = None  # the one that it took last
        self.admitted = False
        self.parked: Any = None  # how far it got and its state, if it lost its slot while it was idle
        self._other_segments, self._furthest, self._valid = len(segments) - 1, 0, NEVER

    @property
    def made(self) -> int:
        """The sample up to which its audio has been written. Several segments add their samples together here."""
        return min(self.counters[MADE], self._valid)

    def wake_at(self, sample: int) -> None:
        """Its call is woken when `made` gets so far, as it also is when the utterance falls idle."""
        self.counters[WAKE_AT] = sample

    @property
    def is_due(self) -> bool:
        return self.made >= self.counters[WAKE_AT]

    @property
    def idle(self) -> bool:
        """It can do no more with the frames that it has."""
        return self.reached >= self.feed.ready or self.error is not None

    @property
    def ended(self) -> bool:
        return self.reached >= self.feed.length or self.error is not None

    def push(self, frames: Rows, *, last: bool) -> "Utterance":
        """The next [frames, bins]. They are read from the caller's array only if they are both first and last."""
        timing, feed = self.call.timing, self.feed
        held, origin = feed.mel, feed.origin
        if len(held):
            spoken = (max(self.made, self.reached) - origin) // timing.hop
            spent = max(spoken - timing.behind, 0)
            mel, origin = _joined(held[spent:], frames), origin + spent * timing.hop
        else:
            mel = frames if last else frames.copy()
        speakable = len(mel) if last else len(mel) - timing.ahead
        ready = min(origin + speakable * timing.hop, feed.length)
        if timing.margin and len(mel):
            before, after = 0 if len(held) else timing.margin, timing.margin if last else 0
            mel, origin = np.pad(mel, ((before, after), (0, 0)), "edge"), origin - before * timing.hop
        self.feed = Feed(mel, self.audio, self.audio_origin, origin, ready, ready if last else feed.length)
        return self

    def stop_at(self, sample: int) -> bool:
        """One of its segments has gone as far as it can. Returns whether all have."""
        self._furthest = max(self._furthest, sample)
        if self._other_segments:
            self._other_segments -= 1
            return False
        self.reached = self._furthest
        return True

    def fail(self, sample: int, error: VocoderError) -> None:
        """Rounds that have begun may still write to its audio, so `made` stays where it is."""
        self._valid, self.reached = self.made, sample
        self.error = error


def all_segments(arrays: Iterable[np.ndarray]) -> np.ndarray:
    """`np.concatenate` would spend microseconds on each array's fields."""
    return np.frombuffer(b"".join(map(np.ndarray.tobytes, arrays)), SEGMENT)


def _joined(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Unlike NumPy's copies this keeps the GIL, which a crowd of streams would hand back and forth."""
    return np.frombuffer(bytearray().join([first.data, second.data]), np.float32).reshape(-1, first.shape[1])


def frames_in(model: Model, samples: int) -> int:
    """For a push of about `samples`; fewer where frames are so wide that a copy of them would be large."""
    return max(min(samples // model.hop, _MOST_VALUES // model.bins), 1)
