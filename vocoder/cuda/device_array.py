"""A caller's array on the GPU, which is read or written where it lies."""

from dataclasses import dataclass
from typing import Any

KINDS = ("float32", "float16", "bfloat16", "float64")  # that conditioning may have, as gather.cuh numbers them


@dataclass(frozen=True, slots=True)
class DeviceArray:
    """Only its first axis can be cut."""

    address: int
    length: int
    strides: tuple[int, ...]  # in bytes
    kind: str
    owner: Any  # keeps the memory alive for as long as a launch may use it

    @classmethod
    def of(cls, tensor: Any) -> "DeviceArray":
        strides = tuple(stride * tensor.element_size() for stride in tensor.stride())
        return cls(tensor.data_ptr(), len(tensor), strides, str(tensor.dtype).removeprefix("torch."), tensor)

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, rows: slice) -> "DeviceArray":
        start, stop, _ = rows.indices(self.length)
        return DeviceArray(self.address + start * self.strides[0], stop - start, self.strides, self.kind, self.owner)
