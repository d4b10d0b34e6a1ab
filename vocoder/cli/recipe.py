"""Find the recipe that made a mel from a recording."""

import argparse
import json
import os
import shlex
import sys
from dataclasses import fields

from vocoder.audio import read_audio
from vocoder.cli.messages import say
from vocoder.cli.paths import make_room
from vocoder.corpus.mel_files import load_array
from vocoder.errors import InputError, require
from vocoder.files import replacing
from vocoder.finder import identify_recipe
from vocoder.model import Recipe
from vocoder.model.json_file import read_json

# The name spells the other fields, and would go stale when they are edited.
_SAVED = [field.name for field in fields(Recipe) if field.name != "name"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("audio", metavar="AUDIO", help="a recording; a sentence with a pause in it is best")
    parser.add_argument("mel", metavar="MEL", help="the mel that your own code made of it")
    parser.add_argument("-o", "--output", metavar="FILE.json", help="also save the recipe, for --recipe to read")
    parser.add_argument("--stats", metavar="FILE", help="what the mel is standardised with, if it is")
    parser.add_argument("--overwrite", action="store_true", help="replace a JSON file that this command did not write")


def run(args: argparse.Namespace) -> int:
    if args.output is not None:
        require(args.output.lower().endswith(".json"), f"-o {args.output}: a recipe's file name must end in .json")
        require(
            args.overwrite or _is_replaceable(args.output),
            f"{args.output} exists, and this command did not write it; give another -o, or --overwrite",
        )
    recipe, error = identify_recipe(*read_audio(args.audio), load_array(args.mel)[0], stats=args.stats)
    options = ["--recipe", recipe.name, *([] if args.stats is None else ["--stats", args.stats])]
    say(shlex.join(options), sys.stdout)
    say(f"The error that remains is {error:.3%} of the mel's deviation.", sys.stdout)
    if args.output is not None:
        make_room(args.output)
        with replacing(args.output) as scratch:
            scratch.write_text(json.dumps({name: getattr(recipe, name) for name in _SAVED}, indent=2) + "\n")
    return 0


def _is_replaceable(path: str) -> bool:
    """Only what this command wrote. A file with fewer fields may be a recipe too, but so is `{}`."""
    try:
        return not os.path.exists(path) or list(read_json(path)) == _SAVED
    except InputError:
        return False
