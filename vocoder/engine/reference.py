"""The normal form in plain NumPy and float64: slow, obvious, and the oracle for every kernel."""

import numpy as np

from vocoder.engine import sampling
from vocoder.engine.backend import PRIMING, Arrays, Buffer, Round
from vocoder.engine.host import HostBackend
from vocoder.model import Model, Stage

State = dict[str, np.ndarray]


def convolve(stage: Stage, x: np.ndarray) -> np.ndarray:
    """[steps, in] to [steps * U, out]."""
    steps, groups = len(x), stage.groups
    padding = ((stage.left, stage.right), (0, 0))
    padded = np.pad(x, padding, "edge") if stage.edge == "replicate" else np.pad(x, padding)
    taps = np.stack([padded[k : k + steps].reshape(steps, groups, -1) for k in range(stage.taps)], 2)
    weight = stage.weight.astype(np.float64).reshape(stage.unfold, groups, stage.outputs // groups, -1)
    # One product a step: BLAS would order the sums of one large product by the number of steps.
    y = (weight @ taps.reshape(steps, 1, groups, -1, 1)).reshape(steps, stage.unfold, -1) + stage.bias
    if stage.activation == "relu":
        y = np.where(y < 0, stage.slope * y, y)
    elif stage.activation == "gelu":
        y = y * (1 + np.tanh(np.sqrt(2 / np.pi) * (y + 0.044715 * y**3))) / 2
    return (y + x[:, None] if stage.residual else y).reshape(-1, stage.outputs)


def condition(model: Model, mel: np.ndarray) -> np.ndarray:
    x = mel.astype(np.float64)
    for stage in model.conditioner.stages if model.conditioner else ():
        x = convolve(stage, x)
    return x


class ReferenceBackend(HostBackend):
    def __init__(self, model: Model, slots: int) -> None:
        super().__init__(model)
        self.slots, self.window = slots, 1024
        self.device, self.precision, self.description = "reference", "float64", "the NumPy reference"
        self._shape = model.network.shape
        self._weights = {name: tensor.astype(np.float64) for name, tensor in model.network.tensors().items()}
        self.states: dict[int, State] = {}

    def generate(self, round: Round) -> np.ndarray:
        with np.errstate(all="ignore"):
            return ~np.array(list(map(self._do, round.tasks, round.mels, round.arrays.values())))

    def buffers(self, slot: int, position: int) -> dict[str, Buffer]:
        state = dict(self.states.get(slot) or self.empty_state())
        del state["recent"]
        for layer, rows in enumerate(self.model.network.history_rows):
            name = f"layers.{layer}.history"
            state[name] = np.roll(state[name], -position % max(rows, 1), 0)
        named = self.model.tensors() | self._weights | state
        return {name: Buffer(array.copy(), array.ctypes.data, array.dtype.name) for name, array in named.items()}

    def empty_state(self) -> State:
        network, shape = self.model.network, self._shape
        state = {"conditioning": np.zeros(shape.C or self.model.bins)}
        for layer, rows in enumerate(network.history_rows):
            state[f"layers.{layer}.history"] = np.zeros((rows, shape.R))  # step t is in row t % rows
            state[f"layers.{layer}.input"] = np.zeros(shape.R)
            state[f"layers.{layer}.gated"] = np.zeros(shape.H)
        return state | {
            "skip": np.zeros(shape.S),
            "outputs": np.zeros(shape.O),
            "sample": np.zeros(shape.B, network.sample_dtype),
            "recent": np.array(network.start, np.float64),  # the last E samples; NaN for none
        }

    def _do(self, task: np.void, mel: np.ndarray, arrays: Arrays) -> bool:
        state, steps = self.states[task["slot"]], task["steps"]
        vectors = condition(self.model, mel)[task["offset"] :]
        vectors = np.repeat(vectors[:1], steps, 0) if task["flags"] & PRIMING else vectors[:steps]
        if arrays.forced is not None:  # every input is known, so all the steps can go through each layer together
            samples = arrays.forced
            inputs = np.concatenate([state["recent"], samples[: -self._shape.B]])
            outputs = self._forward(state, inputs, vectors, int(task["position"]), task["speaker"])
            self._remember(state, samples)
        else:
            samples, outputs = self._draw(state, task, vectors, arrays.uniforms)
        for wanted, made in ((arrays.samples, samples), (arrays.outputs, outputs)):
            if wanted is not None:
                wanted[:] = made
        return bool(np.isfinite(outputs.astype(np.float32)).all())

    def _draw(
        self, state: State, task: np.void, vectors: np.ndarray, draws: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        network, steps, position, B = self.model.network, len(vectors), int(task["position"]), self._shape.B
        if draws is None:
            draws = sampling.uniforms(int(task["seed"]), int(task["sample"]), steps * B)
        samples, outputs = np.empty(steps * B, network.sample_dtype), np.empty((steps * B, network.sample_outputs))
        for step, vector in enumerate(vectors):
            now = slice(step * B, (step + 1) * B)
            outputs[now] = self._forward(state, state["recent"], vector[None], position + step, task["speaker"])
            samples[now] = sampling.draw(network.sampler, outputs[now], draws[now], float(task["temperature"]))
            self._remember(state, samples[now])
        return samples, outputs

    def _remember(self, state: State, samples: np.ndarray) -> None:
        state["recent"] = np.concatenate([state["recent"], samples])[-self._shape.E :]
        state["sample"][:] = samples[-self._shape.B :]

    def _embed(self, inputs: np.ndarray, steps: int) -> np.ndarray:
        x = self._weights["embedding_bias"]
        for tap, table in enumerate(self._weights["embedding"]):
            samples = inputs[tap :: self._shape.B][:steps, None]
            rows = table[np.nan_to_num(samples[:, 0]).astype(int)] if self._shape.A else samples * table
            x = x + np.where(np.isnan(samples), 0, rows)
        return np.tanh(x) if self.model.network.embedding_tanh else x

    def _forward(self, state: State, inputs: np.ndarray, c: np.ndarray, position: int, speaker: int) -> np.ndarray:
        """[samples, O / B] outputs of `len(c)` steps. Step t embeds the E `inputs` from `t * B` on."""
        network, weights, H = self.model.network, self._weights, self._shape.H
        x, skip = self._embed(inputs, len(c)), np.zeros((len(c), self._shape.S))
        for layer, dilation in enumerate(network.dilations):
            name = f"layers.{layer}."
            a = weights[name + "gate_bias"] + _dilated(
                weights[name + "taps"], dilation, x, state[name + "history"], position
            )
            a += c @ weights[name + "condition"].T if self._shape.C else c[:, 2 * H * layer : 2 * H * (layer + 1)]
            if network.speaker_bias is not None:
                a += weights[name + "speaker_bias"][speaker]
            h = np.tanh(a[:, :H]) / (1 + np.exp(-a[:, H:]))
            state[name + "input"][:], state[name + "gated"][:] = x[-1], h[-1]
            skip += h @ weights[name + "skip"].T + weights[name + "skip_bias"]
            x = (x + h @ weights[name + "residual"].T + weights[name + "residual_bias"]) * network.residual_scale
        hidden = np.maximum(skip, 0) @ weights["hidden"].T + weights["hidden_bias"]
        outputs = np.maximum(hidden, 0) @ weights["output"].T + weights["output_bias"]
        state["conditioning"][:], state["skip"][:], state["outputs"][:] = c[-1], skip[-1], outputs[-1]
        return outputs.reshape(-1, network.sample_outputs)


def _dilated(taps: np.ndarray, dilation: int, x: np.ndarray, history: np.ndarray, position: int) -> np.ndarray:
    """The causal convolution of `x`, which then joins the history."""
    steps, rows = len(x), len(history)
    total = x @ taps[-1].T
    for back, weight in enumerate(taps[-2::-1], 1):
        delay = back * dilation
        earlier = history[(position - delay + np.arange(min(delay, steps))) % rows]
        total += np.concatenate([earlier, x[: max(steps - delay, 0)]]) @ weight.T
    if rows:
        kept = np.arange(max(steps - rows, 0), steps)
        history[(position + kept) % rows] = x[kept]
    return total
