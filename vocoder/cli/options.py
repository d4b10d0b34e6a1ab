"""Options that several commands share."""

import argparse
from collections.abc import Sequence
from dataclasses import fields
from typing import Any

from vocoder.corpus.mel_files import Reading
from vocoder.corpus.targets import Writing
from vocoder.model import Model
from vocoder.model.load import DEFAULT_VOICE, is_folder, load_model, shipped_voices, voice_for
from vocoder.model.recipes import find_recipe
from vocoder.vocoder import Vocoder


def add_model_source(parser: argparse.ArgumentParser, *, resamples: bool = False) -> None:
    parser.set_defaults(resamples=resamples)
    group = parser.add_argument_group("the model")
    group.add_argument(
        "--model", help="a shipped voice's name (`info` lists them), a model file or a folder of nv-wavenet binaries"
    )
    group.add_argument("--max-dilation", type=int, metavar="N", help="for binaries: the largest dilation")
    group.add_argument(
        "--embed-tanh", action=argparse.BooleanOptionalAction, help="for binaries: whether a tanh follows the embedding"
    )
    rate = "of the audio (default: the model's own, which binaries lack)" if resamples else "for binaries: their rate"
    group.add_argument("--sample-rate", type=int, metavar="HZ", help=rate)


def add_model_options(parser: argparse.ArgumentParser, *, resamples: bool = False) -> None:
    add_model_source(parser, resamples=resamples)
    group = parser.add_argument_group("the engine")
    group.add_argument("--device", default="auto", help="auto (default), cuda, cuda:N, cpu or reference")
    group.add_argument("--precision", default="auto", help="auto (default), float16, float32 or, on the CPU, int8")
    group.add_argument("--max-streams", type=int, metavar="N", help="utterances generated at once")
    group.add_argument("--threads", type=int, metavar="N", help="cores that the CPU kernel may use (default: all)")
    group.add_argument(
        "--match-mel",
        action=argparse.BooleanOptionalAction,
        help="filter the audio until its own mel is the one given (default: what the model says)",
    )


def add_recipe_options(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--recipe",
        help="the mels' recipe, if not the model's: a name (`info` lists them), name,field=value,... or a .json file",
    )
    parser.add_argument(
        "--stats",
        metavar="FILE",
        help="what the mels are standardised with: .npy, .npz, .joblib, .h5, .ark, .json or `typical`",
    )


def add_intake_options(parser: argparse._ActionsContainer) -> None:
    add_recipe_options(parser)
    parser.add_argument("--layout", choices=("bins-first", "frames-first"), help="where a mel's shape cannot tell")
    add_key_option(parser)
    parser.add_argument("--lengths", metavar="NAME", help="the entry that holds a batch's lengths, or `none`")


def add_key_option(parser: argparse._ActionsContainer) -> None:
    meaning = "take only the arrays of this name, where a file has several; may be repeated"
    parser.add_argument("--key", action="append", default=[], dest="keys", metavar="NAME", help=meaning)


def add_overwrite_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--overwrite", action="store_true", help="also replace files that this command did not make")


def add_writing_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--skip-existing", action="store_true", help="leave results that are there already")
    add_overwrite_option(parser)


def add_sampling_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("sampling")
    group.add_argument("--seed", type=int, default=0, help="the same for every mel (default: 0)")
    group.add_argument("--temperature", type=float, help="0 is greedy (default: the model's)")
    group.add_argument("--speaker", help="a name or a number, for a model that has speakers")


def reading_options(args: argparse.Namespace) -> Reading:
    return Reading(**{field.name: getattr(args, field.name) for field in fields(Reading) if field.name in args})


def writing_options(args: argparse.Namespace, command: str, suffixes: Sequence[str]) -> Writing:
    choices = {name: getattr(args, name) for name in ("output", "skip_existing", "overwrite")}
    return Writing(command=command, suffixes=suffixes, kept=files_read(args), **choices)


def files_read(args: argparse.Namespace) -> list[str | None]:
    return [*args.inputs, args.model, args.stats, args.recipe]


def model_name(args: argparse.Namespace) -> str:
    """With no --model, the shipped voice that suits --recipe."""
    recipe = getattr(args, "recipe", None)
    return args.model or (voice_for(find_recipe(recipe)) if recipe else DEFAULT_VOICE)


def read_model(args: argparse.Namespace, given: Model | None = None) -> Model:
    own_rate = None if args.resamples and not is_folder(args.model) else args.sample_rate
    folder = {"max_dilation": args.max_dilation, "embed_tanh": args.embed_tanh, "sample_rate": own_rate}
    source = given or args.model or shipped_voices()[model_name(args)]  # by its path, or a file of that name would win
    return load_model(source, match_mel=getattr(args, "match_mel", None), **folder)


def engine_options(args: argparse.Namespace, **changes: Any) -> dict[str, Any]:
    return {name: getattr(args, name) for name in ("device", "precision", "max_streams", "threads")} | changes


def load_voice(args: argparse.Namespace, model: Model, max_streams: int | None = None) -> Vocoder:
    options = engine_options(args, max_streams=max_streams or args.max_streams)
    return Vocoder.load(model, sample_rate=args.sample_rate, **options)
