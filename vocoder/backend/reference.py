"""The normal form in plain NumPy and float64: slow, obvious, and the oracle for every kernel."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from vocoder.backend import sampling
from vocoder.backend.envelope import Envelope, EnvelopeState
from vocoder.backend.interface import AUDIBLE, FIRST, LAST, PRIMING, Arrays, Backend, Buffer, Outcome, Round
from vocoder.backend.matching import Matcher, MatchingState
from vocoder.model import Model, Stage
from vocoder.model.decoder import Decoding

State = dict[str, np.ndarray]


class _Filters(NamedTuple):
    """What makes one utterance's samples into audio, in that order."""

    decoding: Decoding
    envelope: EnvelopeState | None
    matching: MatchingState | None


def stage_inputs(stage: Stage, x: np.ndarray) -> list[np.ndarray]:
    """What each tap reads at each step."""
    padding = ((stage.left, stage.right), (0, 0))
    padded = np.pad(x, padding, "edge") if stage.edge == "replicate" else np.pad(x, padding)
    return [padded[tap : tap + len(x)] for tap in range(stage.taps)]


def convolve(stage: Stage, x: np.ndarray) -> np.ndarray:
    """[steps, in] to [steps * U, out]."""
    steps, groups = len(x), stage.groups
    taps = np.stack([inputs.reshape(steps, groups, -1) for inputs in stage_inputs(stage, x)], 2)
    weight = stage.weight.astype(np.float64).reshape(stage.unfold, groups, stage.outputs // groups, -1)
    # Each step has a product of its own, because BLAS would order the sums of one large product by its size.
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


class ReferenceBackend(Backend):
    dtype: type = np.float64

    def __init__(self, model: Model, slots: int) -> None:
        self.model, self.slots, self.window = model, slots, 1024
        self.device, self.precision, self.description = "reference", "float64", "the NumPy reference"
        self._shape = model.network.shape
        self._weights: State = {name: tensor.astype(self.dtype) for name, tensor in model.network.tensors().items()}
        self._matcher = Matcher(model) if model.match_mel else None
        self._envelope = None if model.envelope is None else Envelope(model)
        self.states: dict[int, State] = {}  # the network's, by slot
        self._filters: dict[int, _Filters] = {}

    def start(self, round: Round) -> Callable[[], Outcome]:
        audio, failed = np.empty(round.tasks["audio_samples"].sum(), np.float32), np.zeros(len(round.tasks), bool)
        for index, (task, mel) in enumerate(zip(round.tasks, round.mels, strict=True)):
            if task["flags"] & FIRST:
                self.restore(task["slot"], (self._empty_state(), self._empty_filters()))
            with np.errstate(all="ignore"):
                samples, outputs = self._generate(task, mel, round.arrays.get(index, Arrays()))
                failed[index] = not np.isfinite(outputs.astype(np.float32)).all()
            if task["flags"] & AUDIBLE and not failed[index]:
                audio[task["first_audio"] :][: task["audio_samples"]] = self._audio(task, samples, mel)
        return lambda: Outcome(audio, failed)

    def save(self, slot: int) -> Any:
        return self.states[slot].copy(), self._filters[slot]

    def restore(self, slot: int, state: Any) -> None:
        self.states[slot], self._filters[slot] = state

    def buffers(self, slot: int, position: int) -> dict[str, Buffer]:
        state = dict(self.states.get(slot) or self._empty_state())
        del state["recent"]
        for layer, rows in enumerate(self.model.network.history_rows):
            name = f"layers.{layer}.history"
            state[name] = np.roll(state[name], -position % max(rows, 1), 0)
        named = self.model.tensors() | self._weights | state
        return {name: Buffer(array.copy(), array.ctypes.data, array.dtype.name) for name, array in named.items()}

    def _empty_state(self) -> State:
        network, shape = self.model.network, self._shape
        state = {"conditioning": np.zeros(shape.C or self.model.bins)}
        for layer, rows in enumerate(network.history_rows):
            state[f"layers.{layer}.history"] = np.zeros((rows, shape.R), self.dtype)  # step t is in row t % rows
            state[f"layers.{layer}.input"] = np.zeros(shape.R)
            state[f"layers.{layer}.gated"] = np.zeros(shape.H)
        return state | {
            "skip": np.zeros(shape.S),
            "outputs": np.zeros(shape.O),
            "sample": np.zeros(shape.B, network.sample_dtype),
            "recent": np.array(network.start, np.float64),  # the last E samples; NaN for none
        }

    def _empty_filters(self) -> _Filters:
        return _Filters(
            decoding=Decoding(self.model.decoder),
            envelope=EnvelopeState(self._envelope) if self._envelope else None,
            matching=MatchingState(self._matcher) if self._matcher else None,
        )

    def _audio(self, task: np.void, samples: np.ndarray, mel: np.ndarray) -> np.ndarray:
        decoding, envelope, matching = self._filters[task["slot"]]
        # The task's mel begins with this frame of the utterance.
        origin = int(task["position"] - self.model.network.priming - task["offset"]) // self.model.steps_a_frame
        audio = decoding.decode(samples)
        if envelope:
            audio = envelope.push(audio, mel, origin)
        return matching.push(audio, mel, origin, last=bool(task["flags"] & LAST)) if matching else audio

    def _condition(self, mel: np.ndarray) -> np.ndarray:
        """A row for each step, as `_forward` takes them."""
        return condition(self.model, mel)

    def _generate(self, task: np.void, mel: np.ndarray, arrays: Arrays) -> tuple[np.ndarray, np.ndarray]:
        """The task's samples and the head's outputs."""
        network, state, steps = self.model.network, self.states[task["slot"]], task["steps"]
        vectors = self._condition(mel)[task["offset"] :][:steps]
        if task["flags"] & PRIMING:
            newest = np.array(network.start[-network.bands :], network.sample_dtype)
            vectors, arrays = np.repeat(vectors[:1], steps, 0), Arrays(forced=np.tile(newest, steps))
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
        return samples, outputs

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
        return x

    def _forward(self, state: State, inputs: np.ndarray, c: np.ndarray, position: int, speaker: int) -> np.ndarray:
        """[samples, O / B] outputs of `len(c)` steps. Step t embeds the E `inputs` from `t * B` on."""
        network, weights, H = self.model.network, self._weights, self._shape.H
        x, skip = self._embed(inputs, len(c)), np.zeros((len(c), self._shape.S))
        x = np.tanh(x) if network.embedding_tanh else x
        for layer, dilation in enumerate(network.dilations):
            name = f"layers.{layer}."
            delayed, taps = delayed_inputs(dilation, x, state[name + "history"], position), weights[name + "taps"]
            a = weights[name + "gate_bias"] + sum(earlier @ tap.T for earlier, tap in zip(delayed, taps, strict=True))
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


def delayed_inputs(dilation: int, x: np.ndarray, history: np.ndarray, position: int) -> list[np.ndarray]:
    """What each of a layer's taps reads at each step, the oldest tap first. `x` then joins the history."""
    steps, rows, inputs = len(x), len(history), []
    for delay in range(rows, 0, -dilation):
        earlier = history[(position - delay + np.arange(min(delay, steps))) % rows]
        inputs.append(np.concatenate([earlier, x[: max(steps - delay, 0)]]))
    if rows:
        kept = np.arange(max(steps - rows, 0), steps)
        history[(position + kept) % rows] = x[kept]
    return [*inputs, x]
