"""Chooses a kernel and its constants from a model's shape and a GPU's limits. Touches no GPU."""

import dataclasses
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from vocoder.model import Shape

WARPS = GROUP = 8  # of a ring's block; streams that share an mma
WEIGHT_REGISTERS = 152  # of a thread's 255: what the rest of a stage leaves free without spilling
HEAD_REGISTERS = 128
CHUNK_REGISTERS, CHUNK_BYTES = 8, 1024  # of 16 x 32 weights, held by one warp
MAX_RING_TAPS, MAX_RING_OUTPUTS = 8, 2048


@dataclass(frozen=True)
class Limits:
    name: str
    capability: tuple[int, int]
    sms: int
    shared_bytes: int  # that one block may have
    clusters: Mapping[int, int]  # by size, how many fit at once with an SM to each block; empty without clusters


@dataclass(frozen=True, kw_only=True)
class Plan:
    kernel: str  # "ring" or "general"
    reason: str
    precision: str
    shape: Shape  # padded
    threads: int
    step_cycles: float  # estimated, with every slot busy
    shared_bytes: int = 0
    rings: int = 0
    blocks: int = 1  # of one ring
    cluster: int = 1
    mailbox_bytes: int = 0  # of one ring
    constants: Mapping[str, int] = dataclasses.field(default_factory=dict)

    @property
    def cooperative(self) -> bool:
        """A cluster's blocks are sure to run together. Any others that wait for each other need the driver's word."""
        return self.blocks > self.cluster


def choose_plan(shape: Shape, precision: str, streams: int, limits: Limits) -> Plan:
    if precision != "float16":
        return general_plan(shape, precision, streams, limits, "the ring kernel is float16 only")
    if shape.K > MAX_RING_TAPS or shape.O > MAX_RING_OUTPUTS:
        reason = f"the ring kernel takes up to {MAX_RING_TAPS} taps and {MAX_RING_OUTPUTS} outputs"
        return general_plan(shape, precision, streams, limits, reason)
    if scored := list(ring_plans(shape, streams, limits)):
        return min(scored, key=lambda pair: pair[0])[1]
    reason = f"its layers do not fit on {limits.sms} SMs with {limits.shared_bytes // 1024} KB of shared memory each"
    return general_plan(shape, precision, streams, limits, reason)


def general_plan(shape: Shape, precision: str, streams: int, limits: Limits, reason: str) -> Plan:
    padded = shape._replace(**{name: _round_up(getattr(shape, name), 8) for name in "RHSMOC"})
    L, K, R, H, S, M, O, C, *_ = padded  # noqa: E741
    weight_bytes = (L * H * (2 * K * R + 2 * C + R + S) + M * (S + O)) * (2 if precision == "float16" else 4)
    return Plan(
        kernel="general",
        reason=f"the general kernel, a block for each stream: {reason}",
        precision=precision,
        shape=padded,
        threads=512,
        step_cycles=(weight_bytes / 30 + 2000 * L) * math.ceil(streams / limits.sms),
    )


