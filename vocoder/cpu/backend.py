"""Runs rounds on the compiled kernel."""

from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike

from vocoder.backend.cores import usable_cores
from vocoder.backend.interface import FIRST, PRIMING, Arrays, Backend, Buffer, Outcome, Round
from vocoder.backend.options import MAX_THREADS
from vocoder.cpu import kernel, memory
from vocoder.cpu.program import Program
from vocoder.cpu.versions import TITLES, Version, usable_versions
from vocoder.errors import VocoderError
from vocoder.model import Model

# A call cannot be interrupted, so a thread does about this many multiply-adds in one: a quarter of a second's worth.
_FLOAT_BUDGET, _INTEGER_BUDGET = 10**10, 2 * 10**10
_WEIGHT_READ_COST = 4  # in multiply-adds, paid once a step however many streams share it
_LONGEST_WINDOW = 4096
_STREAMS_A_THREAD = 8  # by default; more gain little
_DEFAULT_STATE_BYTES = 1 << 30
_TASK = np.dtype(kernel.Task)
_COPIED_FIELDS = (
    "frames", "offset", "steps", "flags", "position", "sample", "speaker", "audio_samples", "seed", "temperature",
)  # fmt: skip


class CpuBackend(Backend):
    """By default it has a thread for each usable core, and the fastest version that the processor can run."""

    def __init__(
        self,
        model: Model,
        precision: str = "auto",
        slots: int | None = None,
        *,
        threads: int | None = None,
        version: Version | None = None,
    ) -> None:
        self._version = version = version or usable_versions()[0]
        if precision == "auto" and model.suits_int8:
            precision = "int8"
        elif precision != "int8" and not version.reads_float16:
            precision = "float32"
        self.model, self.device, self.cpu_kernel = model, "cpu", version.name
        self.precision = "float16" if precision == "auto" else precision
        self._budget_steps = (_INTEGER_BUDGET if precision == "int8" else _FLOAT_BUDGET) // _weights_a_step(model)
        threads = threads or min(usable_cores(), MAX_THREADS)
        try:
            self._program = Program(model, precision, version)
            affordable = max(_DEFAULT_STATE_BYTES // (4 * self._program.state_floats), 1)
            self.slots = slots or min(_STREAMS_A_THREAD * max(threads, 2), affordable)
            self._threads = min(threads, self.slots)
            self._states = _rows(self.slots, self._program.state_floats)
            self._scratch = _rows(self._threads, self._scratch_floats())
        except MemoryError:
            raise VocoderError("not enough memory for so many streams of this model; lower max_streams") from None
        self.window = self.most_steps(self.slots)
        self.description = (
            f"the {TITLES[version.name]} CPU kernel, "
            f"which spreads a batch over {self._threads} {'core' if self._threads == 1 else 'cores'}"
        )

    def most_steps(self, tasks: int) -> int:
        return self._steps_for(-(-tasks // self._threads))

    def start(self, round: Round) -> Callable[[], Outcome]:
        for slot in round.tasks["slot"][round.tasks["flags"] & FIRST > 0].tolist():
            self._program.empty(self._states[slot])
        audio, failed = np.empty(round.tasks["audio_samples"].sum(), np.float32), np.empty(len(round.tasks), bool)
        longest_first = np.argsort(-round.tasks["steps"], kind="stable")
        tasks, scratch = self._describe(round, audio)[longest_first], self._scratch
        self._version.run(
            self._program.address, tasks.ctypes.data, len(tasks), self._threads, scratch.ctypes.data, scratch.shape[1]
        )
        failed[longest_first] = tasks["failed"]
        return lambda: Outcome(audio, failed)

    def save(self, slot: int) -> np.ndarray:
        return np.array(self._states[slot])

    def restore(self, slot: int, state: np.ndarray) -> None:
        self._states[slot] = state

    def buffers(self, slot: int, position: int) -> dict[str, Buffer]:
        return self._program.buffers(self._states[slot], position)

    def close(self) -> None:
        del self._program, self._states, self._scratch

    def _steps_for(self, streams: int) -> int:
        """The largest power of two of steps that keeps a thread with so many streams within its budget."""
        return min(1 << (max(self._budget_steps // (streams + _WEIGHT_READ_COST), 1).bit_length() - 1), _LONGEST_WINDOW)

    def _scratch_floats(self) -> int:
        """For one thread. Fewer streams may take more steps, and so more room."""
        counts = range(1, min(-(-self.slots // self._threads), kernel.GROUP) + 1)
        return max(self._version.scratch_floats(self._program.address, n, self._steps_for(n)) for n in counts)

    def _describe(self, round: Round, audio: np.ndarray) -> np.ndarray:
        """The kernel trusts these pointers, so all that it assumes of them is checked here."""
        model, network, given = self.model, self.model.network, round.tasks
        steps, offsets = given["steps"], given["offset"]
        vectors = np.where(given["flags"] & PRIMING, 1, steps)
        assert steps.min() > 0 and steps.max() <= self.most_steps(len(given)) and offsets.min() >= 0
        assert (offsets + vectors <= given["frames"].astype(np.int64) * model.steps_a_frame).all()
        assert given["speaker"].min() >= 0 and given["speaker"].max() < max(len(model.speakers), 1)
        tasks = np.zeros(len(given), _TASK)
        for name in _COPIED_FIELDS:
            tasks[name] = given[name]
        tasks["state"] = self._states.ctypes.data + given["slot"].astype(np.int64) * self._states.strides[0]
        tasks["audio"] = audio.ctypes.data + given["first_audio"].astype(np.int64) * audio.itemsize
        assert round.mels.on_host.all()
        tasks["mel"] = round.mels.addresses
        for index, arrays in round.arrays.items():
            self._point_to(arrays, tasks[index], steps[index] * network.bands)
        return tasks

    def _point_to(self, arrays: Arrays, task: np.void, samples: int) -> None:
        network = self.model.network
        task["forced"] = _address(arrays.forced, network.sample_dtype, samples)
        task["uniforms"] = _address(arrays.uniforms, np.float32, samples, network.sampler.draws)
        task["samples"] = _address(arrays.samples, network.sample_dtype, samples)
        task["outputs"] = _address(arrays.outputs, np.float32, samples, network.sample_outputs)


def _weights_a_step(model: Model) -> int:
    network = model.network
    matrices = (network.taps, network.condition, network.residual, network.skip, network.hidden, network.output)
    return sum(matrix.size for matrix in matrices if matrix is not None)


def _rows(count: int, floats: int) -> np.ndarray:
    return memory.aligned_zeros(count * floats, np.float32).reshape(count, floats)


def _address(array: np.ndarray | None, dtype: DTypeLike, *shape: int) -> int:
    if array is None:
        return 0
    assert array.dtype == dtype and array.shape == shape and array.flags.c_contiguous
    return array.ctypes.data
