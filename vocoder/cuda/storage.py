"""How weights and state are stored in device memory. The structures mirror launch.cuh."""

import itertools
import math

import numpy as np

from vocoder.backend.frames import Framing
from vocoder.cuda.plans import Plan
from vocoder.cuda.plans.plan import round_up
from vocoder.errors import require
from vocoder.model import Model

# The axes of each field of `Weights`, in its order. N is speakers; 2 is the gate's halves, which are padded separately.
WEIGHT_AXES = {
    "embedding": "EAR",
    "embedding_bias": "R",
    "taps": "LK2HR",
    "condition": "L2HC",
    "gate_bias": "L2H",
    "speaker_bias": "LN2H",
    "residual": "LRH",
    "residual_bias": "LR",
    "skip": "LSH",
    "skip_bias": "LS",
    "hidden": "MS",
    "hidden_bias": "M",
    "output": "OM",
    "output_bias": "O",
    "folded": "L2HH",
    "folded_bias": "L2H",
}
MATRICES = ("taps", "condition", "residual", "skip", "hidden", "output", "folded")
LINE_BYTES = 128
DERIVED = ("folded", "folded_bias")


def structure(**kinds: str) -> np.dtype:
    """A kernel's argument, from each type's fields in order. The types must be given widest first."""
    return np.dtype([(name, kind) for kind, names in kinds.items() for name in names.split()], align=True)


LAUNCH = structure(
    u8=" ".join(WEIGHT_AXES) + " slots tasks conditioning uniforms samples outputs expired failed mailboxes patience",
    u4="count span epoch per_ring",
)


def filter_taps(model: Model) -> dict[str, int]:
    """Of each FIR filter in decoder.cuh; 0 where the model lacks it."""
    decoder = model.decoder
    return {
        "SYNTHESIS": 0 if decoder.synthesis is None else decoder.synthesis.shape[1],
        "SHAPER": 0 if decoder.mlsa is None else len(decoder.response),
        "ENVELOPE": 0 if model.envelope is None else model.envelope.shape[1],
    }


def filter_rooms(model: Model) -> dict[str, int]:
    """The past samples that a slot keeps for each of those."""
    return {name: round_up(max(taps, 1), 4) for name, taps in filter_taps(model).items()}


def _whole_lines(fields: list[tuple]) -> list[tuple]:
    return [*fields, (f"after_{fields[-1][0]}", "u1", (-np.dtype(fields).itemsize % LINE_BYTES,))]


class Storage:
    """One model under one plan."""

    def __init__(self, model: Model, plan: Plan) -> None:
        self.model, self.plan = model, plan
        self.activation = np.dtype(plan.activation)
        self.rooms = filter_rooms(model) | {"MATCHER": round_up(Framing.of(model).held if model.match_mel else 1, 4)}
        padded = plan.shape
        self.conditioning = padded.C or math.ceil(model.bins / 8) * 8
        self.dilations = (*model.network.dilations, *[1] * (padded.L - model.network.shape.L))
        self.history_starts = (0, *itertools.accumulate((padded.K - 1) * dilation for dilation in self.dilations))
        self.history_rows = max(self.history_starts[-1], 1)
        state: list[tuple] = [
            ("recent", "u4", 24),
            ("sample", model.network.sample_dtype, 8),
            ("filters", "f4", 4),
            ("conditioning", "f4", self.conditioning),
            ("input", "f4", (padded.L, padded.R)),
            ("gated", "f4", (padded.L, padded.H)),
            ("skip", "f4", padded.S),
            ("rectified", "f4", padded.S),
            ("hidden", "f4", padded.M),
            ("outputs", "f4", padded.O),
            ("held", "f4", sum(self.rooms.values())),
        ]
        history = ("history", self.activation, (self.history_rows, padded.R))
        self.slot = np.dtype([*_whole_lines(state), *_whole_lines([history])])

    def weights(self) -> dict[str, np.ndarray]:
        """The fields of `Weights` that this model has, as the model holds them."""
        network = self.model.network
        fields = {name: getattr(network, name, None) for name in WEIGHT_AXES} | self.plan.derived(network)
        return {name: tensor for name, tensor in fields.items() if tensor is not None}

    def dtype(self, name: str) -> np.dtype:
        return np.dtype(self.plan.precision if name in MATRICES or name == "embedding" else np.float32)

    def sizes(self, name: str, *, padded: bool) -> list[int]:
        shape = self.plan.shape if padded else self.model.network.shape
        sizes = shape._asdict() | {"A": shape.A or 1, "N": len(self.model.speakers), "2": 2}
        return [sizes[axis] for axis in WEIGHT_AXES[name]]

    def pack(self, name: str, tensor: np.ndarray) -> np.ndarray:
        real, stored = self.sizes(name, padded=False), np.zeros(self.sizes(name, padded=True), self.dtype(name))
        require(
            tensor.dtype == stored.dtype or np.abs(tensor).max() <= np.finfo(stored.dtype).max,
            f'the model\'s {name} weights overflow float16; load it with precision="float32" (--precision float32)',
        )
        stored[tuple(map(slice, real))] = tensor.reshape(real)
        return self.plan.arrange(name, self._matrices(name, stored)) if name in MATRICES else stored

    def unpack(self, name: str, stored: np.ndarray) -> np.ndarray:
        if name in MATRICES:
            count, rows, columns = self._matrices(name, stored).shape
            order = self.plan.arrange(name, np.arange(rows * columns).reshape(1, rows, columns))
            stored = stored.reshape(count, -1)[:, np.argsort(order, None)].reshape(stored.shape)
        real = self.sizes(name, padded=False)
        tensor = stored[tuple(map(slice, real))]
        if (halves := WEIGHT_AXES[name].find("2")) >= 0:
            real[halves : halves + 2] = [2 * real[halves + 1]]
        return tensor.reshape(real)

    def _matrices(self, name: str, tensor: np.ndarray) -> np.ndarray:
        """[matrices, rows, columns]. The gate's two halves are one matrix."""
        *_, rows, columns = tensor.shape
        return tensor.reshape(-1, rows * (1 + ("2" in WEIGHT_AXES[name])), columns)
