"""Which of a file's contents are mels, what they are called, and their lengths. docs/command-line.md has the rules."""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from vocoder.errors import require
from vocoder.formats.stored import Stored
from vocoder.formats.unpickler import MAX_OPERATIONS, Instance
from vocoder.intake.batches import are_shares

_MAX_DEPTH, _MAX_NAME = 32, 400  # a longer name could be no file's
_CHECKPOINT = re.compile(r"(state_dict|optimizer)/.*|embedding_curr|.*[./]weight(_v)?")
_STATISTICS = re.compile(r"stat|cmvn|mean|std|scale", re.I)
_LENGTHS = re.compile(r"(mel|output|feat|spec|spectrogram|target)s?_?len(gth)?s?|o?len(gth)?s|n(um)?_frames", re.I)
_NOT_LENGTHS = re.compile(r"text|input|token|phon|char|src|ilens|speaker|spk|label|(^|_)s?ids?$", re.I)

Leaf = tuple[str, Any]  # a name such as `a/mel`, and a value that holds no others


class Entry(NamedTuple):
    """A mel, or a padded batch of them."""

    array: Any
    name: str | None = None  # without one it is called after its file
    suffix: str = ""  # tells those that have no names apart
    lengths: Any = None
    frames_first: bool = False  # by its format's definition


class Picker:
    """Picks the mels of one run's files. `count` says how many mels a shape can hold, of so many `bins`."""

    def __init__(
        self, count: Callable[[tuple[int, ...]], int], bins: int, keys: Sequence[str], lengths: str | None
    ) -> None:
        self._count, self._bins, self._keys, self._lengths = count, bins, set(keys), lengths
        self._unmet = {"--key": set(keys), "--lengths": {lengths or "none"} - {"none"}}

    def check_names_met(self) -> None:
        for option, names in self._unmet.items():
            require(not names, f"no input has an entry {next(iter(names), '')!r}, which {option} names")

    def entries(self, contents: Any, file: str, named: bool, leave_out: Callable[[str], object]) -> Iterable[Entry]:
        """A file that was `named` must hold a mel, so where no array can be one, each is left to be refused as that."""
        if _is_array(contents):
            return [Entry(contents)] if named or self._can_be_mel(file, contents) else []
        if isinstance(contents, Iterator):
            return self._from_kaldi(contents, named, leave_out)
        leaves = (records := _records(contents)) or list(_leaves(contents))
        if any(_CHECKPOINT.fullmatch(name) for name, _ in leaves):
            require(not named, "it is a checkpoint, not a mel; `vocoder convert` makes a model from it")
            return []
        mels, entries = self._mels(leaves, file, named, leave_out), []
        vectors = self._vectors(leaves, {self._count(array.shape) for _, array in mels if array.ndim > 2})
        for number, (name, array) in enumerate(mels):
            entry = Entry(array, lengths=self._lengths_of(array, vectors[name.rpartition("/")[0]]))
            if records or (len(mels) > 1 and (_has_names(contents) or not name.isdecimal())):
                entry = entry._replace(name=name)
            elif len(mels) > 1:
                entry = entry._replace(suffix=f"_{number}")
            entries.append(entry)
        return entries

    def _from_kaldi(self, archive: Iterator[Any], named: bool, leave_out: Callable[[str], object]) -> Iterator[Entry]:
        for name, matrix in archive:
            if self._is_picked(name or ""):
                if named or self._count(matrix.shape):
                    yield Entry(matrix, name, frames_first=True)
                elif name:
                    leave_out(name)

    def _mels(self, leaves: list[Leaf], file: str, named: bool, leave_out: Callable[[str], object]) -> list[Leaf]:
        matrices = [(name, value) for name, value in leaves if _is_array(value) and value.ndim > 1]
        picked = [(name, value) for name, value in matrices if self._is_picked(name)]
        if named:
            require(matrices, "it holds no array of two or more dimensions")
            require(picked, f"--key names none of its arrays, {', '.join(name for name, _ in matrices[:8]):.200}")
        fitting = [self._can_be_mel(f"{file}/{name}", value) for name, value in picked]
        if not any(fitting):
            return picked if named else []
        for (name, _), fits in zip(picked, fitting, strict=True):
            if not fits:
                leave_out(name)
        return list(itertools.compress(picked, fitting))

    def _can_be_mel(self, name: str, array: Any) -> bool:
        """A mean and a deviation have the shape of two frames."""
        is_statistics = _STATISTICS.search(name) and 0 < math.prod(array.shape) <= 2 * self._bins
        return array.ndim > 1 and self._count(array.shape) > 0 and not is_statistics

    def _is_picked(self, name: str) -> bool:
        met = self._keys & {name, name.rpartition("/")[2]}
        self._unmet["--key"] -= met
        return bool(met or not self._keys)

    def _vectors(self, leaves: list[Leaf], batch_sizes: set[int]) -> dict[str, dict[str, Any]]:
        """Those that may be lengths by their names or their sizes, by the group that they are in."""
        groups = defaultdict[str, dict[str, Any]](dict)
        for name, value in leaves:
            group, _, own = name.rpartition("/")
            if _is_array(value):
                may_be = _LENGTHS.fullmatch(own) or (value.ndim and math.prod(value.shape) in batch_sizes)
                if own == self._lengths or (may_be and not _NOT_LENGTHS.search(own)):
                    groups[group][own] = value
        return groups

    def _lengths_of(self, array: Any, vectors: dict[str, Any]) -> np.ndarray | None:
        """From the entries beside it."""
        if self._lengths == "none" or not (items := self._count(array.shape)):
            return None
        frames = math.prod(array.shape) // (items * self._bins)
        if self._lengths in vectors:
            self._unmet["--lengths"].clear()
            lengths = np.asarray(vectors[self._lengths])
            return np.rint(lengths * frames).astype(int) if are_shares(lengths) else lengths
        rivals = {
            name: np.asarray(vector).ravel()
            for name, vector in vectors.items()
            if _LENGTHS.fullmatch(name) or (array.ndim > 2 and _could_be_lengths(np.asarray(vector), items, frames))
        }
        if not rivals:
            return None
        lengths = next(iter(rivals.values()))
        # In a tuple nothing has a name, but a batch is padded to its longest item.
        said = any(_LENGTHS.fullmatch(name) or (name.isdecimal() and frames in lengths) for name in rivals)
        require(
            said and not are_shares(lengths) and all(np.array_equal(lengths, other) for other in rivals.values()),
            f"its lengths in frames may be {' or '.join(map(repr, rivals)):.200}; "
            "name the entry with --lengths, or give --lengths none",
        )
        return lengths


