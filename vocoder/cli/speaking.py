"""How a command that speaks many mels opens its engine."""

import argparse
from collections.abc import Sequence
from typing import Any

from vocoder.backend.options import sampling_for
from vocoder.cli.messages import on_a_terminal, say
from vocoder.cli.options import load_voice
from vocoder.corpus.running import Speaking
from vocoder.devices import streams_for
from vocoder.model import Model
from vocoder.scheduler.segments import Cutter
from vocoder.vocoder import Vocoder

_LONG_RUN = 20  # seconds of audio that one slot has to make
_MUCH_BUSIER = 4


def add_parallel_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--parallel",
        action="store_true",
        help="cut long mels into segments that run side by side: far faster, but not the serial run's audio",
    )


def sampling_options(args: argparse.Namespace) -> dict[str, Any]:
    return {"seed": args.seed, "temperature": args.temperature, "speaker": args.speaker}


def speaking_options(args: argparse.Namespace, model: Model) -> Speaking:
    sampling_for(model, **sampling_options(args))  # a bad option is reported once, not for every file
    return Speaking(**sampling_options(args), parallel=args.parallel)


def open_voice(args: argparse.Namespace, model: Model, lengths: Sequence[int]) -> Vocoder:
    """For mels of so many samples. Only --parallel lets them decide the engine, which decides the audio's bits."""
    segments, steps = Cutter(model).estimate(lengths)
    fitting = args.max_streams
    if fitting is None and (args.parallel or on_a_terminal()):
        fitting = streams_for(model, args.device, args.precision, segments, steps)
    voice = load_voice(args, model, fitting if args.parallel else args.max_streams)
    serial_steps = max(max(lengths), sum(lengths) / voice.engine.slots)
    parallel_steps = steps * max(segments / (fitting or voice.engine.slots), 1)
    if (
        on_a_terminal()
        and not args.parallel
        and serial_steps > max(_LONG_RUN * model.sample_rate, _MUCH_BUSIER * parallel_steps)
    ):
        say("this leaves much of the machine idle; --parallel would be faster, with audio that is not quite the same")
    return voice
