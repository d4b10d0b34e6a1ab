"""Slots on a GPU. Everything is allocated here, once; a round of work passes through fixed windows."""

import math
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from vocoder.cuda import layout as layouts
from vocoder.cuda.conditioner import DeviceConditioner, most_frames, scratch_floats
from vocoder.cuda.driver import Gpu
from vocoder.cuda.dump import state_buffers, weight_buffers
from vocoder.cuda.layout import LAUNCH, STREAM, Layout
from vocoder.cuda.plans import choose_plan
from vocoder.cuda.source import model_source
from vocoder.engine.backend import Backend, Buffer, Work
from vocoder.errors import VocoderError
from vocoder.model import Model

DEFAULT_SLOTS = 64
LONGEST_WINDOW = 4096  # steps
LAUNCH_CYCLES = 200e6  # about a tenth of a second: short enough for Ctrl-C and for a desktop's watchdog
WINDOW_BYTES, STAGING_BYTES = 1 << 30, 1 << 28  # for all streams, on the device and pinned on the host
PATIENCE = 5_000_000_000  # nanoseconds


class CudaBackend(Backend):
    def __init__(self, model: Model, gpu: Gpu, precision: str, slots: int | None) -> None:
        self.model, self.device, self.precision, self._gpu = model, f"cuda:{gpu.index}", precision, gpu
        self._finalizer = weakref.finalize(self, gpu.close)
        self._finalizer.atexit = False  # `Slots` closes it then, once no thread is using it
        try:
            with gpu.active():
                self._plan_for(slots or DEFAULT_SLOTS)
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
        if not works:
            return []
        count, span = len(works), max(work.steps for work in works)
        gpu, at = self._gpu, self._addresses
        status = self._status[: count + 1]
        samples = self._samples[: count * span].reshape(count, span)
        audio = self._audio[: count * span].reshape(count, span)
        with gpu.active():
            frames = self._upload(works, span)
            gpu.zero(at["expired"], status.nbytes)
            self._conditioner.run(count, frames, span)
            self._launch(count, span)
            gpu.download(status, at["expired"])
            if any(work.samples is not None for work in works):
                gpu.download(samples, at["samples"])
            if any(work.audio is not None for work in works):
                gpu.download(audio, at["audio"])
            for work in works:
                if work.outputs is not None:
                    gpu.download(work.outputs, at["outputs"])
            gpu.wait()
        if status[0]:
            raise VocoderError(
                f"the GPU's blocks waited {PATIENCE / 1e9:g} s for each other and gave up. A debugger, or a limit on "
                "this process's share of the GPU, can cause that; the general kernel (precision float32) never waits"
            )
        shaped = self.model.decoder.mlsa is not None
        for index, work in enumerate(works):
            if work.samples is not None:
                work.samples[:] = samples[index, : work.steps]
            if work.audio is not None:
                made, decoding = audio[index, : work.steps], work.utterance.decoding
                work.audio[:] = decoding.shape(made) if shaped and decoding else made
        return [works[index] for index in np.flatnonzero(status[1:])]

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
        self._streams = self._mel = self._status = self._samples = self._audio = np.empty(0)  # their memory is freed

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
        staged = sizes["mel"] + sizes["samples"] + sizes["audio"]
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

        self._streams = gpu.allocate_pinned(sizes["streams"]).view(STREAM)
        self._mel = gpu.allocate_pinned(sizes["mel"]).view(np.float32).reshape(-1, model.bins)
        self._status = gpu.allocate_pinned(sizes["expired"]).view(np.int32)
        self._samples = gpu.allocate_pinned(sizes["samples"]).view(model.network.sample_dtype)
        self._audio = gpu.allocate_pinned(sizes["audio"]).view(np.float32)

        self._epoch = 1
        self._argument = np.zeros(1, LAUNCH)
        for name, value in (at | self._weights | {"patience": PATIENCE}).items():
            if name != "mel":
                self._argument[name] = value

    def _upload(self, works: Sequence[Work], span: int) -> int:
        """Returns the most frames that any work has."""
        gpu, at, rows, first_frame = self._gpu, self._addresses, [], 0
        for index, work in enumerate(works):
            flags = layouts.PRIMING * work.priming + layouts.PROBED * (work.outputs is not None)
            if work.forced is not None:
                flags += layouts.FORCED
                gpu.upload(at["samples"] + 4 * index * span, work.forced)
            if work.uniforms is not None:
                flags += layouts.GIVEN_UNIFORMS
                gpu.upload(at["uniforms"] + 4 * index * span * work.uniforms.shape[1], work.uniforms)
            utterance, frames = work.utterance, len(work.mel)
            rows.append((
                utterance.position, utterance.slot, work.steps, utterance.seed, utterance.temperature,
                utterance.speaker, flags, first_frame, frames, work.offset,
            ))  # fmt: skip
            first_frame += frames
        streams, mel = self._streams[: len(works)], self._mel[:first_frame]
        streams[:] = rows
        np.concatenate([work.mel for work in works], out=mel)
        gpu.upload(at["streams"], streams.view(np.uint8))
        gpu.upload(at["mel"], mel)
        return int(streams["frames"].max())

    def _launch(self, count: int, span: int) -> None:
        plan = self.plan
        if self._epoch + span >= 1 << 32:  # about to reuse a number that an old message may still bear
            self._gpu.zero(self._addresses["mailboxes"], plan.rings * plan.mailbox_bytes)
            self._epoch = 1
        per_ring = math.ceil(count / plan.rings) if plan.rings else plan.capacity  # narrow groups are the fastest
        argument = self._argument
        argument["count"], argument["span"], argument["epoch"], argument["per_ring"] = (
            count,
            span,
            self._epoch,
            per_ring,
        )
        self._epoch += span
        self._gpu.launch("generate", argument, (math.ceil(count / per_ring) * plan.blocks, 1))
