"""Speak recordings from their own mels, and score the results."""

import argparse
import contextlib
import importlib.util
import json
import os
import sys
from collections.abc import Iterator, Sequence

import numpy as np

from vocoder.audio import READ_SUFFIXES, claimed_seconds, read_audio
from vocoder.cli.inputs import Input, find_inputs
from vocoder.cli.messages import Progress, Tally, say
from vocoder.cli.options import add_model_options, add_recipe_options, add_sampling_options, read_model
from vocoder.cli.paths import make_room
from vocoder.cli.speaking import add_parallel_option, open_voice, sampling_options, speak_each
from vocoder.engine.options import sampling_for
from vocoder.errors import VocoderError, require
from vocoder.evaluation.pairing import Pair, check_comparable, pair_up
from vocoder.evaluation.report import Scores, badness, summarise, table, title
from vocoder.files import identity, reading, replacing
from vocoder.intake.arrays import BINS_FIRST
from vocoder.intake.mels import Mel, MelStream
from vocoder.mel.analysis import make_mel
from vocoder.mel.choice import choose_recipe
from vocoder.model import Model

_PICTURES = (".png", ".svg", ".pdf")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "inputs", nargs="+", metavar="AUDIO", help="recordings of speech, folders of them, or .txt or .scp lists"
    )
    parser.add_argument("--plot", metavar="FILE", help="draw the worst clip's spectrograms in a .png, .svg or .pdf")
    parser.add_argument("--json", action="store_true", help="print the scores as one JSON object")
    add_parallel_option(parser)
    add_recipe_options(parser.add_argument_group("the mels"))
    add_sampling_options(parser)
    add_model_options(parser)


def run(args: argparse.Namespace) -> int:
    _require_packages("pesq", "pystoi", *(() if args.plot is None else ("matplotlib",)))
    from vocoder.evaluation.measures import score

    model, tally = read_model(args), Tally()
    # A bad option is reported once, not for every file.
    check_comparable(model)
    sampling_for(model, **sampling_options(args))
    MelStream(model, recipe=args.recipe, stats=args.stats)
    inputs = find_inputs(args.inputs, READ_SUFFIXES, tally)
    if args.plot is not None:
        _check_plot(args, inputs)

    seconds = _survey(inputs, tally)
    scores: dict[str, Scores] = {}
    worst: tuple[str, Pair] | None = None
    with contextlib.closing(Progress(None, "s of audio", per_unit=model.sample_rate)) as progress:
        for path, pair in _copies(args, model, seconds, tally, progress):
            with tally.about(path):
                scores[path] = score(pair)
                if worst is None or badness(scores[path]) > badness(scores[worst[0]]):
                    worst = path, pair
    in_order = {path: scores[path] for path in seconds if path in scores}
    if args.json:
        say(json.dumps(summarise(in_order), indent=2, allow_nan=False), sys.stdout)
    elif in_order:
        say(table(in_order), sys.stdout)
    if args.plot and worst:
        _plot(args.plot, worst[1], title(worst[0], scores[worst[0]]))
    return tally.status


def _require_packages(*names: str) -> None:
    if missing := [name for name in names if importlib.util.find_spec(name) is None]:
        raise VocoderError(
            f"evaluate needs {' and '.join(missing)}; "
            "install the evaluate extra: pip install -e '.[evaluate]' in the project's folder"
        )


def _check_plot(args: argparse.Namespace, inputs: Sequence[Input]) -> None:
    read = [*args.inputs, *(source.path for source in inputs), args.model, args.stats, args.recipe]
    is_input = os.path.exists(args.plot) and identity(args.plot) in map(identity, filter(None, read))
    require(not is_input, f"the plot would replace the input {args.plot}; give --plot another name")
    require(args.plot.lower().endswith(_PICTURES), f"--plot {args.plot}: end its name in {' or '.join(_PICTURES)}")
    make_room(args.plot)


def _survey(inputs: Sequence[Input], tally: Tally) -> dict[str, float]:
    """The seconds that each file claims to hold, by its path."""
    seconds = {}
    for source in inputs:
        with tally.about(source.path):
            require(not source.part, "audio inside an archive is not read; extract it first")
            with reading(source.path) as (file, size):
                seconds[source.path] = claimed_seconds(file, size)
    return seconds


def _copies(
    args: argparse.Namespace, model: Model, seconds: dict[str, float], tally: Tally, progress: Progress
) -> Iterator[tuple[str, Pair]]:
    """Each recording with the model's copy of it, as that ends. The others are reported."""
    recipe, stats = choose_recipe(model, args.recipe, args.stats)

    def analysed() -> Iterator[tuple[tuple[str, np.ndarray, int], Mel]]:
        for path in seconds:
            mel = None
            with tally.about(path):
                audio, rate = read_audio(path)
                require(len(audio), "it holds no samples")
                values = make_mel(audio, rate, recipe, stats)
                mel = Mel(model, values, layout=BINS_FIRST, recipe=args.recipe, stats=args.stats)
            if mel is not None:
                yield (path, audio, rate), mel

    if not seconds:
        return
    lengths = [round(length * model.sample_rate) for length in seconds.values()]
    progress.expect(sum(lengths))
    with open_voice(args, model, lengths) as voice:
        for (path, recording, rate), output in speak_each(args, voice, analysed(), progress):
            if isinstance(output, VocoderError):
                tally.fail(type(output)(f"{path}: {output}"))
            else:
                yield path, pair_up(model, recipe, recording, rate, output)


def _plot(path: str, pair: Pair, heading: str) -> None:
    from vocoder.evaluation.plot import draw

    with replacing(path) as scratch:
        draw(pair, heading).savefig(scratch, format=path.rpartition(".")[2].lower())
