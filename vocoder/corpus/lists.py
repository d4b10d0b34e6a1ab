"""Lists of files: plain ones, toolkits' tables, and Kaldi's .scp. docs/command-line.md states how a row is read."""

import csv
import itertools
import os
import re
import unicodedata
from collections.abc import Container, Iterator, Sequence
from typing import NamedTuple

from vocoder.corpus.tally import Tally
from vocoder.errors import InputError, require
from vocoder.files import as_text, reading

SUFFIXES = (".txt", ".lst", ".list", ".csv", ".tsv", ".scp")
MAX_BYTES = 1 << 28
MAX_LINE = 1 << 16

_DELIMITERS = "|\t;,"
_QUOTED = re.compile(r'(?<![^,;\n])"(?:[^"|]|"")*"(?![^,;\r\n])')  # a spreadsheet's cell, which may have several lines
_PATH = re.compile(r"[/\\]|\w\.[A-Za-z]")
_WITH_PART = re.compile(r"(.+?)(:\d+(?:\[[^][]*\])?|\[[\d:,]+\]|(?:(?<=\.h5)|(?<=\.hdf5)):.+)")
_COMPANION = re.compile(r"(-(?:wave|f0|excitation|local|global)\.npy$)|(?<![^-])(?:audio|linear)(?=-.*\.npy$)")

Suffixes = Sequence[tuple[str, ...]]  # of the files that are wanted, and then of those that will do


class Listed(NamedTuple):
    path: str
    id: str = ""
    part: str = ""  # of an archive


def read_list(path: str, suffixes: Suffixes, tally: Tally) -> Iterator[Listed]:
    """The files and folders that its rows name. A row that names none or several is an error."""
    folder, rows, is_scp = os.path.dirname(path), _rows(path), path.lower().endswith(".scp")
    found = dict[int, Listed | InputError]()
    for number, row in rows.items():
        try:
            found[number] = _with_id(row, folder) if is_scp else Listed(_named_by(row, folder, suffixes))
        except InputError as error:
            found[number] = InputError(f"{path}, line {number}: {error}")
    first = 0 if is_scp else next((number for number, listed in found.items() if isinstance(listed, Listed)), 0)
    headings = {number for number, row in rows.items() if number < first and not _PATH.search(row)}
    header = max(headings, default=0)
    meant = (isinstance(found[number], Listed) or not row.startswith("#") for number, row in rows.items())
    require(any(meant), "the list names no files")
    for number, listed in found.items():
        row, where = rows[number], f"line {number} of {path}"
        if isinstance(listed, InputError) and row.startswith("#"):
            continue
        if number in headings:  # only the last, and only if it has columns, is sure to be a header
            if number != header or not re.search(f"[{_DELIMITERS}]", row):
                tally.leave_out(where, "a heading, or missing")
        elif isinstance(listed, InputError):
            tally.fail(listed)
        elif row.startswith("#") and "/#" not in f"/{listed.path}":
            tally.leave_out(where, "a comment")
        else:
            yield listed


def is_companion(name: str, others: Container[str]) -> bool:
    """What toolkits save with a mel, as `a-wave.npy` is with `a-feats.npy`, and `audio-1.npy` with `mel-1.npy`."""
    mel, changes = _COMPANION.subn(lambda found: "-feats.npy" if found[1] else "mel", name, count=1)
    return bool(changes) and mel in others


def _rows(path: str) -> dict[int, str]:
    """Those that are not blank, by their lines' numbers."""
    with reading(path, MAX_BYTES) as (file, _):
        text = as_text(file.read())
        require("\0" not in text, "a list file must be text, with one path a line")
        text = text.replace("\r", " " if "\n" in text else "\n").replace(" \n", "\n")
        if path.lower().endswith(".csv"):
            text = _QUOTED.sub(lambda cell: cell[0].replace("\n", "\0"), text)
        rows, number = {}, 1
        for row in text.split("\n"):
            require(len(row) <= MAX_LINE, f"a line has over {MAX_LINE:,} characters; is it a list?")
            if row.strip(_DELIMITERS + '" \xa0'):
                rows[number] = row.replace("\0", " ").strip()
            number += 1 + row.count("\0")
    return rows


def _named_by(row: str, folder: str, suffixes: Suffixes) -> str:
    """The row is divided at the first delimiter that sets a file's name apart."""
    if path := _find(_unquoted(row.rstrip(_DELIMITERS)), folder, ""):
        return path
    folders = [folder, "", *([os.path.join(folder, "mels")] if "|linear-" in row else [])]  # as in Rayhane's train.txt
    for delimiter, quote in itertools.product(_DELIMITERS, ('"', None)):  # a transcript may leave a quote open
        (fields,) = csv.reader([row], delimiter=delimiter, quotechar=quote, skipinitialspace=True)
        paths = {field: _find(field, *folders) for field in map(_unquoted, fields)}
        if files := [field for field, path in paths.items() if path and not os.path.isdir(path)]:
            # A field that ends as an input does counts even if it is missing, so that no other is taken in its place.
            ending = ([field for field in paths if field.lower().endswith(ends)] for ends in suffixes)
            files = next(filter(None, ending), files)
            names = {os.path.basename(file) for file in files}
            files = [file for file in files if not is_companion(os.path.basename(file), names)]
            require(len(files) == 1, f"it names several files, {' and '.join(files):.200}; list only one")
            return _locate(files[0], *folders)
    return _locate(row)


def _with_id(row: str, folder: str) -> Listed:
    if path := _find(_unquoted(row), folder, ""):
        return Listed(path)
    name, value = row.split(None, 1) if len(row.split()) > 1 else ("", row)
    require("|" not in value, f"{name:.80} is a command, which is never run; run it yourself, and list its output")
    if found := _WITH_PART.fullmatch(value := _unquoted(value)):
        return Listed(_locate(found[1], "", folder), name, found[2])
    return Listed(_locate(value, folder, ""), name)


def _unquoted(field: str) -> str:
    return field.strip().strip("\"'").strip().replace("\\", "/")


def _locate(name: str, *folders: str) -> str:
    if path := _find(name, *folders):
        return path
    cure = "; if the line is `id path`, end the list's name in .scp" if len(name.split()) == 2 else ""
    raise InputError(f"{name:.200}: No such file or folder, beside the list or in the working folder{cure}")


def _find(name: str, *folders: str) -> str | None:
    """macOS stores an accent apart from its letter, and editors do not, so each part may be in either form."""
    name = os.path.expanduser(name)
    for folder in folders if name else ():
        path = os.path.join(folder, name)
        if not name.isascii():
            path = "/" if name.startswith("/") else folder
            for part in name.split("/"):
                forms = [part, *(os.fsdecode(unicodedata.normalize(form, part).encode()) for form in ("NFC", "NFD"))]
                path = next(filter(os.path.lexists, (os.path.join(path, form) for form in forms)), "\0")
        if os.path.lexists(path):
            return path
    return None
