"""The mels of a run. They are surveyed by their headers first, and then read one by one, so memory stays flat."""

import itertools
import os
from collections.abc import Iterable, Iterator

import numpy as np

from vocoder.audio import reading as audio
from vocoder.corpus.inputs import Input, expand, files_in, kind_of, only_audio
from vocoder.corpus.lists import is_companion
from vocoder.corpus.mel_files import MelFiles, Reading, SavedMel
from vocoder.corpus.tally import Tally
from vocoder.corpus.targets import Job
from vocoder.errors import InputError, VocoderError
from vocoder.files import identity
from vocoder.intake.arrays import FRAMES_FIRST, as_block, usual_layout
from vocoder.intake.mels import Mel, MelStream
from vocoder.model import Model

# In a folder, a file so named must be readable. One of any other name counts if its first bytes are sure to be these.
SUFFIXES = (".npy", ".npz", ".pt", ".h5", ".hdf5", ".ark", ".pkl")
_KINDS = ("npy", "npz", "torch", "hdf5", "kaldi", "pickle")
_SHORT_VALUES = 1 << 18


class Mels:
    """With `analyses`, a recording stands for its mel."""

    def __init__(self, model: Model, options: Reading, tally: Tally, *, analyses: bool = True) -> None:
        MelStream(model, layout=options.layout, recipe=options.recipe, stats=options.stats)  # refuses bad ones, once
        self.model, self.options, self.tally, self._analyses = model, options, tally, analyses
        self._files = MelFiles(model, options, analyses=analyses)
        self._no_mel = f"no mel of {self._files.bins} bins" + " that --key names" * bool(options.keys)

    def survey(self, names: Iterable[str]) -> list[Job]:
        """A job for each mel in these files, folders and lists, in order. Only pickles are read whole for that."""
        jobs = []
        for source in expand(names, [SUFFIXES, audio.SUFFIXES], self.tally):
            jobs += self._in_folder(source.path) if source.is_folder else self._in_file(source)
        self.tally.tell_left_out()
        self._files.picker.check_names_met()
        return _with_layouts(jobs)

    def arrays(self, jobs: Iterable[Job]) -> Iterator[tuple[Job, np.ndarray]]:
        """Each one's values, frames first. Those that cannot be read are reported."""
        for _, group in itertools.groupby(jobs, lambda job: id(job.source)):  # a file may be named twice running
            its_jobs = list(group)
            saved = self._files.read(its_jobs[0].source, {job.place[0] for job in its_jobs})
            for job in its_jobs:
                yield from self.tally.attempt(job, self._next_frames, saved, job)

    def load(self, jobs: Iterable[Job]) -> Iterator[tuple[Job, Mel]]:
        """Each one that also passes the check on its values."""
        for job, frames in self.arrays(jobs):
            yield from self.tally.attempt(job, self._check, frames)

    def close(self) -> None:
        self._files.close()

    def _check(self, frames: np.ndarray) -> Mel:
        """A short one is laid out for the engine now, while it is in the cache and the engine may still be opening."""
        values = as_block(frames) if frames.size <= _SHORT_VALUES else frames
        return Mel(self.model, values, layout=FRAMES_FIRST, recipe=self.options.recipe, stats=self.options.stats)

    def _next_frames(self, saved: Iterator[SavedMel], job: Job) -> np.ndarray:
        for mel in saved:
            if mel.place == job.place:
                return self._files.frames(mel, job.layout)
        raise InputError("the file is damaged before this mel, or has changed")

    def _in_folder(self, folder: str) -> list[Job]:
        """Its mels, or with none its recordings."""
        files, stats, jobs, others = files_in(folder, self.tally), self.options.stats, [], []
        if isinstance(stats, str | os.PathLike) and (known := identity(stats)):
            files = [file for file in files if identity(file.path) != known]
        names = {os.path.basename(file.path) for file in files}
        for file in files:
            if is_companion(os.path.basename(file.path), names):
                self.tally.leave_out(file.path, "saved with a mel")
            elif file.path.lower().endswith(SUFFIXES) or kind_of(file) in _KINDS:
                jobs += self._in_file(file)
            else:
                others.append(file)
        if self._analyses and not jobs and not any(name.lower().endswith(SUFFIXES) for name in names):
            jobs = [job for file in only_audio(others, self.tally) for job in self._in_file(file)]
        else:
            for file in others:
                self.tally.leave_out(file.path, "not a mel file")
        if not jobs:
            self.tally.fail(InputError(f"{folder} holds {self._no_mel}; those with other bins need their --recipe"))
        return jobs

    def _in_file(self, source: Input) -> list[Job]:
        jobs, bins = [], self._files.bins
        try:
            for mel in self._files.read(
                source, (), lambda name: self.tally.leave_out(f"{name!r:.60} in {source.path}", self._no_mel)
            ):
                frames = mel.values.size // bins if mel.length is None else mel.length
                jobs.append(Job(source, mel.name, mel.suffix, mel.place, frames, mel.layout))
            if not jobs:
                self.tally.leave_out(source.path, self._no_mel)
        except VocoderError as error:
            if source.in_folder and not source.path.lower().endswith(SUFFIXES + audio.SUFFIXES):
                self.tally.leave_out(source.path, "cannot be read")
            else:
                self.tally.fail(error)
        return _with_layouts(jobs)


def _with_layouts(jobs: list[Job]) -> list[Job]:
    """Square mels take the layout of the others, where those agree."""
    usual = usual_layout(job.layout for job in jobs)
    for job in jobs:
        job.layout = job.layout or usual
    return jobs
