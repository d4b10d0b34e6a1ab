"""From a file, or the part of one that a .scp line names, to its mels."""

import contextlib
import itertools
import os
from collections.abc import Container, Iterable, Iterator
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from vocoder.arrays import as_array
from vocoder.audio import claimed_seconds, read_audio
from vocoder.corpus.entries import Entry, find_entries
from vocoder.errors import require
from vocoder.files import PathLike, reading, replacing
from vocoder.formats import kaldi
from vocoder.formats.contents import contents_of, kind_of
from vocoder.formats.hdf5 import Hdf5
from vocoder.formats.npy import write_npy
from vocoder.formats.stored import Stored
from vocoder.intake.arrays import FRAMES_FIRST
from vocoder.intake.batches import split_batch
from vocoder.mel.analysis import make_mel
from vocoder.mel.choice import choose_recipe
from vocoder.model import Model
from vocoder.model.binaries import SETTINGS
from vocoder.model.json_file import read_json
from vocoder.model.limits import check_integer
from vocoder.model.recipes import find_recipe

# What a folder is searched for; a file that is named may have any. Statistics and checkpoints end as archives do,
# so those count only where there are none of the first.
SUFFIXES = (".npy", ".npz", ".pt")
ARCHIVE_SUFFIXES = (".h5", ".hdf5", ".ark", ".pkl")
MAX_MELS = 1 << 20  # in one file


class SavedMel(NamedTuple):
    place: tuple[int, int]  # its array among the file's, and its item in that
    name: str | None  # if the file gives it one
    suffix: str  # `_0`, `_1` and so on in a batch
    values: np.ndarray
    layout: str | None


