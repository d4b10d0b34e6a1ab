"""Lists of files: plain ones, toolkits' tables, and Kaldi's .scp. docs/command-line.md states how a line is read."""

import os
import re
from collections.abc import Container, Iterator
from typing import NamedTuple

from vocoder.cli.messages import Tally
from vocoder.errors import InputError, require
from vocoder.files import reading

SUFFIXES = (".txt", ".lst", ".list", ".scp")
MAX_BYTES = 1 << 28
MAX_LINE = 1 << 16

_WITH_ID = re.compile(r"""([^\s|"'][^\s|]*)\s+(.+)""")
_WITH_PART = re.compile(r"(.+?)(:\d+(?:\[[^][]*\])?|\[[\d:,]+\]|(?:(?<=\.h5)|(?<=\.hdf5)):.+)")
_COMPANION = re.compile(r"(-(?:wave|f0|excitation|local|global)\.npy$)|(?<![^-])(?:audio|linear)(?=-.*\.npy$)")


class Listed(NamedTuple):
    path: str
    id: str = ""
    part: str = ""  # of an archive


def read_list(path: str, suffixes: tuple[str, ...], tally: Tally) -> Iterator[Listed]:
    """The files and folders that exist. Among a line's fields, `suffixes` tell the file."""
    from bs4 import UnicodeDammit  # only a list needs it

    with reading(path, MAX_BYTES) as (file, _):
        text = UnicodeDammit(file.read(), user_encodings=["utf-8", "cp1252"]).unicode_markup or ""
        require("\0" not in text, "a list file must be text, with one path a line")
        stripped = enumerate(map(str.strip, re.split(r"\r\n?|\n", text)), 1)
        lines = {number: line for number, line in stripped if line.strip("|\t ") and not line.startswith("#")}
        require(lines, "the list names no files")
        require(max(map(len, lines.values())) <= MAX_LINE, f"a line has over {MAX_LINE:,} characters; is it a list?")
    folder = os.path.dirname(path)
    has_ids = path.lower().endswith(".scp") or _has_ids(list(lines.values()), folder, suffixes)
    for number, line in lines.items():
        try:
            found = _WITH_ID.fullmatch(line) if has_ids and not _find(line, folder, "") else None
            yield _with_id(found[1], found[2], folder) if found else _without_id(line, folder, suffixes)
        except InputError as error:
            tally.fail(InputError(f"{path}, line {number}: {error}"))


def is_companion(name: str, others: Container[str]) -> bool:
    """What toolkits save with a mel, as `a-wave.npy` is with `a-feats.npy`, and `audio-1.npy` with `mel-1.npy`."""
    mel, changes = _COMPANION.subn(lambda found: "-feats.npy" if found[1] else "mel", name, count=1)
    return bool(changes) and mel in others


def _has_ids(lines: list[str], folder: str, suffixes: tuple[str, ...]) -> bool:
    """One line cannot tell `id path` from a missing file that has a space in its name, so they all must."""
    found = (None if "|" in line else _WITH_ID.fullmatch(line) for line in lines)
    ids = {match[1] for match in found if match and _parts(match[2])[0].lower().endswith(suffixes)}
    return len(ids) == len(lines) > 1 and not any(_find(_field(line, suffixes), folder, "") for line in lines)


def _with_id(name: str, value: str, folder: str) -> Listed:
    require("|" not in value, f"{name:.80} is a command, which is never run; run it yourself, and list its output")
    path, part = _parts(value)
    return Listed(_locate(path, "", folder) if part else _locate(path, folder, ""), name, part)


def _parts(value: str) -> tuple[str, str]:
    """The file, and what follows it in `a.ark:4`, `a.ark:4[0:99]` or `a.h5:feats`."""
    found = _WITH_PART.fullmatch(path := _unquoted(value))
    return (found[1], found[2]) if found else (path, "")


def _without_id(line: str, folder: str, suffixes: tuple[str, ...]) -> Listed:
    subfolders = [os.path.join(folder, "mels")] if "|linear-" in line else []  # Rayhane's train.txt has bare names
    return Listed(_locate(_field(line, suffixes), folder, "", *subfolders))


def _field(line: str, suffixes: tuple[str, ...]) -> str:
    fields = [_unquoted(field) for field in re.split(r"[|\t]", line)]
    files = [field for field in fields if field.lower().endswith(suffixes)]
    names = {os.path.basename(file) for file in files}
    mels = [file for file in files if not is_companion(os.path.basename(file), names)]
    # After a waveform come the true mel and then, if there is one, the predicted mel.
    return mels[-1] if len(mels) < len(files) else (files or fields)[0]


def _unquoted(field: str) -> str:
    return field.strip().strip("\"'").replace("\\", "/")


def _locate(name: str, *folders: str) -> str:
    require(name, "it names no file")
    if path := _find(name, *folders):
        return path
    cure = "; if the line is `id path`, end the list's name in .scp" if len(name.split()) == 2 else ""
    raise InputError(f"{name:.200}: No such file or folder, beside the list or in the working folder{cure}")


def _find(name: str, *folders: str) -> str | None:
    paths = (os.path.join(folder, os.path.expanduser(name)) for folder in folders)
    return next(filter(os.path.lexists, paths), None) if name else None
