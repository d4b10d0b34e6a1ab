"""Where each of a run's results goes."""

import errno
import functools
import os
import re
import sys
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from vocoder.corpus.inputs import Input
from vocoder.corpus.tally import Tally
from vocoder.errors import require
from vocoder.files import PathLike, clear_scratch
from vocoder.results import claim, has_mark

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
    layout: str | None = None  # as far as its shape, its format or its company tells
    target: str = ""

    def __str__(self) -> str:
        name = "" if self.name is None else f", {self.name!r:.60}"
        return f"{self.source.path}{name}{self.suffix.replace('_', ', item ')}"


@dataclass(frozen=True, kw_only=True)
class Writing:
    """Where a `command`'s results go. `output` may end in any of `suffixes`, and other results get the first."""

    command: str
    suffixes: Sequence[str]
    output: str | None = None
    skip_existing: bool = False
    overwrite: bool = False
    kept: Sequence[PathLike | None] = ()  # the other files that the run reads

    def names_a_file(self) -> bool:
        if (output := self.output) is None:
            return False
        require(output, "-o needs the name of a file or a folder")
        ending, endings = os.path.splitext(output)[1].lower(), " or ".join(self.suffixes)
        if os.path.isdir(output) or output.endswith(("/", os.sep)) or not ending[1:2].isalpha():
            usable = os.path.isdir(output) or not os.path.exists(output)
            require(usable, f"{output} is not a folder, and a file's name must end in {endings}")
            return False
        require(ending in self.suffixes, f"-o {output}: end a file's name in {endings}, a folder's in /")
        return True

    def claim(self, targets: Iterable[str], jobs: Iterable[Job] = ()) -> None:
        claim(targets, self.command, self.overwrite, [*self.kept, *(job.source.path for job in jobs)])


def plan(jobs: Sequence[Job], writing: Writing, tally: Tally) -> list[Job]:
    """Those that are to be done, each once and with its target. If any may not be written, the run is refused."""
    once: dict[object, Job] = {}
    for job in jobs:
        once.setdefault((os.path.abspath(job.source.path), job.source.id, job.source.part, job.place), job)
    jobs = list(once.values())
    if writing.names_a_file():
        _into_one_file(jobs, str(writing.output))
    else:
        jobs = _Namer(writing, tally).name(jobs)
    clear_scratch(job.target for job in jobs)
    wanted = [job for job in jobs if not (writing.skip_existing and os.path.isfile(job.target))]
    writing.claim((job.target for job in wanted), jobs)
    return wanted


def _into_one_file(jobs: Sequence[Job], output: str) -> None:
    """The items of one batch are numbered."""
    arrays = [job for job in jobs if job.place[1] == 0]
    names = "; ".join(map(str, arrays[:4])) + "; ..." * (len(arrays) > 4)
    require(
        len(arrays) <= 1,
        f"{len(arrays):,} mels cannot all go to {output} ({names}); give -o a folder, or with synth --key or --join",
    )
    stem, ending = os.path.splitext(output)
    for job in jobs:
        job.target = output if len(jobs) == 1 else stem + job.suffix + ending


class _Namer:
    """A result is named after its own input. Only namesakes take more of their paths, or their ids."""

    def __init__(self, writing: Writing, tally: Tally) -> None:
        self._writing, self._tally, self._real_folder = writing, tally, functools.cache(os.path.realpath)

    def name(self, jobs: Sequence[Job]) -> list[Job]:
        namesakes, owners = defaultdict(list), dict[str, Job]()
        for job in jobs:
            place, file = os.path.split(job.source.name)
            job.target = self._path(job, place, _SEPARATOR.sub("_", job.name or "") or os.path.splitext(file)[0])
            namesakes[job.target].append(job)
        earlier = {job: paths for group in namesakes.values() if group[1:] for job, paths in self._lengthen(group)}
        targets = {job.target for job in jobs}
        for job in jobs:
            with self._tally.about(job):
                require(job.name is None or not _UNFIT_NAME.search(job.name), "that name cannot be a file's; rename it")
                for path in earlier.get(job, ()):
                    require(
                        path in targets or os.path.exists(job.target) or not has_mark(path, self._writing.command),
                        f"it now has a namesake, and {path} may be the result of either; "
                        f"delete that, or move it to {job.target} if it is this one's",
                    )
                owner = owners.setdefault(self._real(job.target), job)
                require(owner is job, f"its result would overwrite {job.target}, which is that of {owner}; rename one")
        return list(owners.values())

    def _lengthen(self, namesakes: list[Job]) -> Iterable[tuple[Job, list[str]]]:
        """Renames each, and yields it with the names that it may have had in a run with fewer namesakes."""
        root = os.path.commonpath([os.path.dirname(os.path.abspath(job.source.path)) for job in namesakes])
        several_files = len({job.source.path for job in namesakes}) > 1
        for job in namesakes:
            source, earlier = job.source, [job.target]
            *folders, file = os.path.relpath(source.path, root).split(os.sep)
            name = os.path.splitext(file)[0]
            if job.name is not None:
                name = os.path.join(name if several_files else "", _SEPARATOR.sub("_", job.name))
            elif source.id and not _UNFIT_NAME.search(source.id):
                folders, name = [], _SEPARATOR.sub("_", source.id)
            job.target, *shorter = (self._path(job, os.sep.join(folders[n:]), name) for n in range(len(folders) + 1))
            yield job, earlier + shorter

    def _path(self, job: Job, place: str, name: str) -> str:
        output = self._writing.output
        folder = os.path.dirname(job.source.path) if output is None else os.path.join(output, place)
        return os.path.join(folder, name + job.suffix + self._writing.suffixes[0])

    def _real(self, target: str) -> str:
        """The same for every way of spelling it."""
        folder, name = os.path.split(target)
        real = os.path.join(self._real_folder(folder), name)
        try:
            os.lstat(real)
            real = os.path.realpath(real)
        except OSError as error:  # any other cause is for the writing to report
            require(error.errno != errno.ENAMETOOLONG, "its result's name would be too long; rename it")
        return real if sys.platform == "linux" else unicodedata.normalize("NFC", real).casefold()
