"""Chooses a kernel and its constants from a model's shape and a GPU's limits. Touches no GPU."""

import dataclasses

from vocoder.cuda.plans.batch import batch_plans
from vocoder.cuda.plans.float_ring import float_ring_plans
from vocoder.cuda.plans.general import general_plan
from vocoder.cuda.plans.plan import Kernel, Limits, Plan
from vocoder.cuda.plans.ring import ring_plans
from vocoder.cuda.plans.warpgroup import warpgroup_plans
from vocoder.model import Shape

__all__ = ["Kernel", "Limits", "Plan", "choose_plan", "default_precision", "default_streams", "ranked_plans"]

PLANNERS = (ring_plans, float_ring_plans, batch_plans, warpgroup_plans)
DEFAULT_STREAMS = {128: 1.01, 64: 1.1, 32: 1.1, 16: 1.1}  # the choices, each with how much it may slow a lone stream
# With fewer slots a lone stream's speed counts for more; with more, a full engine's. Float32's rings fill sooner.
EVEN_STREAMS = {"float16": 512, "float32": 64}


def ranked_plans(shape: Shape, precision: str, streams: int, limits: Limits) -> list[Plan]:
    """Every layout that fits, the best by estimate first."""
    arguments, weight = (shape, precision, streams, limits), (streams / EVEN_STREAMS[precision]) ** 2
    plans = [*(plan for planner in PLANNERS for plan in planner(*arguments)), general_plan(*arguments)]
    return sorted(plans, key=lambda plan: plan.lone_cycles + weight * plan.full_cycles)


def choose_plan(shape: Shape, precision: str, streams: int, limits: Limits) -> Plan:
    best, *others = ranked_plans(shape, precision, streams, limits)
    reason = f"by estimate the fastest for up to {streams} streams" if others else "no other kernel fits this model"
    room = f"{limits.sms} SMs with {limits.shared_bytes // 1024} KB of shared memory each"
    return dataclasses.replace(best, summary=f"{best.summary}: {reason} on {room}")


def default_precision(limits: Limits) -> str:
    """Without the tensor cores that the float16 kernels use, the float32 ring is the fastest."""
    return "float16" if limits.has_tensor_cores else "float32"


def default_streams(shape: Shape, precision: str, limits: Limits) -> int:
    """The most that cost a lone stream little. More streams' messages can crowd a model's weights off the chip."""
    cycles = {count: choose_plan(shape, precision, count, limits).lone_cycles for count in DEFAULT_STREAMS}
    return next(count for count, slack in DEFAULT_STREAMS.items() if cycles[count] <= slack * min(cycles.values()))
