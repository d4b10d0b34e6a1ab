"""Trains a voice on a folder of audio. Run the same command again to resume it."""

import argparse
import dataclasses
import importlib.util
import logging
import math
import os
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from vocoder.errors import InputError, VocoderError, require
from vocoder.model import Model
from vocoder.model.limits import check_integer
from vocoder.model.load import load_model

log = logging.getLogger("vocoder.train")

SIZES = {
    "layers": "(default: 20)",
    "residual": "residual and gated channels (default: 64)",
    "skip": "skip and head channels (default: 256)",
    "width": "the conditioner's channels (default: 320)",
}


def parser() -> argparse.ArgumentParser:
    command = argparse.ArgumentParser(prog="python -m vocoder.train", description=__doc__)
    add_arguments(command)
    return command


def add_arguments(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("folder", type=Path, metavar="FOLDER", help="recordings at any rates, in it or in its subfolders")
    add("-o", "--output", type=Path, required=True, metavar="MODEL", help="its checkpoint is MODEL.checkpoint")
    add("--init", type=Path, metavar="MODEL", help="fine-tune this model")
    add("--seconds", type=float, help="of training, over all resumptions, without start-up (default: 600)")
    add("--steps", type=int, help="a budget in steps; given both, whichever runs out first")
    add("--device", default="auto", help="auto, cpu, cuda or cuda:N")
    add("--seed", type=int, default=0)
    add("--learning-rate", type=float, help="its peak (default: 2e-3, or 5e-4 with --init)")
    add("--batch", type=int, help="segments a step (default: 16 on a GPU, 2 on a CPU)")
    add("--frames", type=int, default=32, help="of a segment (default: 32)")
    add("--cooling", type=float, default=0.25, help="of voiced sounds' temperature; 0 for none (default: 0.25)")
    add("--checkpoint-seconds", type=float, default=30, help="between saves (default: 30)")
    add("--no-compile", action="store_false", dest="compiled", help="on a GPU, start at once but train more slowly")
    add = command.add_argument_group("what the file says; with --init, what that one says").add_argument
    add("--temperature", type=float, help="(default: 0.9)")
    add("--probability-floor", type=float, help="as a fraction of the likeliest class's (default: 0)")
    add("--match-mel", action=argparse.BooleanOptionalAction, help="filter the audio to fit its mel (default: on)")
    add("--description")
    add = command.add_argument_group("the size of a new model").add_argument
    for name, meaning in SIZES.items():
        add(f"--{name}", type=int, help=meaning)


def main(arguments: Sequence[str] | None = None) -> int:
    args = parser().parse_args(arguments)
    logging.basicConfig(format="%(message)s")
    log.setLevel(logging.INFO)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: log.warning("warning: %s", message)
            train(args)
    except VocoderError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        print("Interrupted. The same command resumes", file=sys.stderr)
        return 130
    return 0


def train(args: argparse.Namespace) -> list[float]:
    """Returns the losses."""
    if importlib.util.find_spec("torch") is None:
        raise VocoderError("training needs PyTorch; install vocoder with its `torch` extra")
    import torch

    from vocoder.train.run import Run, Settings

    _check_output(args.output, args.init)
    check_integer("--seed", args.seed, 0, (1 << 63) - 1)
    defaults = {"seconds": math.inf if args.steps else 600.0, "learning_rate": 5e-4 if args.init else 2e-3}
    options = {field.name: getattr(args, field.name) for field in dataclasses.fields(Settings)}
    options.update(defaults | _given(args, *defaults))
    settings = Settings(**options)
    try:
        run = Run(_origin(args), args.folder, args.output, settings)
        try:
            losses = run.train()
        except KeyboardInterrupt:
            run.save()
            raise
    except (MemoryError, torch.cuda.OutOfMemoryError):
        raise VocoderError("out of memory; lower --batch or --frames, or train on less audio") from None
    log.info("Wrote %s", args.output)
    return losses


def _given(args: argparse.Namespace, *names: str) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(args, name)) is not None}


def _check_output(output: Path, init: Path | None) -> None:
    """Now, rather than at the first save."""
    require(not output.is_dir(), f"{output} is a folder; -o names the model file to write")
    folder = output.resolve().parent
    require(folder.is_dir() and os.access(folder, os.W_OK), f"cannot write {output}: {folder} is no writable folder")
    same = init is not None and init.exists() and output.exists() and output.samefile(init)
    require(not same, f"{output} is the model to start from; give -o another name")


def _origin(args: argparse.Namespace) -> Model:
    from vocoder.train.untrained import untrained_model

    sizes = _given(args, *SIZES)
    require(
        not (sizes and args.init), f"--{next(iter(sizes), '')} sizes a new model, and --init keeps its model's sizes"
    )
    model = load_model(args.init) if args.init else untrained_model(**sizes, seed=args.seed)
    sampler = dataclasses.replace(model.network.sampler, **_given(args, "temperature", "probability_floor"))
    network = dataclasses.replace(model.network, sampler=sampler)
    return dataclasses.replace(model, network=network, **_given(args, "description", "match_mel"))