class MelFiles:
    """Reads files for one model, until it is closed. A raw `cond_input.bin` cannot tell its own `batch`.

    With `analyses`, audio stands for its mel, in `recipe` and `stats`.
    """

    def __init__(
        self,
        model: Model,
        *,
        layout: str | None = None,
        recipe: Any = None,
        stats: Any = None,
        batch: int | None = None,
        analyses: bool = False,
    ) -> None:
        self._model, self._layout, self._recipe, self._batch = model, layout, recipe, batch
        self.bins = model.bins if recipe is None else find_recipe(recipe, model.recipe).bins
        self._stats, self._analyses, self._hdf5 = stats, analyses, Hdf5()

    def read(self, path: PathLike, part: str = "", wanted: Container[int] | None = None) -> Iterator[SavedMel]:
        """One array is in memory at a time. Those whose numbers are not `wanted` have their shapes, but no values."""
        count = itertools.count(1)
        with reading(path) as (file, size):
            for number, entry in enumerate(self.entries(file, size, part)):
                read = wanted is None or number in wanted
                array = np.asarray(entry.array) if read else np.broadcast_to(np.float32(0), entry.array.shape)
                items = self._split(array, entry)
                for item, (values, layout) in enumerate(items):
                    require(next(count) <= MAX_MELS, f"it holds over {MAX_MELS:,} mels; divide it")
                    suffix = f"{entry.suffix}_{item}" if len(items) > 1 else entry.suffix
                    yield SavedMel((number, item), entry.name, suffix, values, layout)

    def entries(self, file: BinaryIO, size: int, part: str = "") -> Iterable[Entry]:
        kind = kind_of(file)
        if kind == "raw" and not part:
            return [Entry(self._raw(file, size))]
        if kind == "audio" and self._analyses and not part:
            return [Entry(self._analysed(file, size), frames_first=True)]
        return _entries(file, size, kind, part, self._hdf5, self.bins)

    def close(self) -> None:
        self._hdf5.close()

    def _split(self, array: np.ndarray, entry: Entry) -> list[tuple[np.ndarray, str | None]]:
        model, bins, layout = self._model, self.bins, self._layout
        if layout is None and entry.frames_first and array.shape == (bins, bins):
            layout = FRAMES_FIRST
        if model.conditioner is None:
            layers, gate = model.network.gate_bias.shape
            single = array.ndim < 3 or array.shape[1:] == (layers, gate) or (array.ndim == 3 and len(array) == 1)
            single |= array.ndim == 3 and array.shape[2] != layers * gate  # to be refused as the mel that it is
        else:
            single = array.ndim - array.shape.count(1) < 3
        if single and entry.lengths is None:
            return [(array, layout)]
        if single and (array.ndim < 3 or as_array(entry.lengths, "lengths").size == 1):
            array = array[None]
        require(array.size, f"it holds no values: its shape is {array.shape}")
        require(len(array) <= MAX_MELS, f"it holds over {MAX_MELS:,} mels; divide it")
        return split_batch(model, array, lengths=entry.lengths, layout=layout, recipe=self._recipe)

    def _analysed(self, file: BinaryIO, size: int) -> Stored:
        """Its length is an estimate until it has been read."""
        recipe, stats = choose_recipe(self._model, self._recipe, self._stats)

        def analyse() -> np.ndarray:
            audio, rate = read_audio(file.name)
            require(len(audio), "it holds no samples")
            return make_mel(audio, rate, recipe, stats).T

        return Stored((int(claimed_seconds(file, size) * recipe.sample_rate) // recipe.hop + 1, recipe.bins), analyse)

    def _raw(self, file: BinaryIO, size: int) -> np.ndarray:
        """From little-endian float32, [samples, layers, batch, 2H]. Mapped, since a second of it can be over 100 MB."""
        model, batch = self._model, self._batch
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


def load_mel(path: PathLike, model: Model) -> np.ndarray:
    """The one mel in a file, as it was saved."""
    with contextlib.closing(MelFiles(model)) as files:
        mels = list(itertools.islice(files.read(path), 2))
    require(len(mels) == 1, f"{path} holds several mels, but one is wanted")
    return mels[0].values


def load_array(path: PathLike) -> tuple[np.ndarray, Any]:
    """For a caller with no model: a file's one mel or batch, and its lengths if the file has those."""
    with reading(path) as (file, size), contextlib.closing(Hdf5()) as hdf5:
        entries = list(itertools.islice(_entries(file, size, kind_of(file), "", hdf5, None), 2))
        require(len(entries) == 1, "it holds several arrays; save the mel alone, or under the name `mel`")
        array, lengths = entries[0].array, entries[0].lengths
        return np.asarray(array), None if lengths is None else as_array(lengths, "lengths")


def save_mel(path: PathLike, mel: np.ndarray) -> None:
    with replacing(path) as scratch, open(scratch, "wb") as file:
        write_npy(file, mel)


def _entries(file: BinaryIO, size: int, kind: str, part: str, hdf5: Hdf5, bins: int | None) -> Iterable[Entry]:
    if part:
        return [Entry(_part(file, size, kind, part, hdf5), frames_first=True)]
    require(kind != "audio", "it is audio, not a mel; `vocoder mel` makes a mel from it")
    require(kind != "model", "it is a safetensors file, not a mel; a model goes after --model")
    entries = find_entries(contents_of(file, size, kind, hdf5), bins)
    if kind == "hdf5" or file.name.endswith("-feats.npy"):  # ParallelWaveGAN's, ESPnet's and r9y9's
        return (entry._replace(frames_first=True) for entry in entries)
    return entries


def _part(file: BinaryIO, size: int, kind: str, part: str, hdf5: Hdf5) -> Stored:
    """`:dataset` of HDF5, or Kaldi's `:offset`, `[range]` or both."""
    if kind == "hdf5":
        datasets, name = hdf5.datasets(file.name, size), part[1:].lstrip("/")
        require(name in datasets, f"it has no dataset {name!r:.60}")
        return datasets[name]
    offset, bracket, span = part.lstrip(":").partition("[")
    require(offset.isdecimal() or not offset, f"it is not HDF5, so it has no dataset {offset!r:.60}")
    matrix = kaldi.read_matrix(file, size, int(offset or 0))
    return kaldi.cut(matrix, span.removesuffix("]")) if bracket else matrix
