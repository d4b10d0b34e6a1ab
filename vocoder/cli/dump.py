"""List an engine's buffers after some samples, and check them against the model file and the reference."""

import argparse
import math
import sys

import numpy as np

from vocoder import inspection
from vocoder.backend.options import sampling_for
from vocoder.checks import steps_to_check
from vocoder.cli.messages import say
from vocoder.cli.options import (
    add_intake_options,
    add_model_options,
    add_overwrite_option,
    add_sampling_options,
    engine_options,
    read_model,
    reading_options,
)
from vocoder.cli.speaking import sampling_options
from vocoder.corpus.mel_files import load_mel
from vocoder.devices import open_engine
from vocoder.errors import VocoderError, require
from vocoder.intake.arrays import FRAMES_FIRST
from vocoder.intake.mels import read_mel
from vocoder.mel.synthetic import sample_mel
from vocoder.model import Model
from vocoder.model.limits import check_integer
from vocoder.results import prepare

MAX_OUTPUTS = 1 << 28  # the head's outputs are kept for every sample


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("mel", nargs="?", metavar="MEL", help="a .npy, .npz or .pt file (default: a buzz)")
    add("-o", "--output", metavar="FILE.npz", help="write the buffers there too")
    add_overwrite_option(parser)
    add("--samples", type=int, metavar="N", help="to make first (default: past two turns of the longest history)")
    add("--check", action="store_true", help="name the first weight, or step and layer, that is wrong")
    add_intake_options(parser.add_argument_group("the mel"))
    add_sampling_options(parser)
    add_model_options(parser)


def run(args: argparse.Namespace) -> int:
    model = read_model(args)
    sampling = sampling_for(model, **sampling_options(args))
    most, bands = MAX_OUTPUTS // max(model.network.sample_outputs, model.bins // model.hop), model.network.bands
    samples = min(steps_to_check(model) * bands, most) if args.samples is None else args.samples
    check_integer("--samples", samples, 0, most)
    mel = sample_mel(model, samples + 1) if args.mel is None else _read(model, args)
    available = len(mel) * model.hop
    enough = args.samples is None or samples <= available
    require(enough, f"--samples is {samples}, but {args.mel} gives only {available}")
    steps = math.ceil(min(samples, available) / bands)
    if args.output is not None:
        require(args.output.lower().endswith(".npz"), f"-o {args.output}: end the file's name in .npz")
        prepare(args.output, "dump", args.overwrite, [args.mel, args.model, args.stats])

    with open_engine(model, **engine_options(args)) as engine:
        trace = inspection.run_and_dump(engine, sampling, mel, steps)
        if args.output is not None:
            inspection.write_dump(trace.buffers, args.output)
        say(f"After {len(trace.samples)} samples on {engine.description}:", sys.stdout)
        say(inspection.table(trace.buffers), sys.stdout)
        if args.check:
            weight = next(inspection.changed_weights(model, trace.buffers), None)
            if difference := weight or inspection.first_wrong_step(engine, sampling, mel, trace):
                raise VocoderError(f"{difference}; {trace.failure}" if trace.failure else str(difference))
            say(f"The weights are the file's, and all {steps} steps are the reference's.", sys.stdout)
    if trace.failure:
        raise trace.failure
    return 0


def _read(model: Model, args: argparse.Namespace) -> np.ndarray:
    frames = load_mel(args.mel, model, reading_options(args))
    return read_mel(model, frames, layout=FRAMES_FIRST, recipe=args.recipe, stats=args.stats)
