"""The caller's side of one-shot synthesis, for one mel or any number."""

import itertools
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import NamedTuple, TypeVar

import numpy as np

from vocoder.engine.backend import Utterance
from vocoder.errors import VocoderError
from vocoder.mel.intake import Mel
from vocoder.model import Model
from vocoder.scheduler.jobs import Call, Cutter, Job, Segment, frames_in
from vocoder.scheduler.rounds import Scheduler

Key = TypeVar("Key")
_SEGMENT = 1 << 17  # samples


class Item(NamedTuple):
    utterance: Utterance
    mel: Mel  # converted a segment at a time, when its turn is near


def run_batch(
    scheduler: Scheduler, items: Iterable[tuple[Key, Item]], progress: Callable[[int], object] | None = None
) -> Generator[tuple[Key, np.ndarray | VocoderError], None, None]:
    """Yields each item's key with its audio, or with its own failure, as it ends. Closing it cancels the rest.

    Items are drawn only far enough ahead to keep the slots full. `progress` is called on the caller's thread, about
    once a round, with the number of samples made since its last call.
    """
    model, ahead = scheduler.slots.model, 2 * scheduler.slots.backend.slots
    call, waiting, reported = Call(watched=progress is not None), iter(items), 0
    begun: dict[Job, tuple[Key, np.ndarray, Iterator[Segment]]] = {}
    with scheduler.serving(call):
        while True:
            segments: list[Segment] = []
            results: list[tuple[Key, np.ndarray | VocoderError]] = []
            while call.ended:
                segment = call.ended.popleft()
                key, audio, rest = begun[segment.job]
                if segment.error or segment.last:
                    results.append((key, segment.error or audio))
                    del begun[segment.job]
                else:
                    segments += itertools.islice(rest, 1)
            for key, item in itertools.islice(waiting, ahead - len(begun)):
                audio = _allocate(len(item.mel) * model.hop)
                rest = _segments(model, item, audio)
                if first := list(itertools.islice(rest, 2)):  # one to run, and one to follow it without a gap
                    segments += first
                    begun[first[0].job] = key, audio, rest
                else:
                    results.append((key, audio))
            if segments:
                scheduler.submit(call, segments)
            if progress and (made := call.samples - reported):
                reported += made
                progress(made)
            yield from results
            if not results:
                if not begun:
                    return
                scheduler.wait(call)


def _allocate(samples: int) -> np.ndarray:
    try:
        return np.empty(samples, np.float32)
    except MemoryError:
        raise VocoderError(f"there is no memory for {samples} samples of audio; stream() needs little") from None


def _segments(model: Model, item: Item, audio: np.ndarray) -> Iterator[Segment]:
    cutter, length = Cutter(model, item.utterance, audio), len(item.mel)
    step = frames_in(model, _SEGMENT)
    for start in range(0, length, step):
        if segment := cutter.cut(item.mel[start : start + step], last=start + step >= length):
            yield segment
