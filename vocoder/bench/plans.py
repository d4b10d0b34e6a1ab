"""Times the GPU's layouts for a model beside their estimates, which keeps the planner's cost model honest."""

import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from vocoder.backend.cores import usable_cores
from vocoder.bench.speed import check, speaking_seconds
from vocoder.cuda.backend import CudaBackend, programs_for
from vocoder.cuda.driver import open_gpu
from vocoder.cuda.plans import default_precision, default_streams, ranked_plans
from vocoder.model import Model
from vocoder.scheduler.engine import Engine
from vocoder.vocoder import Vocoder

MOST_PLANS = 12  # the best by estimate
_WORTH_TIMING = 4  # times the best estimate


def time_plans(
    model: Model, device: str, precision: str, slots: int | None, seconds: float
) -> Iterator[dict[str, Any]]:
    """Cycles a step, for a lone stream and with every slot busy. The first plan is the one that would be chosen."""
    gpu, shape = open_gpu(device), model.network.shape
    gpu.close()
    precision = default_precision(gpu.limits) if precision == "auto" else precision
    slots = slots or default_streams(shape, precision, gpu.limits)
    plans = ranked_plans(shape, precision, slots, gpu.limits)[:MOST_PLANS]
    plans = [plan for plan in plans if plan.full_cycles < _WORTH_TIMING * plans[0].full_cycles]
    with ThreadPoolExecutor(usable_cores()) as pool:
        sources = [program.source for plan in plans for program in programs_for(model, plan, gpu.limits)]
        list(pool.map(gpu.compile, sources))
    for plan in plans:
        backend = CudaBackend(model, open_gpu(device), precision, slots, lambda *_, plan=plan: plan)
        with Vocoder(Engine(backend)) as voice:
            check(voice, min(slots, 3))
            yield {
                "plan": plan.summary,
                "lone_estimate": round(plan.lone_cycles),
                "lone_cycles": _cycles(voice, 1, plan.lone_cycles, seconds, gpu.limits.hertz),
                "full_estimate": round(plan.full_cycles),
                "full_cycles": _cycles(voice, slots, plan.full_cycles, seconds, gpu.limits.hertz),
            }


def _cycles(voice: Vocoder, streams: int, estimate: float, seconds: float, hertz: float) -> int:
    """From the difference between two lengths, which leaves out a call's fixed cost."""
    steps_a_frame = voice.engine.model.steps_a_frame
    frames = math.ceil(seconds / 4 * hertz / estimate / steps_a_frame)
    short, long = (min(speaking_seconds(voice, streams, n * frames * voice.hop) for _ in range(3)) for n in (1, 3))
    return round((long - short) * hertz / (2 * frames * steps_a_frame))
