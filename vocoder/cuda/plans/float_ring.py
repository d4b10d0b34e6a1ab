"""Plans for float_ring.cu, in the terms of that file."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from vocoder.backend.interface import TASK
from vocoder.cuda.plans.links import FAR_HOP, NEAR_HOP, LinkedPlan, Rings, layers_an_sm
from vocoder.cuda.plans.plan import Kernel, Limits, Plan, padded
from vocoder.model import Shape

THREADS, TILE_ROWS, CHUNK_COLUMNS = 256, 64, 16
MOST_DEPTH, MOST_TAPS, MOST_ROWS = 4, 8, 1024  # beyond which a thread's sums alone would fill its registers
REGISTERS = 160  # for weights: what the rest of a block's work leaves free without spilling
POLLING_REGISTERS, STREAMING_REGISTERS = 16, 16  # of those, to poll L2; and if even the head's weights come from it
COPYING_REGISTERS = 8  # before Ampere, a fetch of several older taps passes through registers

# Cycles, fitted to `bench --plans` on the `nv-` shapes. The first three are for 64 x 16 weights, by where they lie.
FROM_REGISTERS, FROM_SHARED, FROM_L2 = 10, 36, 130
LAYER = 540  # its shuffles, gate and barrier
HEAD = 1400  # its shuffles, the draw and the embedding
TURN, POLLS = 1100, 1500  # a turn's bookkeeping, and what it adds to collect its messages from L2


class FloatRingPlan(LinkedPlan):
    source = "float_ring"

    def arrange(self, name: str, matrices: np.ndarray) -> np.ndarray:
        count, rows, columns = matrices.shape
        return matrices.reshape(count, rows, columns // CHUNK_COLUMNS, CHUNK_COLUMNS).swapaxes(1, 2)


@dataclass
class _Matrix:
    """`copies` matrices of a block, and how many chunks of each stay where. See float_matrix.cuh."""

    rows: int
    columns: int
    copies: int = 1
    in_registers: int = 0
    in_shared: int = 0

    def place(self, registers: int, room: int) -> tuple[int, int]:
        """Takes what it can of a thread's registers and then of the block's bytes, and returns what is left."""
        chunks, floats = self.columns // CHUNK_COLUMNS, max(self.copies * self.rows * CHUNK_COLUMNS, 1)
        self.in_registers = min(chunks, max(registers, 0) * THREADS // floats)
        self.in_shared = min(chunks - self.in_registers, max(room, 0) // (4 * floats))
        return registers - self.in_registers * floats // THREADS, room - 4 * self.in_shared * floats

    def cycles(self) -> float:
        far = self.columns // CHUNK_COLUMNS - self.in_registers - self.in_shared
        each = FROM_REGISTERS * self.in_registers + FROM_SHARED * self.in_shared + FROM_L2 * far
        return self.copies * self.rows / TILE_ROWS * each


def float_ring_plans(shape: Shape, precision: str, streams: int, limits: Limits) -> Iterator[Plan]:
    shape = padded(shape, C=CHUNK_COLUMNS, **dict.fromkeys("RHSMO", TILE_ROWS))
    widest = max(shape.R, 2 * shape.H, shape.S, shape.M, shape.O)
    if precision != "float32" or shape.K > MOST_TAPS or widest > MOST_ROWS:
        return
    for depth in range(1, min(MOST_DEPTH, shape.L, MOST_ROWS // (2 * shape.H)) + 1):
        deep = padded(shape, L=depth)
        for cluster in (1, *limits.clusters):
            rings = Rings(deep.L // depth + 2, cluster, 1, streams, limits)
            if rings.count and (plan := _plan(deep, depth, rings)).kernel.shared_bytes <= limits.shared_bytes:
                yield plan


def _plan(shape: Shape, depth: int, rings: Rings) -> Plan:
    L, K, R, H, S, M, O, C, *_ = shape  # noqa: E741
    stage = {  # those that delay a sample most come first
        "NEWEST": _Matrix(2 * H, R, depth),
        "RESIDUAL": _Matrix(R, H, depth),
        "SKIP": _Matrix(S, H, depth),
        "OLDER": _Matrix(2 * H, R, depth * (K - 1)),
        "CONDITION": _Matrix(2 * H, C, depth),
    }
    head = {"HIDDEN": _Matrix(M, S), "OUTPUT": _Matrix(O, M)}
    limit, past, sums = rings.limits.shared_bytes, depth * (K - 1) * R + C, (4 * depth * H + R + 2 * S) // TILE_ROWS
    room = limit - rings.inbox_bytes(R) - rings.inbox_bytes(S) - 4 * (depth * (2 * R + 3 * H) + S + 2 * past + 16)
    room -= rings.groups * TASK.itemsize
    head_room = limit - rings.inbox_bytes(S) - rings.inbox_bytes(M) - 4 * (O + 4)
    free = REGISTERS - POLLING_REGISTERS * rings.polls
    free -= STREAMING_REGISTERS * (4 * M * max(S, O) > 4 * free * THREADS + head_room)
    registers = free - 2 * max(sums - 13, 0)
    if K > 2 and rings.limits.capability < (8, 0):
        registers -= COPYING_REGISTERS
    for matrix in stage.values():
        registers, room = matrix.place(registers, room)
    room = min(room, *(matrix.place(free, head_room)[1] for matrix in head.values()))

    stages, cycles = L // depth, {name: matrix.cycles() for name, matrix in (stage | head).items()}
    on_the_path = depth * LAYER + cycles["NEWEST"] + cycles["RESIDUAL"]
    hops = NEAR_HOP * (stages + 2) + (FAR_HOP - NEAR_HOP) * rings.far_hops(stages + 2)
    lap = stages * on_the_path + hops + cycles["SKIP"] + cycles["HIDDEN"] + cycles["OUTPUT"] + HEAD
    busiest = max(on_the_path + cycles["SKIP"] + cycles["OLDER"] + cycles["CONDITION"], cycles["OUTPUT"] + HEAD)
    turn = busiest + TURN + POLLS * rings.polls

    constants = rings.constants(stages * (R + S) + S + M) | {"DEPTH": depth, "TEAM": 1}
    for name, matrix in (stage | head).items():
        constants |= {f"{name}_IN_REGISTERS": matrix.in_registers, f"{name}_IN_SHARED": matrix.in_shared}
    return FloatRingPlan(
        summary=f"the float32 ring, {rings.describe(layers_an_sm(depth))}",
        precision="float32",
        shape=shape,
        kernel=Kernel(THREADS, limit - room, rings.cluster, rings.blocks),
        lone_cycles=lap,
        full_cycles=max(lap, rings.groups * turn),
        rings=rings.count,
        constants=constants,
    )
