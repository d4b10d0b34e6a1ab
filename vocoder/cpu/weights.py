"""A model's tensors in the kernel's layout, and the way back."""

from collections.abc import Iterator

import numpy as np

from vocoder.cpu import kernel
from vocoder.cpu.kernel import PANEL
from vocoder.engine.backend import Buffer
from vocoder.errors import require
from vocoder.model import Model, Stage

_ALIGNMENT = 64  # bytes: a cache line
_HALF_RANGE = (2.0**-10, 65504.0)  # of a matrix's largest weight; below it, too many of the others would be subnormal


def padded(count: int) -> int:
    return -(-count // PANEL) * PANEL


def aligned_zeros(count: int, dtype: type) -> np.ndarray:
    raw = np.zeros(count * np.dtype(dtype).itemsize + _ALIGNMENT, np.uint8)
    return raw[-raw.ctypes.data % _ALIGNMENT :][: len(raw) - _ALIGNMENT].view(dtype)


def stage_kind(stage: Stage) -> int:
    if stage.groups == stage.inputs == stage.outputs and (stage.weight == stage.weight[:, :1]).all():
        return kernel.SHARED
    return kernel.DENSE if stage.groups == 1 else kernel.GROUPED


class Weights:
    """Arrays by name, in one block of memory. Those that every step reads are adjacent, in the order of their use.

    Without `halves` the kernel cannot read float16, and all is kept in float32.
    """

    def __init__(self, model: Model, precision: str, halves: bool) -> None:
        self._model, self._precision = model, precision
        self._stages = model.conditioner.stages if model.conditioner else ()
        self._arrays = _adjacent({name: array if halves else array.astype(np.float32) for name, array in self._pack()})

    def address(self, name: str) -> int | None:
        return self._arrays[name].ctypes.data if name in self._arrays else None

    def matrix(self, name: str, bias: str, outputs: int) -> kernel.Matrix:
        panels = self._arrays[name]
        return kernel.Matrix(self.address(name), self.address(bias), outputs, panels.shape[-2], panels.itemsize)

    def buffers(self) -> dict[str, Buffer]:
        """The network's and the conditioner's tensors, as the packed memory has them now."""
        arrays, buffers = self._arrays, {}

        def add(name: str, packed: np.ndarray, values: np.ndarray) -> None:
            buffers[name] = Buffer(values.copy(), packed.ctypes.data, packed.dtype.name)

        for index, stage in enumerate(self._stages):
            weight, bias = (f"conditioner.{index}.{name}" for name in ("weight", "bias"))
            add(weight, arrays[weight], _unpack_stage(stage, arrays[weight]))
            add(bias, arrays[bias], arrays[bias][: stage.outputs])
        for name, tensor in self._model.network.tensors().items():
            prefix, _, kind = name.rpartition(".")
            layer = int(prefix.removeprefix("layers.") or 0)
            if kind == "taps":
                past, newest = arrays[prefix + ".past"], arrays[prefix + ".newest"]
                add(name, past if len(past) else newest, _from_panels(np.concatenate([past, newest]), tensor.shape[1]))
                continue
            its = np.s_[:, layer] if kind == "speaker_bias" else layer
            packed = arrays[name] if name in arrays else arrays[kind][its]
            if kind.endswith(("bias", "embedding")):
                add(name, packed, packed[..., : tensor.shape[-1]])
            else:
                add(name, packed, _from_panels(packed, len(tensor)))
        return buffers

    def _pack(self) -> Iterator[tuple[str, np.ndarray]]:
        network = self._model.network
        taps = [self._panels(f"layers.{layer}.taps", tensor) for layer, tensor in enumerate(network.taps)]
        for layer in range(network.shape.L):
            name = f"layers.{layer}."
            yield name + "newest", taps[layer][-1:]
            for kind in ("residual", "skip"):
                yield name + kind, self._panels(name + kind, getattr(network, kind)[layer])
        for name in ("hidden", "output"):
            yield name, self._panels(name, getattr(network, name))

        for layer in range(network.shape.L):
            yield f"layers.{layer}.past", taps[layer][:-1]
        if network.condition is not None:
            yield "condition", self._panels("condition", network.condition)
        for index, stage in enumerate(self._stages):
            yield f"conditioner.{index}.weight", _pack_stage(stage)
            yield f"conditioner.{index}.bias", _pad(stage.bias)

        yield "embedding", network.embedding.astype(np.float32)
        for name in ("embedding_bias", "gate_bias", "hidden_bias", "output_bias"):
            yield name, _pad(getattr(network, name))
        for layer in range(network.shape.L):
            for kind in ("residual_bias", "skip_bias"):
                yield f"layers.{layer}.{kind}", _pad(getattr(network, kind)[layer])
        if network.speaker_bias is not None:
            yield "speaker_bias", _pad(network.speaker_bias.swapaxes(0, 1))

    def _panels(self, name: str, matrices: np.ndarray) -> np.ndarray:
        """A file's float16 weights stay so at any precision: widening them would change no bit of the result."""
        if self._precision != "float32" and matrices.dtype != np.float16:
            peak = float(np.abs(matrices).max())
            require(
                self._precision == "auto" or peak <= _HALF_RANGE[1],
                f'{name} holds {peak:g}, too large for float16; use precision="float32" (--precision float32)',
            )
            if _HALF_RANGE[0] <= peak <= _HALF_RANGE[1]:
                matrices = matrices.astype(np.float16)
        return _to_panels(matrices)


def _pad(vectors: np.ndarray) -> np.ndarray:
    wide = np.zeros((*vectors.shape[:-1], padded(vectors.shape[-1])), np.float32)
    wide[..., : vectors.shape[-1]] = vectors
    return wide


def _to_panels(matrices: np.ndarray) -> np.ndarray:
    """[..., outputs, inputs] to [..., panels, inputs, PANEL]."""
    *stack, outputs, inputs = matrices.shape
    tall = np.zeros((*stack, padded(outputs), inputs), matrices.dtype)
    tall[..., :outputs, :] = matrices
    return tall.reshape(*stack, -1, PANEL, inputs).swapaxes(-1, -2)


def _from_panels(panels: np.ndarray, outputs: int) -> np.ndarray:
    *stack, _, inputs, _ = panels.shape
    return panels.swapaxes(-1, -2).reshape(*stack, -1, inputs)[..., :outputs, :]


def _pack_stage(stage: Stage) -> np.ndarray:
    """At the file's own precision: stages cost little, and a mel's large offset would magnify any rounding."""
    kind = stage_kind(stage)
    if kind == kernel.DENSE:
        return _to_panels(stage.weight.swapaxes(1, 2))
    weight = stage.weight[:, :1] if kind == kernel.SHARED else stage.weight
    return weight.transpose(0, 2, 3, 1).astype(np.float32)


def _unpack_stage(stage: Stage, packed: np.ndarray) -> np.ndarray:
    if stage_kind(stage) == kernel.DENSE:
        return _from_panels(packed, stage.outputs).swapaxes(1, 2)
    return np.broadcast_to(packed.transpose(0, 3, 1, 2), stage.weight.shape)


def _adjacent(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """C-contiguous copies, one after another, each aligned."""
    sizes = [-(-array.nbytes // _ALIGNMENT) * _ALIGNMENT for array in arrays.values()]
    memory, start, copies = aligned_zeros(sum(sizes), np.uint8), 0, {}
    for (name, array), size in zip(arrays.items(), sizes, strict=True):
        copies[name] = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
        copies[name][...] = array
        start += size
    return copies
