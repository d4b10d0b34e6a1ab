"""Describe a model or a mel; with no file, this machine and the engine that it gets."""

import argparse
import contextlib
import dataclasses
import json
import os
import platform
import sys
import textwrap
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from vocoder import __version__
from vocoder.arrays import as_array
from vocoder.audio import read_audio
from vocoder.backend.cores import usable_cores
from vocoder.backend.options import check_options
from vocoder.backend.timing import Timing
from vocoder.cli.messages import say
from vocoder.cli.options import add_model_options, engine_options, model_name, read_model
from vocoder.corpus.inputs import Input
from vocoder.corpus.mel_files import MelFiles, Reading
from vocoder.devices import open_engine
from vocoder.errors import InputError, VocoderError
from vocoder.files import reading
from vocoder.formats.contents import file_kind
from vocoder.intake.arrays import FRAMES_FIRST, as_block, usual_layout
from vocoder.intake.evidence import Evidence, likely_recipes, scale_of
from vocoder.intake.mels import Mel
from vocoder.intake.summary import summarise
from vocoder.mel.analysis import recipe_of
from vocoder.model import Model, Recipe
from vocoder.model.load import load_model, model_path, shipped_voices
from vocoder.model.recipes import RECIPES

Rows = Iterator[tuple[str, str, dict[str, Any]]]  # a label, its line for a person, and its facts for a program


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file", nargs="?", metavar="FILE", help="a model or a voice's name, a folder of binaries, a mel or audio"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    add_model_options(parser)


def run(args: argparse.Namespace) -> int:
    rows = _machine(args) if args.file is None else _file(args)
    if args.json:
        say(json.dumps({name: value for *_, facts in rows for name, value in facts.items()}, indent=2), sys.stdout)
    else:
        for label, text, _ in rows:
            say(f"{label:12}" + text.replace("\n", "\n" + " " * 12), sys.stdout)
    return 0


def _file(args: argparse.Namespace) -> Rows:
    is_model = os.path.isdir(args.file) or os.fspath(model_path(args.file)).lower().endswith(".safetensors")
    kind = "model" if is_model else file_kind(args.file)
    if kind == "model":
        args.model = args.file
        model = read_model(args)
        yield from _model(args, model)
        yield from _engine(args, model)
    elif kind == "audio":
        yield from _audio(args.file)
    else:
        model = read_model(args)
        with contextlib.closing(MelFiles(model, Reading())) as files:
            yield from (
                [("array", f"{args.file}: raw float32", {})] if kind == "raw" else _values(args.file, model, files)
            )
            yield from _verdict(args, model, files)


def _machine(args: argparse.Namespace) -> Rows:
    model, system = read_model(args), f"{platform.system()} {platform.machine()}"
    cores = usable_cores()
    versions = {"version": __version__, "python": platform.python_version(), "numpy": np.__version__}
    yield "machine", f"{system}, {cores} usable cores", {"machine": system, "cores": cores}
    yield "software", "vocoder {version}, Python {python}, NumPy {numpy}".format(**versions), versions
    yield from _engine(args, model)
    yield from _model(args, model)
    yield "voices", "\n".join(map(_voice, shipped_voices())), {"voices": list(shipped_voices())}
    yield "recipes", textwrap.fill(", ".join(RECIPES), 100, break_on_hyphens=False), {"recipes": list(RECIPES)}


def _voice(name: str) -> str:
    model = load_model(shipped_voices()[name])
    return f"{name:12}{recipe_of(model).name} mels, {model.sample_rate} Hz"


def _engine(args: argparse.Namespace, model: Model) -> Rows:
    check_options(**engine_options(args))
    try:  # the GPU is asked for by name, because `auto` passes over an absent one without a word
        engine = open_engine(model, **engine_options(args, device="cuda" if args.device == "auto" else args.device))
    except VocoderError as error:
        if args.device != "auto":
            raise
        reason = " ".join(str(error).split())
        yield "GPU", f"not used: {reason}", {"gpu_not_used": reason}
        engine = open_engine(model, **engine_options(args, device="cpu"))
    with engine:
        facts = {"device": engine.device, "precision": engine.precision, "max_streams": engine.slots}
        yield "engine", "{device}, {precision}, {max_streams} streams at once".format(**facts), facts
        yield "kernel", engine.description, {"kernel": engine.description, "cpu_kernel": engine.cpu_kernel}


