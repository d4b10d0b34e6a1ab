"""The autoregressive network and the rule that draws a sample from its outputs."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from vocoder.errors import require
from vocoder.model import limits
from vocoder.model.limits import check_choice, check_integer, check_number, check_tensor

# Tensors with one entry a layer, in the order in which a step uses them.
LAYER_TENSORS = ("taps", "condition", "gate_bias", "speaker_bias", "residual", "residual_bias", "skip", "skip_bias")
INPUT_TENSORS = ("embedding", "embedding_bias")
HEAD_TENSORS = ("hidden", "hidden_bias", "output", "output_bias")


class Shape(NamedTuple):
    """Each letter means the same dimension throughout the project, kernels included."""

    L: int  # layers
    K: int  # taps of a layer
    R: int  # residual channels
    H: int  # gated channels; the gate has 2H rows, tanh's first
    S: int  # skip channels
    M: int  # hidden channels of the head
    O: int  # outputs of the head  # noqa: E741
    C: int  # conditioning channels; 0 where the conditioning arrives projected
    E: int  # input taps: how many past samples are embedded
    A: int  # classes; 0 where samples are scalars


@dataclass(frozen=True)
class Sampler:
    """Mixture outputs are N logits, N means and N log-scales; a lone component may omit its logit."""

    kind: str = "softmax"  # or "logistic", "gaussian"
    temperature: float = 1.0  # the default
    probability_floor: float = 0.0  # softmax: drops classes less likely than this fraction of the likeliest
    log_scale_floor: float = -80.0  # mixtures
    low: float = -1.0  # mixtures: a sample is clamped to [low, high]
    high: float = 1.0

    def __post_init__(self) -> None:
        check_choice("the sampler's kind", self.kind, ("softmax", "logistic", "gaussian"))
        check_number("temperature", self.temperature, 0, 100)
        check_number("probability_floor", self.probability_floor, 0, 1)
        check_number("log_scale_floor", self.log_scale_floor)
        check_number("the sampler's low", self.low)
        check_number("the sampler's high", self.high, self.low)

    @property
    def draws(self) -> int:
        """Uniform numbers used by one sample."""
        return {"softmax": 1, "logistic": 2, "gaussian": 3}[self.kind]


@dataclass(frozen=True, eq=False, kw_only=True)
class Network:
    """Matrices are [out, in]. Along an axis of taps, the oldest comes first and the newest last."""

    embedding: np.ndarray  # [E, A, R] tables; for scalar samples [1, 1, R], multiplied by the sample
    embedding_bias: np.ndarray  # [R]
    embedding_tanh: bool = False
    dilations: tuple[int, ...]
    taps: np.ndarray  # [L, K, 2H, R]
    condition: np.ndarray | None = None  # [L, 2H, C]; None where the conditioning arrives projected
    gate_bias: np.ndarray  # [L, 2H]
    speaker_bias: np.ndarray | None = None  # [L, speakers, 2H]
    residual: np.ndarray  # [L, R, H]; the last layer's has no effect
    residual_bias: np.ndarray  # [L, R]
    residual_scale: float = 1.0
    skip: np.ndarray  # [L, S, H]
    skip_bias: np.ndarray  # [L, S]
    hidden: np.ndarray  # [M, S]
    hidden_bias: np.ndarray  # [M]
    output: np.ndarray  # [O, M]
    output_bias: np.ndarray  # [O]
    sampler: Sampler = Sampler()
    start: tuple[float | None, ...]  # [E] samples that precede the first; None embeds to nothing
    priming: int = 0  # steps before the first sample, on its conditioning, each forced to start[-1]

    def __post_init__(self) -> None:
        check_tensor("taps", self.taps, None, None, None, None)
        check_tensor("skip", self.skip, None, None, None)
        check_tensor("output", self.output, None, None)
        check_tensor("embedding", self.embedding, None, None, None)
        if self.condition is not None:
            check_tensor("condition", self.condition, len(self.taps), self.taps.shape[2], None)
        self._check_sizes()
        self._check_tensors()
        self._check_settings()

    @property
    def shape(self) -> Shape:
        L, K, gate, R = self.taps.shape
        O, M = self.output.shape  # noqa: E741
        C = 0 if self.condition is None else self.condition.shape[2]
        A = O if self.sampler.kind == "softmax" else 0
        return Shape(L, K, R, gate // 2, self.skip.shape[1], M, O, C, len(self.embedding), A)

    @property
    def history_rows(self) -> tuple[int, ...]:
        """How many past inputs each layer keeps."""
        return tuple((self.shape.K - 1) * dilation for dilation in self.dilations)

    @property
    def sample_dtype(self) -> np.dtype[np.generic]:
        return np.dtype(np.int32 if self.shape.A else np.float32)

    def tensors(self) -> dict[str, np.ndarray]:
        """Every tensor, by the name that it has in a model file and in a dump."""
        named = {name: getattr(self, name) for name in INPUT_TENSORS}
        for layer in range(self.shape.L):
            for name in LAYER_TENSORS:
                if (stack := getattr(self, name)) is not None:
                    named[f"layers.{layer}.{name}"] = stack[layer]
        return named | {name: getattr(self, name) for name in HEAD_TENSORS}

    def _check_sizes(self) -> None:
        shape = self.shape
        check_integer("the number of layers", shape.L, 1, limits.MAX_LAYERS)
        check_integer("the number of taps", shape.K, 1, limits.MAX_TAPS)
        check_integer("the number of input taps", shape.E, 1, 3 if shape.A else 1)
        check_integer("the number of outputs", shape.O, 2, limits.MAX_CLASSES)
        require(shape.A or shape.O == 2 or shape.O % 3 == 0, f"{shape.O} outputs are not 3 for each mixture component")
        for name, width in {"residual": shape.R, "gated": shape.H, "skip": shape.S, "hidden": shape.M}.items():
            check_integer(f"the number of {name} channels", width, 1, limits.MAX_WIDTH)
        check_integer("the number of conditioning channels", shape.C, 0, limits.MAX_WIDTH)

    def _check_tensors(self) -> None:
        L, K, R, H, S, M, O, _, E, A = self.shape  # noqa: E741
        require(self.taps.shape == (L, K, 2 * H, R), f"the gate has {self.taps.shape[2]} rows, not two equal halves")
        check_tensor("embedding", self.embedding, E, A or 1, R)
        check_tensor("embedding_bias", self.embedding_bias, R)
        check_tensor("gate_bias", self.gate_bias, L, 2 * H)
        if self.speaker_bias is not None:
            check_tensor("speaker_bias", self.speaker_bias, L, None, 2 * H)
        check_tensor("residual", self.residual, L, R, H)
        check_tensor("residual_bias", self.residual_bias, L, R)
        check_tensor("skip", self.skip, L, S, H)
        check_tensor("skip_bias", self.skip_bias, L, S)
        check_tensor("hidden", self.hidden, M, S)
        check_tensor("hidden_bias", self.hidden_bias, M)
        check_tensor("output_bias", self.output_bias, O)

    def _check_settings(self) -> None:
        shape = self.shape
        require(len(self.dilations) == shape.L, f"there are {len(self.dilations)} dilations for {shape.L} layers")
        for dilation in self.dilations:
            check_integer("a dilation", dilation, 1, limits.MAX_DILATION)
        check_integer("the size of a stream's history", sum(self.history_rows) * shape.R, 0, limits.MAX_HISTORY)
        check_choice("embedding_tanh", self.embedding_tanh, (False, True))
        check_number("residual_scale", self.residual_scale, -1e4, 1e4)
        check_integer("priming", self.priming, 0, limits.MAX_PRIMING)
        require(len(self.start) == shape.E, f"there are {len(self.start)} start samples for {shape.E} input taps")
        require(
            not self.priming or self.start[-1] is not None, "priming repeats the newest start sample, which is none"
        )
        for sample in self.start:
            if sample is not None and shape.A:
                check_integer("a start class", sample, 0, shape.A - 1)
            elif sample is not None:
                check_number("a start sample", sample)
