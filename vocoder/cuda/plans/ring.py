"""Plans for ring.cu, whose names these are."""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from vocoder.cuda.plans.plan import (
    CHUNK_BYTES,
    CHUNK_REGISTERS,
    GROUP,
    MMA_CYCLES,
    WARPS,
    Limits,
    Plan,
    round_up,
    vectors_bytes,
)
from vocoder.model import Shape

WEIGHT_REGISTERS = 152  # of a thread's 255: what the rest of a stage leaves free without spilling
HEAD_REGISTERS = 128
NEAR_HOP, FAR_HOP = 130, 800  # cycles, inside a cluster and through L2


def ring_plans(shape: Shape, streams: int, limits: Limits) -> Iterator[Plan]:
    for team, parts in [(1, 1), *itertools.product((2, 4, 8), (1, 2))]:
        for cluster in (1, *(size for size in limits.clusters if size % team == 0)):
            if (ring := _Ring(shape, streams, limits, team, parts, cluster)).fits():
                yield ring.plan()


@dataclass
class _Matrix:
    """One warp's part of `copies` matrices, and how many chunks of each stay where. See matrix.cuh."""

    tiles: int
    chunks: int
    warps: int  # of the block that have such a part
    copies: int = 1
    in_registers: int = 0
    in_shared: int = 0

    def work(self, warps: int) -> tuple[int, int, int]:
        """For so many warps: all mmas, those fed from shared memory, and those fed from L2."""
        each = 2 * self.tiles * self.copies * warps
        return each * self.chunks, each * self.in_shared, each * (self.chunks - self.in_registers - self.in_shared)