def _model(args: argparse.Namespace, model: Model) -> Rows:
    network, shape, sampler = model.network, model.network.shape, model.network.sampler
    weights = sum(tensor.size for tensor in model.tensors().values())
    facts: dict[str, Any] = {
        "model": args.model, "weights": weights, "description": model.description,
        "sample_rate": model.sample_rate, "hop": model.hop, "bins": model.bins,
        "lookahead": Timing.of(model).lookahead, "match_mel": model.match_mel, "suits_int8": model.suits_int8,
        "layers": shape.L, "taps": shape.K, "max_dilation": max(network.dilations),
        "residual": shape.R, "gate": 2 * shape.H, "skip": shape.S,
        "bands": network.bands, "envelope": model.envelope is not None,
        "head": sampler.kind, "outputs": shape.O, "temperature": sampler.temperature, "speakers": model.speakers,
        "takes_mel": model.conditioner is not None, "recipe": model.recipe and dataclasses.asdict(model.recipe),
    }  # fmt: skip
    yield (
        "model",
        f"{model_name(args)}: {weights:,} weights" + ", which suit int8" * model.suits_int8,
        facts,
    )
    if model.description:
        yield "about", "".join(letter if letter.isprintable() else " " for letter in model.description), {}
    audio = "{sample_rate} Hz, hop {hop}, look-ahead {lookahead} frames" + ", with mel matching" * model.match_mel
    yield "audio", audio.format(**facts), {}
    layers = "{layers} layers, {taps} taps, dilations to {max_dilation}; residual {residual}, gate {gate}, skip {skip}"
    yield "network", layers.format(**facts), {}
    coding = f"{network.bands} bands" if network.bands > 1 else "one sample"
    yield "coding", f"{coding} a step" + ", under the mel's envelope" * facts["envelope"], {}
    yield "head", "{head}, {outputs} outputs, temperature {temperature:g}".format(**facts), {}
    if model.speakers:
        yield "speakers", f"{len(model.speakers)}: {', '.join(model.speakers[:20])}", {}
    if model.conditioner is None:
        yield "input", f"no conditioner: it takes cond_input, [samples, {shape.L}, {2 * shape.H}]", {}
    elif model.recipe is None:
        yield "input", f"{model.bins} features a frame, in no known recipe", {}
    else:
        lacking = model.recipe.standardised and model.stats is None
        yield "recipe", _recipe(model.recipe) + (", with statistics that the file lacks" if lacking else ""), {}


def _recipe(recipe: Recipe) -> str:
    return (
        f"{recipe.name}: {recipe.bins} bins from {recipe.fmin:g} to {recipe.fmax:g} Hz, "
        f"FFT {recipe.n_fft}, window {recipe.window_length}, {scale_of(recipe)}"
    )


def _audio(path: str) -> Rows:
    audio, rate = read_audio(path)
    facts = {"file": path, "samples": len(audio), "sample_rate": rate, "seconds": len(audio) / rate}
    yield "audio", f"{path}: {len(audio) / rate:.2f} s at {rate} Hz; `vocoder mel` makes a mel from it", facts


def _values(path: str, model: Model, files: MelFiles) -> Rows:
    """Of the file's first array."""
    with reading(path) as (file, size):
        entry = next(iter(files.entries(Input(path, ""), file, size, lambda _: None)))
        array = as_array(np.asarray(entry.array), "a mel")
    name = path if entry.name is None else f"{path}, {entry.name!r:.60}"
    yield (
        "array",
        f"{name}: {array.shape}, {array.dtype}",
        {"file": path, "shape": array.shape, "dtype": array.dtype.name},
    )
    values = as_block(array.reshape(-1, 1))
    if len(finite := values[np.isfinite(values)][:, None]):
        evidence = Evidence()
        evidence.add(finite, summarise(finite))
        others = f"; {array.size - len(finite)} not finite" if len(finite) < array.size else ""
        spread = {"mean": finite.mean(dtype=np.float64), "deviation": finite.std(dtype=np.float64)}
        facts = {"min": evidence.least, "max": evidence.most, **spread, "not_finite": array.size - len(finite)}
        yield "values", f"{evidence}, deviation {spread['deviation']:.3g}{others}", facts
        bins = next((bins for bins in (model.bins, 80, 100) if bins in array.shape), None)
        if model.conditioner and bins and (likeness := likely_recipes(evidence, bins)):
            yield "looks like", likeness, {"looks_like": likeness}


def _verdict(args: argparse.Namespace, model: Model, files: MelFiles) -> Rows:
    with warnings.catch_warnings(record=True) as caught:
        try:
            source = Input(args.file, "")
            usual = usual_layout(mel.layout for mel in files.read(source, ()))
            lengths = [len(Mel(model, files.frames(mel, usual), layout=FRAMES_FIRST)) for mel in files.read(source)]
        except InputError as error:
            yield "verdict", f"refused: {error}", {"verdict": "refused", "reason": str(error)}
            return
    frames, count = sum(lengths), f"{len(lengths)} mels, " if len(lengths) > 1 else ""
    facts = {"mels": len(lengths), "frames": frames, "seconds": frames * model.hop / model.sample_rate}
    yield "length", f"{count}{frames} frames, {facts['seconds']:.2f} s at the model's rate and hop", facts
    if caught:
        yield "verdict", f"suspect: {caught[0].message}", {"verdict": "suspect", "reason": str(caught[0].message)}
    else:
        accepted = f"accepted by {model_name(args)}; values say nothing of rate, hop or band edges"
        yield "verdict", accepted, {"verdict": "accepted"}
