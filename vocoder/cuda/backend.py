"""Slots on a GPU. Everything is allocated here, once; a round of work passes through fixed windows."""

import math
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from vocoder.cuda.conditioner import DeviceConditioner, most_frames, scratch_floats
from vocoder.cuda.driver import Gpu
from vocoder.cuda.dump import state_buffers, weight_buffers
from vocoder.cuda.layout import LAUNCH, STREAM, Layout
from vocoder.cuda.plans import choose_plan, default_streams
from vocoder.cuda.source import model_source
from vocoder.cuda.staging import STAGED, Staging
from vocoder.engine.backend import Backend, Buffer, Work
from vocoder.errors import VocoderError
from vocoder.model import Model

LONGEST_WINDOW = 4096  # steps
LAUNCH_CYCLES = 300e6  # about a sixth of a second: short enough for Ctrl-C and for a desktop's watchdog
WINDOW_BYTES, STAGING_BYTES = 1 << 31, 1 << 27  # for all streams: on the device, and pinned for each launch in flight
PATIENCE = 5_000_000_000  # nanoseconds


class CudaBackend(Backend):
    overlaps = True

    def __init__(self, model: Model, gpu: Gpu, precision: str, slots: int | None) -> None:
        self.model, self.device, self.precision, self._gpu = model, f"cuda:{gpu.index}", precision, gpu
        self._finalizer = weakref.finalize(self, gpu.close)
        self._finalizer.atexit = False  # `Slots` closes it then, once no thread is using it
        try:
            with gpu.active():
                self._plan_for(slots or default_streams(model.network.shape, precision, gpu.limits))
                while not slots and self.slots > 1 and self._slot_bytes() > gpu.free_bytes() // 2:
                    self._plan_for(self.slots // 2)
                self._allocate()
                gpu.load(model_source(self._layout), self.plan)
                gpu.wait()
        except BaseException:
            self.close()
            raise
        self.description = f"{gpu.limits.name}, {self.plan.summary}"

    def reset(self, slots: Sequence[int]) -> None:
        ordered = np.sort(slots)
        with self._gpu.active():
            for run in np.split(ordered, np.flatnonzero(np.diff(ordered) > 1) + 1):
                self._gpu.zero(self._slot_address(int(run[0])), len(run) * self._layout.slot.itemsize)

    def run(self, works: Sequence[Work]) -> list[Work]:
        return self.start(works)()

    def start(self, works: Sequence[Work]) -> Callable[[], list[Work]]:
        span = max(work.steps for work in works)
        self._stagings.reverse()
        staging = self._stagings[0]
        with self._gpu.active():
            staging.deliver()  # long done, unless another thread has come between two rounds
            self._conditioner.run(len(works), staging.upload(works, span), span)
            self._launch(len(works), span)
            outcome = staging.download(works, span)

        def finish() -> list[Work]:
            with self._gpu.active():
                if not outcome.delivered:
                    staging.deliver()
            if outcome.expired:
                raise VocoderError(
                    f"the GPU's blocks waited {PATIENCE / 1e9:g} s for each other and gave up. A debugger, or a limit "
                    "on this process's share of the GPU, can cause that; precision float32 needs no such waits"
                )
            return outcome.failed

        return finish

    def save(self, slot: int) -> Any:
        with self._gpu.active():
            return self._gpu.read(self._slot_address(slot), [self._layout.slot.itemsize], np.uint8)

    def restore(self, slot: int, state: Any) -> None:
        with self._gpu.active():
            self._gpu.upload(self._slot_address(slot), state)

    def buffers(self, slot: int, position: int) -> dict[str, Buffer]:
        with self._gpu.active():
            weights = self._conditioner.buffers() | weight_buffers(self._gpu, self._layout, self._weights)
            return weights | state_buffers(self._gpu, self._layout, self._slot_address(slot), position)

    def close(self) -> None:
        self._finalizer()
        self._stagings: list[Staging] = []  # their memory is freed

    def _plan_for(self, slots: int) -> None:
        self.slots = slots
        self.plan = choose_plan(self.model.network.shape, self.precision, slots, self._gpu.limits)
        self._layout = Layout(self.model, self.plan)
        self.window = LONGEST_WINDOW
        while self.window > 1 and not self._window_fits():
            self.window //= 2

    def _window_fits(self) -> bool:
        sizes = self._window_sizes()
        scratch = 8 * self.slots * most_frames(self.model, self.window) * scratch_floats(self.model)
        staged = sum(sizes[name] for name in STAGED)
        # Within one frame, a shorter window needs no fewer frames of context.
        small = self.window <= self.model.hop or (
            sum(sizes.values()) + scratch <= WINDOW_BYTES and staged <= STAGING_BYTES
        )
        return small and self.window * self.plan.full_cycles <= LAUNCH_CYCLES

    def _window_sizes(self) -> dict[str, int]:
        network, steps = self.model.network, self.slots * self.window
        return {
            "streams": self.slots * STREAM.itemsize,
            "mel": 4 * self.slots * most_frames(self.model, self.window) * self.model.bins,
            "conditioning": steps * self._layout.conditioning * self._layout.activation.itemsize,
            "uniforms": 4 * steps * network.sampler.draws,
            "samples": 4 * steps,
            "audio": 4 * steps,
            "outputs": 4 * self.window * network.shape.O,
            "expired": 4 * (1 + self.slots),  # the failed flags follow it
        }

    def _slot_bytes(self) -> int:
        return self.slots * self._layout.slot.itemsize + sum(self._window_sizes().values())

    def _slot_address(self, slot: int) -> int:
        return self._addresses["slots"] + slot * self._layout.slot.itemsize

    def _allocate(self) -> None:
        gpu, model, layout, sizes = self._gpu, self.model, self._layout, self._window_sizes()
        sizes |= {"slots": self.slots * layout.slot.itemsize, "mailboxes": self.plan.rings * self.plan.mailbox_bytes}
        self._addresses = at = {name: gpu.allocate(size) for name, size in sizes.items()}
        at["failed"] = at["expired"] + 4
        self._weights = {name: gpu.store(layout.pack(name, tensor)) for name, tensor in layout.weights().items()}
        self._conditioner = DeviceConditioner(gpu, model, self.slots * most_frames(model, self.window), **at)

        self._stagings = [Staging(gpu, model, sizes, at) for _ in range(2)]

        self._epoch = 1
        self._argument = np.zeros(1, LAUNCH)
        for name, value in (at | self._weights | {"patience": PATIENCE}).items():
            if name != "mel":
                self._argument[name] = value

    def _launch(self, count: int, span: int) -> None:
        plan = self.plan
        if self._epoch + span >= 1 << 32:  # about to reuse a number that an old message may still bear
            self._gpu.zero(self._addresses["mailboxes"], plan.rings * plan.mailbox_bytes)
            self._epoch = 1
        per_ring = math.ceil(count / plan.rings) if plan.rings else plan.capacity  # narrow groups are the fastest
        argument = self._argument
        argument["count"], argument["span"], argument["per_ring"] = count, span, per_ring
        argument["epoch"] = self._epoch
        self._epoch += span
        self._gpu.launch("generate", argument, (math.ceil(count / per_ring) * plan.blocks, 1))
