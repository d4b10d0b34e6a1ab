"""From a file, or the part of one that a .scp line names, to its mels."""

import contextlib
import functools
import itertools
import os
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from vocoder.audio.reading import claimed_seconds, read_audio
from vocoder.corpus.entries import Entry, Picker
from vocoder.corpus.inputs import Input
from vocoder.errors import InputError, naming, require
from vocoder.files import PathLike, reading
from vocoder.formats import kaldi
from vocoder.formats.contents import contents_of, kind_of, opening
from vocoder.formats.hdf5 import Hdf5
from vocoder.formats.stored import Stored
from vocoder.intake.arrays import BINS_FIRST, FRAMES_FIRST, Orientation, shown_layout
from vocoder.intake.batches import as_lengths, cut, unstack
from vocoder.mel.analysis import make_mel
from vocoder.mel.choice import choose_recipe
from vocoder.model import Model, Recipe
from vocoder.model.binaries import SETTINGS
from vocoder.model.json_file import read_json
from vocoder.model.limits import check_integer
from vocoder.model.recipes import RecipeLike, find_recipe

MAX_MELS = 1 << 20  # in one file


@dataclass(frozen=True, kw_only=True)
class Reading:
    """How mels are to be read: the options of `vocoder synth` that have these names."""

    layout: str | None = None
    recipe: RecipeLike | None = None
    stats: Any = None
    keys: Sequence[str] = ()
    lengths: str | None = None
    batch: int | None = None


class SavedMel(NamedTuple):
    place: tuple[int, int]  # its array among the file's, and its item in that
    name: str | None  # if the file gives it one
    suffix: str  # `_0`, `_1` and so on in a batch
    values: np.ndarray
    length: int | None  # without its padding
    layout: str | None  # if its shape or its format tells


