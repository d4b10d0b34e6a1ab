"""Turn mels into audio."""

import argparse
import contextlib
import itertools
import os
import sys
from collections.abc import Iterator
from typing import BinaryIO

from vocoder.audio.writing import FORMATS
from vocoder.cli import options
from vocoder.cli.messages import Progress, announce, report, say
from vocoder.cli.speaking import add_parallel_option, open_voice, speaking_options
from vocoder.corpus.ahead import ReadAhead
from vocoder.corpus.joined import Joined
from vocoder.corpus.mels import Mels
from vocoder.corpus.running import Speaking, speak
from vocoder.corpus.tally import Tally
from vocoder.corpus.targets import Writing, plan
from vocoder.devices import warm_up
from vocoder.errors import require
from vocoder.results import prepare


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "inputs",
        nargs="+",
        metavar="MEL",
        help=".npy, .npz, .pt, .h5, .ark or .pkl files, audio to analyse first, folders, or .txt, .csv or .scp lists",
    )
    parser.add_argument(
        "-o",
        "--output",
        metavar="FILE|DIR|-",
        help="a .wav, .flac or .ogg file, a folder, or - to stream a WAV (default: beside each input)",
    )
    parser.add_argument("--join", action="store_true", help="put all the mels, in order, in the one file that -o names")
    add_options(parser)


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--format", choices=("wav", "flac", "ogg"), help="where -o names no file (default: wav)")
    options.add_writing_options(parser)
    add_parallel_option(parser)
    mels = parser.add_argument_group("the mels")
    options.add_intake_options(mels)
    mels.add_argument("--batch", type=int, metavar="N", help="utterances in a raw cond_input.bin (default: 1)")
    options.add_sampling_options(parser)
    options.add_model_options(parser, resamples=True)


def writing_options(args: argparse.Namespace) -> Writing:
    return options.writing_options(args, "synth", [f".{args.format}"] if args.format else list(FORMATS))


def run(args: argparse.Namespace) -> int:
    warm_up(args.device)
    model, tally = options.read_model(args), Tally(report)
    speaking = speaking_options(args, model)
    with (
        contextlib.closing(Mels(model, options.reading_options(args), tally)) as mels,
        contextlib.closing(Progress(None, "s of audio", per_unit=model.sample_rate)) as progress,
    ):
        write = _stream if _is_stream(args.output) else _join if args.join else _write_files
        write(args, mels, speaking, progress)
    return tally.status


def _write_files(args: argparse.Namespace, mels: Mels, speaking: Speaking, progress: Progress) -> None:
    writing = writing_options(args)
    jobs = plan(mels.survey(args.inputs), writing, mels.tally)
    lengths, work = [job.frames * mels.model.hop for job in jobs], mels.load(jobs)
    # The engine, which may have to compile, is opened only if there is something for it to do.
    if first := list(itertools.islice(work, 1)):
        with (
            ReadAhead(work, mels.model.bins, may_use_gpu=args.device not in ("cpu", "reference")) as rest,
            open_voice(args, mels.model, lengths) as voice,
        ):
            work = itertools.chain(first, rest.for_engine(voice.engine.slots))
            speak(voice, work, speaking, writing, mels.tally, announce, progress.expect(sum(lengths)))


def _join(args: argparse.Namespace, mels: Mels, speaking: Speaking, progress: Progress) -> None:
    writing = writing_options(args)
    require(writing.names_a_file(), f"--join needs -o, with the name of a {' or '.join(writing.suffixes)} file")
    if args.skip_existing and os.path.exists(args.output):
        return
    jobs = mels.survey(args.inputs)
    prepare(args.output, "synth", args.overwrite, [*writing.kept, *(job.source.path for job in jobs)])
    joined = Joined(mels, jobs, speaking)
    if mels.tally.status or not joined.samples:
        say(f"{args.output} is not written, since a part of it would be missing")
        return
    with open_voice(args, mels.model, list(joined.samples.values())) as voice:
        joined.write(voice, writing, progress.expect(joined.total))
        say(args.output, sys.stdout)


def _stream(args: argparse.Namespace, mels: Mels, speaking: Speaking, progress: Progress) -> None:
    require(args.format in (None, "wav"), "only WAV can be streamed; leave out --format")
    joined = Joined(mels, mels.survey(args.inputs), speaking)
    if joined.samples:
        with _open_stream(args.output) as sink, open_voice(args, mels.model, list(joined.samples.values())) as voice:
            joined.stream(voice, sink, progress.expect(joined.total))


def _is_stream(output: str | None) -> bool:
    """Standard output, a pipe or a device. /dev/stdout is one even where it leads to a file."""
    if output is None or not os.path.exists(output) or os.path.isdir(output):
        return output == "-"
    return not os.path.isfile(output) or os.path.dirname(output) in ("/dev", "/dev/fd", "/proc/self/fd")


@contextlib.contextmanager
def _open_stream(output: str) -> Iterator[BinaryIO]:
    standard = output in ("-", "/dev/stdout")
    require(not standard or sys.stdout, "standard output is closed")
    with contextlib.nullcontext(sys.stdout.buffer) if standard else open(output, "ab") as sink:
        require(not sink.isatty(), "a WAV cannot go to a terminal; pipe it to a player, as in `-o - | aplay`")
        yield sink
