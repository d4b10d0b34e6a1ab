"""Where each of a command's results goes."""

import errno
import functools
import os
import re
import stat
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from vocoder.cli.inputs import Input
from vocoder.cli.messages import Tally
from vocoder.errors import InputError, VocoderError, require
from vocoder.files import PathLike, identity

_UNFIT_NAME = re.compile(r"(^|[/\\])\.{0,2}($|[/\\])|[\0-\x1f\x7f\ud800-\udfff]")
_SEPARATOR = re.compile(r"[/\\:]" if os.name == "nt" else r"[/\\]")


@dataclass(slots=True, eq=False)
class Job:
    """One result to be made."""

    source: Input
    name: str | None = None  # that the file or a .scp line gives its mel
    suffix: str = ""  # its number in a batch
    place: tuple[int, int] = (0, 0)  # among the file's mels
    frames: int = 0  # as they are saved
    target: str = ""
    exists: bool = False  # there is a file at `target` already

    def __str__(self) -> str:
        name = "" if self.name is None else f", {self.name!r:.60}"
        return f"{self.source.path}{name}{self.suffix.replace('_', ', item ')}"


class Outputs:
    """Gives each result a path that is neither an input nor another result's."""

    def __init__(
        self, output: str | None, inputs: Sequence[Input], suffixes: Sequence[str], suffix: str, read: Iterable[object]
    ) -> None:
        """`output` is a file if it ends in one of `suffixes`. `read` names the other files that the command reads."""
        self._suffix, self._file, self._folder = suffix, None, None
        if output is not None:
            require(output, "-o needs the name of a file or a folder")
            ending = os.path.splitext(output)[1].lower()
            if os.path.isdir(output) or output.endswith(("/", os.sep)) or not ending[1:2].isalpha():
                usable = os.path.isdir(output) or not os.path.exists(output)
                require(usable, f"{output} is not a folder, and a file's name must end in {' or '.join(suffixes)}")
                self._folder = output
            else:
                require(
                    ending in suffixes, f"-o {output}: end a file's name in {' or '.join(suffixes)}, a folder's in /"
                )
                require(len(inputs) <= 1, f"{len(inputs)} inputs cannot all go to {output}; give -o a folder")
                self._file = output
        self._read = {*(source.path for source in inputs), *(str(path) for path in read if path)}
        self._real_folder = functools.cache(os.path.realpath)

    def assign(self, jobs: Sequence[Job], tally: Tally) -> list[Job]:
        """Those that can have a target, with it."""
        targets = [self._path(job, len(jobs) == 1) for job in jobs]
        if len(set(targets)) < len(jobs) and not self._file:
            root = os.path.commonpath([os.path.dirname(os.path.abspath(job.source.path)) for job in jobs])
            in_full = [self._full_path(job, root) for job in jobs]
            targets = in_full if len(set(in_full)) > len(set(targets)) else targets
        owners: dict[str, Job] = {}
        for job, target in zip(jobs, targets, strict=True):
            job.target = target
            try:
                owner = owners.setdefault(self._inspect(job), job)
                require(owner is job, f"its result would overwrite {target}, which is that of {owner}; rename one")
            except InputError as error:
                tally.fail(InputError(f"{job}: {error}"))
        return list(owners.values())

    def _path(self, job: Job, alone: bool) -> str:
        name = _SEPARATOR.sub("_", job.name or "")
        if self._file:
            stem, ending = os.path.splitext(self._file)
            return self._file if alone else f"{stem}{name and '_'}{name}{job.suffix}{ending}"
        place, file = os.path.split(job.source.name)
        return self._below(job, place, name or os.path.splitext(file)[0])

    def _full_path(self, job: Job, root: str) -> str:
        """By its id, or else by its folders below `root` and the archive that it is in."""
        place, file = os.path.split(os.path.relpath(job.source.path, root))
        stem = os.path.splitext(file)[0]
        if job.name is not None:
            return self._below(job, place, os.path.join(stem, _SEPARATOR.sub("_", job.name)))
        if job.source.id and not _UNFIT_NAME.search(job.source.id):
            return self._below(job, "", _SEPARATOR.sub("_", job.source.id))
        return self._below(job, place, stem)

    def _below(self, job: Job, place: str, name: str) -> str:
        folder = os.path.dirname(job.source.path) if self._folder is None else os.path.join(self._folder, place)
        return os.path.join(folder, name + job.suffix + self._suffix)

    def _inspect(self, job: Job) -> str:
        """Notes whether the target exists. Returns what is the same for every way of spelling it."""
        require(job.name is None or not _UNFIT_NAME.search(job.name), "that name cannot be a file's; rename it")
        folder, name = os.path.split(job.target)
        real = os.path.join(self._real_folder(folder), name)
        try:
            if stat.S_ISLNK(os.lstat(real).st_mode):
                real = os.path.realpath(real)
            status = os.stat(real)
        except OSError as error:  # any other cause is for the writing to report
            require(error.errno != errno.ENAMETOOLONG, "its result's name would be too long; rename it")
        else:
            is_input = (status.st_dev, status.st_ino) in self._inputs
            require(not is_input, f"its result would overwrite the input {job.target}; give another -o")
            require(stat.S_ISREG(status.st_mode), f"cannot write {job.target}: it exists, and is not a regular file")
            job.exists = True
        return real if sys.platform == "linux" else real.casefold()

    @functools.cached_property
    def _inputs(self) -> set[object]:
        return set(map(identity, self._read))


def make_room(path: PathLike) -> None:
    """Before the work, so that none is wasted on a result that has nowhere to go."""
    folder = os.path.dirname(path) or os.curdir
    if not os.path.isdir(folder):
        try:
            os.makedirs(folder, exist_ok=True)
        except OSError as error:
            raise VocoderError(f"cannot make the folder {folder}: {error.strerror}") from error
    require(not os.path.isdir(path), f"cannot write {path}: it is a folder")
    if not os.access(folder, os.W_OK) and not os.path.islink(path):
        raise VocoderError(f"cannot write {path}: its folder is read-only; give -o another")
