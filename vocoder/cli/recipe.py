"""Find the recipe that made a mel from a recording."""

import argparse
import json
import shlex
import sys
from dataclasses import fields

from vocoder.audio import read_audio
from vocoder.cli.messages import say
from vocoder.cli.options import add_key_option, add_overwrite_option
from vocoder.corpus.mel_files import load_array
from vocoder.errors import require
from vocoder.files import replacing
from vocoder.finder import identify_recipe
from vocoder.model import Recipe
from vocoder.results import claim, prepare

# The name spells the other fields, and would go stale when they are edited.
_SAVED = [field.name for field in fields(Recipe) if field.name != "name"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("audio", metavar="AUDIO", help="a recording; a sentence with a pause in it is best")
    parser.add_argument("mel", metavar="MEL", help="the mel that your own code made of it")
    parser.add_argument("-o", "--output", metavar="FILE.json", help="also save the recipe, for --recipe to read")
    parser.add_argument("--stats", metavar="FILE", help="what the mel is standardised with, if it is")
    add_key_option(parser)
    add_overwrite_option(parser)


def run(args: argparse.Namespace) -> int:
    if args.output is not None:
        require(args.output.lower().endswith(".json"), f"-o {args.output}: a recipe's file name must end in .json")
        claim([args.output], "recipe", args.overwrite, [args.audio, args.mel, args.stats])
    recipe, error = identify_recipe(*read_audio(args.audio), load_array(args.mel, args.keys), stats=args.stats)
    options = ["--recipe", recipe.name, *([] if args.stats is None else ["--stats", args.stats])]
    say(shlex.join(options), sys.stdout)
    say(f"The error that remains is {error:.3%} of the mel's deviation.", sys.stdout)
    if args.output is not None:
        prepare(args.output, "recipe", args.overwrite, ())
        with replacing(args.output) as scratch:
            scratch.write_text(json.dumps({name: getattr(recipe, name) for name in _SAVED}, indent=2) + "\n")
    return 0
