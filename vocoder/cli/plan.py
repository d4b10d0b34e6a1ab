"""What a run of `synth` will make, worked out from the files' headers before anything is written."""

import argparse
import itertools
import os
from collections.abc import Iterable, Iterator

from vocoder.audio import FORMATS, READ_SUFFIXES, describe_written
from vocoder.cli.inputs import Input, find_inputs
from vocoder.cli.messages import SilentTally, Tally, muted
from vocoder.cli.paths import Job, Outputs
from vocoder.corpus.mel_files import ARCHIVE_SUFFIXES, SUFFIXES, MelFiles
from vocoder.errors import InputError, VocoderError, require
from vocoder.intake.mels import Mel, MelStream
from vocoder.model import Model


class Mels:
    """The mels that the options name. They are surveyed first, and then read one by one, so memory stays flat."""

    def __init__(self, args: argparse.Namespace, model: Model) -> None:
        # A bad option is reported once, not for every file.
        require(args.batch is None or args.batch > 0, "--batch must be at least 1")
        MelStream(model, recipe=args.recipe, stats=args.stats)
        self.model, self._args = model, args
        self._files = MelFiles(
            model, layout=args.layout, recipe=args.recipe, stats=args.stats, batch=args.batch, analyses=True
        )

    def find(self, tally: Tally) -> list[Input]:
        args = self._args
        return find_inputs(
            args.inputs, SUFFIXES, tally, fallback=ARCHIVE_SUFFIXES, last_resort=READ_SUFFIXES, ignored=args.stats
        )

    def survey(self, inputs: Iterable[Input], tally: Tally) -> list[Job]:
        """A job for each mel, in order. Only pickles have to be read whole for that."""
        jobs = []
        with muted():
            for source in inputs:
                try:
                    for mel in self._files.read(source.path, source.part, wanted=()):
                        name = source.id if source.part else mel.name
                        jobs.append(Job(source, name, mel.suffix, mel.place, mel.values.size // self._files.bins))
                except VocoderError as error:
                    tally.fail(error)
        return jobs

    def load(self, jobs: Iterable[Job], tally: Tally) -> Iterator[tuple[Job, Mel]]:
        """Each one that passes the checks. The others are reported."""
        options = {"recipe": self._args.recipe, "stats": self._args.stats}
        for source, group in itertools.groupby(jobs, lambda job: job.source):
            its_jobs = list(group)
            saved = self._files.read(source.path, source.part, {job.place[0] for job in its_jobs})
            for job in its_jobs:
                mel = None
                with tally.about(job):
                    if not (found := next((found for found in saved if found.place == job.place), None)):
                        raise InputError("the file is damaged before this mel, or has changed")
                    mel = Mel(self.model, found.values, layout=found.layout, **options)
                if mel is not None:
                    yield job, mel

    def close(self) -> None:
        self._files.close()


def plan_files(args: argparse.Namespace, mels: Mels, tally: Tally) -> list[Job]:
    """The jobs that are to be done, with their targets. If any would replace a recording, the run is refused."""
    inputs, suffix = mels.find(tally), f".{args.format or 'wav'}"
    read = [*args.inputs, args.model, args.stats, args.recipe]
    outputs = Outputs(args.output, inputs, [suffix] if args.format else list(FORMATS), suffix, read)
    jobs = [job for job in outputs.assign(mels.survey(inputs, tally), tally) if not (job.exists and args.skip_existing)]
    # What is not marked may be an earlier release's, which only the mel's exact length can tell.
    doubtful = [job for job in jobs if job.exists and not may_replace(args, job, mels.model, None)]
    with muted():
        lengths = ((job, len(mel) * mels.model.hop) for job, mel in mels.load(doubtful, SilentTally()))
        if foreign := [job.target for job, samples in lengths if not may_replace(args, job, mels.model, samples)]:
            raise refusal(foreign)
    return jobs


def may_replace(args: argparse.Namespace, job: Job, model: Model, samples: int | None) -> bool:
    """Whether nothing is at the target but what `synth` made, or what it has been told to replace."""
    if args.overwrite or job.target == args.output or not os.path.exists(job.target):
        return True
    written = describe_written(job.target)
    return written is not None and (written.marked or (written.rate, written.samples) == (model.sample_rate, samples))


def refusal(targets: list[str]) -> InputError:
    others = f" and {len(targets) - 1:,} more" if len(targets) > 1 else ""
    return InputError(
        f"the run would replace {targets[0]}{others}, and audio without synth's mark may be a recording; "
        "give -o another folder, --skip-existing to leave such files, or --overwrite to replace them"
    )
