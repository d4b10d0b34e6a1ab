"""Slots on a GPU. Everything is allocated here, once; a round passes through fixed windows."""

import math
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from vocoder.backend.interface import AUDIBLE, FIRST, TASK, Backend, Buffer, Outcome, Round, Windows
from vocoder.backend.timing import Timing
from vocoder.cuda.conditioner import Gathering, Stages, conditioner_kernels, scratch_floats
from vocoder.cuda.driver import Gpu
from vocoder.cuda.dump import state_buffers, weight_buffers
from vocoder.cuda.finisher import Finisher
from vocoder.cuda.plans import Kernel, Limits, Plan, choose_plan, default_precision, default_streams
from vocoder.cuda.source import CLEARING_BLOCKS, SIDE_THREADS, Program, model_config, read_source
from vocoder.cuda.staging import PINNED, SOURCE, STAGED, Staging
from vocoder.cuda.storage import LAUNCH, Storage
from vocoder.errors import VocoderError
from vocoder.model import Model, Shape
from vocoder.native import address_of

LONGEST_WINDOW = 4096  # steps
LAUNCH_CYCLES = 400e6  # about a fifth of a second: short enough for Ctrl-C and for a desktop's watchdog
WINDOW_BYTES, PINNED_BYTES = 1 << 32, 150 << 20  # for all streams: on the device, and for each launch in flight
OUTPUTS_BYTES = 1 << 26
PATIENCE, WATCHED_PATIENCE = 5.0, 1.5  # seconds. Windows resets a GPU whose launch lasts 2

Planner = Callable[[Shape, str, int, Limits], Plan]


def programs_for(model: Model, plan: Plan, limits: Limits) -> tuple[Program, Program]:
    """The network's kernel, and the side kernels. Each program takes seconds to compile, so they compile at once."""
    finisher, side = Finisher(model, limits), conditioner_kernels(model, plan.precision, limits)
    side |= {"clear": Kernel(SIDE_THREADS), "finish": finisher.kernel}
    config = model_config(Storage(model, plan), side, finisher.constants)
    network = read_source(plan.source, config, plan.architecture_suffix)
    return Program(network, {"generate": plan.kernel}), Program(read_source("side", config), side)


