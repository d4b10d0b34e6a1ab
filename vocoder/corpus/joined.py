"""A run's mels one after another, as one recording: in a file, or streamed."""

from collections.abc import Callable, Iterable, Iterator
from typing import BinaryIO

import numpy as np

from vocoder.audio.writing import WAV_MARK, to_pcm, wav_header, write_chunks
from vocoder.corpus.mels import Mels
from vocoder.corpus.running import Speaking
from vocoder.corpus.tally import muted
from vocoder.corpus.targets import Job, Writing
from vocoder.errors import VocoderError, require
from vocoder.intake.arrays import FRAMES_FIRST
from vocoder.vocoder import Vocoder

_GROUP_SAMPLES = 1 << 18  # for each slot: the audio that may have to wait for its turn

Progress = Callable[[int], object] | None


class Joined:
    """The mels are read twice, since a WAV's header must give the length of the good ones."""

    def __init__(self, mels: Mels, jobs: Iterable[Job], speaking: Speaking) -> None:
        self._mels, self._speaking = mels, speaking
        self.samples = {job: len(mel) * mels.model.hop for job, mel in mels.load(jobs)}
        self.total = sum(self.samples.values())

    def write(self, voice: Vocoder, writing: Writing, progress: Progress = None) -> None:
        def chunks() -> Iterator[np.ndarray]:
            yield from self._exactly(self._in_order(voice, progress))
            writing.claim([str(writing.output)])  # a file may have appeared since the run began

        with muted():
            write_chunks(str(writing.output), chunks(), self.total, voice.sample_rate, marked=True)

    def stream(self, voice: Vocoder, sink: BinaryIO, progress: Progress = None) -> None:
        sink.write(wav_header(self.total, voice.sample_rate, marked=True))
        with muted():
            for chunk in self._exactly((self._in_order if self._speaking.parallel else self._as_made)(voice, progress)):
                sink.write(to_pcm(chunk).tobytes())
                sink.flush()
        sink.write(WAV_MARK)

    def _as_made(self, voice: Vocoder, progress: Progress) -> Iterator[np.ndarray]:
        """One mel at a time, for a listener."""
        reading = self._mels.options
        options = {name: value for name, value in vars(self._speaking).items() if name != "parallel"}
        for _, mel in self._mels.arrays(self.samples):
            with voice.stream(
                mel, layout=FRAMES_FIRST, recipe=reading.recipe, stats=reading.stats, **options
            ) as chunks:
                for chunk in chunks:
                    yield chunk
                    if progress:
                        progress(len(chunk))

    def _in_order(self, voice: Vocoder, progress: Progress) -> Iterator[np.ndarray]:
        """Many mels at a time, in groups, so that those that end early do not pile up behind a long one."""
        groups: dict[int, list[Job]] = {}
        so_far, group_samples = 0, voice.status().slots * _GROUP_SAMPLES
        for job, length in self.samples.items():
            groups.setdefault(so_far // group_samples, []).append(job)
            so_far += length
        for jobs in groups.values():
            early, turns = {}, jobs[::-1]
            for job, audio in voice.synthesize_each(self._mels.load(jobs), **vars(self._speaking), progress=progress):
                if isinstance(audio, VocoderError):
                    raise type(audio)(f"{job}: {audio}")
                early[job] = audio
                while turns and turns[-1] in early:
                    yield early.pop(turns.pop())

    def _exactly(self, chunks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        missing = self.total
        for chunk in chunks:
            missing -= len(chunk)
            yield chunk
        require(not missing, "a mel changed while it was waiting, so the audio's length is wrong")
