"""Turn audio into .npy mels, in the model's recipe or a named one."""

import argparse
import contextlib
import os
import sys

from vocoder.cli.messages import Progress, Tally, say
from vocoder.cli.options import add_model_source, add_recipe_options, read_model
from vocoder.cli.paths import Outputs, find_inputs, make_room
from vocoder.errors import require


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="+", metavar="AUDIO", help="audio files, folders of them, or .txt lists")
    parser.add_argument("-o", "--output", metavar="FILE|DIR", help="default: a .npy file beside each input")
    parser.add_argument("--skip-existing", action="store_true", help="leave results that are there already")
    add_recipe_options(parser)
    add_model_source(parser)


def run(args: argparse.Namespace) -> int:
    from vocoder.audio import READ_SUFFIXES, read_audio
    from vocoder.mel.analysis import make_mel, own_stats, recipe_of
    from vocoder.mel.files import save_mel
    from vocoder.mel.recipes import find_recipe
    from vocoder.mel.stats import read_stats

    require(args.output != "-", "a mel cannot go to standard output; give -o a .npy file or a folder")
    require(args.model or args.sample_rate is None, "--sample-rate describes a folder of binaries, not the audio")
    model = read_model(args) if args.model or args.recipe is None else None
    own = model.recipe if model else None
    recipe = recipe_of(model) if model and args.recipe is None else find_recipe(args.recipe, own)
    stats = None if args.stats is None else read_stats(args.stats, recipe)
    if model and recipe is own and stats is None:
        stats = own_stats(model)

    tally = Tally()
    inputs = find_inputs(args.inputs, READ_SUFFIXES, tally)
    outputs = Outputs(args.output, inputs, (".npy",), ".npy", [*args.inputs, args.model, args.stats])
    with contextlib.closing(Progress(len(inputs), "files")) as progress:
        for source in inputs:
            with tally.about(source.path):
                path = outputs.claim(source)
                if not (args.skip_existing and os.path.isfile(path)):
                    audio, rate = read_audio(source.path)
                    require(len(audio), "it holds no samples")
                    make_room(path)
                    save_mel(path, make_mel(audio, rate, recipe, stats))
                    say(str(path), sys.stdout)
            progress.advance()
    return tally.status
