"""Turn mels into audio."""

import argparse
import contextlib
import itertools
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np

from vocoder.audio import write_audio
from vocoder.cli.joined import is_stream, write_joined
from vocoder.cli.messages import Progress, Tally, say
from vocoder.cli.options import add_intake_options, add_model_options, add_sampling_options, read_model
from vocoder.cli.paths import Job, make_room
from vocoder.cli.plan import Mels, may_replace, plan_files, refusal
from vocoder.cli.speaking import add_parallel_option, open_voice, sampling_options, speak_each
from vocoder.devices import warm_up
from vocoder.engine.options import sampling_for
from vocoder.errors import VocoderError
from vocoder.intake.mels import Mel
from vocoder.vocoder import Vocoder

_WRITERS = 4  # threads


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "inputs",
        nargs="+",
        metavar="MEL",
        help=".npy, .npz, .pt, .h5, .ark or .pkl files, audio to analyse first, folders, or .txt or .scp lists",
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
    parser.add_argument("--skip-existing", action="store_true", help="leave results that are there already")
    parser.add_argument("--overwrite", action="store_true", help="also replace audio that synth did not make")
    add_parallel_option(parser)
    mels = parser.add_argument_group("the mels")
    add_intake_options(mels)
    mels.add_argument("--batch", type=int, metavar="N", help="utterances in a raw cond_input.bin (default: 1)")
    add_sampling_options(parser)
    add_model_options(parser)


def run(args: argparse.Namespace) -> int:
    warm_up(args.device)
    model, tally = read_model(args), Tally()
    sampling_for(model, **sampling_options(args))  # a bad option is reported once, not for every file
    with (
        contextlib.closing(Mels(args, model)) as mels,
        contextlib.closing(Progress(None, "s of audio", per_unit=model.sample_rate)) as progress,
    ):
        if args.join or is_stream(args.output):
            write_joined(args, mels, tally, progress)
        else:
            _write_files(args, mels, tally, progress)
    return tally.status


def speak(
    args: argparse.Namespace,
    voice: Vocoder,
    work: Iterable[tuple[Job, Mel]],
    tally: Tally,
    progress: Progress | None = None,
) -> Iterator[Job]:
    """Writes each mel's audio to its job's target, and yields the job once that is whole."""
    model = voice.engine.model

    def with_room() -> Iterator[tuple[Job, Mel]]:
        for job, mel in work:
            try:
                make_room(job.target)
            except VocoderError as error:
                tally.fail(error)
            else:
                yield job, mel

    def write(job: Job, audio: np.ndarray | VocoderError) -> None:
        if isinstance(audio, VocoderError):
            raise audio
        if not may_replace(args, job, model, len(audio)):  # it has appeared since the run began
            raise refusal([job.target])
        write_audio(job.target, audio, model.sample_rate, marked=True)

    def written(most_left: int) -> Iterator[Job]:
        while len(writing) > most_left:
            job, outcome = writing.popleft()
            with tally.about(job):
                outcome.result()
            if not outcome.exception():
                yield job

    writing: deque[tuple[Job, Future[None]]] = deque()
    with ThreadPoolExecutor(_WRITERS) as writers:
        for job, audio in speak_each(args, voice, with_room(), progress):
            writing.append((job, writers.submit(write, job, audio)))
            yield from written(2 * _WRITERS * args.parallel)  # serial results are too far apart to be kept waiting
        yield from written(0)


def _write_files(args: argparse.Namespace, mels: Mels, tally: Tally, progress: Progress) -> None:
    jobs = plan_files(args, mels, tally)
    lengths, work = [job.frames * mels.model.hop for job in jobs], mels.load(jobs, tally)
    progress.expect(sum(lengths))
    # The engine, which may have to compile, is opened only if there is something for it to do.
    if first := list(itertools.islice(work, 1)):
        with open_voice(args, mels.model, lengths) as voice:
            for job in speak(args, voice, itertools.chain(first, work), tally, progress):
                say(str(Path(job.target)), sys.stdout)
