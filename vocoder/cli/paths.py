"""From the files, folders and lists that a command is given to its inputs, and to where each one's result goes."""

import codecs
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from vocoder.cli.messages import Tally
from vocoder.errors import InputError, VocoderError, require

LIST_SUFFIXES = (".txt", ".lst", ".list", ".scp")
_MAX_LIST_BYTES = 1 << 28


class Input(NamedTuple):
    path: Path
    name: Path  # its place in a folder of results: below the folder that it was found in, or its bare name


def find_inputs(names: Sequence[str], suffixes: Sequence[str], tally: Tally, *, ignored: object = None) -> list[Input]:
    """In order, and each once. A folder's search leaves out the file `ignored`."""
    found: dict[str, Input] = {}
    unwanted = _identity(ignored) if isinstance(ignored, str) else None
    for name in names:
        with tally.about(name):
            require(name and name != "-", "give a file, a folder or a list file; standard input is not read")
            listed = name.lower().endswith(LIST_SUFFIXES) and not os.path.isdir(name)
            for path in _read_list(Path(name)) if listed else [Path(name)]:
                if not os.path.isdir(path):
                    found.setdefault(os.path.abspath(path), Input(path, Path(path.name)))
                    continue
                files = [file for file in _search(path, suffixes, tally) if not unwanted or _identity(file) != unwanted]
                if not files:
                    tally.fail(InputError(f"{path} holds no {', '.join(suffixes[:4])} files"))
                for file in files:
                    found.setdefault(os.path.abspath(file), Input(file, file.relative_to(path)))
    return list(found.values())


def _search(folder: Path, suffixes: Sequence[str], tally: Tally) -> Iterator[Path]:
    """Hidden files are left out: macOS leaves one beside every file that it copies."""

    def unreadable(error: OSError) -> None:
        tally.fail(InputError(f"cannot read {error.filename}: {error.strerror}"))

    for parent, folders, files in os.walk(folder, onerror=unreadable):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for name in sorted(files):
            if name.lower().endswith(tuple(suffixes)) and not name.startswith("."):
                yield Path(parent, name)


def _read_list(path: Path) -> list[Path]:
    try:
        with open(path, "rb") as file:
            data = file.read(_MAX_LIST_BYTES + 1) if os.path.getsize(path) <= _MAX_LIST_BYTES else b"\0"
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):  # as PowerShell's `>` writes it
        text = data.decode("utf-16", "replace")
    else:
        text = data.decode("utf-8-sig", "surrogateescape")
    require("\0" not in text, "a list file must be text, with one path a line")
    lines = [line.strip() for line in text.splitlines()]
    paths = [_listed_path(line, path.parent) for line in lines if line and not line.startswith("#")]
    require(paths, "the list names no files")
    return paths


def _listed_path(line: str, folder: Path) -> Path:
    """The first reading of the line that names something: beside the list, or else from the working folder."""
    first_field = line.replace("\t", "|").partition("|")[0].strip().strip("\"'")  # `path|transcript`
    after_id = line.split(maxsplit=1)[-1]  # Kaldi's `id path`
    windows = os.fsencode(first_field).decode("cp1252", "replace")
    for reading in (line, first_field, first_field.replace("\\", "/"), after_id, windows):
        for base in (folder, Path()):
            if reading and os.path.exists(path := base / os.path.expanduser(reading)):
                return path
    return folder / (first_field or line)


class Outputs:
    """Gives each result a path that is neither an input nor another result's."""

    def __init__(
        self, output: str | None, inputs: Sequence[Input], suffixes: Sequence[str], suffix: str, read: Iterable[object]
    ) -> None:
        """`output` is a file if it ends in one of `suffixes`. `read` names the other files that the command reads."""
        self._suffix, self._file, self._folder = suffix, None, None
        if output is not None:
            require(output, "-o needs the name of a file or a folder")
            ending = Path(output).suffix.lower()
            if os.path.isdir(output) or output.endswith(("/", os.sep)) or not ending[1:2].isalpha():
                usable = os.path.isdir(output) or not os.path.exists(output)
                require(usable, f"{output} is not a folder, and a file's name must end in {' or '.join(suffixes)}")
                self._folder = Path(output)
            else:
                require(
                    ending in suffixes, f"-o {output}: end a file's name in {' or '.join(suffixes)}, a folder's in /"
                )
                require(len(inputs) <= 1, f"{len(inputs)} inputs cannot all go to {output}; give -o a folder")
                self._file = Path(output)
        self._inputs = {_identity(path) for path in (*(item.path for item in inputs), *read) if path}
        self._claimed: dict[object, Path] = {}

    def path(self, source: Input, index: int | None = None) -> Path:
        """`index` numbers the items of a file that holds a batch."""
        require(source.path.name, "it is not a file")
        path = self._file or (self._folder / source.name if self._folder else source.path).with_suffix(self._suffix)
        return path if index is None else path.with_name(f"{path.stem}_{index}{path.suffix}")

    def claim(self, source: Input, index: int | None = None) -> Path:
        path = self.path(source, index)
        require(_identity(path) not in self._inputs, f"its result would overwrite the input {path}; give another -o")
        place = os.path.realpath(path)
        owner = self._claimed.setdefault(place if sys.platform == "linux" else place.casefold(), source.path)
        require(owner is source.path, f"its result would overwrite {path}, which is {owner}'s; give it its own run")
        return path


def make_room(path: Path) -> None:
    """Before the work, so that none is wasted on a result that has nowhere to go."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise VocoderError(f"cannot make the folder {path.parent}: {error.strerror}") from error
    require(not os.path.isdir(path), f"cannot write {path}: it is a folder")
    if not os.access(os.path.dirname(os.path.realpath(path)), os.W_OK):
        raise VocoderError(f"cannot write {path}: its folder is read-only; give -o another")


def _identity(path: object) -> object:
    """The same for every name and link that a file has."""
    try:
        status = os.stat(str(path))
    except OSError:
        return os.path.abspath(str(path))
    return status.st_dev, status.st_ino