class CudaBackend(Backend):
    overlaps = True

    def __init__(
        self, model: Model, gpu: Gpu, precision: str, slots: int | None, planner: Planner = choose_plan
    ) -> None:
        self.model, self.device, self._gpu, self._planner = model, f"cuda:{gpu.index}", gpu, planner
        self.precision = default_precision(gpu.limits) if precision == "auto" else precision
        self._timing, self._finisher = Timing.of(model), Finisher(model, gpu.limits)
        self._finalizer = weakref.finalize(self, gpu.close)
        self._finalizer.atexit = False  # the scheduler closes it then, once its thread is not using it
        try:
            with gpu.active():
                self._plan_for(slots or default_streams(model.network.shape, self.precision, gpu.limits))
                while not slots and self.slots > 1 and self._device_bytes() > gpu.free_bytes() // 2:
                    self._plan_for(self.slots // 2)
                self._allocate()
                gpu.load(programs_for(model, self.plan, gpu.limits))
                self._try_out()
        except BaseException:
            self.close()
            raise
        self.description = f"{gpu.limits.name}, {self.plan.summary}"

    def most_steps(self, tasks: int) -> int:
        return min(self.window * (self.slots // tasks), self._longest)

    def start(self, round: Round) -> Callable[[], Outcome]:
        count, span = len(round.tasks), int(round.tasks["steps"].max())
        flags = np.bitwise_or.reduce(round.tasks["flags"])
        self._stagings.reverse()  # the other may still hold the last round
        staging, argument = self._stagings[0]
        with self._gpu.active():
            staging.upload(round, span)
            if flags & FIRST:
                self._gpu.launch("clear", argument, (CLEARING_BLOCKS, count))
            self._conditioner.run(staging, count, span)
            self._generate(argument, count, span)
            if flags & AUDIBLE:
                self._finisher.run(staging, count, span)
            staging.download(round, span)

        def end() -> Outcome:
            with self._gpu.active():
                outcome = staging.collect(round, span)
            if outcome is None:
                raise VocoderError(
                    "the GPU's blocks waited seconds for each other and gave up. A debugger, or a limit on this "
                    "process's share of the GPU, can cause that"
                )
            return outcome

        return end

    def save(self, slot: int) -> Any:
        with self._gpu.active():
            return self._gpu.read(self._slot_address(slot), [self._storage.slot.itemsize], np.uint8)

    def restore(self, slot: int, state: Any) -> None:
        with self._gpu.active():
            self._gpu.upload(self._slot_address(slot), state)

    def buffers(self, slot: int, position: int) -> dict[str, Buffer]:
        with self._gpu.active():
            weights = self._conditioner.buffers() | weight_buffers(self._gpu, self._storage, self._weights)
            weights |= self._finisher.buffers()
            return weights | state_buffers(self._gpu, self._storage, self._slot_address(slot), position)

    def close(self) -> None:
        self._finalizer()
        self._stagings: list[tuple[Staging, np.ndarray]] = []  # their memory is freed

    def _plan_for(self, slots: int) -> None:
        shape = self.model.network.shape
        self.slots, self.plan = slots, self._planner(shape, self.precision, slots, self._gpu.limits)
        self._storage = Storage(self.model, self.plan)
        longest = min(LONGEST_WINDOW, LAUNCH_CYCLES / self.plan.full_cycles, OUTPUTS_BYTES / 4 / shape.O)
        self.window = self._longest = 1 << max(int(longest).bit_length() - 1, 0)  # rounded down to a power of two
        # A window shorter than a frame would save little, since it needs as many frames of context.
        while self.window > self.model.steps_a_frame and not self._window_fits():
            self.window //= 2

    def _window_fits(self) -> bool:
        sizes, slots_bytes = self._sizes(), self.slots * self._storage.slot.itemsize
        small = self._device_bytes() - slots_bytes <= min(WINDOW_BYTES, self._gpu.free_bytes() // 4)
        return small and sum(sizes[name] for name in PINNED) <= PINNED_BYTES

    def _sizes(self) -> dict[str, int]:
        """The bytes of every buffer that grows with the slots or the window."""
        model, timing, slots, steps = self.model, self._timing, self.slots, self.slots * self.window
        spanned = math.ceil((self.window - 1) / model.steps_a_frame) + 1  # a task may begin inside a frame
        frames = slots * (timing.behind + spanned + timing.ahead)
        samples = steps * timing.bands
        held_back = 0 if timing.delay is None else (timing.delay + 1) * timing.hop
        return {
            "tasks": slots * TASK.itemsize,
            "sources": slots * SOURCE.itemsize,
            "mel": 4 * frames * model.bins,
            "even_stages": 4 * frames * scratch_floats(model),
            "odd_stages": 4 * frames * scratch_floats(model),
            "conditioning": steps * self._storage.conditioning * self._storage.activation.itemsize,
            "slots": slots * self._storage.slot.itemsize,
            "mailboxes": self.plan.workspace_bytes,
            "uniforms": 4 * samples * model.network.sampler.draws,
            "samples": 4 * samples,
            "outputs": 4 * self._longest * model.network.shape.O,
            "signals": slots * self._finisher.signal_bytes(self.window),
            "workspaces": slots * self._finisher.workspace_bytes,
            "audio": 4 * (samples + slots * held_back),
            "expired": 4 * (1 + slots),  # the failed flags follow it
        }

    def _device_bytes(self) -> int:
        sizes = self._sizes()
        return sum(sizes.values()) + sum(sizes[name] for name in STAGED)  # of which there are two

    def _slot_address(self, slot: int) -> int:
        return self._at["slots"] + slot * self._storage.slot.itemsize

    def _allocate(self) -> None:
        gpu, model, storage, sizes = self._gpu, self.model, self._storage, self._sizes()
        self._at = at = {name: gpu.allocate(size) for name, size in sizes.items() if name not in STAGED}
        self._weights = {name: gpu.store(storage.pack(name, tensor)) for name, tensor in storage.weights().items()}
        self._conditioner: Stages | Gathering
        if model.conditioner:
            scratch = at["even_stages"], at["odd_stages"]
            self._conditioner = Stages(gpu, model.conditioner.stages, self.precision, scratch, at["conditioning"])
        else:
            self._conditioner = Gathering(gpu, model, at["conditioning"])
        self._finisher.load(gpu, slots=at["slots"], signals=at["signals"], workspaces=at["workspaces"])

        self._epoch, self._stagings = 1, []
        patience = int(1e9 * (WATCHED_PATIENCE if gpu.limits.watchdog else PATIENCE))
        for staging in (Staging(gpu, model, sizes) for _ in range(2)):
            argument, fields = np.zeros(1, LAUNCH), at | staging.at | self._weights | {"patience": patience}
            for name in fields.keys() & set(LAUNCH.names or ()):
                argument[name] = fields[name]
            self._stagings.append((staging, argument))
        gpu.wait()

    def _generate(self, argument: np.ndarray, count: int, span: int) -> None:
        if self._epoch + span >= 1 << 32:  # about to reuse a number that an old message may still bear
            self._gpu.zero(self._at["mailboxes"], self.plan.workspace_bytes)
            self._epoch = 1
        each = self.plan.spread(count)
        argument["count"], argument["span"] = count, span
        argument["per_ring"], argument["epoch"] = each, self._epoch
        self._epoch += span
        self._gpu.launch("generate", argument, (math.ceil(count / each) * self.plan.kernel.together, 1))

    def _try_out(self) -> None:
        """One step on as many SMs as will ever be asked for, so that a GPU that refuses them does so at load."""
        tasks = np.zeros(self.plan.resident_streams, TASK)
        tasks["slot"] = tasks["first_frame"] = np.arange(len(tasks))
        tasks["steps"], tasks["frames"], tasks["flags"] = 1, 1, FIRST
        frame, zeros = np.zeros((1, self.model.bins), np.float32), np.zeros(len(tasks), np.int64)
        mels = Windows([frame] * len(tasks), zeros + address_of(frame), zeros, tasks["frames"], self.model.bins)
        self.start(Round(tasks, mels, {}))()
        self._gpu.zero(self._at["slots"], len(tasks) * self._storage.slot.itemsize)
