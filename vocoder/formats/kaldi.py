"""Kaldi's matrices, alone or in an archive: float, double, compressed and text.

kaldiio reads these too, but it cannot be kept from unpickling an entry, and it allocates what a header claims.
"""

import re
import struct
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np

from vocoder.errors import InputError, naming, require
from vocoder.formats.stored import Stored, check_claim, read_bytes

MAX_ID_BYTES = 1024
MAX_TEXT_BYTES = 1 << 26  # of one text matrix

OPENING = re.compile(rb"\s*(\S+\s+)?(\0B[FDC]M|\[ *\r?\n)")  # a matrix, after its id if it has one
_ID = re.compile(rb"\s*(\S+)\s")
_BINARY = re.compile(rb"\0B(FM|DM|CM|CM2|CM3) ")
_DTYPES = {b"FM": "<f4", b"DM": "<f8", b"CM": "u1", b"CM2": "<u2", b"CM3": "u1"}
_RANGE = re.compile(r"(?:(\d+):(\d+)|:)(?:,(?:(\d+):(\d+)|:))?")
_ROW_SLACK = 3  # Kaldi lets a range end so far past the last row, since ranges are rounded from times


def read_archive(file: BinaryIO, size: int) -> Iterator[tuple[str | None, Stored]]:
    """Each matrix with its id. A file of one bare matrix has none."""
    require(head := file.read(MAX_ID_BYTES).lstrip(), "it holds no matrix")
    if head.startswith((b"\0B", b"[ ", b"[\n", b"[\r")):
        matrix = read_matrix(file, size, 0)
        require(not file.read(MAX_ID_BYTES).strip(), "more follows its matrix, with no id; save it as an archive")
        yield None, matrix
        return
    file.seek(start := 0)
    while (head := file.read(MAX_ID_BYTES)).strip():
        if not (found := _ID.match(head)):
            raise InputError(f"it is cut short or damaged: there is no id at byte {start:,}")
        name = found[1].decode(errors="surrogateescape")
        with naming(f"{name!r:.60}"):
            matrix = read_matrix(file, size, start + found.end())
        start = file.tell()
        yield name, matrix
        file.seek(start)


def read_matrix(file: BinaryIO, size: int, offset: int) -> Stored:
    """Leaves the file at the matrix's end."""
    require(offset < size, f"it is cut short: it has {size:,} bytes, and a matrix should begin at byte {offset:,}")
    file.seek(offset)
    head = file.read(32)
    if head.lstrip().startswith(b"["):
        file.seek(offset + head.index(b"[") + 1)
        return _text_matrix(file)
    if not (found := _BINARY.match(head)):
        raise InputError(f"byte {offset:,} begins no Kaldi matrix, but {head[:8]!r}")
    kind, dtype = found[1], np.dtype(_DTYPES[found[1]])
    layout = "<xixi" if dtype.kind == "f" else "<ffii"
    *bounds, rows, columns = struct.unpack_from(layout, head, found.end())
    require(min(rows, columns) >= 0, "it claims a negative size")
    start = offset + found.end() + struct.calcsize(layout)
    count = rows * columns * dtype.itemsize + (8 * columns if kind == b"CM" else 0)
    check_claim(count, size - start)

    def load() -> np.ndarray:
        file.seek(start)
        data = read_bytes(file, count)
        if kind == b"CM":
            return _from_quartiles(data, rows, columns, *bounds)
        values = data.view(dtype).reshape(rows, columns)
        return _from_steps(values, *bounds) if bounds else values

    file.seek(start + count)
    return Stored((rows, columns), load)


def cut(matrix: Stored, text: str) -> Stored:
    """By a range of a .scp file: `first:last` rows, then perhaps `,first:last` columns. Both ends are included."""
    if not (found := _RANGE.fullmatch(text)) or matrix.ndim != 2:
        raise InputError(f"[{text:.40}] is no range of a matrix, as [0:99] and [0:99,0:79] are")
    (rows, columns), whole = matrix.shape, (0, matrix.shape[0] - 1, 0, matrix.shape[1] - 1)
    top, bottom, left, right = (int(given or default) for given, default in zip(found.groups(), whole, strict=True))
    inside = top <= min(bottom, rows - 1) and bottom < rows + _ROW_SLACK and left <= right < columns
    require(inside, f"the range [{text:.40}] lies outside a matrix of {rows} rows and {columns} columns")
    shape = min(bottom + 1, rows) - top, right + 1 - left
    return Stored(shape, lambda: matrix.load()[top : bottom + 1, left : right + 1])


def _text_matrix(file: BinaryIO) -> Stored:
    """A row a line, up to `]`."""
    text = bytearray()
    while not text.endswith(b"]"):
        line, bracket, rest = file.readline(1 << 20).partition(b"]")
        require(line or bracket, "it is cut short: a text matrix has no closing bracket")
        require(len(text) <= MAX_TEXT_BYTES, f"a text matrix has over {MAX_TEXT_BYTES:,} bytes; save it as binary")
        text += line + bracket
    file.seek(-len(rest), 1)
    rows = [row for row in bytes(text[:-1]).splitlines() if row.strip()]
    if not rows:
        return Stored((0, 0), lambda: np.empty((0, 0)))
    return Stored((len(rows), len(rows[0].split())), lambda: np.loadtxt(rows, ndmin=2, comments=None))


def _from_steps(steps: np.ndarray, least: float, span: float) -> np.ndarray:
    with np.errstate(all="ignore"):  # whoever takes the matrix refuses what is not finite
        return np.float32(least) + steps.astype(np.float32) * np.float32(span / np.iinfo(steps.dtype).max)


def _from_quartiles(data: np.ndarray, rows: int, columns: int, least: float, span: float) -> np.ndarray:
    """Each column has four knots, at the bytes 0, 64, 192 and 255, and is linear between them. Columns lie in turn."""
    knots = _from_steps(data[: 8 * columns].view("<u2").reshape(columns, 4), least, span)
    place = np.interp(np.arange(256), (0, 64, 192, 255), range(4))
    lower = np.minimum(place, 2).astype(np.intp)
    share, codes = (place - lower).astype(np.float32), data[8 * columns :].reshape(columns, rows)
    with np.errstate(all="ignore"):
        rises = np.take_along_axis(np.diff(knots), lower[codes], 1)
        return (np.take_along_axis(knots, lower[codes], 1) + rises * share[codes]).T
