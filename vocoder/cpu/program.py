"""Describes a model to the kernel: where its weights are, and where each part of a slot's state lies."""

import math
from ctypes import addressof

from vocoder.cpu import kernel
from vocoder.cpu.weights import Weights, padded, stage_kind
from vocoder.model import Model, Stage
from vocoder.model.conditioner import ACTIVATIONS

_LINE = 16  # floats in a cache line


class Program:
    """Keeps alive everything that the kernel's pointers lead to."""

    def __init__(self, model: Model, weights: Weights, window: int) -> None:
        self._model, self.weights = model, weights
        self.parts, self.state_floats = lay_out_state(model)
        network, shape, sampler = model.network, model.network.shape, model.network.sampler

        self._layers = (kernel.Layer * shape.L)(*map(self._layer, range(shape.L)))
        stages, self._commuted = self._conditioner()
        self._stages = (kernel.Stage * len(stages))(*stages)
        self._network = kernel.Network(
            *shape,
            *map(weights.address, ("embedding", "embedding_bias", "gate_bias", "speaker_bias")),
            layers=addressof(self._layers),
            hidden=weights.matrix("hidden", "hidden_bias", shape.M),
            output=weights.matrix("output", "output_bias", shape.O),
            sampler=kernel.Sampler(
                kernel.SAMPLERS.index(sampler.kind),
                sampler.draws,
                sampler.probability_floor,
                sampler.log_scale_floor,
                sampler.low,
                sampler.high,
            ),
            conditioner=kernel.Conditioner(
                addressof(self._stages), len(stages), self._commuted and addressof(self._commuted)
            ),
            residual_scale=network.residual_scale,
            embedding_tanh=bool(network.embedding_tanh),
            window=window,
            **{name: self.parts[name].start for name in ("conditioning", "skip", "outputs", "recent")},
        )
        self.address = addressof(self._network)

    def _layer(self, index: int) -> kernel.Layer:
        network, name, matrix = self._model.network, f"layers.{index}.", self.weights.matrix
        return kernel.Layer(
            past=matrix(name + "past", "", 2 * network.shape.H),
            newest=matrix(name + "newest", "", 2 * network.shape.H),
            residual=matrix(name + "residual", name + "residual_bias", network.shape.R),
            skip=matrix(name + "skip", name + "skip_bias", network.shape.S),
            dilation=network.dilations[index],
            **{part: self.parts[name + part].start for part in ("history", "input", "gated")},
        )

    def _conditioner(self) -> tuple[list[kernel.Stage], kernel.Stage | None]:
        """The stages that lead from a mel to the gates, and the one that was moved to the end, if any was."""
        conditioner, shape = self._model.conditioner, self._model.network.shape
        if conditioner is None:
            return [], None
        stages = [self._stage(index, stage) for index, stage in enumerate(conditioner.stages)]
        gates, commutes = shape.L * padded(2 * shape.H), _commutes(conditioner.stages[-1])
        matrix = self.weights.matrix("condition", "" if commutes else "gate_bias", gates)
        projection = kernel.Stage(matrix, kind=kernel.DENSE, unfold=1, taps=1, groups=1)
        if not commutes:
            return [*stages, projection], None
        wide = kernel.Stage.from_buffer_copy(stages[-1])
        wide.matrix.outputs = wide.groups = gates
        wide.matrix.bias = self.weights.address("gate_bias")
        return [*stages[:-1], projection, wide], stages[-1]

    def _stage(self, index: int, stage: Stage) -> kernel.Stage:
        return kernel.Stage(
            self.weights.matrix(f"conditioner.{index}.weight", f"conditioner.{index}.bias", stage.outputs),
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


def lay_out_state(model: Model) -> tuple[dict[str, slice], int]:
    """Each part's place in a slot's floats, under its name in a dump, and how many floats there are."""
    shape = model.network.shape
    sizes = {"conditioning": shape.C or model.bins}
    for layer, rows in enumerate(model.network.history_rows):
        name = f"layers.{layer}."
        sizes |= {name + "history": rows * shape.R, name + "input": shape.R, name + "gated": shape.H}
    sizes |= {"skip": shape.S, "outputs": shape.O, "recent": shape.E}
    parts, start = {}, 0
    for name, size in sizes.items():
        parts[name] = slice(start, start + size)
        start += math.ceil(size / _LINE) * _LINE
    return parts, start


def _commutes(stage: Stage) -> bool:
    """Whether the stage is an interpolator: one linear filter for every channel, which it pays to apply last."""
    linear = stage.activation == "none" and not stage.residual and not stage.bias.any()
    return linear and stage.unfold > 1 and stage_kind(stage) == kernel.SHARED
