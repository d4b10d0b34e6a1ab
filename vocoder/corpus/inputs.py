"""From the files, folders and lists that a command is given to its inputs."""

import contextlib
import os
from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from vocoder.audio import reading as audio
from vocoder.corpus import lists
from vocoder.corpus.tally import Tally
from vocoder.errors import InputError, require
from vocoder.files import identity
from vocoder.formats.contents import file_kind


class Input(NamedTuple):
    path: str
    name: str  # its place in a folder of results: below the folder that it was found in, or its bare name
    id: str = ""  # that a .scp line gives it
    part: str = ""  # of an archive
    in_folder: bool = False  # nobody named it, so it may be anything

    @property
    def is_folder(self) -> bool:
        return not self.part and os.path.isdir(self.path)


def expand(names: Iterable[str], suffixes: lists.Suffixes, tally: Tally) -> Iterator[Input]:
    """The files and folders in order, with repeats, and each list replaced by what it names."""
    for name in names:
        listed = []
        with tally.about(name):
            require(name and name != "-", "give a file, a folder or a list file; standard input is not read")
            # A Kaldi archive of text is often called .txt too.
            is_list = name.lower().endswith(lists.SUFFIXES) and not os.path.isdir(name) and file_kind(name) != "kaldi"
            listed = list(lists.read_list(name, suffixes, tally)) if is_list else [lists.Listed(name)]
        yield from (Input(path, os.path.basename(path), its_id, part) for path, its_id, part in listed)


def find_recordings(names: Iterable[str], tally: Tally) -> list[Input]:
    found = []
    for source in expand(names, [audio.SUFFIXES], tally):
        with tally.about(source.path):
            require(not source.part, "audio inside an archive is not read; extract it first")
            recordings = only_audio(files_in(source.path, tally), tally) if source.is_folder else [source]
            require(recordings, f"{source.path} holds no audio that can be read; WAV, FLAC, Ogg and MP3 can")
            found += recordings
    tally.tell_left_out()
    return found


def only_audio(files: Iterable[Input], tally: Tally) -> list[Input]:
    """Those that are named as audio, and so must be it, or that are audio under any other name."""
    recordings = []
    for file in files:
        if kind_of(file) == "audio":
            recordings.append(file)
        else:
            tally.leave_out(file.path, "no audio that can be read")
    return recordings


def kind_of(file: Input) -> str:
    with contextlib.suppress(InputError):
        return "audio" if file.path.lower().endswith(audio.SUFFIXES) else file_kind(file.path)
    return "unknown"


def files_in(root: str, tally: Tally) -> list[Input]:
    """All below it but hidden ones: macOS leaves one beside every copy. A linked folder is followed once."""
    files, waiting, seen = [], deque([""]), set()
    while waiting:
        place = waiting.popleft()
        folder = os.path.join(root, place)
        if (its_identity := identity(folder)) in seen:
            continue
        seen.add(its_identity)
        try:
            with os.scandir(folder) as scan:
                entries = sorted(scan, key=lambda entry: entry.name)
        except OSError as error:
            tally.fail(InputError(f"cannot read {folder}: {error.strerror}"))
            continue
        below = []
        for entry in entries:
            if entry.name.startswith("."):
                tally.leave_out(entry.path, "hidden")
            elif entry.is_dir(follow_symlinks=False):
                below.append(place + entry.name + os.sep)
            elif entry.is_symlink() and os.path.isdir(entry):  # last, so that a folder keeps its real name
                waiting.append(place + entry.name + os.sep)
            else:
                files.append(Input(entry.path, place + entry.name, in_folder=True))
        waiting.extendleft(reversed(below))
    return files
