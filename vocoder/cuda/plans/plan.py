"""What a GPU offers, and what is decided for a model on it."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass

from vocoder.model import Shape

WARPS = GROUP = 8  # of a tensor-core kernel's block; streams that share an mma
CHUNK_REGISTERS, CHUNK_BYTES = 8, 1024  # of 16 x 32 weights, held by one warp
MMA_CYCLES = 7  # for which an mma occupies one of an SM's four tensor cores. All costs are Hopper's


@dataclass(frozen=True)
class Limits:
    name: str
    capability: tuple[int, int]
    sms: int
    shared_bytes: int  # that one block may have
    clusters: Mapping[int, int]  # by size, how many fit at once with an SM to each block; empty without clusters


@dataclass(frozen=True, kw_only=True)
class Plan:
    kernel: str  # "ring", "batch" or "general"
    summary: str
    precision: str = "float16"
    shape: Shape  # padded
    threads: int = 32 * WARPS
    lone_cycles: float  # estimated, for a step of one stream
    full_cycles: float  # the same with every slot busy
    shared_bytes: int = 0
    capacity: int = 1  # streams of a block, or of a ring
    rings: int = 0
    blocks: int = 1  # of one ring
    cluster: int = 1
    mailbox_bytes: int = 0  # of one ring
    constants: Mapping[str, int] = dataclasses.field(default_factory=dict)

    @property
    def cooperative(self) -> bool:
        """A cluster's blocks are sure to run together. Any others that wait for each other need the driver's word."""
        return self.blocks > self.cluster


def vectors_bytes(words: int) -> int:
    """Of `Vectors` in matrix.cuh."""
    return 4 * (GROUP * ((words + 15) // 32 * 32 + 16) + 32)


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple
