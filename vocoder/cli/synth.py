"""Turn mels into audio."""

import argparse
import contextlib
import itertools
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from vocoder.audio import WAV_MARK, to_pcm, wav_header, write_audio
from vocoder.cli.messages import Progress, Tally, muted, say
from vocoder.cli.options import add_intake_options, add_model_options, add_sampling_options, load_voice, read_model
from vocoder.cli.paths import Job, make_room
from vocoder.cli.plan import Mels, may_replace, plan_files, refusal
from vocoder.engine.engine import new_utterance
from vocoder.errors import VocoderError, require
from vocoder.mel.intake import Mel
from vocoder.model import Model
from vocoder.scheduler.batch import Item
from vocoder.vocoder import Vocoder, synthesize_each

Work = Iterable[tuple[Job, Mel]]
Advance = Callable[[int], object] | None

_PIECE = 1 << 16  # values of a mel that are handed to a stream at once


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "inputs",
        nargs="+",
        metavar="MEL",
        help=".npy, .npz, .pt, .h5, .ark or .pkl files, folders, or .txt or .scp lists",
    )
    parser.add_argument(
        "-o",
        "--output",
        metavar="FILE|DIR|-",
        help="a .wav, .flac or .ogg file, a folder, or - to stream a WAV (default: beside each input)",
    )
    add_options(parser)


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--format", choices=("wav", "flac", "ogg"), help="where -o names no file (default: wav)")
    parser.add_argument("--skip-existing", action="store_true", help="leave results that are there already")
    parser.add_argument("--overwrite", action="store_true", help="also replace audio that synth did not make")
    mels = parser.add_argument_group("the mels")
    add_intake_options(mels)
    mels.add_argument("--batch", type=int, metavar="N", help="utterances in a raw cond_input.bin (default: 1)")
    add_sampling_options(parser)
    add_model_options(parser)


def run(args: argparse.Namespace) -> int:
    model, tally = read_model(args), Tally()
    new_utterance(model, **_sampling(args))  # a bad option is reported once, not for every file
    with (
        contextlib.closing(Mels(args, model)) as mels,
        contextlib.closing(Progress(None, "s of audio", per_unit=model.sample_rate)) as progress,
    ):
        if _is_stream(args.output):
            _stream(args, mels, tally, progress)
        else:
            _write_files(args, mels, tally, progress)
    return tally.status


def speak(
    args: argparse.Namespace, voice: Vocoder, model: Model, work: Work, tally: Tally, advance: Advance = None
) -> Iterator[Job]:
    """Writes each mel's audio to its job's target, and yields the job once that is whole."""

    def items() -> Iterator[tuple[Job, Item]]:
        for job, mel in work:
            try:
                make_room(job.target)
            except VocoderError as error:
                tally.fail(error)
            else:
                yield job, Item(new_utterance(model, **_sampling(args)), mel)

    for job, audio in synthesize_each(voice, items(), advance):
        written = False
        with tally.about(job):
            if isinstance(audio, VocoderError):
                raise audio
            if not may_replace(args, job, model, len(audio)):  # it has appeared since the run began
                raise refusal([job.target])
            write_audio(job.target, audio, model.sample_rate, marked=True)
            written = True
        if written:
            yield job


def _sampling(args: argparse.Namespace) -> dict[str, Any]:
    return {"seed": args.seed, "temperature": args.temperature, "speaker": args.speaker}


def _write_files(args: argparse.Namespace, mels: Mels, tally: Tally, progress: Progress) -> None:
    jobs = plan_files(args, mels, tally)
    progress.expect(sum(job.frames for job in jobs) * mels.model.hop)
    # The engine, which may have to compile, is opened only if there is something for it to do.
    work, advance = mels.load(jobs, tally), progress.advance if progress.shown else None
    if first := list(itertools.islice(work, 1)):
        with load_voice(args, mels.model) as voice:
            for job in speak(args, voice, mels.model, itertools.chain(first, work), tally, advance):
                say(str(Path(job.target)), sys.stdout)


def _is_stream(output: str | None) -> bool:
    """Standard output, a pipe or a device. /dev/stdout is one even where it leads to a file."""
    if output is None or not os.path.exists(output) or os.path.isdir(output):
        return output == "-"
    return not os.path.isfile(output) or os.path.dirname(output) in ("/dev", "/dev/fd", "/proc/self/fd")


def _stream(args: argparse.Namespace, mels: Mels, tally: Tally, progress: Progress) -> None:
    """All the mels in turn, as one WAV. They are read twice, since its header must give the length of the good ones."""
    require(args.format in (None, "wav"), "only WAV can be streamed; leave out --format")
    model, jobs = mels.model, mels.survey(mels.find(tally), tally)
    frames = {job: len(mel) for job, mel in mels.load(jobs, tally)}
    if not frames:
        return
    samples, made = sum(frames.values()) * model.hop, 0
    progress.expect(samples)
    with _open_stream(args.output) as sink, load_voice(args, model) as voice, muted():
        sink.write(wav_header(samples, model.sample_rate, marked=True))
        for _, mel in mels.load(frames, tally):
            for chunk in _chunks(args, voice, model, mel):
                sink.write(to_pcm(chunk).tobytes())
                sink.flush()
                progress.advance(len(chunk))
                made += len(chunk)
        require(made == samples, "a mel changed while it was waiting, so the WAV's header is wrong")
        sink.write(WAV_MARK)


def _chunks(args: argparse.Namespace, voice: Vocoder, model: Model, mel: Mel) -> Iterator[np.ndarray]:
    step = max(_PIECE // model.bins, 1)
    pieces = (mel[start : start + step] for start in range(0, len(mel), step))
    stats = model.stats if model.recipe and model.recipe.standardised else None
    converted: dict[str, Any] = {"layout": "frames-first", "recipe": model.recipe, "stats": stats}
    with voice.stream(pieces, **converted, **_sampling(args)) as chunks:
        yield from chunks


@contextlib.contextmanager
def _open_stream(output: str) -> Iterator[BinaryIO]:
    standard = output in ("-", "/dev/stdout")
    require(not standard or sys.stdout, "standard output is closed")
    with contextlib.nullcontext(sys.stdout.buffer) if standard else open(output, "ab") as sink:
        require(not sink.isatty(), "a WAV cannot go to a terminal; pipe it to a player, as in `-o - | aplay`")
        yield sink
