"""Chooses a kernel and its constants from a model's shape and a GPU's limits. Touches no GPU."""

import dataclasses
import math

from vocoder.cuda.plans.batch import batch_plans
from vocoder.cuda.plans.plan import Limits, Plan, round_up
from vocoder.cuda.plans.ring import ring_plans
from vocoder.model import Shape

__all__ = ["Limits", "Plan", "choose_plan", "default_streams"]

MAX_TUNED_TAPS, MAX_TUNED_OUTPUTS = 8, 2048
DEFAULT_STREAMS = 64
EVEN_STREAMS = 512  # with fewer slots a lone stream's speed counts for more; with more, a full engine's


def choose_plan(shape: Shape, precision: str, streams: int, limits: Limits) -> Plan:
    """Of the tuned layouts that fit, the fastest."""
    room = f"{limits.sms} SMs with {limits.shared_bytes // 1024} KB of shared memory each"
    if precision != "float16":
        reason = "the tuned kernels are float16 only"
    elif shape.K > MAX_TUNED_TAPS or shape.O > MAX_TUNED_OUTPUTS:
        reason = f"the tuned kernels take up to {MAX_TUNED_TAPS} taps and {MAX_TUNED_OUTPUTS} outputs"
    elif plans := [*ring_plans(shape, streams, limits), *batch_plans(shape, streams, limits)]:
        best = min(plans, key=lambda plan: plan.lone_cycles + plan.full_cycles * (streams / EVEN_STREAMS) ** 2)
        reason = f"by estimate the fastest for up to {streams} streams on {room}"
        return dataclasses.replace(best, summary=f"{best.summary}: {reason}")
    else:
        reason = f"no tuned kernel fits this model on {room}"
    return _general_plan(shape, precision, streams, limits, reason)


def default_streams(shape: Shape, precision: str, limits: Limits) -> int:
    """Fewer than usual only for a model so large that more streams' messages would crowd its weights off the chip."""
    counts = (DEFAULT_STREAMS, DEFAULT_STREAMS // 2, DEFAULT_STREAMS // 4)
    cycles = {count: choose_plan(shape, precision, count, limits).lone_cycles for count in counts}
    return next(count for count in counts if cycles[count] <= 1.1 * min(cycles.values()))


def _general_plan(shape: Shape, precision: str, streams: int, limits: Limits, reason: str) -> Plan:
    padded = shape._replace(**{name: round_up(getattr(shape, name), 8) for name in "RHSMOC"})
    L, K, R, H, S, M, O, C, *_ = padded  # noqa: E741
    weight_bytes = (L * H * (2 * K * R + 2 * C + R + S) + M * (S + O)) * (2 if precision == "float16" else 4)
    cycles = weight_bytes / 30 + 2000 * L
    return Plan(
        kernel="general",
        summary=f"the general kernel, a block for each stream: {reason}",
        precision=precision,
        shape=padded,
        threads=512,
        lone_cycles=cycles,
        full_cycles=cycles * math.ceil(streams / limits.sms),
    )
