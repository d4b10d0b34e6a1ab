"""Describes a model to the kernel: where its weights are, and where each part of a slot's state lies."""

import numpy as np

from vocoder.backend import int8
from vocoder.backend.interface import Buffer
from vocoder.cpu import kernel
from vocoder.cpu.finisher import describe_finisher
from vocoder.cpu.matrices import padded
from vocoder.cpu.memory import StateLayout, Tables
from vocoder.cpu.versions import Version
from vocoder.cpu.weights import Weights, stage_kind
from vocoder.model import Model, Stage
from vocoder.model.conditioner import ACTIVATIONS

# The rows (streams x steps) of a block. Float weights come from a far cache, so more rows should share each read.
# Integer weights may fit in the core's own cache, and a larger block's gates would push them out.
_FLOAT_BLOCK, _INTEGER_BLOCK = 48, 32


class Program:
    """Keeps alive everything that the kernel's pointers lead to."""

    def __init__(self, model: Model, precision: str, version: Version) -> None:
        self._model, self._version, self._int8 = model, version, precision == "int8"
        self._weights, self._tables, self._state = Weights(model, precision, version), Tables(), StateLayout()
        R = model.network.shape.R
        # In int8 a history's row is a `Quantised` of kernels/cpu/int8.h: a float scale, and then R bytes.
        self._row_floats = 1 + padded(R, kernel.WIDEST) // 4 if self._int8 else R
        program = kernel.Program(self._network(), describe_finisher(model, self._tables, self._state))
        self.address, self.state_floats = self._tables.add_structures([program]), self._state.floats

    def empty(self, state: np.ndarray) -> None:
        """Readies a slot's state for a new utterance."""
        state.fill(0)
        state[self._state.parts["recent"]] = np.array(self._model.network.start, np.float32)  # None becomes NaN

    def buffers(self, state: np.ndarray, position: int) -> dict[str, Buffer]:
        # The statistics, the decoder and the envelope reach the kernel only as tables that are derived from them.
        buffers = {name: _buffer(tensor.copy(), tensor) for name, tensor in self._model.tensors().items()}
        buffers |= self._weights.buffers()
        network = self._model.network
        for name, part in self._state.parts.items():
            stored = state[part]
            if name.endswith(".history"):
                buffers[name] = self._history(stored, position)
            elif name == "recent":
                newest = stored[-network.bands :] if position else np.zeros(network.bands)
                buffers["sample"] = _buffer(newest.astype(network.sample_dtype), stored[-network.bands :])
            elif not name.startswith("finisher."):
                buffers[name] = _buffer(stored.copy(), stored)
        return buffers

    def _history(self, stored: np.ndarray, position: int) -> Buffer:
        rows = np.roll(stored.reshape(-1, self._row_floats), -position, 0)
        if not self._int8:
            return _buffer(rows, stored)
        unsigned = rows.view(np.uint8)[:, 4 : 4 + self._model.network.shape.R]
        integers = (unsigned - np.uint8(self._version.input_offset)).view(np.int8)
        return Buffer(integers * rows[:, :1], stored.ctypes.data, "int8")

    def _network(self) -> kernel.Network:
        network, weights, place = self._model.network, self._weights, self._state.add
        shape, sampler = network.shape, network.sampler
        return kernel.Network(  # the parts of the state are placed in the order of a dump
            *shape,
            embedding=weights.address("embedding"),
            embedding_bias=weights.address("embedding_bias"),
            gate_bias=weights.address("gate_bias"),
            speaker_bias=weights.address("speaker_bias"),
            conditioner=self._conditioner(),
            conditioning=place("conditioning", shape.C or self._model.bins),
            layers=self._tables.add_structures([self._layer(index) for index in range(shape.L)]),
            hidden=weights.matrix("hidden", shape.M, shape.S, bias="hidden_bias"),
            output=weights.matrix("output", shape.O, shape.M, bias="output_bias"),
            sampler=kernel.Sampler(
                kind=kernel.SAMPLERS.index(sampler.kind),
                draws=sampler.draws,
                probability_floor=sampler.probability_floor,
                log_scale_floor=sampler.log_scale_floor,
                low=sampler.low,
                high=sampler.high,
            ),
            residual_scale=network.residual_scale,
            embedding_tanh=bool(network.embedding_tanh),
            int8=self._int8,
            block=_INTEGER_BLOCK if self._int8 else _FLOAT_BLOCK,
            skip=place("skip", shape.S),
            outputs=place("outputs", shape.O),
            recent=place("recent", shape.E),
        )

    def _layer(self, index: int) -> kernel.Layer:
        network, name, matrix, place = self._model.network, f"layers.{index}.", self._weights.matrix, self._state.add
        R, H, S = network.shape.R, network.shape.H, network.shape.S
        return kernel.Layer(
            past=matrix(name + "past", 2 * H, R),
            newest=matrix(name + "newest", 2 * H, R),
            residual=matrix(name + "residual", R, H, bias=name + "residual_bias"),
            skip=matrix(name + "skip", S, H, bias=name + "skip_bias"),
            dilation=network.dilations[index],
            history=place(name + "history", network.history_rows[index] * self._row_floats),
            input=place(name + "input", R),
            gated=place(name + "gated", H),
        )

    def _conditioner(self) -> kernel.Conditioner:
        conditioner, shape = self._model.conditioner, self._model.network.shape
        if conditioner is None:
            return kernel.Conditioner()
        stages = [self._stage(index, stage) for index, stage in enumerate(conditioner.stages)]
        interpolates = int8.interpolates(conditioner)
        projection = self._weights.matrix("condition", shape.L * padded(2 * shape.H), shape.C)
        return kernel.Conditioner(self._tables.add_structures(stages), len(stages), interpolates, projection)

    def _stage(self, index: int, stage: Stage) -> kernel.Stage:
        name = f"conditioner.{index}."
        return kernel.Stage(
            self._weights.matrix(name + "weight", stage.outputs, stage.inputs // stage.groups, bias=name + "bias"),
            kind=stage_kind(stage),
            unfold=stage.unfold,
            taps=stage.taps,
            left=stage.left,
            groups=stage.groups,
            replicate=stage.edge == "replicate",
            activation=ACTIVATIONS.index(stage.activation),
            residual=bool(stage.residual),
            slope=stage.slope,
        )


def _buffer(values: np.ndarray, stored: np.ndarray) -> Buffer:
    return Buffer(values, stored.ctypes.data, stored.dtype.name)
