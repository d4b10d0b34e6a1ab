"""`synth`'s mels one after another, as one recording: streamed, or with --join in a file."""

import argparse
import contextlib
import os
import sys
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

import numpy as np

from vocoder.audio import FORMATS, WAV_MARK, to_pcm, wav_header, write_chunks
from vocoder.cli.messages import Progress, Tally, muted, say
from vocoder.cli.paths import Job, make_room
from vocoder.cli.plan import Mels
from vocoder.cli.speaking import open_voice, sampling_options, speak_each
from vocoder.errors import VocoderError, require
from vocoder.files import identity
from vocoder.intake.mels import Mel
from vocoder.vocoder import Vocoder

_PIECE = 1 << 16  # values of a mel that are handed to a stream at once
_GROUP_SAMPLES = 1 << 18  # for each slot: the audio that may have to wait for its turn


def is_stream(output: str | None) -> bool:
    """Standard output, a pipe or a device. /dev/stdout is one even where it leads to a file."""
    if output is None or not os.path.exists(output) or os.path.isdir(output):
        return output == "-"
    return not os.path.isfile(output) or os.path.dirname(output) in ("/dev", "/dev/fd", "/proc/self/fd")


def write_joined(args: argparse.Namespace, mels: Mels, tally: Tally, progress: Progress) -> None:
    """The mels are read twice, since a WAV's header must give the length of the good ones."""
    model, inputs, streamed = mels.model, mels.find(tally), is_stream(args.output)
    require(not streamed or args.format in (None, "wav"), "only WAV can be streamed; leave out --format")
    if not streamed:
        endings = [f".{args.format}"] if args.format else list(FORMATS)
        named = args.output and os.path.splitext(args.output)[1].lower() in endings and not os.path.isdir(args.output)
        require(named, f"--join needs -o, with the name of a file that ends in {' or '.join(endings)}")
        read = filter(None, [*args.inputs, *(source.path for source in inputs), args.model, args.stats, args.recipe])
        is_input = os.path.exists(args.output) and identity(args.output) in map(identity, read)
        require(not is_input, f"the result would overwrite the input {args.output}; give another -o")
        if args.skip_existing and os.path.exists(args.output):
            return
        make_room(args.output)
    samples = {job: len(mel) * model.hop for job, mel in mels.load(mels.survey(inputs, tally), tally)}
    if not samples:
        return
    total = sum(samples.values())
    progress.expect(total)
    with contextlib.ExitStack() as stack:
        sink = stack.enter_context(_open_stream(args.output)) if streamed else None
        voice = stack.enter_context(open_voice(args, model, list(samples.values())))
        stack.enter_context(muted())
        if streamed and not args.parallel:
            chunks = _as_made(args, voice, mels.load(samples, tally), progress)
        else:
            chunks = _in_order(args, voice, mels, samples, tally, progress)
        chunks = _exactly(total, chunks)
        if sink is None:
            write_chunks(args.output, chunks, total, model.sample_rate, marked=True)
            say(args.output, sys.stdout)
            return
        sink.write(wav_header(total, model.sample_rate, marked=True))
        for chunk in chunks:
            sink.write(to_pcm(chunk).tobytes())
            sink.flush()
        sink.write(WAV_MARK)


def _as_made(
    args: argparse.Namespace, voice: Vocoder, work: Iterable[tuple[Job, Mel]], progress: Progress
) -> Iterator[np.ndarray]:
    """One mel at a time, for a listener."""
    model, step = voice.engine.model, max(_PIECE // voice.bins, 1)
    stats = model.stats if model.recipe and model.recipe.standardised else None
    converted: dict[str, Any] = {"layout": "frames-first", "recipe": model.recipe, "stats": stats}
    for _, mel in work:
        pieces = (mel[start : start + step] for start in range(0, len(mel), step))
        with voice.stream(pieces, **converted, **sampling_options(args)) as chunks:
            for chunk in chunks:
                yield chunk
                progress.advance(len(chunk))


def _in_order(
    args: argparse.Namespace, voice: Vocoder, mels: Mels, samples: dict[Job, int], tally: Tally, progress: Progress
) -> Iterator[np.ndarray]:
    """Many mels at a time, in groups, so that those that end early do not pile up behind a long one."""
    groups: dict[int, list[Job]] = {}
    so_far = 0
    for job, length in samples.items():
        groups.setdefault(so_far // (voice.engine.slots * _GROUP_SAMPLES), []).append(job)
        so_far += length
    for jobs in groups.values():
        early, turns = {}, jobs[::-1]
        for job, audio in speak_each(args, voice, mels.load(jobs, tally), progress):
            if isinstance(audio, VocoderError):
                raise type(audio)(f"{job}: {audio}")
            early[job] = audio
            while turns and turns[-1] in early:
                yield early.pop(turns.pop())


def _exactly(samples: int, chunks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    for chunk in chunks:
        samples -= len(chunk)
        yield chunk
    require(not samples, "a mel changed while it was waiting, so the audio's length is wrong")


@contextlib.contextmanager
def _open_stream(output: str) -> Iterator[BinaryIO]:
    standard = output in ("-", "/dev/stdout")
    require(not standard or sys.stdout, "standard output is closed")
    with contextlib.nullcontext(sys.stdout.buffer) if standard else open(output, "ab") as sink:
        require(not sink.isatty(), "a WAV cannot go to a terminal; pipe it to a player, as in `-o - | aplay`")
        yield sink
