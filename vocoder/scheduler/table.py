"""The table that has a row for each slot. It is the only form in which a round sees the utterances."""

import itertools
from collections.abc import Iterable, Sequence

import numpy as np

from vocoder.native import address_of
from vocoder.scheduler.utterance import SEGMENT, Feed, Utterance, all_segments

_SAMPLING = np.dtype([("seed", "u8"), ("temperature", "f4"), ("speaker", "i4")])
# A `Feed`, with each array as its address and its length. A mel that lies on a GPU has the address 0.
_FEED = np.dtype([(name, "i8") for name in ("mel", "frames", "audio", "room", *Feed._fields[2:])])
ROW = np.dtype([
    ("sampling", _SAMPLING),
    ("segment", SEGMENT),
    ("feed", _FEED),
    ("flags", "i8"),
    ("counters", "i8"),  # the address of its utterance's
    ("next", "i8"),  # the sample that it makes next, which is before its segment's first while it is being primed
])  # fmt: skip


def new_rows(utterances: Sequence[Utterance], segments: Sequence[np.ndarray], priming: int) -> np.ndarray:
    """A row for each of the `segments` of each utterance. Its feed is left empty."""
    rows = np.zeros(len(utterances), ROW)
    rows["sampling"] = [utterance.sampling for utterance in utterances]
    rows["flags"] = [utterance.flags for utterance in utterances]
    rows["counters"] = [utterance.counters.buffer_info()[0] for utterance in utterances]
    rows = rows.repeat([len(its_segments) for its_segments in segments])
    rows["segment"] = all_segments(segments)
    rows["next"] = rows["segment"]["first"] - priming
    return rows


def feed_records(feeds: Iterable[Feed], bins: int) -> np.ndarray:
    fields = itertools.chain.from_iterable(_described(feed, bins) for feed in feeds)
    return np.fromiter(fields, np.int64).view(_FEED)


def _described(feed: Feed, bins: int) -> tuple[int, ...]:
    """Copies trust these addresses, so all that they assume of the arrays is checked here."""
    mel, audio, mel_address = feed.mel, feed.audio, 0
    if isinstance(mel, np.ndarray):
        assert mel.dtype == np.float32 and mel.shape[1:] == (bins,) and mel.flags.c_contiguous
        mel_address = address_of(mel)
    assert audio.dtype == np.float32 and audio.flags.carray
    return mel_address, len(mel), address_of(audio), len(audio), *feed[2:]
