"""How many slots suit a job whose size is known."""

import contextlib

from vocoder.cuda.driver import open_gpu
from vocoder.cuda.plans import choose_plan, default_precision, default_streams
from vocoder.cuda.storage import Storage
from vocoder.model import Model

# There are few choices, because a ring is compiled anew for each number of slots.
SIZES = (512, 2048, 4096, 8192)
LOADING_SECONDS, FOR_EACH_SLOT = 0.2, 30e-6  # that a larger engine adds, mostly to pin its memory


def streams_for_job(model: Model, device: str, precision: str, utterances: int, steps: int) -> int | None:
    with contextlib.closing(open_gpu(device)) as gpu, gpu.active():
        limits, room, shape = gpu.limits, gpu.free_bytes() // 3, model.network.shape
    precision = default_precision(limits) if precision == "auto" else precision
    usual, seconds = default_streams(shape, precision, limits), {}
    for slots in (usual, *SIZES):
        plan = choose_plan(shape, precision, slots, limits)
        if slots == usual or slots * Storage(model, plan).slot.itemsize <= room:
            loading = 0 if slots == usual else LOADING_SECONDS + slots * FOR_EACH_SLOT
            waves = utterances / slots + 1  # the last utterances leave most slots idle
            seconds[slots] = loading + waves * steps * plan.full_cycles / limits.hertz
    best = min(seconds, key=seconds.__getitem__)
    return None if best == usual else best
