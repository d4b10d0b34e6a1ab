"""Turn audio into .npy mels, in the model's recipe or a named one."""

import argparse
import contextlib
from collections.abc import Iterator

import numpy as np

from vocoder.cli import options
from vocoder.cli.messages import Progress, announce, report
from vocoder.corpus.inputs import find_recordings
from vocoder.corpus.mel_files import analyse_file
from vocoder.corpus.running import with_room, write_each
from vocoder.corpus.tally import Tally
from vocoder.corpus.targets import Job, plan
from vocoder.errors import require
from vocoder.formats.npy import write_mel
from vocoder.mel.choice import choose_recipe


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="+", metavar="AUDIO", help="audio files, folders of them, or lists")
    parser.add_argument("-o", "--output", metavar="FILE|DIR", help="default: a .npy file beside each input")
    options.add_writing_options(parser)
    options.add_recipe_options(parser)
    options.add_model_source(parser)


def run(args: argparse.Namespace) -> int:
    require(args.output != "-", "a mel cannot go to standard output; give -o a .npy file or a folder")
    require(args.model or args.sample_rate is None, "--sample-rate describes a folder of binaries, not the audio")
    model = options.read_model(args) if args.model or args.recipe is None else None
    recipe, stats = choose_recipe(model, args.recipe, args.stats)
    writing, tally = options.writing_options(args, "mel", [".npy"]), Tally(report)
    jobs = plan([Job(source) for source in find_recordings(args.inputs, tally)], writing, tally)

    def analysed() -> Iterator[tuple[Job, np.ndarray]]:
        for job in jobs:
            yield from tally.attempt(job, analyse_file, job.source.path, recipe, stats)
            progress.advance()

    with contextlib.closing(Progress(len(jobs), "files")) as progress:
        write_each(with_room(analysed(), tally), write_mel, writing, tally, announce)
    return tally.status
