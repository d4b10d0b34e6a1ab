"""Packs a model's network and conditioner as a version of the kernel reads them, and unpacks them for a dump."""

from collections.abc import Iterator

import numpy as np

from vocoder.backend import int8
from vocoder.backend.int8_reference import integer_matrices
from vocoder.backend.interface import Buffer
from vocoder.cpu import kernel, memory
from vocoder.cpu.matrices import float_panels, from_panels, holds_integers, integer_panels, pad
from vocoder.cpu.versions import Version
from vocoder.errors import require
from vocoder.model import Model, Stage

# A matrix is stored in float16 if its largest weight lies between these. Below, too many others would be subnormal.
_LEAST_FLOAT16_PEAK, _MOST_FLOAT16_PEAK = 2.0**-10, 65504.0


def stage_kind(stage: Stage) -> int:
    if int8.is_shared(stage):
        return kernel.SHARED
    return kernel.DENSE if stage.groups == 1 else kernel.GROUPED


class Weights:
    """Arrays by name, in one block of memory. Those that every step reads are adjacent, in the order of their use."""

    def __init__(self, model: Model, precision: str, version: Version) -> None:
        self._model, self.precision, self._version = model, precision, version
        self._stages = model.conditioner.stages if model.conditioner else ()
        integers = integer_matrices(model) if precision == "int8" else {}
        self._arrays = memory.adjacent(dict(self._pack(integers)))

    def address(self, name: str) -> int | None:
        return self._arrays[name].ctypes.data if name in self._arrays else None

    def matrix(self, name: str, outputs: int, inputs: int, bias: str = "") -> kernel.Matrix:
        panels = self._arrays[name]
        if holds_integers(panels):
            format = kernel.INT8
        elif self.precision == "int8" and name != "output":  # its result will be rounded to integers
            format = kernel.UNFUSED
        else:
            format = kernel.FLOAT16 if panels.dtype == np.float16 else kernel.FLOAT32
        return kernel.Matrix(self.address(name), self.address(bias), outputs, inputs, format)

    def buffers(self) -> dict[str, Buffer]:
        """The network's and the conditioner's tensors, as the packed memory has them now."""
        arrays, buffers = self._arrays, {}

        def add(name: str, packed: np.ndarray, values: np.ndarray) -> None:
            stored = packed["weights"] if holds_integers(packed) else packed
            buffers[name] = Buffer(values.copy(), stored.ctypes.data, stored.dtype.name)

        for index, stage in enumerate(self._stages):
            weight, bias = (f"conditioner.{index}.{name}" for name in ("weight", "bias"))
            add(weight, arrays[weight], _unpack_stage(stage, arrays[weight]))
            add(bias, arrays[bias], arrays[bias][: stage.outputs])
        for name, tensor in self._model.network.tensors().items():
            prefix, _, kind = name.rpartition(".")
            layer = int(prefix.removeprefix("layers.") or 0)
            if kind == "taps":
                past, newest = arrays[prefix + ".past"], arrays[prefix + ".newest"]
                add(name, past if len(past) else newest, from_panels(np.concatenate([past, newest]), *tensor.shape[1:]))
                continue
            if name in arrays:
                packed = arrays[name]
            else:  # all the layers' are packed as one array
                packed = arrays[kind][:, layer] if kind == "speaker_bias" else arrays[kind][layer]
            if kind.endswith(("bias", "embedding")):
                add(name, packed, packed[..., : tensor.shape[-1]])
            else:
                add(name, packed, from_panels(packed, *tensor.shape))
        return buffers

    def _pack(self, integers: dict[str, int8.Matrix]) -> Iterator[tuple[str, np.ndarray]]:
        network, tensors = self._model.network, self._model.network.tensors()
        layers = [f"layers.{layer}." for layer in range(network.shape.L)]

        def panels(name: str) -> np.ndarray:
            if name in integers:
                return integer_panels(integers[name], self._version.input_offset)
            return float_panels(self._narrowed(name, tensors[name]))

        taps = {layer: panels(layer + "taps") for layer in layers}
        for layer in layers:
            yield layer + "newest", taps[layer][-1:]
            for kind in ("residual", "skip"):
                yield layer + kind, panels(layer + kind)
        for name in ("hidden", "output"):
            yield name, panels(name)

        for layer in layers:
            yield layer + "past", taps[layer][:-1]
        if network.condition is not None:
            yield "condition", np.stack([panels(layer + "condition") for layer in layers])
        for index, stage in enumerate(self._stages):
            name = f"conditioner.{index}.weight"
            yield name, panels(name) if name in integers else self._float_stage(stage)
            yield f"conditioner.{index}.bias", pad(stage.bias)

        yield "embedding", network.embedding.astype(np.float32)
        for name in ("embedding_bias", "gate_bias", "hidden_bias", "output_bias"):
            yield name, pad(getattr(network, name))
        for layer in layers:
            for kind in ("residual_bias", "skip_bias"):
                yield layer + kind, pad(tensors[layer + kind])
        if network.speaker_bias is not None:
            yield "speaker_bias", pad(network.speaker_bias.swapaxes(0, 1))

    def _narrowed(self, name: str, matrices: np.ndarray) -> np.ndarray:
        """A file's float16 weights stay so at any precision: widening them would change no bit of the result."""
        if not self._version.reads_float16:
            return matrices.astype(np.float32)
        if self.precision in ("auto", "float16") and matrices.dtype != np.float16:
            peak = float(np.abs(matrices).max())
            require(
                self.precision == "auto" or peak <= _MOST_FLOAT16_PEAK,
                f'{name} holds {peak:g}, too large for float16; use precision="float32" (--precision float32)',
            )
            if _LEAST_FLOAT16_PEAK <= peak <= _MOST_FLOAT16_PEAK:
                return matrices.astype(np.float16)
        return matrices

    def _float_stage(self, stage: Stage) -> np.ndarray:
        """A stage is not narrowed to float16. Stages cost little, and a mel's large offset would magnify the error."""
        kind = stage_kind(stage)
        if kind == kernel.DENSE:
            keeps_dtype = self._version.reads_float16 and self.precision != "int8"
            return float_panels(stage.weight.swapaxes(1, 2).astype(stage.weight.dtype if keeps_dtype else np.float32))
        weight = stage.weight[:, :1] if kind == kernel.SHARED else stage.weight
        return weight.transpose(0, 2, 3, 1).astype(np.float32)


def _unpack_stage(stage: Stage, packed: np.ndarray) -> np.ndarray:
    if stage_kind(stage) == kernel.DENSE:
        return from_panels(packed, stage.outputs, stage.inputs).swapaxes(1, 2)
    return np.broadcast_to(packed.transpose(0, 3, 1, 2), stage.weight.shape)
