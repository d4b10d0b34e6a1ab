"""The one rule, for every command, on which files its results may replace."""

import contextlib
import os
import re
from collections.abc import Callable, Iterable

from vocoder.errors import InputError, VocoderError, require
from vocoder.files import PathLike, clear_scratch, identity, reading

_ENDS = 1 << 16  # bytes at each end of a file that are searched for a mark
_MARKS = {
    "synth": rb"RIFF.{4}WAVEfmt .{20}data.*INFOISFT.{4}vocoder synth\0\Z|(fLaC|OggS).*?=vocoder synth",
    "mel": rb"\x93NUMPY.{,99}\), {8}\}",
    "recipe": rb'\{\n  "sample_rate": .*\n  "standardised": \w+\n\}\n\Z',
    "convert": rb'.{8}\{"__metadata__":\{"vocoder":"\{\\"made_by\\": \\"vocoder convert\\"',
    "dump": rb"PK.*vocoder dump\Z",
    "evaluate": rb".*?(Creator..?|<dc:title>)vocoder evaluate",
}


def has_mark(path: PathLike, command: str) -> bool:
    with contextlib.suppress(InputError), reading(path) as (file, size):
        head = file.read(_ENDS)
        file.seek(max(size - _ENDS, len(head)))
        return bool(re.match(_MARKS[command], head + file.read(), re.DOTALL))
    return False


def claim(
    paths: Iterable[PathLike],
    command: str,
    overwrite: bool,
    inputs: Iterable[PathLike | None] = (),
    made: Callable[[PathLike, str], bool] = has_mark,
) -> None:
    """Refuses unless each is absent, empty or `made` by the command, or `overwrite` is given. An input always stays."""
    existing = [path for path in paths if os.path.exists(path)]
    read = {identity(path) for path in inputs if path} if existing else set()
    for path in existing:
        require(os.path.isfile(path), f"cannot write {path}: it exists, and is not a regular file")
        require(identity(path) not in read, f"the result would overwrite the input {path}; give it another place")
    if not overwrite and (foreign := [path for path in existing if os.path.getsize(path) and not made(path, command)]):
        others = f" and {len(foreign) - 1:,} more" if len(foreign) > 1 else ""
        raise InputError(
            f"the run would replace {foreign[0]}{others}, with no sign that `vocoder {command}` made it; "
            "give the results another place, or --overwrite"
        )


def prepare(path: PathLike, command: str, overwrite: bool, inputs: Iterable[PathLike | None]) -> None:
    """For a command with one result."""
    claim([path], command, overwrite, inputs)
    make_room(path, set())
    clear_scratch([path])


def make_room(path: PathLike, writable: set[str]) -> None:
    """Before the work, so that none is wasted on a result that has nowhere to go.

    `writable` gathers the folders that have passed, so that a run of many files tests each only once.
    """
    if (folder := os.path.dirname(path) or os.curdir) in writable:
        return
    try:
        os.makedirs(folder, exist_ok=True)
    except OSError as error:
        raise VocoderError(f"cannot make the folder {folder}: {error.strerror}") from error
    if os.access(folder, os.W_OK):
        writable.add(folder)
    elif not os.path.islink(path):  # a link's result is written where it points
        raise VocoderError(f"cannot write {path}: its folder is read-only; give -o another")
