"""Train a voice on a folder of recordings. The same command resumes it."""

import argparse
import contextlib
import dataclasses
import importlib.util
import math
import os
from collections.abc import Container
from pathlib import Path
from typing import Any

from vocoder.cli.messages import Progress, say
from vocoder.cli.options import add_key_option
from vocoder.corpus.mel_files import Reading
from vocoder.errors import VocoderError, require, warn
from vocoder.files import identity
from vocoder.mel.choice import choose_recipe
from vocoder.model import Model, Recipe
from vocoder.model.limits import check_integer
from vocoder.model.load import DEFAULT_VOICE, load_model, model_path, shipped_voices
from vocoder.model.recipes import find_recipe
from vocoder.train.predictions import pair, read_predictions
from vocoder.train.recordings import Recording, read_recordings

SIZES = {
    "layers": "(default: 12)",
    "residual": "residual and gated channels (default: 64)",
    "skip": "skip and head channels (default: 128)",
    "width": "the conditioner's channels (default: 384)",
}


def add_arguments(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("folder", type=Path, metavar="FOLDER", help="recordings at any rates, in it or in its subfolders")
    add("-o", "--output", type=Path, required=True, metavar="MODEL", help="its checkpoint is MODEL.checkpoint")
    add("--overwrite", action="store_true", help="replace a file, or a checkpoint, that this run did not write")
    add("--validation", type=Path, metavar="FOLDER", help="recordings not to train on, whose loss is reported")
    add("--init", type=Path, metavar="MODEL", help="fine-tune this model, or the shipped voice of this name")
    add("--seconds", type=float, help="of training, over all resumptions, without start-up (default: 600)")
    add("--steps", type=int, help="a budget in steps; given both, whichever runs out first")
    add("--device", default="auto", help="auto, cpu, cuda or cuda:N")
    add("--seed", type=int, default=0)
    add("--learning-rate", type=float, help="its peak (default: 2e-3, or 5e-4 with --init)")
    add("--batch", type=int, help="segments a step (default: 16 for each band on a GPU, 2 on a CPU)")
    add("--frames", type=int, default=32, help="of a segment (default: 32)")
    add("--cooling", type=float, help="of voiced sounds' temperature (default: 0.4, or 0.25 with no envelope)")
    add("--checkpoint-seconds", type=float, default=30, help="between saves (default: 30)")
    add("--no-compile", action="store_false", dest="compiled", help="on a GPU, start at once but train more slowly")
    mels = command.add_argument_group("the mels")
    add = mels.add_argument
    add("--recipe", help="a name, with any changes, or a JSON file (default: tacotron2, or --init's)")
    add("--stats", metavar="FILE", help="what the mels are standardised with, or `typical`")
    add("--mels", help="an acoustic model's aligned predictions, named as the recordings")
    add("--layout", choices=("bins-first", "frames-first"), help="of those, where their shapes cannot tell")
    add_key_option(mels)
    add = command.add_argument_group("what the file says; with --init, what that one says").add_argument
    add("--temperature", type=float, help="(default: 1)")
    add("--probability-floor", type=float, help="as a fraction of the likeliest class's (default: 0)")
    add("--match-mel", action=argparse.BooleanOptionalAction, help="filter the audio to fit its mel (default: on)")
    add("--description")
    add = command.add_argument_group("the size of a new model").add_argument
    add("--shape", choices=("voice", "nv-large"), help="that shipped voice's; nv-large is eight-bit (default: voice)")
    for name, meaning in SIZES.items():
        add(f"--{name}", type=int, help=meaning)


def run(args: argparse.Namespace) -> int:
    train(args)
    return 0


def train(args: argparse.Namespace) -> list[float]:
    """Returns the losses."""
    if importlib.util.find_spec("torch") is None:
        raise VocoderError("training needs PyTorch; install vocoder with its `torch` extra")
    from vocoder.train.run import Run, Settings, explaining_memory

    _check_output(args.output, args.init and Path(model_path(args.init)))
    check_integer("--seed", args.seed, 0, (1 << 63) - 1)
    with explaining_memory():
        origin = _origin(args)
        defaults: dict[str, Any] = {
            "seconds": math.inf if args.steps else 600.0,
            "learning_rate": 5e-4 if args.init else 2e-3,
            "cooling": 0.25 if origin.envelope is None else 0.4,
        }
        options = {field.name: getattr(args, field.name) for field in dataclasses.fields(Settings)}
        settings = Settings(**options | defaults | _given(args, *defaults))
        total, unit = (settings.steps, "steps") if settings.steps else (settings.seconds, "s")
        training = Run(origin, lambda: _read(args, origin), args.output, settings, say)
        with contextlib.closing(Progress(total, unit)) as bar:
            try:
                losses = training.train(lambda share: bar.advance(share * total))
            except (KeyboardInterrupt, SystemExit):  # the second is SIGTERM's or SIGHUP's
                training.save()
                say(f"Saved at step {training.progress.steps}. The same command resumes")
                raise
    say(f"Wrote {args.output}")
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
    """A run that began when nv-large was the default shape and voice goes on as it began."""
    from vocoder.train.checkpoint import Checkpoint

    if Checkpoint.path_for(args.output).exists():
        earlier = {"shape": args.shape or "nv-large"} if args.init is None else {}
        if args.init and Path(model_path(args.init)).resolve() == shipped_voices()[DEFAULT_VOICE].resolve():
            earlier = {"init": shipped_voices()["nv-large"]}
        if earlier:
            model = _asked_for(argparse.Namespace(**vars(args) | earlier))
            if Checkpoint(args.output, model).began_from_origin():
                return model
    return _asked_for(args)


def _asked_for(args: argparse.Namespace) -> Model:
    from vocoder.train.refitting import with_recipe
    from vocoder.train.untrained import untrained_model

    sizes = _given(args, "shape", *SIZES)
    require(
        not (sizes and args.init), f"--{next(iter(sizes), '')} sizes a new model, and --init keeps its model's sizes"
    )
    if args.init is None:
        model = untrained_model(*_recipe(args, None), **sizes, seed=args.seed)
    else:
        model = load_model(args.init)
        if args.recipe is not None or args.stats is not None:
            model = with_recipe(model, *_recipe(args, model))
    sampler = dataclasses.replace(model.network.sampler, **_given(args, "temperature", "probability_floor"))
    network = dataclasses.replace(model.network, sampler=sampler)
    return dataclasses.replace(model, network=network, **_given(args, "description", "match_mel"))


def _recipe(args: argparse.Namespace, init: Model | None) -> tuple[Recipe, Any]:
    """The model's recipe, and its statistics."""
    recipe, stats = choose_recipe(init, args.recipe or (None if init else "tacotron2"), args.stats)
    if stats is None and init and recipe == init.recipe:
        stats = init.stats
    elif stats is not None and not recipe.standardised:
        recipe = find_recipe(f"{recipe.name},standardised=true", recipe)
    require(
        stats is not None or not recipe.standardised,
        f"{recipe.name} mels are standardised; give --stats the file that your acoustic model was trained with",
    )
    if not recipe.logarithm:
        warn("a voice learns better from logarithms; train it with logarithm=true, and let `synth --recipe` convert")
    return recipe, stats


def _read(args: argparse.Namespace, model: Model) -> tuple[list[Recording], list[Recording]]:
    """Those to train on, and those to validate with, whose folder may lie inside the others'."""
    held_out = _recordings(args.validation) if args.validation else []
    unwanted = {identity(recording.path) for recording in held_out}
    if args.validation and args.folder.resolve().is_relative_to(args.validation.resolve()):
        warn("--validation holds the recordings that are trained on, so its loss cannot show overfitting")
        unwanted = set()
    recordings = _recordings(args.folder, unwanted)
    if args.mels is None:
        return recordings, held_out
    require(os.path.exists(args.mels), f"--mels {args.mels}: no such folder, list or archive")
    predictions = read_predictions(args.mels, model, Reading(layout=args.layout, keys=args.keys))
    return pair(recordings, held_out, predictions, model)


def _recordings(folder: Path, unwanted: Container[object] = ()) -> list[Recording]:
    require(folder.is_dir(), f"{folder} is not a folder; give one that holds recordings")
    recordings = read_recordings(folder, unwanted)
    require(recordings, f"{folder} holds no audio that can be read; WAV, FLAC, Ogg and MP3 can")
    return recordings
