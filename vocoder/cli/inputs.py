"""From the files, folders and lists that a command is given to its inputs."""

import os
from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from vocoder.cli import lists
from vocoder.cli.messages import Tally
from vocoder.errors import InputError, require
from vocoder.files import identity
from vocoder.formats.contents import file_kind


class Input(NamedTuple):
    path: str
    name: str  # its place in a folder of results: below the folder that it was found in, or its bare name
    id: str = ""  # that a .scp line gives it
    part: str = ""  # of an archive


def find_inputs(
    names: Sequence[str],
    suffixes: Sequence[str],
    tally: Tally,
    *,
    fallback: Sequence[str] = (),
    last_resort: Sequence[str] = (),
    ignored: object = None,
) -> list[Input]:
    """In order, and each once. A folder is searched for `suffixes`, or else for `fallback`, or else for `last_resort`.

    Only the first two tell which of a list's fields is the file. The search leaves out the file `ignored`.
    """
    found: dict[object, Input] = {}
    for name in names:
        with tally.about(name):
            for path, its_id, part in _expand(name, (*suffixes, *fallback), tally):
                if part or not os.path.isdir(path):
                    sources = [Input(path, os.path.basename(path), its_id, part)]
                else:
                    sources = _search(path, (suffixes, fallback, last_resort), ignored, tally)
                for source in sources:
                    found.setdefault((os.path.abspath(source.path), part, part and its_id), source)
    return list(found.values())


def _expand(name: str, suffixes: tuple[str, ...], tally: Tally) -> Iterator[lists.Listed]:
    require(name and name != "-", "give a file, a folder or a list file; standard input is not read")
    # A Kaldi archive of text is often called .txt too.
    if name.lower().endswith(lists.SUFFIXES) and not os.path.isdir(name) and file_kind(name) != "kaldi":
        yield from lists.read_list(name, suffixes, tally)
    else:
        yield lists.Listed(name)


def _search(folder: str, choices: Sequence[Sequence[str]], ignored: object, tally: Tally) -> list[Input]:
    files = list(walk(folder, tally))
    names, unwanted = {name for _, name in files}, isinstance(ignored, str) and identity(ignored)
    for suffixes in map(tuple, choices):
        wanted = (place + name for place, name in files if _is_wanted(name, suffixes, names))
        sources = [Input(os.path.join(folder, name), name) for name in wanted]
        if sources := [source for source in sources if not unwanted or identity(source.path) != unwanted]:
            return sources
    tally.fail(InputError(f"{folder} holds no {', '.join([end for ends in choices for end in ends][:7])} files"))
    return []


def _is_wanted(name: str, suffixes: tuple[str, ...], others: set[str]) -> bool:
    return name.lower().endswith(suffixes) and not lists.is_companion(name, others)


def walk(root: str, tally: Tally) -> Iterator[tuple[str, str]]:
    """Each file's place below `root`, and its name. Hidden ones are left out: macOS leaves one beside every copy."""
    waiting, seen = deque([""]), set()
    while waiting:
        place = waiting.popleft()
        folder = os.path.join(root, place)
        if (its_identity := identity(folder)) in seen:
            continue
        seen.add(its_identity)
        try:
            with os.scandir(folder) as scan:
                entries = sorted((entry for entry in scan if not entry.name.startswith(".")), key=lambda e: e.name)
        except OSError as error:
            tally.fail(InputError(f"cannot read {folder}: {error.strerror}"))
            continue
        below = []
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                below.append(place + entry.name + os.sep)
            elif entry.is_symlink() and os.path.isdir(entry):  # last, so that a folder keeps its real name
                waiting.append(place + entry.name + os.sep)
            else:
                yield place, entry.name
        waiting.extendleft(reversed(below))
