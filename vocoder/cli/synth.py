"""Turn mels into audio."""

import argparse
import contextlib
import itertools
import os
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

from vocoder.cli.messages import Progress, Tally, say
from vocoder.cli.options import add_intake_options, add_model_options, add_sampling_options, load_voice, read_model
from vocoder.cli.paths import Input, Outputs, find_inputs, make_room
from vocoder.errors import VocoderError, VocoderWarning, require

if TYPE_CHECKING:
    from vocoder.model import Model

_PIECE = 1 << 16  # values of a mel that are handed to a stream at once


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="+", metavar="MEL", help=".npy, .npz or .pt files, folders, or .txt lists")
    parser.add_argument(
        "-o",
        "--output",
        metavar="FILE|DIR|-",
        help="a .wav, .flac or .ogg file, a folder, or - to stream a WAV (default: beside each input)",
    )
    parser.add_argument("--format", choices=("wav", "flac", "ogg"), help="where -o names no file (default: wav)")
    parser.add_argument("--skip-existing", action="store_true", help="leave results that are there already")
    mels = parser.add_argument_group("the mels")
    add_intake_options(mels)
    mels.add_argument("--batch", type=int, metavar="N", help="utterances in a raw cond_input.bin (default: 1)")
    add_sampling_options(parser)
    add_model_options(parser)


def run(args: argparse.Namespace) -> int:
    from vocoder.engine.engine import new_utterance
    from vocoder.mel.files import SUFFIXES
    from vocoder.mel.intake import MelStream

    model, tally = read_model(args), Tally()
    # A bad option is reported once, not for every file.
    require(args.batch is None or args.batch > 0, "--batch must be at least 1")
    new_utterance(model, **_sampling(args))
    MelStream(model, recipe=args.recipe, stats=args.stats)
    inputs = find_inputs(args.inputs, SUFFIXES, tally, ignored=args.stats)
    with contextlib.closing(Progress(None, "s of audio", per_unit=model.sample_rate)) as progress:
        if args.output == "-" or _is_pipe_or_device(args.output):
            _stream(args, model, inputs, tally, progress)
        else:
            _write_files(args, model, inputs, tally, progress)
    return tally.status


def _sampling(args: argparse.Namespace) -> dict[str, Any]:
    return {"seed": args.seed, "temperature": args.temperature, "speaker": args.speaker}


class _Loaded(NamedTuple):
    """One of a file's mels."""

    number: int | None  # if the file has several
    name: str
    values: Any
    reading: dict[str, Any]


def _load(args: argparse.Namespace, model: "Model", source: Input) -> Iterator[_Loaded]:
    from vocoder.mel.files import load_mels

    mels = load_mels(source.path, model, layout=args.layout, recipe=args.recipe, batch=args.batch)
    for number, (values, layout) in enumerate(mels):
        reading = {"layout": layout, "recipe": args.recipe, "stats": args.stats}
        if len(mels) == 1:
            yield _Loaded(None, str(source.path), values, reading)
        else:
            yield _Loaded(number, f"{source.path}, item {number}", values, reading)


def _write_files(
    args: argparse.Namespace, model: "Model", inputs: list[Input], tally: Tally, progress: Progress
) -> None:
    from vocoder.audio import FORMATS
    from vocoder.engine.engine import new_utterance
    from vocoder.mel.intake import Mel
    from vocoder.scheduler.batch import Item
    from vocoder.vocoder import synthesize_each

    suffix, read = f".{args.format or 'wav'}", [*args.inputs, args.model, args.stats]
    outputs = Outputs(args.output, inputs, [suffix] if args.format else list(FORMATS), suffix, read)

    def done(path: Path) -> bool:
        return bool(args.skip_existing) and os.path.isfile(path)

    def check(source: Input) -> list[tuple[tuple[str, Path], Item]]:
        items = []
        with tally.about(source.path):
            if done(outputs.path(source)):  # without reading it
                outputs.claim(source)
                return []
            for mel in _load(args, model, source):
                with tally.about(mel.name):
                    if not done(path := outputs.claim(source, mel.number)):
                        item = Item(new_utterance(model, **_sampling(args)), Mel(model, mel.values, **mel.reading))
                        make_room(path)
                        items.append(((mel.name, path), item))
        return items

    def pending() -> Iterator[tuple[tuple[str, Path], Item]]:
        samples = files = 0
        for count, source in enumerate(inputs, 1):
            if items := check(source):
                samples, files = samples + sum(len(item.mel) for _, item in items) * model.hop, files + 1
                progress.expect(samples + (len(inputs) - count) * samples / files)  # if the rest are like these
                yield from items

    # The engine, which may have to compile, is opened only if there is something for it to do.
    work = pending()
    if first := list(itertools.islice(work, 1)):
        with load_voice(args, model) as voice:
            results = synthesize_each(voice, itertools.chain(first, work), progress.advance if progress.shown else None)
            for (name, path), audio in results:
                with tally.about(name):
                    if isinstance(audio, VocoderError):
                        raise audio
                    voice.save(path, audio)
                    say(str(path), sys.stdout)


def _is_pipe_or_device(output: str | None) -> bool:
    return output is not None and os.path.exists(output) and not (os.path.isfile(output) or os.path.isdir(output))


def _stream(args: argparse.Namespace, model: "Model", inputs: list[Input], tally: Tally, progress: Progress) -> None:
    """All the mels in turn, as one WAV."""
    from vocoder.audio import to_pcm, wav_header
    from vocoder.mel.intake import Mel

    require(args.format in (None, "wav"), "only WAV can be streamed; leave out --format")
    mels = []
    for source in inputs:
        with tally.about(source.path):
            for loaded in _load(args, model, source):
                with tally.about(loaded.name):
                    mels.append(Mel(model, loaded.values, **loaded.reading))
    if not mels:
        return
    samples, step = sum(map(len, mels)) * model.hop, max(_PIECE // model.bins, 1)
    own = model.recipe.name if model.recipe else None  # the mels have been converted
    progress.expect(samples)
    with _open_stream(args.output) as sink, load_voice(args, model) as voice, warnings.catch_warnings():
        warnings.simplefilter("ignore", VocoderWarning)  # they have been given, with the files' names
        sink.write(wav_header(samples, model.sample_rate))
        for mel in mels:
            pieces = (mel[start : start + step] for start in range(0, len(mel), step))
            with voice.stream(pieces, layout="frames-first", recipe=own, **_sampling(args)) as chunks:
                for chunk in chunks:
                    sink.write(to_pcm(chunk).tobytes())
                    sink.flush()
                    progress.advance(len(chunk))


@contextlib.contextmanager
def _open_stream(output: str) -> Iterator[BinaryIO]:
    require(output != "-" or sys.stdout, "standard output is closed")
    with contextlib.nullcontext(sys.stdout.buffer) if output == "-" else open(output, "wb") as sink:
        require(not sink.isatty(), "a WAV cannot go to a terminal; pipe it to a player, as in `-o - | aplay`")
        yield sink