class MelFiles:
    """Reads files for one model, until it is closed. With `analyses`, audio stands for its mel."""

    def __init__(self, model: Model, options: Reading, *, analyses: bool = False) -> None:
        require(options.batch is None or options.batch > 0, "--batch must be at least 1")
        self._model, self._options, self._analyses, self._hdf5 = model, options, analyses, Hdf5()
        self.bins = model.bins if options.recipe is None else find_recipe(options.recipe, model.recipe).bins
        self.picker = Picker(functools.cache(self._count), self.bins, options.keys, options.lengths)

    def read(
        self, source: Input, wanted: Container[int] | None = None, leave_out: Callable[[str], object] = lambda _: None
    ) -> Iterator[SavedMel]:
        """One array is in memory at a time. Those whose numbers are not `wanted` have their shapes, but no values."""
        total = 0
        with reading(source.path) as (file, size):
            for number, entry in enumerate(self.entries(source, file, size, leave_out)):
                read = wanted is None or number in wanted
                items = self._items(np.asarray(entry.array) if read else _blank(entry.array.shape))
                require(len(items), f"it holds no values: its shape is {entry.array.shape}")
                require((total := total + len(items)) <= MAX_MELS, f"it holds over {MAX_MELS:,} mels; divide it")
                defined = FRAMES_FIRST if entry.frames_first and items.ndim > 2 else None
                layout = shown_layout(items.shape[1:], self.bins) or defined
                for item, length in enumerate(as_lengths(entry.lengths, len(items))):
                    suffix = f"{entry.suffix}_{item}" if len(items) > 1 else entry.suffix
                    yield SavedMel((number, item), entry.name, suffix, items[item], length, layout)

    def frames(self, mel: SavedMel, usual: str | None = None) -> np.ndarray:
        """Frames first, and without padding. A square one lies as the `usual` layout of its company says."""
        orientation = Orientation(self._model, self.bins, self._options.layout, mel.layout or usual)
        return cut(orientation.frames_first(mel.values), mel.length)

    def entries(self, source: Input, file: BinaryIO, size: int, leave_out: Callable[[str], object]) -> Iterable[Entry]:
        kind = kind_of(file)
        if source.part:
            return [Entry(self._part(file, size, kind, source.part), source.id or None, frames_first=kind != "hdf5")]
        if kind == "raw":
            return [Entry(self._raw(file, size))]
        if kind == "audio" and self._analyses:
            return [self._analysed(file)]
        contents = contents_of(file, size, kind, self._hdf5)
        return self.picker.entries(contents, os.path.basename(source.path), not source.in_folder, leave_out)

    def close(self) -> None:
        self._hdf5.close()

    def _items(self, array: np.ndarray) -> np.ndarray:
        """With one mel, or a batch's, along the first axis."""
        if self._model.conditioner:
            return array[None] if array.ndim - array.shape.count(1) < 3 else array.squeeze()
        layers, gate = self._model.network.gate_bias.shape
        single = array.ndim < 3 or (array.ndim == 3 and (array.shape[1] == layers or array.shape[2] != layers * gate))
        return array[None] if single else unstack(self._model, array)

    def _count(self, shape: tuple[int, ...]) -> int:
        items = self._items(_blank(shape))
        with contextlib.suppress(InputError, IndexError):
            Orientation(self._model, self.bins, None, BINS_FIRST).frames_first(items[0])
            return len(items)
        return 0

    def _part(self, file: BinaryIO, size: int, kind: str, part: str) -> Stored:
        """`:dataset` of HDF5, or Kaldi's `:offset`, `[range]` or both."""
        if kind == "hdf5":
            datasets, name = self._hdf5.datasets(file.name, size), part[1:].lstrip("/")
            require(name in datasets, f"it has no dataset {name!r:.60}")
            return datasets[name]
        offset, bracket, span = part.lstrip(":").partition("[")
        require(offset.isdecimal() or not offset, f"it is not HDF5, so it has no dataset {offset!r:.60}")
        matrix = kaldi.read_matrix(file, size, int(offset or 0))
        return kaldi.cut(matrix, span.removesuffix("]")) if bracket else matrix

    def _analysed(self, file: BinaryIO) -> Entry:
        """In the layout that the options say. Until it is read its length is an estimate, and its shape tells none."""
        recipe, stats = choose_recipe(self._model, self._options.recipe, self._options.stats)

        def analyse() -> np.ndarray:
            mel = analyse_file(file.name, recipe, stats)
            return mel if self._options.layout == BINS_FIRST else mel.T

        frames = int(claimed_seconds(file) * recipe.sample_rate) // recipe.hop + 1
        return Entry(Stored((frames * recipe.bins,), analyse), frames_first=True)

    def _raw(self, file: BinaryIO, size: int) -> np.ndarray:
        """From little-endian float32, [samples, layers, batch, 2H]. Mapped, since a second of it can be over 100 MB."""
        model, batch = self._model, self._options.batch
        require(model.conditioner is None, "raw cond_input is for a model with no conditioner; this one takes a mel")
        if batch is None:
            settings = os.path.join(os.path.dirname(file.name), SETTINGS)
            batch = read_json(settings).get("batch_size", 1) if os.path.lexists(settings) else 1
            check_integer(f"batch_size in {settings}", batch, 1, MAX_MELS)
        layers, gate = model.network.gate_bias.shape
        step = 4 * layers * batch * gate
        require(
            size % step == 0,
            f"its {size:,} bytes are no multiple of the {step:,} that a sample takes "
            f"({layers} layers x a batch of {batch} x {gate} floats); is it for this model, and is --batch right?",
        )
        return np.memmap(file, "<f4", "r", shape=(size // step, layers, batch, gate)).transpose(2, 0, 1, 3)


def analyse_file(path: PathLike, recipe: Recipe, stats: np.ndarray | None) -> np.ndarray:
    """[bins, frames] of a recording."""
    audio, rate = read_audio(path)
    require(len(audio), "it holds no samples")
    return make_mel(audio, rate, recipe, stats)


def load_mel(path: PathLike, model: Model, options: Reading | None = None) -> np.ndarray:
    """The one mel in a file, frames first."""
    with contextlib.closing(MelFiles(model, options or Reading())) as files:
        mels = list(itertools.islice(files.read(Input(os.fspath(path), "")), 2))
        with naming(path):
            return files.frames(_only(mels))


def load_array(path: PathLike, keys: Sequence[str] = ()) -> np.ndarray:
    """For a caller with no model: a file's one matrix, as it was saved."""
    with opening(path, 1 << 63) as contents:
        entries = Picker(lambda _: 1, 1, keys, "none").entries(contents, "", True, lambda _: None)
        return np.asarray(_only(list(itertools.islice(entries, 2))).array)


def _only(mels: list[Any]) -> Any:
    names = " and ".join(repr(f"{mel.name or ''}{mel.suffix}"[:60]) for mel in mels)
    require(mels, "--key names none of its arrays")
    require(len(mels) == 1, f"it holds several mels, such as {names}; pick one with --key, or save it alone")
    return mels[0]


def _blank(shape: tuple[int, ...]) -> np.ndarray:
    return np.broadcast_to(np.float32(0), shape)
