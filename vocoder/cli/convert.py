"""Turn a checkpoint or a folder of binaries into a model file."""

import argparse
import json
import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from vocoder.backend.reference import condition
from vocoder.cli.options import add_overwrite_option
from vocoder.convert import binaries, convert
from vocoder.corpus.mel_files import load_mel
from vocoder.errors import require
from vocoder.files import identity
from vocoder.intake.arrays import FRAMES_FIRST
from vocoder.intake.mels import read_mel
from vocoder.model import Model
from vocoder.results import prepare

_PIECE = 4096  # samples of cond_input made at a time


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "source", metavar="SOURCE", help="a checkpoint, a folder of nv-wavenet binaries or a model file"
    )
    parser.add_argument(
        "-o", "--output", required=True, metavar="MODEL", help="the file, or folder of binaries, to write"
    )
    parser.add_argument("--to", choices=("model", "binaries"), default="model", help="what to write (default: model)")
    parser.add_argument("--mel", metavar="FILE", help="with --to binaries: also write this mel's cond_input.bin")
    add_overwrite_option(parser)
    group = parser.add_argument_group("what the checkpoint and the files beside it do not tell")
    group.add_argument("--config", metavar="FILE", help="its config.json, hparams.json, JSON preset or model.conf")
    group.add_argument("--stats", metavar="FILE", help="its meanvar.joblib, stats.h5, cmvn.ark, .npy or .npz")
    group.add_argument(
        "--preset",
        metavar="NAME",
        help="published settings: autovc, r9y9-ljspeech, r9y9-cmu-arctic, espnet-ljspeech-softmax, nv-wavenet",
    )
    group.add_argument("--sample-rate", type=int, metavar="HZ", help="the audio's rate")
    group.add_argument("--max-dilation", type=int, metavar="N", help="nv-wavenet: the largest dilation")
    group.add_argument(
        "--embed-tanh", action=argparse.BooleanOptionalAction, help="nv-wavenet: whether a tanh follows the embedding"
    )
    group.add_argument("--speaker-vectors", metavar="FILE", help="r9y9: a .npy of global vectors, one row a speaker")
    group.add_argument(
        "--set",
        action="append",
        default=[],
        type=_setting,
        metavar="NAME=VALUE",
        help="any other setting, by the original project's name, as in stacks=4; may be repeated",
    )


def run(args: argparse.Namespace) -> int:
    require(args.to == "binaries" or not args.mel, "--mel goes with --to binaries; `vocoder synth` speaks a mel")
    _check_output(args)
    names = ("config", "stats", "preset", "speaker_vectors", "sample_rate", "max_dilation", "embed_tanh")
    options = dict(args.set) | {name: value for name in names if (value := getattr(args, name)) is not None}
    require("source" not in options, "source is not a setting")
    model = convert(args.source, **options)
    if args.to == "binaries":
        binaries.write(model, args.output, _cond_input(model, args.mel) if args.mel else None, args.overwrite)
    else:
        model.save(args.output, made_by="vocoder convert")
    print(f"{args.output}: {_summary(model, takes_mel=args.to == 'model' and model.conditioner is not None)}")
    return 0


def _setting(text: str) -> tuple[str, Any]:
    name, equals, value = (part.strip() for part in text.partition("="))
    if not name or not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=VALUE")
    try:
        return name, json.loads(value.lower())
    except ValueError:
        return name, value


def _check_output(args: argparse.Namespace) -> None:
    inputs = [args.source, args.config, args.stats, args.preset, args.speaker_vectors, args.mel]
    if args.to == "binaries":
        is_source = os.path.exists(args.output) and identity(args.output) == identity(args.source)
        require(not is_source, f"the result would overwrite the input {args.output}; give it another place")
    else:
        require(not os.path.isdir(args.output), f"{args.output} is not a file; name one, or add --to binaries")
        prepare(args.output, "convert", args.overwrite, inputs)


def _cond_input(model: Model, path: str) -> Iterator[np.ndarray]:
    """[samples, L, 2H] pieces of the mel's projected conditioning."""
    projection, conditioner = model.network.condition, model.conditioner
    require(conditioner is not None, "this model has no conditioner, so it cannot make cond_input from a mel")
    assert projection is not None and conditioner is not None
    mel, hop = read_mel(model, load_mel(path, model), layout=FRAMES_FIRST), model.hop
    require(len(mel), f"{path} has no frames")
    padded, count = np.pad(mel, ((conditioner.margin,) * 2, (0, 0)), "edge"), -(-_PIECE // hop)
    for start in range(conditioner.margin, conditioner.margin + len(mel), count):
        first, stop = max(start - model.lookbehind, 0), min(start + count, conditioner.margin + len(mel))
        vectors = condition(model, padded[first : stop + model.lookahead])
        yield np.tensordot(vectors[(start - first) * hop : (stop - first) * hop], projection, (1, 2))


def _summary(model: Model, takes_mel: bool) -> str:
    network = model.network
    takes = f"{model.bins} bins every {model.hop} samples" if takes_mel else "cond_input"
    speakers = f", {len(model.speakers)} speakers" if model.speakers else ""
    return (
        f"{network.shape.L} layers of {network.shape.R} channels, dilations to {max(network.dilations)}, "
        f"a {network.sampler.kind} head{speakers}, {model.sample_rate} Hz; takes {takes}"
    )
