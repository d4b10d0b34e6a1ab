"""Plans for batch.cu, in the terms of that file."""

import math
from collections.abc import Iterator

from vocoder.cuda.plans.mma import CHUNK_REGISTERS, GROUP, MMA_CYCLES, WARPS, MmaPlan, takes_mma
from vocoder.cuda.plans.plan import Kernel, Limits, Plan, padded, vectors_bytes, weight_count
from vocoder.model import Shape

MAX_SUMS = 80  # registers of a thread's accumulators
REGISTERS = 168  # for accumulators and fetched weights together: what the rest leaves free without spilling
ALONE, CROWDED = 76, 44  # bytes a cycle that L2 gives one SM, and each when all ask; fitted to `bench --plans`


class BatchPlan(MmaPlan):
    source = "batch"


def batch_plans(shape: Shape, precision: str, streams: int, limits: Limits) -> Iterator[Plan]:
    if not takes_mma(shape, precision, limits):
        return
    wide = padded(shape, R=64, H=64, S=64, M=128, O=128, C=32)
    L, K, R, H, S, M, O, C, *_ = wide  # noqa: E741
    weights = weight_count(wide)
    for groups in (1, 2, 3, 4):
        gate_sums, other_sums = groups * H // 8, groups * (R + S) // 16
        batches = [R // 2] * (1 + 2 * max(K - 1, 1)) + [H // 2, H // 2, C // 2, M // 2, max(S // 2, O)]
        shared_bytes = groups * sum(vectors_bytes(words, GROUP) for words in batches) + 4 * (L * (2 * H + R) + S)
        if max(gate_sums, other_sums, groups * max(M, O) // 32) > MAX_SUMS or shared_bytes > limits.shared_bytes:
            continue
        tap, condition = _held(REGISTERS - gate_sums, (K * H // 32, R // 32), (H // 32, C // 32))
        residual, skip = _held(REGISTERS - other_sums, (R // 64, H // 32), (S // 64, H // 32))
        (hidden,) = _held(REGISTERS - 8 - groups * M // 32, (M // 128, S // 32))
        (output,) = _held(REGISTERS - 8 - groups * O // 32, (O // 128, M // 32))
        held = {
            "TAP": tap,
            "CONDITION": condition,
            "RESIDUAL": residual,
            "SKIP": skip,
            "HIDDEN": hidden,
            "OUTPUT": output,
        }

        blocks = math.ceil(streams / groups / GROUP)
        # The loads and the products were measured to overlap little.
        products, busy = groups * weights / 256 * MMA_CYCLES / 4, min(blocks / limits.sms, 1)
        loads = 2 * weights * ((1 - busy) / ALONE + busy / CROWDED)
        yield BatchPlan(
            summary=f"the batch kernel, {groups * GROUP} streams an SM",
            precision=precision,
            shape=wide,
            kernel=Kernel(32 * WARPS, shared_bytes),
            lone_cycles=2 * weights / ALONE + products,
            full_cycles=(loads + products) * math.ceil(blocks / limits.sms),
            capacity=groups * GROUP,
            constants={"GROUP": GROUP, "GROUPS": groups, "CONDITION_COLUMNS": shape.C}
            | {f"{name}_HELD": chunks for name, chunks in held.items()},
        )


def _held(registers: int, *matrices: tuple[int, int]) -> list[int]:
    """How many chunks of each (tiles, chunks) fit, taken in order."""
    counts = []
    for tiles, chunks in matrices:
        counts.append(min(chunks, registers // (tiles * CHUNK_REGISTERS)))
        registers -= counts[-1] * tiles * CHUNK_REGISTERS
    return counts
