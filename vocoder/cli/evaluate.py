"""Speak recordings from their own mels, and score the results."""

import argparse
import contextlib
import importlib.util
import json
import sys
from collections.abc import Iterator, Sequence

import numpy as np

from vocoder.audio.reading import claimed_seconds, read_audio
from vocoder.cli import options
from vocoder.cli.messages import Progress, report, say
from vocoder.cli.speaking import add_parallel_option, open_voice, speaking_options
from vocoder.corpus.inputs import Input, find_recordings
from vocoder.corpus.running import Speaking
from vocoder.corpus.tally import Tally
from vocoder.errors import VocoderError, require
from vocoder.evaluation.pairing import Pair, check_comparable, pair_up
from vocoder.evaluation.report import Scores, badness, summarise, table, title
from vocoder.files import reading, replacing
from vocoder.intake.arrays import BINS_FIRST
from vocoder.intake.mels import Mel, MelStream
from vocoder.mel.analysis import make_mel
from vocoder.mel.choice import choose_recipe
from vocoder.model import Model
from vocoder.results import prepare

_PICTURES = (".png", ".svg", ".pdf")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="+", metavar="AUDIO", help="recordings of speech, folders of them, or lists")
    parser.add_argument("--plot", metavar="FILE", help="draw the worst clip's spectrograms in a .png, .svg or .pdf")
    options.add_overwrite_option(parser)
    parser.add_argument("--json", action="store_true", help="print the scores as one JSON object")
    add_parallel_option(parser)
    options.add_recipe_options(parser.add_argument_group("the mels"))
    options.add_sampling_options(parser)
    options.add_model_options(parser)


def run(args: argparse.Namespace) -> int:
    _require_packages("pesq", "pystoi", *(() if args.plot is None else ("matplotlib",)))
    from vocoder.evaluation.measures import score

    model, tally = options.read_model(args), Tally(report)
    # A bad option is reported once, not for every file.
    check_comparable(model)
    speaking = speaking_options(args, model)
    MelStream(model, recipe=args.recipe, stats=args.stats)
    inputs = find_recordings(args.inputs, tally)
    if args.plot is not None:
        require(args.plot.lower().endswith(_PICTURES), f"--plot {args.plot}: end its name in {' or '.join(_PICTURES)}")
        prepare(args.plot, "evaluate", args.overwrite, [*options.files_read(args), *(file.path for file in inputs)])

    seconds = _survey(inputs, tally)
    scores: dict[str, Scores] = {}
    worst: tuple[str, Pair] | None = None
    with contextlib.closing(Progress(None, "s of audio", per_unit=model.sample_rate)) as progress:
        for path, pair in _copies(args, model, speaking, seconds, tally, progress):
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


def _survey(inputs: Sequence[Input], tally: Tally) -> dict[str, float]:
    """The seconds that each file claims to hold, by its path."""
    seconds = {}
    for source in inputs:
        with tally.about(source.path), reading(source.path) as (file, _):
            seconds[source.path] = claimed_seconds(file)
    return seconds


def _copies(
    args: argparse.Namespace,
    model: Model,
    speaking: Speaking,
    seconds: dict[str, float],
    tally: Tally,
    progress: Progress,
) -> Iterator[tuple[str, Pair]]:
    """Each recording with the model's copy of it, as that ends. The others are reported."""
    recipe, stats = choose_recipe(model, args.recipe, args.stats)

    def analyse(path: str) -> tuple[tuple[str, np.ndarray, int], Mel]:
        audio, rate = read_audio(path)
        require(len(audio), "it holds no samples")
        values = make_mel(audio, rate, recipe, stats)
        return (path, audio, rate), Mel(model, values, layout=BINS_FIRST, recipe=args.recipe, stats=args.stats)

    if not seconds:
        return
    lengths = [round(length * model.sample_rate) for length in seconds.values()]
    mels = (analysed for path in seconds for _, analysed in tally.attempt(path, analyse, path))
    with open_voice(args, model, lengths) as voice:
        outputs = voice.synthesize_each(mels, **vars(speaking), progress=progress.expect(sum(lengths)))
        for (path, recording, rate), output in outputs:
            if isinstance(output, VocoderError):
                tally.fail(type(output)(f"{path}: {output}"))
            else:
                yield path, pair_up(model, recipe, recording, rate, output)


def _plot(path: str, pair: Pair, heading: str) -> None:
    from vocoder.evaluation.plot import draw

    mark = {"Creator": "vocoder evaluate"}  # by which the command knows the files that it may replace
    with replacing(path) as scratch:
        draw(pair, heading).savefig(scratch, format=path.rpartition(".")[2].lower(), metadata=mark)
