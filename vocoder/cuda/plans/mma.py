"""What the plans of the two kernels built on matrix.cuh share."""

from dataclasses import dataclass

import numpy as np

from vocoder.cuda.plans.plan import Limits, Plan
from vocoder.model import Shape

WARPS = GROUP = 8  # of a block; streams that share an mma
CHUNK_REGISTERS, CHUNK_BYTES = 8, 1024  # of 16 x 32 weights, held by one warp
MMA_CYCLES = 7  # for which an mma occupies one of an SM's four tensor cores


def takes_mma(shape: Shape, precision: str, limits: Limits) -> bool:
    return precision == "float16" and limits.has_tensor_cores and shape.K <= 8 and shape.O <= 2048


@dataclass(frozen=True, kw_only=True)
class MmaPlan(Plan):
    activation = np.float16

    def arrange(self, name: str, matrices: np.ndarray) -> np.ndarray:
        # Rows are (tile, lane / 4, row of a pair); columns are (chunk, lane % 4, mma, register pair, half a register).
        # An mma's A wants (tile, chunk, mma, lane / 4, lane % 4, register pair, row of a pair, half a register).
        return matrices.reshape(-1, 8, 2, matrices.shape[-1] // 32, 4, 2, 2, 2).transpose(0, 3, 5, 1, 4, 6, 2, 7)