class _Ring:
    """One way to lay a model round a ring."""

    def __init__(self, shape: Shape, streams: int, limits: Limits, team: int, parts: int, cluster: int) -> None:
        self.limits, self.team, self.parts, self.cluster = limits, team, parts, cluster
        H = round_up(shape.H, max(32 * parts, 16 * team))
        self.layer_warps = H // 16 // team * parts
        self.depth = min(max(WARPS // self.layer_warps, 1), shape.L) if team == 1 else 1
        skip_tiles, skip_warps = _spread(shape.S, team)
        hidden_tiles, hidden_warps = _spread(shape.M)
        output_tiles, output_warps = _spread(shape.O)
        self.shape = shape._replace(
            L=round_up(shape.L, self.depth),
            R=round_up(shape.R, H),
            H=H,
            S=16 * skip_tiles * skip_warps * team,
            M=16 * hidden_tiles * hidden_warps,
            O=16 * output_tiles * output_warps,
            C=round_up(shape.C, 32 * parts),
        )
        L, K, R, H, S, M, O, C, *_ = self.shape  # noqa: E741
        self.stages = L // self.depth
        self.blocks = round_up(self.stages * team + 2, cluster)
        available = limits.clusters[cluster] * cluster if cluster > 1 else limits.sms
        self.rings = min(available // self.blocks, streams)
        self.groups = math.ceil(streams / max(self.rings, 1) / GROUP)

        warps = self.depth * self.layer_warps
        self.stage = {  # those that delay a sample most come first
            "NEWEST": _Matrix(2, R // 32 // parts, warps),
            "FOLDED": _Matrix(2, H // 32 // parts, warps),
            "RESIDUAL": _Matrix(R // H, H // 32 // parts, warps),
            "SKIP": _Matrix(skip_tiles, H // 32, skip_warps, self.depth),
            "OLDER": _Matrix(2, R // 32 // parts, warps, K - 1),
            "CONDITION": _Matrix(2, C // 32 // parts, warps),
        }
        self.head = {
            "HIDDEN": _Matrix(hidden_tiles, S // 32, hidden_warps),
            "OUTPUT": _Matrix(output_tiles, M // 32, output_warps),
        }
        self.message, self.relay = (R + H) // 2, S // team
        stage_bytes = self._inbox(self.message) + self._inbox(self.relay) + self.depth * vectors_bytes(self.message)
        stage_bytes += 16 * (2 + R // H) * (16 * self.layer_warps if parts > 1 else 1)
        head_bytes = self._inbox(S // 2) + self._inbox(M // 2) + vectors_bytes(O)
        stage_registers = (
            WEIGHT_REGISTERS
            - 6 * max(R // H + skip_tiles - 3, 0)
            + 8 * (team > 1)
            - 16 * (R > 64 and team == 1)
            - 32 * (R > 128)
        )
        stage_registers -= _share(list(self.stage.values())[:3], stage_registers)
        self.shared_bytes = max(
            _place(self.stage.values(), stage_registers, stage_bytes + 16, limits.shared_bytes),
            *(_place([matrix], HEAD_REGISTERS, head_bytes + 16, limits.shared_bytes) for matrix in self.head.values()),
        )

    def fits(self) -> bool:
        most_tiles = max(matrix.tiles for matrix in (self.stage | self.head).values())
        room = self.rings > 0 and self.shared_bytes <= self.limits.shared_bytes
        return room and self.layer_warps <= WARPS and most_tiles <= 16

    def lap_cycles(self) -> float:
        """One sample of one stream."""
        clusters = self.blocks // self.cluster
        far_hops = self.stages + 2 if self.cluster == 1 else clusters * (clusters > 1)
        hops = (
            (NEAR_HOP + 60 * (self.team - 1)) * (self.stages + 2)
            + (FAR_HOP - NEAR_HOP) * far_hops
            + FAR_HOP * (self.team > 1)
        )
        head = 1200 + self._cycles("HIDDEN") + self._cycles("OUTPUT")
        return self.shape.L * self._layer_cycles() + hops + self._cycles("SKIP") + head

    def turn_cycles(self) -> float:
        """For which a full group occupies a stage."""
        polls = 3000 * (self.cluster < self.blocks)
        return self.depth * self._layer_cycles() + self._cycles("SKIP", "OLDER", "CONDITION") + 4000 + polls

    def plan(self) -> Plan:
        matrices = self.stage | self.head
        constants = {"DEPTH": self.depth, "TEAM": self.team, "PARTS": self.parts, "GROUPS": self.groups}
        constants |= {f"{name}_TILES": matrices[name].tiles for name in ("SKIP", "HIDDEN", "OUTPUT")}
        for name, matrix in matrices.items():
            constants |= {f"{name}_IN_REGISTERS": matrix.in_registers, f"{name}_IN_SHARED": matrix.in_shared}
        words = (self.stages + 1) * self.message + self.stages * self.shape.S + (self.shape.S + self.shape.M) // 2
        share = f"{self.team} SMs a layer" if self.team > 1 else f"{self.depth} layer{'s' * (self.depth > 1)} an SM"
        links = f"in clusters of {self.cluster}" if self.cluster > 1 else "linked through L2"
        return Plan(
            kernel="ring",
            summary=f"the ring kernel, {self.rings} x {self.blocks} SMs, {share}, {links}",
            shape=self.shape,
            lone_cycles=self.lap_cycles(),
            full_cycles=max(1.4 * self.lap_cycles(), self.groups * self.turn_cycles()),
            capacity=self.groups * GROUP,
            shared_bytes=self.shared_bytes,
            rings=self.rings,
            blocks=self.blocks,
            cluster=self.cluster,
            mailbox_bytes=8 * words * GROUP * self.groups,
            constants=constants,
        )

    def _inbox(self, words: int) -> int:
        count = self.groups if self.cluster > 1 else 1
        return count * vectors_bytes(words) + round_up(8 * count, 16)

    def _layer_cycles(self) -> float:
        return 180 + 250 * (self.parts - 1) + self._cycles("NEWEST", "FOLDED", "RESIDUAL", warps=self.layer_warps)

    def _cycles(self, *names: str, warps: int = 0) -> float:
        matrices = [(self.stage | self.head)[name] for name in names]
        warps = warps or matrices[0].warps
        mmas, shared, far = map(sum, zip(*(matrix.work(warps) for matrix in matrices), strict=True))
        # The compiler keeps only one or two of a warp's loads in flight, so their latency counts, and more warps help.
        return max(MMA_CYCLES * mmas / min(warps, 4), 4 * shared) + (12 * shared + 100 * far) / warps


def _share(matrices: list[_Matrix], registers: int) -> int:
    """Gives each the same fraction of its registers, as a product is fastest with both sources. Returns the total."""
    wanted = CHUNK_REGISTERS * sum(matrix.tiles * matrix.chunks for matrix in matrices)
    for matrix in matrices:
        matrix.in_registers = matrix.chunks * min(max(registers, 0), wanted) // wanted
    return CHUNK_REGISTERS * sum(matrix.tiles * matrix.in_registers for matrix in matrices)


def _place(matrices: Iterable[_Matrix], registers: int, used: int, limit: int) -> int:
    """Fills registers and then shared memory, in order. Returns the shared memory used."""
    for matrix in (matrix for matrix in matrices if matrix.copies):
        cost = CHUNK_REGISTERS * matrix.tiles * matrix.copies
        more = min(matrix.chunks - matrix.in_registers, max(registers, 0) // cost)
        matrix.in_registers += more
        registers -= cost * more
        cost = CHUNK_BYTES * matrix.tiles * matrix.copies * matrix.warps
        matrix.in_shared = min(matrix.chunks - matrix.in_registers, max(limit - used, 0) // cost)
        used += cost * matrix.in_shared
    return used


def _spread(rows: int, team: int = 1) -> tuple[int, int]:
    """Tiles a warp and warps a block that cover the rows, in whole chunks."""
    tiles = math.ceil(rows / 16 / team)
    each = math.ceil(tiles / WARPS)
    warps = math.ceil(tiles / each)
    return each, warps + each * warps * team % 2
