"""Makes the results of a run's jobs, a file for each."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from vocoder.audio.writing import write_chunks
from vocoder.corpus.tally import Tally
from vocoder.corpus.targets import Job, Writing
from vocoder.errors import VocoderError
from vocoder.intake.mels import Mel
from vocoder.results import claim, make_room
from vocoder.vocoder import Vocoder

Made = TypeVar("Made")
# Threads. Compression runs outside the GIL. Plain files are mostly short calls, over which two threads would fight.
_COMPRESSING_WRITERS, _PLAIN_WRITERS = 8, 1
_MOST_UNWRITTEN = 1 << 25  # bytes, which keep the writers busy while this thread gives the engine its next mels


@dataclass(frozen=True, kw_only=True)
class Speaking:
    """The options of `Vocoder.synthesize_each` that have these names."""

    seed: int = 0
    temperature: float | None = None
    speaker: int | str | None = None
    parallel: bool = False


def speak(
    voice: Vocoder,
    work: Iterable[tuple[Job, Mel]],
    speaking: Speaking,
    writing: Writing,
    tally: Tally,
    done: Callable[[str], object],
    progress: Callable[[int], object] | None = None,
) -> None:
    """Writes each mel's audio to its job's target. The engine goes on while files are read and written."""

    def write(path: str, audio: np.ndarray) -> None:
        write_chunks(path, [audio], len(audio), voice.sample_rate, marked=True)

    audios = voice.synthesize_each(with_room(work, tally), **vars(speaking), progress=progress)
    write_each(audios, write, writing, tally, done)


def with_room(work: Iterable[tuple[Job, Made]], tally: Tally) -> Iterator[tuple[Job, Made]]:
    writable: set[str] = set()
    for job, value in work:
        try:
            make_room(job.target, writable)
        except VocoderError as error:
            tally.fail(error)
        else:
            yield job, value


def write_each(
    results: Iterable[tuple[Job, np.ndarray | VocoderError]],
    write: Callable[[str, np.ndarray], object],
    writing: Writing,
    tally: Tally,
    done: Callable[[str], object],
) -> None:
    """The thread that writes a file tells `done`. Signals reach no such thread, so no finished file goes untold."""
    pending, telling = deque[tuple[Job, Future[None], int]](), threading.Lock()
    threads, unwritten = _COMPRESSING_WRITERS if writing.suffixes[0] in (".flac", ".ogg") else _PLAIN_WRITERS, 0

    def finish(job: Job, result: np.ndarray | VocoderError) -> None:
        if isinstance(result, VocoderError):
            raise result
        claim([job.target], writing.command, writing.overwrite)  # a file may have appeared since the run began
        write(job.target, result)
        with telling:
            done(job.target)

    def settle_oldest() -> int:
        job, outcome, size = pending.popleft()
        with tally.catching(job):
            outcome.result()
        return size

    with ThreadPoolExecutor(threads) as writers:
        for job, result in results:
            size = result.nbytes if isinstance(result, np.ndarray) else 0
            pending.append((job, writers.submit(finish, job, result), size))
            unwritten += size
            while pending and (pending[0][1].done() or (unwritten > _MOST_UNWRITTEN and len(pending) > threads)):
                unwritten -= settle_oldest()
        while pending:
            settle_oldest()