def _could_be_lengths(values: np.ndarray, items: int, frames: int) -> bool:
    if values.size != items or values.dtype.kind not in "fiu":
        return False
    return are_shares(values) or bool(((values > 0) & (values <= frames) & (values == np.floor(values))).all())


def _records(contents: Any) -> list[Leaf]:
    """AutoVC's: each is a name, a mel and perhaps more."""
    records = []
    for record in contents if isinstance(contents, list | tuple) else ():
        match record:
            case [str(name), *rest] if len(mels := [part for part in rest[:8] if getattr(part, "ndim", 0) > 1]) == 1:
                records.append((name, mels[0]))
            case _:
                return []
    return records


def _leaves(contents: Any) -> Iterator[Leaf]:
    """All that is in dicts, lists and objects at any depth. Numbers become arrays."""
    waiting, left = [("", 0, contents)], MAX_OPERATIONS  # a pickle can hold one list many times over, or inside itself
    while waiting:
        name, depth, value = waiting.pop()
        if isinstance(value, Instance) and not value.name.startswith(("torch._", "numpy.")):
            value = value.attributes or value.args  # a dataclass, or a named tuple
        if not isinstance(value, dict | list | tuple):
            yield name[1:], np.asarray(value) if _is_number(value) else value
            continue
        require(depth < _MAX_DEPTH, f"its contents are nested over {_MAX_DEPTH} deep; save the mels in a plain dict")
        left -= len(value) * (1 + len(name) // 32)
        require(left >= 0, "it holds too many entries; divide it")
        parts = list(value.values() if isinstance(value, dict) else value)
        if parts and not isinstance(value, dict) and all(map(_is_number, parts)):
            yield name[1:], np.asarray(parts)
        else:
            keys = value if _has_names(value) else range(len(parts))
            waiting += [(f"{name}/{key}"[:_MAX_NAME], depth + 1, part) for key, part in zip(keys, parts, strict=True)][
                ::-1
            ]


def _has_names(value: Any) -> bool:
    """`np.savez` numbers the arrays that it is given no names for."""
    return isinstance(value, dict) and any(key != f"arr_{index}" for index, key in enumerate(value))


def _is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray | Stored)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) or (isinstance(value, np.ndarray) and not value.ndim)
