"""The containers that PyTorch and joblib put around a pickle."""

import bz2
import io
import lzma
import zipfile
import zlib
from typing import IO, Any

import numpy as np

from vocoder.errors import InputError, require
from vocoder.files import FREE_BYTES, Allowance, PathLike, mapped, reading
from vocoder.formats.unpickler import Instance, Reader

_MAGIC = 0x1950A86A20F9469CFC6C  # the first pickle of a file from before PyTorch 1.6
_BLOCK = 1 << 20  # values read at a time
_NOT_TORCH = "it was not written by torch.save"
_APPENDED = "more was appended to it; save each part in a file of its own"
_STORAGES = {
    "Double": "f8", "Float": "f4", "Half": "f2", "BFloat16": "u2", "ComplexFloat": "c8", "ComplexDouble": "c16",
    "Long": "i8", "Int": "i4", "Short": "i2", "Char": "i1", "Byte": "u1", "Bool": "b1",
    "Untyped": "u1", "QInt8": "i1", "QUInt8": "u1", "QInt32": "i4",
}  # fmt: skip


def load_torch(path: PathLike) -> Any:
    with reading(path) as (file, size):
        return read_torch(file, size)


def read_torch(file: IO[bytes], size: int) -> Any:
    """What `torch.save` wrote, in either format, from any device.

    Tensors become NumPy arrays with their own strides (bfloat16 as float32), and other objects become `Instance`s.
    """
    file.seek(0)
    if file.read(4) == b"PK\x03\x04":
        return _load_zip(file, size)
    with mapped(file) as stream:
        return _load_legacy(stream, size)


def read_pickle(file: IO[bytes], size: int) -> Any:
    """What `pickle.dump` or `joblib.dump` wrote from here on, compressed or not. Several dumps make a list."""
    start = file.tell()
    with mapped(file) as stream:
        if decompressor := _decompressor(stream[start : start + 8]):
            data = decompressor.decompress(stream[start : start + FREE_BYTES], FREE_BYTES + 1)
            require(not decompressor.unused_data, _APPENDED)
            require(
                max(size, len(data)) <= FREE_BYTES, f"it would swell to over {FREE_BYTES:,} bytes; save it unpacked"
            )
            return Reader(io.BytesIO(data), Allowance(size)).load_all(len(data))
        stream.seek(start)
        return Reader(stream, Allowance(size)).load_all(size)


def _decompressor(data: bytes) -> Any:
    if data.startswith((b"\x1f\x8b", b"\x78")):
        return zlib.decompressobj(zlib.MAX_WBITS | 32)  # gzip or zlib, by the header
    if data.startswith((b"\xfd7zXZ", b"\x5d\x00\x00")):
        return lzma.LZMADecompressor(memlimit=1 << 27)
    return bz2.BZ2Decompressor() if data.startswith(b"BZh") else None


class _Storages:
    """Each is allocated when the pickle names it and filled afterwards, so tensors can be plain views."""

    def __init__(self, allowance: Allowance) -> None:
        self._allowance = allowance
        self.kinds: dict[str, str] = {}
        self.values: dict[str, np.ndarray] = {}

    def resolve(self, identifier: Any) -> Any:
        match identifier:
            case ["module", Instance() as kind, *_]:
                return kind
            case ["storage", Instance() as kind, str(key), _, int(count), *view]:
                if key not in self.values:
                    self._allocate(key, kind.name.rpartition(".")[2].removesuffix("Storage"), count)
                _, first, length = view[0] if view and view[0] else (key, 0, count)
                return self.values[key][first:][:length]
        raise InputError("it refers to something that is neither a storage nor a module")

    def fill(self, key: str, stream: Any, byte_order: str = "<") -> None:
        values, kind = self.values[key], self.kinds[key]
        stored = np.dtype(byte_order + _STORAGES[kind])
        for start in range(0, len(values), _BLOCK):
            part = values[start : start + _BLOCK]
            data = stream.read(len(part) * stored.itemsize)
            require(len(data) == len(part) * stored.itemsize, "it is cut short; fetch or save it again")
            block = np.frombuffer(data, stored)
            part[:] = (block.astype(np.uint32) << 16).view(np.float32) if kind == "BFloat16" else block

    def _allocate(self, key: str, kind: str, count: int) -> None:
        require(kind in _STORAGES, f"it holds a storage of the unknown kind {kind!r:.40}")
        dtype = np.dtype(np.float32 if kind == "BFloat16" else _STORAGES[kind])
        self._allowance.spend(count * dtype.itemsize)
        self.kinds[key], self.values[key] = kind, np.zeros(count, dtype)


def _load_legacy(stream: Any, size: int) -> Any:
    storages, allowance = _Storages(Allowance(size)), Allowance(size)
    header = stream[:32]
    require(_MAGIC.to_bytes(10, "little") in header or str(_MAGIC).encode() in header, _NOT_TORCH)
    for _ in ("magic", "version", "machine"):
        Reader(stream, allowance).load()
    result = Reader(stream, allowance, storages.resolve).load()
    keys = Reader(stream, allowance).load()
    require(all(isinstance(key, str) for key in keys), "its list of storages is damaged")
    require(sorted(keys) == sorted(storages.values), "its list of storages does not match its tensors")
    for key in keys:
        count = int.from_bytes(stream.read(8), "little")
        require(count == len(storages.values[key]), "it is cut short or damaged; fetch or save it again")
        storages.fill(key, stream)
    require(stream.tell() == size, _APPENDED)
    return result


def _load_zip(file: IO[bytes], size: int) -> Any:
    with zipfile.ZipFile(file) as archive:
        entries = {entry.filename.partition("/")[2]: entry for entry in archive.infolist()}
        require("data.pkl" in entries, f"{_NOT_TORCH}; if it is a zip of other files, unpack it first")
        require("constants.pkl" not in entries, "it is a TorchScript program; save the state dict instead")
        methods = {entry.compress_type for entry in entries.values()}
        require(methods <= {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}, "it is compressed in a way that torch never is")
        Allowance(size).spend(sum(entry.file_size for entry in entries.values()))
        if not any(entry.CRC for entry in entries.values()):  # torch's compute_crc32 was off
            for entry in entries.values():
                del entry.CRC  # zipfile checks an entry that has one

        def read(name: str) -> bytes:
            with archive.open(entries[name]) as stream:
                return stream.read(entries[name].file_size)  # with no count, it would inflate all that it found

        storages = _Storages(Allowance(size))
        result = Reader(io.BytesIO(read("data.pkl")), Allowance(size), storages.resolve).load()
        byte_order = ">" if "byteorder" in entries and read("byteorder") == b"big" else "<"
        for key in storages.values:
            with archive.open(entries[f"data/{key}"]) as stream:
                storages.fill(key, stream, byte_order)
        return result
