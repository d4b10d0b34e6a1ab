"""Plans for ring.cu, in the terms of that file."""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from vocoder.cuda.plans.links import FAR_HOP, NEAR_HOP, LinkedPlan, Rings, inbox_bytes, layers_an_sm
from vocoder.cuda.plans.mma import CHUNK_BYTES, CHUNK_REGISTERS, GROUP, MMA_CYCLES, WARPS, MmaPlan, takes_mma
from vocoder.cuda.plans.plan import Kernel, Limits, Plan, round_up, vectors_bytes
from vocoder.model import Network, Shape

# A thread's registers for weights, of its 255: the most with which the named shapes compile without spills.
STAGE_REGISTERS, HEAD_REGISTERS = 152, 128
TILE_COST = 6  # for each tile of residual or skip sums past the first three
TEAM_BONUS = 8  # a team's block works out its addresses again in each turn
WIDE_COST, VERY_WIDE_COST = 16, 32  # of holding a layer's input: over 64 channels in one block, and over 128 in any

# Cycles of a lone stream, by reads of the clock in the kernel.
LAYER = 180  # its gate and its barrier
JOINING_PARTS = 250
EACH_FURTHER_RECEIVER = 60  # of a team, in every hop
HEAD = 1200  # beyond its products: the draw, the embedding and their barriers
SHARED_MMA = 4  # for which an mma's weights occupy shared memory
SHARED_LATENCY, L2_LATENCY = 12, 100  # of those weights, for a warp that has only one or two loads in flight
# Fitted to the time of a step with every slot busy.
TURN, POLLS = 4000, 3000  # a full group's histories and bookkeeping, and what it adds to collect messages from L2
FULL_GROUP = 1.4  # its lap over a lone stream's


class RingPlan(LinkedPlan, MmaPlan):
    source = "ring"

    def derived(self, network: Network) -> dict[str, np.ndarray]:
        """Each layer's newest tap times the residual of the layer before."""
        newest, before = network.taps[:, -1].astype(np.float32), np.arange(network.shape.L) - 1
        folded = newest @ network.residual[before].astype(np.float32)
        folded_bias = (newest @ network.residual_bias[before, :, None].astype(np.float32))[..., 0]
        folded[0] = folded_bias[0] = 0
        return {"folded": folded, "folded_bias": folded_bias}


def ring_plans(shape: Shape, precision: str, streams: int, limits: Limits) -> Iterator[Plan]:
    if not takes_mma(shape, precision, limits):
        return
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
        self.limits, self.team, self.parts = limits, team, parts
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
        self.rings = rings = Rings(self.stages * team + 2, cluster, GROUP, streams, limits)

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
        stage_bytes = rings.inbox_bytes(self.message) + rings.inbox_bytes(self.relay)
        stage_bytes += inbox_bytes(self.message, GROUP, 2 if team > 1 and cluster > 1 else self.depth)
        stage_bytes += 16 * (2 + R // H) * (16 * self.layer_warps if parts > 1 else 1)
        head_bytes = rings.inbox_bytes(S // 2) + rings.inbox_bytes(M // 2) + vectors_bytes(O, GROUP)
        stage_registers = STAGE_REGISTERS - TILE_COST * max(R // H + skip_tiles - 3, 0) - VERY_WIDE_COST * (R > 128)
        stage_registers += TEAM_BONUS if team > 1 else -WIDE_COST * (R > 64)
        stage_registers -= _share(list(self.stage.values())[:3], stage_registers)
        self.shared_bytes = max(
            _place(self.stage.values(), stage_registers, stage_bytes + 16, limits.shared_bytes),
            *(_place([matrix], HEAD_REGISTERS, head_bytes + 16, limits.shared_bytes) for matrix in self.head.values()),
        )

    def fits(self) -> bool:
        most_tiles = max(matrix.tiles for matrix in (self.stage | self.head).values())
        room = self.rings.count > 0 and self.shared_bytes <= self.limits.shared_bytes
        return room and self.layer_warps <= WARPS and most_tiles <= 16

    def lap_cycles(self) -> float:
        """The cycles of one step of a lone stream."""
        hops = (NEAR_HOP + EACH_FURTHER_RECEIVER * (self.team - 1)) * (self.stages + 2)
        hops += (FAR_HOP - NEAR_HOP) * self.rings.far_hops(self.stages + 2)
        hops += (NEAR_HOP if self.rings.cluster > 1 else FAR_HOP) * (self.team > 1)  # the last team's, to itself
        head = HEAD + self._cycles("HIDDEN") + self._cycles("OUTPUT")
        return self.shape.L * self._layer_cycles() + hops + self._cycles("SKIP") + head

    def turn_cycles(self) -> float:
        """The cycles for which a full group occupies a stage."""
        polls = POLLS * self.rings.polls
        return self.depth * self._layer_cycles() + self._cycles("SKIP", "OLDER", "CONDITION") + TURN + polls

    def plan(self) -> Plan:
        matrices, rings = self.stage | self.head, self.rings
        words = (self.stages + 1) * self.message + self.stages * self.shape.S + (self.shape.S + self.shape.M) // 2
        constants = rings.constants(words) | {"DEPTH": self.depth, "TEAM": self.team, "PARTS": self.parts}
        constants |= {f"{name}_TILES": matrices[name].tiles for name in ("SKIP", "HIDDEN", "OUTPUT")}
        for name, matrix in matrices.items():
            constants |= {f"{name}_IN_REGISTERS": matrix.in_registers, f"{name}_IN_SHARED": matrix.in_shared}
        share = f"{self.team} SMs a layer" if self.team > 1 else layers_an_sm(self.depth)
        share += ", its columns in two parts" * (self.parts > 1)
        return RingPlan(
            summary=f"the ring kernel, {rings.describe(share)}",
            precision="float16",
            shape=self.shape,
            kernel=Kernel(32 * WARPS, self.shared_bytes, rings.cluster, rings.blocks),
            lone_cycles=self.lap_cycles(),
            full_cycles=max(FULL_GROUP * self.lap_cycles(), rings.groups * self.turn_cycles()),
            rings=rings.count,
            constants=constants,
        )

    def _layer_cycles(self) -> float:
        products = self._cycles("NEWEST", "FOLDED", "RESIDUAL", warps=self.layer_warps)
        return LAYER + JOINING_PARTS * (self.parts - 1) + products

    def _cycles(self, *names: str, warps: int = 0) -> float:
        matrices = [(self.stage | self.head)[name] for name in names]
        warps = warps or matrices[0].warps
        mmas, shared, far = map(sum, zip(*(matrix.work(warps) for matrix in matrices), strict=True))
        waits = (SHARED_LATENCY * shared + L2_LATENCY * far) / warps
        return max(MMA_CYCLES * mmas / min(warps, 4), SHARED_MMA * shared) + waits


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