def ring_plans(shape: Shape, streams: int, limits: Limits) -> Iterator[tuple[float, Plan]]:
    """Every ring that fits, with a score in cycles that weighs a lone stream and a full engine alike."""
    for team in (1, 2, 4, 8):
        for cluster in (1, *(size for size in limits.clusters if size % team == 0)):
            ring = _Ring(shape, streams, limits, team, cluster)
            if ring.fits():
                yield ring.lap_cycles() + ring.step_cycles(), ring.plan()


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
    """One way to lay a model round a ring. The names are those of ring.cu, and the costs are Hopper's."""

    def __init__(self, shape: Shape, streams: int, limits: Limits, team: int, cluster: int) -> None:
        self.limits, self.team, self.cluster = limits, team, cluster
        H = _round_up(shape.H, max(32, 16 * team))
        self.layer_warps = H // 16 // team
        self.depth = min(max(WARPS // self.layer_warps, 1), shape.L) if team == 1 else 1
        skip_tiles, skip_warps = _spread(shape.S, team)
        hidden_tiles, hidden_warps = _spread(shape.M)
        output_tiles, output_warps = _spread(shape.O)
        self.shape = shape._replace(
            L=_round_up(shape.L, self.depth),
            R=_round_up(shape.R, H),
            H=H,
            S=16 * skip_tiles * skip_warps * team,
            M=16 * hidden_tiles * hidden_warps,
            O=16 * output_tiles * output_warps,
            C=_round_up(shape.C, 32),
        )
        L, K, R, H, S, M, O, C, *_ = self.shape  # noqa: E741
        self.stages = L // self.depth
        self.blocks = _round_up(self.stages * team + 2, cluster)
        available = limits.clusters[cluster] * cluster if cluster > 1 else limits.sms
        self.rings = min(available // self.blocks, streams)
        self.groups = math.ceil(streams / max(self.rings, 1) / GROUP)

        warps = self.depth * self.layer_warps
        self.stage = {  # those that delay a sample most come first
            "NEWEST": _Matrix(2, R // 32, warps),
            "FOLDED": _Matrix(2, H // 32, warps),
            "RESIDUAL": _Matrix(R // H, H // 32, warps),
            "SKIP": _Matrix(skip_tiles, H // 32, skip_warps, self.depth),
            "OLDER": _Matrix(2, R // 32, warps, K - 1),
            "CONDITION": _Matrix(2, C // 32, warps),
        }
        self.head = {
            "HIDDEN": _Matrix(hidden_tiles, S // 32, hidden_warps),
            "OUTPUT": _Matrix(output_tiles, M // 32, output_warps),
        }
        self.message, self.relay = (R + H) // 2, S // team
        stage_bytes = self._inbox(self.message) + self._inbox(self.relay) + self.depth * _vectors(self.message)
        head_bytes = self._inbox(S // 2) + self._inbox(M // 2) + _vectors(O)
        stage_registers = WEIGHT_REGISTERS - 6 * max(R // H + skip_tiles - 3, 0) - 8 * (team > 1) - 16 * (R > 64)
        self.shared_bytes = max(
            _place(self.stage.values(), stage_registers, stage_bytes + 16, limits.shared_bytes),
            *(_place([matrix], HEAD_REGISTERS, head_bytes + 16, limits.shared_bytes) for matrix in self.head.values()),
        )

    def fits(self) -> bool:
        most_tiles = max(matrix.tiles for matrix in (self.stage | self.head).values())
        room = self.rings > 0 and self.shared_bytes <= self.limits.shared_bytes
        return room and self.layer_warps <= WARPS and most_tiles <= 16

    def lap_cycles(self) -> float:
        """One sample of one group."""
        far_hops = self.stages + 2 if self.cluster == 1 else self.blocks // self.cluster * self.cooperative()
        hops = 200 * (self.stages + 2) + 450 * far_hops + 650 * (self.team > 1)
        return self.shape.L * self._layer_cycles() + hops + self._cycles("SKIP") + self._head_cycles()

    def step_cycles(self) -> float:
        """One sample of every group."""
        polls = 700 * (self.cluster == 1) + 700 * (self.team > 1)
        stage = self.depth * self._layer_cycles() + self._cycles("SKIP", "OLDER", "CONDITION") + 900 + polls
        return max(self.lap_cycles(), self.groups * max(stage, self._cycles("OUTPUT") + 1200 + polls))

    def cooperative(self) -> bool:
        return self.blocks > self.cluster

    def plan(self) -> Plan:
        matrices = self.stage | self.head
        constants = {"DEPTH": self.depth, "TEAM": self.team, "GROUPS": self.groups}
        constants |= {f"{name}_TILES": matrices[name].tiles for name in ("SKIP", "HIDDEN", "OUTPUT")}
        for name, matrix in matrices.items():
            constants |= {f"{name}_IN_REGISTERS": matrix.in_registers, f"{name}_IN_SHARED": matrix.in_shared}
        words = (self.stages + 1) * self.message + self.stages * self.shape.S + (self.shape.S + self.shape.M) // 2
        share = f"{self.team} SMs a layer" if self.team > 1 else f"{self.depth} layer{'s' * (self.depth > 1)} an SM"
        links = f"in clusters of {self.cluster}" if self.cluster > 1 else "linked through L2"
        return Plan(
            kernel="ring",
            reason=f"the ring kernel: the fastest layout that fits is {self.rings} x {self.blocks} SMs, {share}, {links}",
            precision="float16",
            shape=self.shape,
            threads=32 * WARPS,
            step_cycles=self.step_cycles(),
            shared_bytes=self.shared_bytes,
            rings=self.rings,
            blocks=self.blocks,
            cluster=self.cluster,
            mailbox_bytes=8 * words * GROUP * self.groups,
            constants=constants,
        )

    def _inbox(self, words: int) -> int:
        count = self.groups if self.cluster > 1 else 1
        return count * _vectors(words) + _round_up(8 * count, 16)

    def _layer_cycles(self) -> float:
        return 170 + self._cycles("NEWEST", "FOLDED", "RESIDUAL", warps=self.layer_warps)

    def _head_cycles(self) -> float:
        return 800 + self._cycles("HIDDEN") + self._cycles("OUTPUT")

    def _cycles(self, *names: str, warps: int = 0) -> float:
        matrices = [(self.stage | self.head)[name] for name in names]
        warps = warps or matrices[0].warps
        mmas, shared, far = map(sum, zip(*(matrix.work(warps) for matrix in matrices), strict=True))
        return max(6.4 * mmas / min(warps, 4), 4 * shared) + 100 * far / warps


def _place(matrices: Iterable[_Matrix], registers: int, used: int, limit: int) -> int:
    """Fills registers and then shared memory, in order. Returns the shared memory used."""
    for matrix in (matrix for matrix in matrices if matrix.copies):
        cost = CHUNK_REGISTERS * matrix.tiles * matrix.copies
        matrix.in_registers = min(matrix.chunks, max(registers, 0) // cost)
        registers -= cost * matrix.in_registers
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


def _vectors(words: int) -> int:
    return 4 * (GROUP * ((words + 15) // 32 * 32 + 16) + 32)


def _round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple
