"""NumPy's .npy and .npz. `np.load` would allocate whatever a header claims."""

import functools
import io
import math
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from vocoder.errors import require
from vocoder.files import Allowance, PathLike, replacing
from vocoder.formats.stored import Stored, check_claim, read_bytes

MAGIC = npy.MAGIC_PREFIX
_MAX_HEADER = 1 << 16
_MAX_APPENDED = 1 << 20


def read_npy(file: IO[bytes], size: int) -> Any:
    """A `Stored` array, or the dict or list that `np.save` pickled. Arrays saved one after another make a list."""
    arrays: list[Stored] = []
    position = file.tell()
    while position < size:
        require(len(arrays) < _MAX_APPENDED, f"it holds over {_MAX_APPENDED:,} arrays; divide it")
        shape, _, dtype = header = _header(file, size)
        if dtype == np.dtype(object) and not arrays:
            from vocoder.formats.pickles import read_pickle

            return read_pickle(file, size)
        require(dtype.kind in "fiucb", "it holds text or records, not numbers; save a plain array")
        start, count = file.tell(), math.prod(shape) * dtype.itemsize
        check_claim(count, size - start)
        arrays.append(Stored(shape, functools.partial(_values, file, start, *header)))
        position = file.seek(start + count)
    return arrays[0] if len(arrays) == 1 else arrays


def read_npz(file: IO[bytes], size: int) -> dict[str, Any]:
    """Its arrays of numbers, and what it holds pickled."""
    import zipfile

    from vocoder.formats.unpickler import Reader

    archive, allowance, arrays = zipfile.ZipFile(file), Allowance(size), dict[str, Any]()
    entries = [entry for entry in archive.infolist() if entry.filename.endswith(".npy")]
    Allowance(size).spend(sum(entry.file_size for entry in entries))

    def load(entry: zipfile.ZipInfo) -> np.ndarray:
        with archive.open(entry) as stream:
            shape, fortran, dtype = _header(stream, entry.file_size)
            return _values(stream, stream.tell(), shape, fortran, dtype)

    for entry in entries:
        name = entry.filename.removesuffix(".npy")
        require(name not in arrays, f"it holds two arrays named {name!r:.60}")
        # zipfile bounds only these two while it unpacks.
        known = entry.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
        require(known, "it is compressed in a way that NumPy never is; save it with np.savez")
        with archive.open(entry) as stream:
            shape, _, dtype = _header(stream, entry.file_size)
            if dtype.kind in "fiucb":
                check_claim(math.prod(shape) * dtype.itemsize, entry.file_size - stream.tell())
                arrays[name] = Stored(shape, functools.partial(load, entry))
            elif dtype == np.dtype(object):
                arrays[name] = Reader(io.BytesIO(stream.read(entry.file_size)), allowance).load()
    return arrays


def write_mel(path: PathLike, mel: np.ndarray) -> None:
    """The spaces before the header's brace are the mark of `vocoder mel`: no reader of .npy minds those."""
    header = f"{{'descr': '<f4', 'fortran_order': False, 'shape': {mel.shape},{' ' * 8}}}".ljust(117) + "\n"
    with replacing(path) as scratch, open(scratch, "wb") as file:
        file.write(npy.magic(1, 0) + len(header).to_bytes(2, "little") + header.encode())
        file.write(np.ascontiguousarray(mel, "<f4").ravel().data)


def _header(file: IO[bytes], size: int) -> tuple[tuple[int, ...], bool, np.dtype]:
    """The shape, whether it is in Fortran's order, and the dtype."""
    field = file.read(2 if npy.read_magic(file) == (1, 0) else 4)
    length = int.from_bytes(field, "little")
    require(length < min(size, _MAX_HEADER), "its header is cut short or damaged")
    return _parsed(len(field), field + file.read(length))


@functools.lru_cache(maxsize=2048)  # parsing takes longer than reading a mel, and a corpus has few lengths
def _parsed(width: int, header: bytes) -> tuple[tuple[int, ...], bool, np.dtype]:
    shape, fortran, dtype = (npy.read_array_header_1_0 if width == 2 else npy.read_array_header_2_0)(io.BytesIO(header))
    require(min(shape, default=0) >= 0, "it claims a negative size")
    return shape, fortran, dtype


def _values(file: IO[bytes], start: int, shape: tuple[int, ...], fortran: bool, dtype: np.dtype) -> np.ndarray:
    file.seek(start)
    return read_bytes(file, math.prod(shape) * dtype.itemsize).view(dtype).reshape(shape, order="F" if fortran else "C")
