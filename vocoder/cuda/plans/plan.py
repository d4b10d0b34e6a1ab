"""What a GPU offers, and what is decided for a model on it. A kernel is one source file and one kind of plan."""

import dataclasses
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from vocoder.model import Network, Shape

HOPPER = (9, 0)  # where every estimate of cycles was measured. `vocoder bench --plans` times them again
TURING = (7, 5)
# The TU116 and TU117 chips emulate the tensor cores' instructions, slowly. The driver tells them apart only by name.
_TURING_WITHOUT_TENSOR_CORES = re.compile(r"GTX 16|\bMX ?[45]50|\bT(400|500|550|600|1000|1200|2000)\b|CMP 30HX")


@dataclass(frozen=True)
class Limits:
    name: str
    capability: tuple[int, int]
    sms: int
    shared_bytes: int  # that one block may have
    clusters: Mapping[int, int]  # by size, how many fit at once with an SM to each block; empty without clusters
    hertz: float = 1.98e9  # of its SMs, at most
    watchdog: bool = False  # it drives a display, so the system ends a launch that lasts seconds

    @property
    def has_tensor_cores(self) -> bool:
        """Whether it has those that the float16 kernels use. Volta's take other instructions."""
        if self.capability == TURING:
            return not _TURING_WITHOUT_TENSOR_CORES.search(self.name)
        return self.capability > TURING


class Kernel(NamedTuple):
    """How a kernel is launched."""

    threads: int
    shared_bytes: int = 0
    cluster: int = 1
    together: int = 1  # blocks that wait for each other

    @property
    def cooperative(self) -> bool:
        """Only a cooperative launch makes sure that blocks of different clusters run at the same time."""
        return self.together > self.cluster


@dataclass(frozen=True, kw_only=True)
class Plan:
    """Its defaults suit a kernel whose blocks wait for nothing, and whose matrices are stored row by row."""

    source: ClassVar[str]  # in kernels/cuda
    activation: ClassVar[type] = np.float32  # of histories and conditioning
    architecture_suffix: ClassVar[str] = ""

    summary: str
    precision: str
    shape: Shape  # padded
    kernel: Kernel
    lone_cycles: float  # estimated, for a step of one stream
    full_cycles: float  # the same with every slot busy
    capacity: int = 1  # streams of a block
    constants: Mapping[str, int] = dataclasses.field(default_factory=dict)  # for config.h

    @property
    def workspace_bytes(self) -> int:
        """The device memory through which its blocks talk."""
        return 0

    @property
    def resident_streams(self) -> int:
        """The fewest streams that occupy all the blocks that must run at once."""
        return 1

    def spread(self, streams: int) -> int:
        """How many of a launch's streams go to each block, or to each set of blocks that run together."""
        return self.capacity

    def derived(self, network: Network) -> dict[str, np.ndarray]:
        """Weights that it computes from the model's, by their fields in launch.cuh."""
        return {}

    def arrange(self, name: str, matrices: np.ndarray) -> np.ndarray:
        """The values of [matrices, rows, columns], in the order in which the kernel reads each matrix."""
        return matrices


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


def padded(shape: Shape, **multiples: int) -> Shape:
    return shape._replace(**{name: round_up(getattr(shape, name), size) for name, size in multiples.items()})


def weight_count(shape: Shape) -> int:
    """The number of weights that a step reads."""
    L, K, R, H, S, M, O, C, *_ = shape  # noqa: E741
    return L * H * (2 * K * R + 2 * C + R + S) + M * (S + O)


def vectors_bytes(words: int, group: int) -> int:
    """The size of `Vectors` in vectors.cuh."""
    return 4 * (group * ((words + 15) // 32 * 32 + 16) + 32)
