"""Which of a file's contents are mels, and what they are called. docs/command-line.md states these rules."""

import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from vocoder.errors import require
from vocoder.formats.stored import Stored

_MEL_KEYS = ("mel", "mels", "mel_outputs_postnet", "mel_postnet", "feat_gen_denorm", "feats", "cond_input")
_LENGTH_KEYS = ("lengths", "mel_lengths", "mel_lens")
_CHECKPOINT_KEYS = ("state_dict", "optimizer", "embedding_curr", "model")
# As `log_mel` and `melspectrogram` are, and neither `pamela` nor the utterance `mel_001`.
_MEL_WORD = re.compile(r"(\D*[\W_])?(log)?mel(s|sp[a-z]*)?([\W_]\D*)?", re.IGNORECASE)


class Entry(NamedTuple):
    """A mel, or a padded batch of them."""

    array: Any
    name: str | None = None  # without one it is called after its file
    suffix: str = ""  # tells those that have no names apart
    lengths: Any = None
    frames_first: bool = False  # by its format's custom, which settles a square one


def find_entries(contents: Any, bins: int | None) -> Iterable[Entry]:
    if _is_array(contents):
        return [Entry(contents)]
    if isinstance(contents, Iterator):
        return (Entry(matrix, name, frames_first=True) for name, matrix in contents)
    if isinstance(contents, list | tuple):
        return _from_records(contents) or _from_sequence(list(contents), bins)
    require(isinstance(contents, dict), "it holds no array")
    if list(contents) == [f"arr_{index}" for index in range(len(contents))]:  # np.savez was given no names
        return _from_sequence(list(contents.values()), bins)
    return _from_dict(contents, bins)


def _from_records(records: Any) -> list[Entry]:
    """AutoVC's: each is a name, a mel and perhaps more."""
    entries = []
    for record in records:
        match record:
            case [str(name), *rest] if len(mels := [value for value in rest[:8] if _is_matrix(value)]) == 1:
                entries.append(Entry(mels[0], name, frames_first=True))
            case _:
                return []
    return entries


def _from_sequence(values: list[Any], bins: int | None) -> list[Entry]:
    places = _candidates(dict(enumerate(values)), bins)
    if len(places) > 1:
        return [Entry(values[place], suffix=f"_{number}") for number, place in enumerate(places)]
    array, following = values[places[0]], [*values, None][places[0] + 1]
    return [Entry(array, lengths=following if array.ndim > 2 and _are_lengths(following, array.shape[0]) else None)]


def _from_dict(named: dict[Any, Any], bins: int | None) -> list[Entry]:
    keys: list[Any] = [key for key in _MEL_KEYS if _is_matrix(named.get(key))][:1]
    if not keys:
        checkpoint = any(key in named for key in _CHECKPOINT_KEYS)
        require(not checkpoint, "it is a checkpoint, not a mel; `vocoder convert` makes a model from it")
        keys = _candidates(named, bins)
        keys = _only([key for key in keys if isinstance(key, str) and _MEL_WORD.fullmatch(key[:100])]) or keys
    lengths = next((named[key] for key in _LENGTH_KEYS if key in named), None)
    return [Entry(named[key], str(key) if len(keys) > 1 else None, lengths=lengths) for key in keys]


def _candidates(named: dict[Any, Any], bins: int | None) -> list[Any]:
    """The keys of the matrices, or of the only one that has the mel's bins."""
    keys = [key for key, value in named.items() if _is_matrix(value)]
    require(keys, "it holds no array of two or more dimensions")
    return _only([key for key in keys if bins in named[key].shape]) or keys


def _only(keys: list[Any]) -> list[Any]:
    return keys if len(keys) == 1 else []


def _are_lengths(value: Any, count: int) -> bool:
    if isinstance(value, list | tuple):
        return len(value) == count and all(isinstance(length, int) for length in value)
    return _is_array(value) and value.shape == (count,) and np.asarray(value).dtype.kind in "iu"


def _is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray | Stored)


def _is_matrix(value: Any) -> bool:
    return _is_array(value) and value.ndim > 1
