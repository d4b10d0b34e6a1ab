"""From the slots' rows to a round's tasks, and from its audio back to the utterances, for all of them at once."""

import numpy as np

from vocoder.backend import copies
from vocoder.backend.interface import AUDIBLE, FIRST, LAST, PRIMING, TASK, Windows
from vocoder.backend.timing import Timing
from vocoder.scheduler.utterance import MADE, SAMPLE_BYTES, WAKE_AT

_COUNTER_BYTES = 8


class Tasks:
    """The next task of each row, of up to so many steps. Every array has an entry for each."""

    def __init__(self, timing: Timing, rows: np.ndarray, slots: np.ndarray, steps: int) -> None:
        self._timing, self._rows = timing, rows
        feed, first, start = rows["feed"], rows["segment"]["first"], rows["next"]
        is_priming, sample = start < first, np.maximum(start, first)
        most = steps * timing.bands
        if most >= timing.hop:
            most = most - sample % timing.hop  # it stops at a frame's end, so that none is conditioned twice
        ready = np.minimum(feed["ready"], rows["segment"]["end"])
        self.start = start
        self.stop = stop = np.minimum(start + most, np.where(is_priming, first, ready))
        self.falls_idle = stop == ready
        self.ends = stop == np.minimum(feed["length"], rows["segment"]["end"])

        self.records = records = np.empty(len(rows), TASK)
        for name in ("seed", "temperature", "speaker"):
            records[name] = rows["sampling"][name]
        records["slot"], records["sample"] = slots, sample
        records["steps"] = (stop - start) // timing.bands
        records["position"] = position = timing.position(start - first)
        flags = np.where(is_priming, PRIMING, rows["flags"])
        records["flags"] = flags | FIRST * (position == 0) | LAST * self.ends

        # Frames are numbered within the row's mel.
        into_mel, last_into_mel = sample - feed["origin"], np.maximum(stop - 1, first) - feed["origin"]
        self._first_frame = np.maximum(into_mel // timing.hop - timing.behind, 0)
        frames = np.minimum(last_into_mel // timing.hop + timing.ahead + 1, feed["frames"]) - self._first_frame
        records["frames"], records["first_frame"] = frames, frames.cumsum() - frames
        records["offset"] = (into_mel - self._first_frame * timing.hop) // timing.bands

        self._audio_start = first + timing.audio_after(sample - first)
        audio_stop = np.where(self.ends, stop, first + timing.audio_after(stop - first))
        self._audio_samples = samples = np.where(flags & AUDIBLE, audio_stop - self._audio_start, 0)
        records["audio_samples"], records["first_audio"] = samples, samples.cumsum() - samples

    def windows(self, mels: np.ndarray, bins: int) -> Windows:
        """`mels` are the arrays that the rows describe."""
        return Windows(mels, self._rows["feed"]["mel"], self._first_frame, self.records["frames"], bins)

    def write_audio(self, audio: np.ndarray) -> None:
        """A task's audio is three runs: for its lead-in, for its utterance's array, and for that array's start."""
        segment, feed = self._rows["segment"], self._rows["feed"]
        start, samples, room = self._audio_start, self._audio_samples, feed["room"]
        early = np.minimum(np.maximum(segment["own"] - start, 0), samples)
        own = samples - early
        assert (own <= room).all()
        place = (start + early - feed["audio_origin"]) % np.maximum(room, 1)
        wrapped = np.maximum(place + own - room, 0)

        addresses, sizes = np.empty((2, len(start), 3), np.int64)
        addresses[:, 0], sizes[:, 0] = segment["lead_in"] + SAMPLE_BYTES * (start - segment["first"]), early
        addresses[:, 1], sizes[:, 1] = feed["audio"] + SAMPLE_BYTES * place, own - wrapped
        addresses[:, 2], sizes[:, 2] = feed["audio"], wrapped
        copies.scatter(audio, addresses.ravel(), SAMPLE_BYTES * sizes.ravel())

    def count_audio(self) -> np.ndarray:
        """Adds it to each utterance's `made`. Returns a task of each one that has thereby reached its `wake_at`."""
        order = self._rows["counters"].argsort()
        counters = self._rows["counters"][order]
        is_new = np.ones(len(order), bool)  # an utterance may have several tasks
        is_new[1:] = counters[1:] != counters[:-1]
        (starts,) = is_new.nonzero()
        counters = counters[starts]

        before = copies.read_integers(counters + _COUNTER_BYTES * MADE)
        after = before + np.add.reduceat(self._audio_samples[order], starts)
        copies.write_integers(counters + _COUNTER_BYTES * MADE, after)
        # A caller sets `wake_at` and then reads `made`. In the opposite order here, one of the two must see the other.
        wake_at = copies.read_integers(counters + _COUNTER_BYTES * WAKE_AT)
        return order[starts[(before < wake_at) & (wake_at <= after)]]
