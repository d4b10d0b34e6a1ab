"""Runs works on the compiled kernel."""

from collections.abc import Sequence
from ctypes import addressof

import numpy as np
from numpy.typing import DTypeLike

from vocoder.cpu import _kernel, kernel
from vocoder.cpu.cores import usable_cores
from vocoder.cpu.program import Program, lay_out_state
from vocoder.cpu.weights import Weights, aligned_zeros
from vocoder.engine.backend import Backend, Buffer, Work
from vocoder.errors import VocoderError
from vocoder.model import Model

# A call cannot be interrupted, so a thread does about this many multiply-adds in one: a quarter of a second's worth.
_CALL_BUDGET = 10**10
_WEIGHT_READ_COST = 4  # in multiply-adds, paid once a step however many streams share it
_LONGEST_WINDOW = 2048
_STREAMS_A_THREAD = 8  # by default; more gain little
_DEFAULT_STATE_BYTES = 1 << 30
_LEAST_SHARED_SKIP = 1 << 16  # weights; with fewer, a second core saves a lone stream less than talking to it costs


class CpuBackend(Backend):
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
        threads = min(threads or usable_cores(), _kernel.MAX_THREADS)
        affordable = max(_DEFAULT_STATE_BYTES // (4 * lay_out_state(model)[1]), 1)
        self._portable = portable or not _kernel.AVX2
        halves = bool(_kernel.PORTABLE_HALVES) or not self._portable
        precision = precision if halves else "float32"
        self.model, self.device = model, "cpu"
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
            self._states = _rows(self.slots, self._program.state_floats)
            self._scratch = _rows(self._threads, _kernel.scratch_floats(self._program.address, share))
        except MemoryError:
            raise VocoderError(f"not enough memory for {self.slots} streams of this model; lower max_streams") from None
        self._scratch.fill(0)  # has the system provide its pages now, and not one by one while generating
        self._works = (kernel.Work * self.slots)()

    def reset(self, slots: Sequence[int]) -> None:
        start = np.array(self.model.network.start, np.float32)  # None becomes NaN
        for slot in slots:
            self._states[slot] = 0
            self._states[slot, self._program.parts["recent"]] = start

    def run(self, works: Sequence[Work]) -> list[Work]:
        works = sorted(works, key=lambda work: -work.steps)
        samples = [self._samples_for(work) for work in works]
        for index, work in enumerate(works):
            self._works[index] = self._describe(work, samples[index])
        _kernel.run(
            self._program.address,
            addressof(self._works),
            len(works),
            self._scratch.ctypes.data,
            self._scratch.shape[1],
            self._threads,
            self._spare_core and len(works) == 1,
            self._portable,
        )
        failed = []
        for work, described, made in zip(works, self._works, samples, strict=False):
            if described.failed:
                failed.append(work)
            elif work.audio is not None and made is not None and work.utterance.decoding:
                work.audio[:] = work.utterance.decoding.decode(made)
        return failed

    def save(self, slot: int) -> np.ndarray:
        return self._states[slot].copy()

    def restore(self, slot: int, state: np.ndarray) -> None:
        self._states[slot] = state

    def buffers(self, slot: int, position: int) -> dict[str, Buffer]:
        network = self.model.network
        # The statistics and the decoder are applied by the host, from the model's own arrays.
        buffers = {name: _buffer(tensor.copy(), tensor) for name, tensor in self.model.tensors().items()}
        buffers |= self._program.weights.buffers()
        for name, part in self._program.parts.items():
            stored = self._states[slot, part]
            if name.endswith(".history"):
                buffers[name] = _buffer(np.roll(stored.reshape(-1, network.shape.R), -position, 0), stored)
            elif name == "recent":
                newest = stored[-1:] if position else np.zeros(1)
                buffers["sample"] = _buffer(newest.astype(network.sample_dtype), stored[-1:])
            else:
                buffers[name] = _buffer(stored.copy(), stored)
        return buffers

    def close(self) -> None:
        del self._program, self._states, self._scratch

    def _samples_for(self, work: Work) -> np.ndarray | None:
        if work.samples is None and work.audio is not None:
            return np.empty(work.steps, self.model.network.sample_dtype)
        return work.samples

    def _describe(self, work: Work, samples: np.ndarray | None) -> kernel.Work:
        """The kernel trusts these pointers, so all that it assumes of them is checked here."""
        model, network, utterance, steps = self.model, self.model.network, work.utterance, work.steps
        vectors = 1 if work.priming else steps
        assert 0 < steps <= self.window and 0 <= work.offset <= len(work.mel) * model.hop - vectors
        assert 0 <= utterance.speaker < max(len(model.speakers), 1)
        return kernel.Work(
            state=self._states[utterance.slot].ctypes.data,
            mel=_address(work.mel, np.float32, len(work.mel), model.bins),
            forced=_address(work.forced, network.sample_dtype, steps),
            uniforms=_address(work.uniforms, np.float32, steps, network.sampler.draws),
            samples=_address(samples, network.sample_dtype, steps),
            outputs=_address(work.outputs, np.float32, steps, len(network.output)),
            frames=len(work.mel),
            offset=work.offset,
            steps=steps,
            priming=work.priming,
            position=utterance.position,
            speaker=utterance.speaker,
            seed=utterance.seed,
            temperature=utterance.temperature,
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
