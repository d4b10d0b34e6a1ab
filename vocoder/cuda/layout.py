"""How weights, state and arguments lie in device memory. The structures mirror launch.cuh and conditioner.cuh."""

import itertools
import math

import numpy as np

from vocoder.cuda.plans import Plan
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
    "table": "A",
}
MATRICES = ("taps", "condition", "residual", "skip", "hidden", "output", "folded")
DERIVED = ("folded", "folded_bias")

FORCED, GIVEN_UNIFORMS, PRIMING, PROBED = 1, 2, 4, 8


def _fields(kind: str, names: str) -> list[tuple[str, str]]:
    return [(name, kind) for name in names.split()]


STREAM = np.dtype([
    *_fields("u8", "position"), *_fields("i4", "slot steps"), *_fields("u8", "seed"), *_fields("f4", "temperature"),
    *_fields("i4", "speaker flags first_frame frames offset"),
])  # fmt: skip
LAUNCH = np.dtype([
    *_fields("u8", " ".join(WEIGHT_AXES)),
    *_fields("u8", "slots streams conditioning uniforms samples audio outputs expired failed mailboxes patience"),
    *_fields("i4", "count span"), *_fields("u4", "epoch"), *_fields("i4", "per_ring"),
])  # fmt: skip
STAGE = np.dtype([
    *_fields("u8", "streams failed weight bias input output"),
    *_fields("i4", "inputs outputs taps left unfold groups replicate activation residual"),
    *_fields("f4", "slope"), *_fields("i4", "rate span"),
])  # fmt: skip


class Layout:
    """One model under one plan."""

    def __init__(self, model: Model, plan: Plan) -> None:
        self.model, self.plan = model, plan
        self.tiled = plan.kernel != "general"
        self.activation = np.dtype(np.float16 if self.tiled else np.float32)
        padded = plan.shape
        self.conditioning = padded.C or math.ceil(model.bins / 8) * 8
        self.dilations = (*model.network.dilations, *[1] * (padded.L - model.network.shape.L))
        self.history_starts = (0, *itertools.accumulate((padded.K - 1) * dilation for dilation in self.dilations))
        self.history_rows = max(self.history_starts[-1], 1)
        self.slot = np.dtype([
            ("recent", "u4", 3),
            ("emphasis", "f4"),
            ("sample", model.network.sample_dtype, 4),
            ("conditioning", "f4", self.conditioning),
            ("input", "f4", (padded.L, padded.R)),
            ("gated", "f4", (padded.L, padded.H)),
            ("skip", "f4", padded.S),
            ("rectified", "f4", padded.S),
            ("hidden", "f4", padded.M),
            ("outputs", "f4", padded.O),
            ("history", self.activation, (self.history_rows, padded.R)),
        ])  # fmt: skip

    def weights(self) -> dict[str, np.ndarray]:
        """The fields of `Weights` that this model has, as the model holds them."""
        network = self.model.network
        fields = {name: getattr(network, name, None) for name in WEIGHT_AXES} | {"table": self.model.decoder.table}
        if self.plan.kernel == "ring":
            newest, before = network.taps[:, -1].astype(np.float32), np.arange(network.shape.L) - 1
            folded = newest @ network.residual[before].astype(np.float32)
            folded_bias = (newest @ network.residual_bias[before, :, None].astype(np.float32))[..., 0]
            folded[0] = folded_bias[0] = 0
            fields |= {"folded": folded, "folded_bias": folded_bias}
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
        return _tile(stored) if self.tiled and name in MATRICES else stored

    def unpack(self, name: str, stored: np.ndarray) -> np.ndarray:
        stored = stored.reshape(self.sizes(name, padded=True))
        if self.tiled and name in MATRICES:
            stored = _untile(stored)
        real = self.sizes(name, padded=False)
        tensor = stored[tuple(map(slice, real))]
        if (halves := WEIGHT_AXES[name].find("2")) >= 0:
            real[halves : halves + 2] = [2 * real[halves + 1]]
        return tensor.reshape(real)


# Rows are (tile, lane / 4, row of a pair) and columns are (chunk, lane % 4, mma, register pair, half of a register).
# An mma's A operand wants (tile, chunk, mma, lane / 4, lane % 4, register pair, row of a pair, half of a register).
_TILE_ORDER = (0, 3, 5, 1, 4, 6, 2, 7)


def _split(matrices: np.ndarray) -> tuple[int, ...]:
    columns = matrices.shape[-1]
    return (matrices.size // columns // 16, 8, 2, columns // 32, 4, 2, 2, 2)


def _tile(matrices: np.ndarray) -> np.ndarray:
    return matrices.reshape(_split(matrices)).transpose(_TILE_ORDER).reshape(matrices.shape)


def _untile(matrices: np.ndarray) -> np.ndarray:
    split = [_split(matrices)[axis] for axis in _TILE_ORDER]
    return matrices.reshape(split).transpose(np.argsort(_TILE_ORDER)).reshape(matrices.shape)
