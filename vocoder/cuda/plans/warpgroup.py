"""The plan for warpgroup.cu, in the terms of that file."""

import math
from collections.abc import Iterator

import numpy as np

from vocoder.cuda.plans.plan import HOPPER, Kernel, Limits, Plan, padded, weight_count
from vocoder.model import Shape

THREADS, TASKS, WIDTH = 384, 64, 64
PACKET_ROWS, PACKET_BYTES = 128, 1 << 14
MOST_TAPS, MOST_CONDITIONING, MOST_SUMS = 3, 128, 256  # what a warpgroup's registers hold

# Cycles, fitted to `bench --plans` on the `nv-` shapes.
WEIGHTS_A_CYCLE = 32  # the tensor cores' own rate, for 64 streams
LAYER, HEAD = 1300, 8500  # for which they stand idle in each
CROWDING = 0.18  # by which a step lengthens when every SM is moving histories; a quarter of that when half are


class WarpgroupPlan(Plan):
    source, activation, architecture_suffix = "warpgroup", np.float16, "a"

    def arrange(self, name: str, matrices: np.ndarray) -> np.ndarray:
        count, rows, columns = matrices.shape
        matrices = matrices[:, _channels(rows, rows if name == "output" else 32)]
        if name != "condition":  # whose input is in shared memory, in its own order
            matrices = matrices[:, :, _channels(columns, 32)]
        return matrices.reshape(count, -1, min(rows, PACKET_ROWS), columns // 8, 8).swapaxes(2, 3)


def _channels(count: int, block: int) -> np.ndarray:
    """The channel at each place of a product's rows or columns.

    Thread t of a quad has places 8j + 2t and the next, for every j. This gives it a quarter of each block in one run.
    """
    return np.arange(count).reshape(-1, 4, block // 8, 2).swapaxes(1, 2).ravel()


def warpgroup_plans(shape: Shape, precision: str, streams: int, limits: Limits) -> Iterator[Plan]:
    mixtures = 0 if shape.A else 4 * TASKS * (shape.O | 1)
    shape = padded(shape, R=WIDTH, H=WIDTH, C=16, **dict.fromkeys("SMO", PACKET_ROWS))
    L, K, R, H, S, M, O, C, E, *_ = shape  # noqa: E741
    takes = R == H == WIDTH and K <= MOST_TAPS and 0 < C <= MOST_CONDITIONING and max(S, M, O) <= MOST_SUMS
    vectors = 2 * TASKS * (C + 2 * (max(K - 1, 1) * R + H)) + 4 * (L * (2 * H + R) + S + M + O + TASKS * E)
    vectors += mixtures
    places = (limits.shared_bytes - vectors - 512) // PACKET_BYTES  # 512 for the barriers and for alignment
    fits = places >= K + 1 + math.ceil(C / 64)
    if precision != "float16" or limits.capability != HOPPER or not (takes and fits):
        return
    blocks, alone = math.ceil(streams / TASKS), weight_count(shape) / WEIGHTS_A_CYCLE + L * LAYER + HEAD
    yield WarpgroupPlan(
        summary=f"the warpgroup kernel, {TASKS} streams an SM",
        precision=precision,
        shape=shape,
        kernel=Kernel(THREADS, vectors + 512 + places * PACKET_BYTES),
        lone_cycles=alone,
        full_cycles=alone * math.ceil(blocks / limits.sms) * (1 + CROWDING * min(blocks / limits.sms, 1) ** 2),
        capacity=TASKS,
        constants={"PLACES": places, "GROUP": 8},
    )
