"""The command line. Each command is a module here, with `add_arguments(parser)` and `run(args)`."""

import argparse
import contextlib
import importlib
import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from typing import NoReturn

from vocoder import __version__
from vocoder.cli.messages import plain_warnings, report, say
from vocoder.errors import InputError, VocoderError

COMMANDS = ("synth", "serve", "mel", "recipe", "convert", "info", "dump", "bench", "train", "evaluate")


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns the exit status: 0, 1 for a failure, 2 for bad input or usage, 128 + the signal that ended it."""
    try:
        with plain_warnings(), _unwinding_on_signals():
            arguments = sys.argv[1:] if arguments is None else list(arguments)
            args = _parser(arguments).parse_args(arguments)
            status = int(args.run(args))
            if sys.stdout:
                sys.stdout.flush()
            return status
    except VocoderError as error:
        return report(error)
    except KeyboardInterrupt:
        say("interrupted")
        return 128 + signal.SIGINT
    except BrokenPipeError:
        return report(VocoderError("the program reading the output closed the pipe"))
    except MemoryError:
        return report(VocoderError("out of memory; give fewer or shorter inputs, or a smaller --max-streams"))
    except OSError as error:
        return report(VocoderError(f"{error.filename or 'cannot write the output'}: {error.strerror or error}"))
    except Exception as error:
        if sys.flags.dev_mode:
            raise
        return report(VocoderError(f"unexpected {error!r:.300}; PYTHONDEVMODE=1 shows the traceback"))
    finally:
        _drop_unwritable_output()


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see `{self.prog} --help`")


def _parser(arguments: Sequence[str]) -> argparse.ArgumentParser:
    parser = _Parser(prog="vocoder", description="WaveNet inference: a mel spectrogram goes in and speech comes out.")
    parser.add_argument("--version", action="version", version=f"vocoder {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    # Only the command that runs is imported.
    for name in [name for name in arguments[:1] if name in COMMANDS] or COMMANDS:
        module = importlib.import_module(f"vocoder.cli.{name}")
        summary = (module.__doc__ or "").partition("\n")[0]
        command = commands.add_parser(name, help=summary, description=summary)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser


@contextlib.contextmanager
def _unwinding_on_signals() -> Iterator[None]:
    """A scheduler's SIGTERM or a lost terminal's SIGHUP then leaves no scratch file behind, as Ctrl-C does not."""
    numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    is_main = threading.current_thread() is threading.main_thread()
    ours = [number for number in numbers if is_main and signal.getsignal(number) == signal.SIG_DFL]  # not under nohup
    for number in ours:
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        for number in ours:
            signal.signal(number, signal.SIG_DFL)


def _drop_unwritable_output() -> None:
    """Python would try it again as it exits, and complain."""
    try:
        if sys.stdout:
            sys.stdout.flush()
    except OSError:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), sys.stdout.fileno())
