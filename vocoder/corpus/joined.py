"""A run's mels one after another, as one recording: in a file, or streamed."""

from collections.abc import Callable, Iterable, Iterator
from typing import BinaryIO

import numpy as np

from vocoder.audio.delivery import samples_at
from vocoder.audio.limiter import limited
from vocoder.audio.pcm import to_pcm
from vocoder.audio.writing import WAV_MARK, wav_header, write_chunks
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
        self.total = sum(self.samples.values())  # these are at the model's rate

    def write(self, voice: Vocoder, writing: Writing, progress: Progress = None) -> None:
        def chunks() -> Iterator[np.ndarray]:
            yield from _exactly(self._in_order(voice, progress), self._length(voice))
            writing.claim([str(writing.output)])  # a file may have appeared since the run began

        with muted():
            write_chunks(str(writing.output), chunks(), self._length(voice), voice.sample_rate, marked=True)

    def stream(self, voice: Vocoder, sink: BinaryIO, progress: Progress = None) -> None:
        chunks = self._in_order(voice, progress) if self._speaking.parallel else self._as_made(voice, progress)
        sink.write(wav_header(self._length(voice), voice.sample_rate, marked=True))
        with muted():
            for chunk in limited(_exactly(chunks, self._length(voice)), voice.sample_rate):
                sink.write(to_pcm(chunk).tobytes())
                sink.flush()
        sink.write(WAV_MARK)

    def _length(self, voice: Vocoder) -> int:
        model_rate = self._mels.model.sample_rate
        return sum(samples_at(samples, model_rate, voice.sample_rate) for samples in self.samples.values())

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
                        progress(samples_at(len(chunk), voice.sample_rate, self._mels.model.sample_rate))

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


def _exactly(chunks: Iterable[np.ndarray], samples: int) -> Iterator[np.ndarray]:
    for chunk in chunks:
        samples -= len(chunk)
        yield chunk
    require(not samples, "a mel changed while it was waiting, so the audio's length is wrong")
