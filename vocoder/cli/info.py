"""Describe a model or a mel; with no file, this machine and the engine that it gets."""

import argparse
import os
import sys
import textwrap
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING

from vocoder.cli.messages import say
from vocoder.cli.options import add_model_options, read_model
from vocoder.errors import InputError, VocoderError

if TYPE_CHECKING:
    from vocoder.model import Model
    from vocoder.model.recipe import Recipe

Rows = Iterator[tuple[str, str]]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", nargs="?", metavar="FILE", help="a model, a folder of binaries, a mel or audio")
    add_model_options(parser)


def run(args: argparse.Namespace) -> int:
    for label, text in _machine(args) if args.file is None else _file(args):
        say(f"{label:12}{text}", sys.stdout)
    return 0


def _file(args: argparse.Namespace) -> Rows:
    from vocoder.mel.files import file_kind

    is_model = os.path.isdir(args.file) or args.file.lower().endswith(".safetensors")
    kind = "model" if is_model else file_kind(args.file)
    if kind == "model":
        args.model = args.file
        model = read_model(args)
        yield from _model(args, model)
        yield from _engine(args, model)
    else:
        yield from _audio(args.file) if kind == "audio" else _mel(args)


def _machine(args: argparse.Namespace) -> Rows:
    import platform

    import numpy as np

    from vocoder.mel.recipes import RECIPES

    model = read_model(args)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    yield "machine", f"{platform.system()} {platform.machine()}, {cores} usable cores"
    yield "software", f"Python {platform.python_version()}, NumPy {np.__version__}"
    yield from _engine(args, model)
    yield from _model(args, model)
    lines = textwrap.wrap(", ".join(RECIPES), 100, break_on_hyphens=False)
    yield from zip(["recipes", *[""] * len(lines)], lines, strict=False)


def _engine(args: argparse.Namespace, model: "Model") -> Rows:
    from vocoder.engine.choice import open_engine
    from vocoder.engine.engine import slots_of
    from vocoder.engine.options import check_options

    check_options(args.device, args.precision, args.max_streams)
    options = {"precision": args.precision, "max_streams": args.max_streams}
    try:  # the GPU is asked for by name, because `auto` passes over an absent one without a word
        engine = open_engine(model, device="cuda" if args.device == "auto" else args.device, **options)
    except VocoderError as error:
        if args.device != "auto":
            raise
        yield "GPU", "not used: " + " ".join(str(error).split())
        engine = open_engine(model, device="cpu", **options)
    with engine:
        backend = slots_of(engine).backend
        yield "engine", f"{backend.device}, {backend.precision}, {backend.slots} streams at once"
        yield "kernel", backend.description


def _model(args: argparse.Namespace, model: "Model") -> Rows:
    network, shape = model.network, model.network.shape
    weights = sum(tensor.size for tensor in model.tensors().values())
    yield "model", f"{args.model or 'the shipped voice'}: {weights:,} weights"
    if model.description:
        yield "about", "".join(letter if letter.isprintable() else " " for letter in model.description)
    yield "audio", f"{model.sample_rate} Hz, hop {model.hop}, look-ahead {model.lookahead} frames"
    layers = f"{shape.L} layers, {shape.K} taps, dilations to {max(network.dilations)}"
    yield "network", f"{layers}; residual {shape.R}, gate {2 * shape.H}, skip {shape.S}"
    yield "head", f"{network.sampler.kind}, {shape.O} outputs, temperature {network.sampler.temperature:g}"
    if model.speakers:
        yield "speakers", f"{len(model.speakers)}: {', '.join(model.speakers[:20])}"
    if model.conditioner is None:
        yield "input", f"no conditioner: it takes cond_input, [samples, {shape.L}, {2 * shape.H}]"
    elif model.recipe is None:
        yield "input", f"{model.bins} features a frame, in no known recipe"
    else:
        lacking = model.recipe.standardised and model.stats is None
        yield "recipe", _recipe(model.recipe) + (", with statistics that the file lacks" if lacking else "")


def _recipe(recipe: "Recipe") -> str:
    from vocoder.mel.evidence import scale_of

    return (
        f"{recipe.name}: {recipe.bins} bins from {recipe.fmin:g} to {recipe.fmax:g} Hz, "
        f"FFT {recipe.n_fft}, window {recipe.window_length}, {scale_of(recipe)}"
    )


def _audio(path: str) -> Rows:
    from vocoder.audio import read_audio

    audio, rate = read_audio(path)
    yield "audio", f"{path}: {len(audio) / rate:.2f} s at {rate} Hz; `vocoder mel` makes a mel from it"


def _mel(args: argparse.Namespace) -> Rows:
    from vocoder.mel.files import load_mels
    from vocoder.mel.intake import Mel

    model = read_model(args)
    yield from _values(args.file, model)
    with warnings.catch_warnings(record=True) as caught:
        try:
            mels = [Mel(model, mel, layout=layout) for mel, layout in load_mels(args.file, model)]
        except InputError as error:
            yield "verdict", f"refused: {error}"
            return
    frames = sum(map(len, mels))
    count = f"{len(mels)} mels, " if len(mels) > 1 else ""
    yield (
        "length",
        f"{count}{frames} frames, {frames * model.hop / model.sample_rate:.2f} s at the model's rate and hop",
    )
    accepted = f"accepted by {args.model or 'the shipped voice'}; values say nothing of rate, hop or band edges"
    yield "verdict", f"suspect: {caught[0].message}" if caught else accepted


def _values(path: str, model: "Model") -> Rows:
    import numpy as np

    from vocoder.mel.arrays import as_array, as_block
    from vocoder.mel.evidence import Evidence, describe_scales, likely_scales
    from vocoder.mel.files import file_kind, load_array

    if file_kind(path) == "raw":
        yield "array", f"{path}: raw float32"
        return
    array = as_array(load_array(path)[0], path)
    yield "array", f"{path}: {array.shape}, {array.dtype}"
    values = as_block(array.reshape(-1, 1))
    if len(finite := values[np.isfinite(values)]):
        evidence = Evidence()
        evidence.add(finite, float(finite.min()), float(finite.max()))
        others = f"; {array.size - len(finite)} not finite" if len(finite) < array.size else ""
        yield "values", f"{evidence}, deviation {evidence.deviation:.3g}{others}"
        bins = next((bins for bins in (model.bins, 80, 100) if bins in array.shape), None)
        if model.conditioner and bins and (scales := likely_scales(evidence)):
            yield "looks like", describe_scales(scales, bins)
