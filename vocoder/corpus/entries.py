"""Which of a file's contents are mels, what they are called, and their lengths. docs/command-line.md has the rules."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from vocoder.errors import InputError, require
from vocoder.formats.stored import Stored
from vocoder.formats.unpickler import MAX_OPERATIONS, Instance
from vocoder.intake.batches import are_shares

_MAX_DEPTH = 32
_CHECKPOINT = re.compile(r"(state_dict|optimizer)/.*|embedding_curr|.*[./]weight(_v)?")
_STATISTICS = re.compile(r"stat|cmvn|mean|std|scale", re.I)
_LENGTHS = re.compile(r"(mel|output|feat|spec|spectrogram|target)s?_?len(gth)?s?|o?len(gth)?s|n(um)?_frames", re.I)
_NOT_LENGTHS = re.compile(r"text|input|token|phon|char|src|ilens|speaker|spk|label|(^|_)s?ids?$", re.I)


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
        if isinstance(contents, Iterator):  # Kaldi's, whose rows are frames
            wanted = ((name, matrix) for name, matrix in contents if self._is_picked(name or ""))
            fitting = (pair for pair in wanted if named or self._count(pair[1].shape) or leave_out(pair[0] or ""))
            return (Entry(matrix, name, frames_first=True) for name, matrix in fitting)
        records = _records(contents)
        leaves = records or list(_leaves(contents))
        if any(_CHECKPOINT.fullmatch(name) for name, _ in leaves):
            require(not named, "it is a checkpoint, not a mel; `vocoder convert` makes a model from it")
            return []
        matrices = [(name, value) for name, value in leaves if _is_array(value) and value.ndim > 1]
        require(matrices or not named, "it holds no array of two or more dimensions")
        picked = [(name, value) for name, value in matrices if self._is_picked(name)]
        if named and not picked:
            raise InputError(f"--key names none of its arrays, {', '.join(name for name, _ in matrices[:8]):.200}")
        mels = [pair for pair in picked if self._can_be_mel(f"{file}/{pair[0]}", pair[1])] or picked * named
        for name in sorted({name for name, _ in picked} - {name for name, _ in mels}) if mels else ():
            leave_out(name)
        vectors = defaultdict[str, dict[str, Any]](dict)
        for name, value in leaves:
            if _is_array(value) and sum(size > 1 for size in value.shape) < 2:
                vectors[name.rpartition("/")[0]][name.rpartition("/")[2]] = value
        entries = []
        for number, (name, array) in enumerate(mels):
            entry = Entry(array, lengths=self._lengths_of(array, vectors[name.rpartition("/")[0]]))
            if len(mels) > 1 and not records and re.fullmatch(r"\d+", name) and not _has_names(contents):
                entry = entry._replace(suffix=f"_{number}")
            elif len(mels) > 1 or records:
                entry = entry._replace(name=name)
            entries.append(entry)
        return entries

    def _can_be_mel(self, name: str, array: Any) -> bool:
        """A mean and a deviation have the shape of two frames."""
        is_statistics = _STATISTICS.search(name) and 0 < np.prod(array.shape) <= 2 * self._bins
        return array.ndim > 1 and self._count(array.shape) > 0 and not is_statistics

    def _is_picked(self, name: str) -> bool:
        met = self._keys & {name, name.rpartition("/")[2]}
        self._unmet["--key"] -= met
        return bool(met or not self._keys)

    def _lengths_of(self, array: Any, vectors: dict[str, Any]) -> np.ndarray | None:
        """From the entries beside it."""
        if self._lengths == "none" or not (items := self._count(array.shape)):
            return None
        frames = int(np.prod(array.shape)) // (items * self._bins)
        if self._lengths in vectors:
            self._unmet["--lengths"].clear()
            lengths = np.asarray(vectors[self._lengths])
            return np.rint(lengths * frames).astype(int) if are_shares(lengths) else lengths
        rivals = {
            name: np.asarray(vector).ravel()
            for name, vector in vectors.items()
            if not _NOT_LENGTHS.search(name)
            and (_LENGTHS.fullmatch(name) or (array.ndim > 2 and _could_be_lengths(vector, items, frames)))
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


def _could_be_lengths(vector: Any, items: int, frames: int) -> bool:
    if vector.ndim == 0 or np.prod(vector.shape) != items or (values := np.asarray(vector)).dtype.kind not in "fiu":
        return False
    return are_shares(values) or bool(((values > 0) & (values <= frames) & (values == np.floor(values))).all())


def _records(contents: Any) -> list[tuple[str, Any]]:
    """AutoVC's: each is a name, a mel and perhaps more."""
    records = []
    for record in contents if isinstance(contents, list | tuple) else ():
        match record:
            case [str(name), *rest] if len(mels := [part for part in rest[:8] if getattr(part, "ndim", 0) > 1]) == 1:
                records.append((name, mels[0]))
            case _:
                return []
    return records


def _leaves(contents: Any) -> Iterator[tuple[str, Any]]:
    """All that is in dicts, lists and objects at any depth, by names such as `a/mel`. Numbers become arrays."""
    waiting: list[tuple[tuple[str, ...], Any]] = [((), contents)]
    for _ in range(MAX_OPERATIONS):  # a pickle can hold one list many times over, or inside itself
        if not waiting:
            return
        path, value = waiting.pop()
        require(
            len(path) < _MAX_DEPTH, f"its contents are nested over {_MAX_DEPTH} deep; save the mels in a plain dict"
        )
        if isinstance(value, Instance) and not value.name.startswith(("torch._", "numpy.")):
            value = value.attributes or value.args  # a dataclass, or a named tuple
        if _is_number(value) or (isinstance(value, list | tuple) and value and all(map(_is_number, value))):
            value = np.asarray(value)
        if isinstance(value, dict | list | tuple):
            items = list(value.values() if isinstance(value, dict) else value)
            parts = zip(value if _has_names(value) else range(len(items)), items, strict=True)
            waiting += reversed([((*path, str(key)), part) for key, part in parts])
            require(len(waiting) < MAX_OPERATIONS, "it holds too many entries; divide it")
        else:
            yield "/".join(path), value
    raise InputError("it holds too many entries; divide it")


def _has_names(value: Any) -> bool:
    """`np.savez` numbers the arrays that it is given no names for."""
    return isinstance(value, dict) and list(value) != [f"arr_{index}" for index in range(len(value))]


def _is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray | Stored)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) or (isinstance(value, np.ndarray) and not value.ndim)
