"""Runs rounds on the compiled kernel."""

from ctypes import addressof

import numpy as np
from numpy.typing import DTypeLike

from vocoder.cpu import _kernel, kernel
from vocoder.cpu.cores import usable_cores
from vocoder.cpu.program import Program, lay_out_state
from vocoder.cpu.weights import Weights, aligned_zeros
from vocoder.engine.backend import PRIMING, Arrays, Buffer, Round
from vocoder.engine.host import HostBackend
from vocoder.errors import VocoderError
from vocoder.model import Model

# A call cannot be interrupted, so a thread does about this many multiply-adds in one: a quarter of a second's worth.
_CALL_BUDGET = 10**10
_WEIGHT_READ_COST = 4  # in multiply-adds, paid once a step however many streams share it
_LONGEST_WINDOW = 2048
_STREAMS_A_THREAD = 8  # by default; more gain little
_DEFAULT_STATE_BYTES = 1 << 30
_LEAST_SHARED_SKIP = 1 << 16  # weights; with fewer, a second core saves a lone stream less than talking to it costs
_COPIED_FIELDS = ("frames", "offset", "steps", "position", "sample", "speaker", "seed", "temperature")


class CpuBackend(HostBackend):
    """`portable` forgoes AVX2 and `threads` overrides the count of cores, so that tests reach every path anywhere."""

    def __init__(
        self,
        model: Model,
        precision: str = "auto",
        slots: int | None = None,
        *,
        portable: bool = False,
        threads: int | None = None,
    ) -> None:
        super().__init__(model)
        threads = min(threads or usable_cores(), _kernel.MAX_THREADS)
        affordable = max(_DEFAULT_STATE_BYTES // (4 * lay_out_state(model)[1]), 1)
        self._portable = portable or not _kernel.AVX2
        halves = bool(_kernel.PORTABLE_HALVES) or not self._portable
        precision = precision if halves else "float32"
        self.device = "cpu"
        self.precision = "float16" if precision == "auto" else precision
        self.slots = slots or min(_STREAMS_A_THREAD * max(threads, 2), affordable)
        self._threads = min(threads, self.slots)
        self._spare_core = threads > 1 and model.network.skip.size >= _LEAST_SHARED_SKIP
        share = -(-self.slots // self._threads)
        self.window = _window(model, share)
        self.description = (
            f"the {'portable' if self._portable else 'AVX2'} CPU kernel, "
            f"which spreads a batch over {self._threads} {'core' if self._threads == 1 else 'cores'}"
        )
        try:
            self._program = Program(model, Weights(model, precision, halves), self.window)
            self.states = _rows(self.slots, self._program.state_floats)
            self._scratch = _rows(self._threads, _kernel.scratch_floats(self._program.address, share))
        except MemoryError:
            raise VocoderError(f"not enough memory for {self.slots} streams of this model; lower max_streams") from None
        self._scratch.fill(0)  # has the system provide its pages now, and not one by one while generating
        self._tasks = (kernel.Task * self.slots)()

    def empty_state(self) -> np.ndarray:
        state = np.zeros(self._program.state_floats, np.float32)
        state[self._program.parts["recent"]] = np.array(self.model.network.start, np.float32)  # None becomes NaN
        return state

    def generate(self, round: Round) -> np.ndarray:
        longest_first = np.argsort(-round.tasks["steps"], kind="stable")
        for place, index in enumerate(longest_first.tolist()):
            self._tasks[place] = self._describe(round.tasks[index], round.mels[index], round.arrays[index])
        count = len(longest_first)
        _kernel.run(
            self._program.address,
            addressof(self._tasks),
            count,
            self._scratch.ctypes.data,
            self._scratch.shape[1],
            self._threads,
            self._spare_core and count == 1,
            self._portable,
        )
        return np.array([self._tasks[place].failed for place in np.argsort(longest_first)], bool)

    def buffers(self, slot: int, position: int) -> dict[str, Buffer]:
        network = self.model.network
        # The statistics and the decoder are applied by the host, from the model's own arrays.
        buffers = {name: _buffer(tensor.copy(), tensor) for name, tensor in self.model.tensors().items()}
        buffers |= self._program.weights.buffers()
        for name, part in self._program.parts.items():
            stored = self.states[slot, part]
            if name.endswith(".history"):
                buffers[name] = _buffer(np.roll(stored.reshape(-1, network.shape.R), -position, 0), stored)
            elif name == "recent":
                newest = stored[-network.bands :] if position else np.zeros(network.bands)
                buffers["sample"] = _buffer(newest.astype(network.sample_dtype), stored[-network.bands :])
            else:
                buffers[name] = _buffer(stored.copy(), stored)
        return buffers

    def close(self) -> None:
        del self._program, self.states, self._scratch

    def _describe(self, task: np.void, mel: np.ndarray, arrays: Arrays) -> kernel.Task:
        """The kernel trusts these pointers, so all that it assumes of them is checked here."""
        model, network, steps, priming = self.model, self.model.network, task["steps"], bool(task["flags"] & PRIMING)
        assert 0 < steps <= self.window and 0 <= task["offset"] <= len(mel) * model.steps_a_frame - (
            1 if priming else steps
        )
        assert 0 <= task["speaker"] < max(len(model.speakers), 1)
        samples = steps * network.bands
        return kernel.Task(
            state=self.states[task["slot"]].ctypes.data,
            mel=_address(mel, np.float32, task["frames"], model.bins),
            forced=_address(arrays.forced, network.sample_dtype, samples),
            uniforms=_address(arrays.uniforms, np.float32, samples, network.sampler.draws),
            samples=_address(arrays.samples, network.sample_dtype, samples),
            outputs=_address(arrays.outputs, np.float32, samples, network.sample_outputs),
            priming=priming,
            **{name: task[name].item() for name in _COPIED_FIELDS},
        )


def _window(model: Model, streams: int) -> int:
    """The largest power of two of steps that keeps a thread with so many streams within its budget."""
    network = model.network
    matrices = (network.taps, network.condition, network.residual, network.skip, network.hidden, network.output)
    cost = sum(matrix.size for matrix in matrices if matrix is not None) * (streams + _WEIGHT_READ_COST)
    return min(1 << (max(_CALL_BUDGET // cost, 1).bit_length() - 1), _LONGEST_WINDOW)


def _rows(count: int, floats: int) -> np.ndarray:
    return aligned_zeros(count * floats, np.float32).reshape(count, floats)


def _address(array: np.ndarray | None, dtype: DTypeLike, *shape: int) -> int | None:
    if array is None:
        return None
    assert array.dtype == dtype and array.shape == shape and array.flags.c_contiguous
    return array.ctypes.data


def _buffer(values: np.ndarray, stored: np.ndarray) -> Buffer:
    return Buffer(values, stored.ctypes.data, stored.dtype.name)
