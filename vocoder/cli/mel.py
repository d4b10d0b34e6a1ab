"""Turn audio into .npy mels, in the model's recipe or a named one."""

import argparse
import contextlib
import sys
from pathlib import Path

from vocoder.audio import READ_SUFFIXES, read_audio
from vocoder.cli.inputs import find_inputs
from vocoder.cli.messages import Progress, Tally, say
from vocoder.cli.options import add_model_source, add_recipe_options, read_model
from vocoder.cli.paths import Job, Outputs, make_room
from vocoder.corpus.mel_files import save_mel
from vocoder.errors import require
from vocoder.mel.analysis import make_mel
from vocoder.mel.choice import choose_recipe


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "inputs", nargs="+", metavar="AUDIO", help="audio files, folders of them, or .txt or .scp lists"
    )
    parser.add_argument("-o", "--output", metavar="FILE|DIR", help="default: a .npy file beside each input")
    parser.add_argument("--skip-existing", action="store_true", help="leave results that are there already")
    add_recipe_options(parser)
    add_model_source(parser)


def run(args: argparse.Namespace) -> int:
    require(args.output != "-", "a mel cannot go to standard output; give -o a .npy file or a folder")
    require(args.model or args.sample_rate is None, "--sample-rate describes a folder of binaries, not the audio")
    model = read_model(args) if args.model or args.recipe is None else None
    recipe, stats = choose_recipe(model, args.recipe, args.stats)

    tally = Tally()
    inputs = find_inputs(args.inputs, READ_SUFFIXES, tally)
    outputs = Outputs(args.output, inputs, (".npy",), ".npy", [*args.inputs, args.model, args.stats, args.recipe])
    jobs = outputs.assign([Job(source) for source in inputs], tally)
    with contextlib.closing(Progress(len(jobs), "files")) as progress:
        for job in jobs:
            with tally.about(job):
                if not (args.skip_existing and job.exists):
                    require(not job.source.part, "audio inside an archive is not read; extract it first")
                    audio, rate = read_audio(job.source.path)
                    require(len(audio), "it holds no samples")
                    make_room(job.target)
                    save_mel(job.target, make_mel(audio, rate, recipe, stats))
                    say(str(Path(job.target)), sys.stdout)
            progress.advance()
    return tally.status
