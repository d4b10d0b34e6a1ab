"""The plan for general.cu, which takes any model."""

import math

from vocoder.cuda.plans.plan import Kernel, Limits, Plan, padded, weight_count
from vocoder.model import Shape

# Fitted to the time of a step of `nv-large`.
BYTES_A_CYCLE = 30  # of weights, from L2
BARRIERS_CYCLES = 2000  # of a layer, and of each of the head's three parts


class GeneralPlan(Plan):
    source = "general"


def general_plan(shape: Shape, precision: str, streams: int, limits: Limits) -> Plan:
    shape = padded(shape, **dict.fromkeys("RHSMOC", 8))
    weight_bytes = weight_count(shape) * (2 if precision == "float16" else 4)
    cycles = weight_bytes / BYTES_A_CYCLE + BARRIERS_CYCLES * (shape.L + 3)
    return GeneralPlan(
        summary="the general kernel, a block for each stream",
        precision=precision,
        shape=shape,
        kernel=Kernel(512),
        lone_cycles=cycles,
        full_cycles=cycles * math.ceil(streams / limits.sms),
    )
