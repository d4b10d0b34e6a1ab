"""The reference in the arithmetic of int8.py. The order of every sum here is part of that arithmetic."""

import numpy as np

from vocoder.backend import int8
from vocoder.backend.interface import Buffer
from vocoder.backend.reference import ReferenceBackend, State, delayed_inputs, stage_inputs
from vocoder.model import Model, Stage


def reference_for(model: Model, precision: str, slots: int = 1) -> ReferenceBackend:
    """The reference that an engine of that precision is compared with."""
    return Int8Reference(model, slots) if precision == "int8" else ReferenceBackend(model, slots)


def integer_matrices(model: Model) -> dict[str, int8.Matrix]:
    """The matrices that int8 rounds, by name. The head's last is not among them. A stage's is [U, taps, out, in]."""
    kinds = (".taps", ".condition", ".residual", ".skip", "hidden")
    tensors = {name: tensor for name, tensor in model.network.tensors().items() if name.endswith(kinds)}
    if conditioner := model.conditioner:
        for index in int8.integer_stages(conditioner):
            tensors[f"conditioner.{index}.weight"] = conditioner.stages[index].weight.swapaxes(1, 2)
    return {name: int8.Matrix.of(tensor) for name, tensor in tensors.items()}


def stored_weights(model: Model) -> dict[str, np.ndarray]:
    """What those matrices' integers stand for, in their tensors' own shapes."""
    values = {name: matrix.values() for name, matrix in integer_matrices(model).items()}
    return {name: each.swapaxes(1, 2) if name.startswith("conditioner.") else each for name, each in values.items()}


class Int8Reference(ReferenceBackend):
    dtype = np.float32

    def __init__(self, model: Model, slots: int) -> None:
        super().__init__(model, slots)
        self.precision, self.description = "int8", "the NumPy reference, in int8"
        self.matrices = integer_matrices(model)

    def buffers(self, slot: int, position: int) -> dict[str, Buffer]:
        buffers = super().buffers(slot, position)
        for name, values in stored_weights(self.model).items():
            buffers[name] = Buffer(values, self.matrices[name].integers.ctypes.data, "int8")
        for layer in range(self._shape.L):
            history = buffers[name := f"layers.{layer}.history"]
            with np.errstate(all="ignore"):
                buffers[name] = history._replace(values=np.multiply(*int8.quantise(history.values)))
        return buffers

    def _condition(self, mel: np.ndarray) -> np.ndarray:
        """For each step, its conditioning vector and then the biased sums that all the layers' gates start from."""
        conditioner, bias = self.model.conditioner, self.model.network.gate_bias.astype(np.float32).ravel()
        if conditioner is None:
            return np.hstack([mel, bias + mel])
        knots = vectors = mel  # in the end, the last stage's input and its output
        for index, stage in enumerate(conditioner.stages):
            knots, vectors = vectors, _convolve(stage, self.matrices.get(f"conditioner.{index}.weight"), vectors)
        if not int8.interpolates(conditioner):
            return np.hstack([vectors, bias + self._project(vectors)])
        gates = bias
        for tap, projected in enumerate(stage_inputs(stage, self._project(knots))):
            gates = gates + projected[:, None] * stage.weight[:, 0, tap].astype(np.float32)
        return np.hstack([vectors, gates.reshape(len(vectors), -1)])

    def _project(self, vectors: np.ndarray) -> np.ndarray:
        return np.hstack([self.matrices[f"layers.{layer}.condition"].times(vectors) for layer in range(self._shape.L)])

    def _forward(self, state: State, inputs: np.ndarray, c: np.ndarray, position: int, speaker: int) -> np.ndarray:
        network, weights, matrices, H = self.model.network, self._weights, self.matrices, self._shape.H
        vectors, gates = np.hsplit(c, [len(state["conditioning"])])
        x, skip = self._embed(inputs.astype(np.float32), len(c)), np.zeros((len(c), self._shape.S), np.float32)
        x = int8.tanh(x) if network.embedding_tanh else x
        for layer, (dilation, a) in enumerate(zip(network.dilations, np.hsplit(gates, self._shape.L), strict=True)):
            name = f"layers.{layer}."
            if network.speaker_bias is not None:
                a = a + weights[name + "speaker_bias"][speaker]
            for tap, delayed in enumerate(delayed_inputs(dilation, x, state[name + "history"], position)):
                a = a + matrices[name + "taps"].at(tap).times(delayed)
            h = int8.gate(a[:, :H], a[:, H:])
            state[name + "input"][:], state[name + "gated"][:] = x[-1], h[-1]
            skip = skip + weights[name + "skip_bias"] + matrices[name + "skip"].times(h)
            x = x + weights[name + "residual_bias"] + matrices[name + "residual"].times(h)
            x = x * np.float32(network.residual_scale)
        hidden = weights["hidden_bias"] + matrices["hidden"].times(np.maximum(skip, 0))
        # Nothing is rounded to integers after this, so the order of its sum is free.
        outputs = np.maximum(hidden, 0).astype(np.float64) @ weights["output"].T + weights["output_bias"]
        state["conditioning"][:], state["skip"][:], state["outputs"][:] = vectors[-1], skip[-1], outputs[-1]
        return np.asarray(outputs.reshape(-1, network.sample_outputs))


def _convolve(stage: Stage, matrices: int8.Matrix | None, x: np.ndarray) -> np.ndarray:
    """[steps, in] to [steps * U, out]. Without `matrices` it is in floats, and adds one product at a time."""
    y, weight = np.tile(stage.bias.astype(np.float32), (len(x), stage.unfold, 1)), stage.weight.astype(np.float32)
    for tap, inputs in enumerate(stage_inputs(stage, x)):
        if matrices:
            y += np.stack([matrices.at(phase, tap).times(inputs) for phase in range(stage.unfold)], 1)
            continue
        for index, of_each_group in enumerate(inputs.reshape(len(x), stage.groups, -1).transpose(2, 0, 1)):
            y += weight[:, :, tap, index] * of_each_group.repeat(stage.outputs // stage.groups, 1)[:, None]
    if stage.activation == "relu":
        y = np.where(y < 0, np.float32(stage.slope) * y, y)
    elif stage.activation == "gelu":
        y = int8.gelu(y)
    return (y + x[:, None] if stage.residual else y).reshape(-1, stage.outputs)
