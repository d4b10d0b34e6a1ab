"""The autoregressive network and the rule that draws a sample from its outputs."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from vocoder.arrays import as_array
from vocoder.errors import require
from vocoder.model import limits
from vocoder.model.arrays import DERIVED, as_weights, settle
from vocoder.model.limits import check_choice, check_integer, check_number, check_tensor

# Tensors with one entry a layer, in the order in which a step uses them.
LAYER_TENSORS = ("taps", "condition", "gate_bias", "speaker_bias", "residual", "residual_bias", "skip", "skip_bias")
INPUT_TENSORS = ("embedding", "embedding_bias")
HEAD_TENSORS = ("hidden", "hidden_bias", "output", "output_bias")
BANDS = (1, 2, 4, 8)
_MATRICES = ("condition", "residual", "skip", "hidden", "output")


class Shape(NamedTuple):
    """Each letter means the same dimension throughout the project, kernels included."""

    L: int  # layers
    K: int  # taps of a layer
    R: int  # residual channels
    H: int  # gated channels; the gate has 2H rows, tanh's first
    S: int  # skip channels
    M: int  # hidden channels of the head
    O: int  # outputs of the head: O / B for each sample of a step  # noqa: E741
    C: int  # conditioning channels; 0 where the conditioning arrives projected
    E: int  # input taps: how many past samples are embedded
    A: int  # classes; 0 where samples are scalars
    B: int  # bands: a step makes one sample of each, lowest first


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
    """Matrices are [out, in]. Along an axis of taps, the oldest comes first and the newest last.

    A tensor is an array or a torch tensor of any float type, and one that has L first may be a list of the layers'.
    A matrix may keep a 1x1 convolution's last axis. A bias that is None is zeros.
    """

    embedding: np.ndarray  # [E, A, R] tables, or [A, R] for one; for scalar samples A is 1, and the sample multiplies
    embedding_bias: np.ndarray = DERIVED  # [R]
    embedding_tanh: bool = False
    dilations: tuple[int, ...]
    taps: np.ndarray  # [L, K, 2H, R]
    condition: np.ndarray | None = None  # [L, 2H, C]; None where the conditioning arrives projected
    gate_bias: np.ndarray = DERIVED  # [L, 2H]
    speaker_bias: np.ndarray | None = None  # [L, speakers, 2H]
    residual: np.ndarray  # [L, R, H]; the last layer's has no effect, and a list may leave it out
    residual_bias: np.ndarray = DERIVED  # [L, R]
    residual_scale: float = 1.0
    skip: np.ndarray  # [L, S, H]
    skip_bias: np.ndarray = DERIVED  # [L, S]
    hidden: np.ndarray  # [M, S]
    hidden_bias: np.ndarray = DERIVED  # [M]
    output: np.ndarray  # [O, M]; each band's rows in turn
    output_bias: np.ndarray = DERIVED  # [O]
    sampler: Sampler = Sampler()
    bands: int = 1
    start: tuple[float | None, ...] = DERIVED  # [E] samples before the first, or silence; None embeds to nothing
    priming: int = 0  # steps before the first sample, on its conditioning, each forced to the last B of `start`

    def __post_init__(self) -> None:
        self._settle_weights()
        self._check_sizes()
        self._settle_biases()
        shape = self.shape
        silence = (shape.A // 2 if shape.A else 0.0,) * shape.E
        settle(self, start=silence if self.start is None else _plain("start", self.start))
        self._check_settings()

    @property
    def shape(self) -> Shape:
        L, K, gate, R = self.taps.shape
        O, M = self.output.shape  # noqa: E741
        C = 0 if self.condition is None else self.condition.shape[2]
        A = O if self.sampler.kind == "softmax" else 0
        return Shape(L, K, R, gate // 2, self.skip.shape[1], M, O, C, len(self.embedding), A, self.bands)

    @property
    def sample_outputs(self) -> int:
        """How many of the head's outputs one sample is drawn from."""
        return len(self.output) // self.bands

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

    def _settle_weights(self) -> None:
        """The sizes come first from the matrices, which PyTorch lays out as we do, so that the blame falls rightly."""
        settle(self, dilations=_plain("dilations", self.dilations))
        layers = len(self.dilations)
        check_integer("the number of layers", layers, 1, limits.MAX_LAYERS)
        for name in ("embedding", "taps", *_MATRICES):
            if name != "condition" or self.condition is not None:
                settle(self, **{name: _tensor(name, getattr(self, name), layers)})
        check_tensor("residual", self.residual, layers, None, None)
        L, R, H = self.residual.shape
        check_tensor("skip", self.skip, L, None, H)
        check_tensor("taps", self.taps, L, None, 2 * H, R)
        if self.condition is not None:
            check_tensor("condition", self.condition, L, 2 * H, None)
        check_tensor("hidden", self.hidden, None, self.skip.shape[1])
        check_tensor("output", self.output, None, len(self.hidden))
        require(isinstance(self.sampler, Sampler), f"sampler must be a Sampler, not {self.sampler!r:.40}")
        settle(self, embedding=self.embedding[None] if self.embedding.ndim == 2 else self.embedding)
        check_tensor("embedding", self.embedding, None, len(self.output) if self.sampler.kind == "softmax" else 1, R)

    def _settle_biases(self) -> None:
        L, _, R, H, S, M, O, *_ = self.shape  # noqa: E741
        shapes = {"embedding_bias": (R,), "hidden_bias": (M,), "output_bias": (O,)}
        for name, shape in (shapes | {"gate_bias": (L, 2 * H), "residual_bias": (L, R), "skip_bias": (L, S)}).items():
            zeros, given = np.zeros(shape, self.taps.dtype), getattr(self, name)
            if name in LAYER_TENSORS and isinstance(given, list | tuple):
                given = [zeros[0] if bias is None else bias for bias in given]
            settle(self, **{name: zeros if given is None else _tensor(name, given, L)})
            check_tensor(name, getattr(self, name), *shape)
        if self.speaker_bias is not None:
            settle(self, speaker_bias=_tensor("speaker_bias", self.speaker_bias, L))
            check_tensor("speaker_bias", self.speaker_bias, L, None, 2 * H)

    def _check_sizes(self) -> None:
        shape = self.shape
        check_integer("the number of taps", shape.K, 1, limits.MAX_TAPS)
        check_integer("bands", shape.B, 1, max(BANDS))
        check_choice("bands", shape.B, BANDS)
        require(shape.B == 1 or not shape.A, "a network of several bands draws from mixtures, not from a softmax")
        check_integer("the number of input taps", shape.E, 1, 3 * shape.B)
        check_integer("the number of outputs", shape.O, 2, limits.MAX_CLASSES)
        for name, count in {"input taps": shape.E, "outputs": shape.O}.items():
            require(count % shape.B == 0, f"{count} {name} do not divide among {shape.B} bands")
        each = self.sample_outputs
        require(shape.A or each == 2 or each % 3 == 0, f"{each} outputs are not 3 for each mixture component")
        for name, width in {"residual": shape.R, "gated": shape.H, "skip": shape.S, "hidden": shape.M}.items():
            check_integer(f"the number of {name} channels", width, 1, limits.MAX_WIDTH)
        check_integer("the number of conditioning channels", shape.C, 0, limits.MAX_WIDTH)

    def _check_settings(self) -> None:
        shape = self.shape
        for dilation in self.dilations:
            check_integer("a dilation", dilation, 1, limits.MAX_DILATION)
        check_integer("the size of a stream's history", sum(self.history_rows) * shape.R, 0, limits.MAX_HISTORY)
        check_choice("embedding_tanh", self.embedding_tanh, (False, True))
        check_number("residual_scale", self.residual_scale, -1e4, 1e4)
        check_integer("priming", self.priming, 0, limits.MAX_PRIMING)
        require(len(self.start) == shape.E, f"there are {len(self.start)} start samples for {shape.E} input taps")
        repeated = self.start[-shape.B :] if self.priming else ()
        require(None not in repeated, "priming repeats the newest start sample, which is none")
        for sample in self.start:
            if sample is not None and shape.A:
                check_integer("a start class", sample, 0, shape.A - 1)
            elif sample is not None:
                check_number("a start sample", sample)


def _plain(name: str, values: Any) -> tuple[Any, ...]:
    """Python's own numbers, which a file's JSON can hold."""
    require(np.iterable(values), f"{name} must be a list of numbers, not {values!r:.40}")
    return tuple(as_array(value, name).tolist() if hasattr(value, "dtype") else value for value in values)


def _tensor(name: str, given: Any, layers: int) -> np.ndarray:
    """One array, with the layers' stacked and a matrix's last axis of 1 dropped."""
    stacked = name in LAYER_TENSORS
    if stacked and isinstance(given, list | tuple) and given:
        parts = [as_weights(f"layers.{layer}.{name}", part) for layer, part in enumerate(given)]
        for layer, part in enumerate(parts):
            check_tensor(f"layers.{layer}.{name}", part, *parts[0].shape)
        if name.startswith("residual") and len(parts) == layers - 1:
            parts.append(np.zeros_like(parts[0]))
        tensor = np.stack(parts)
    else:
        tensor = np.atleast_1d(as_weights(name, given))
    require(
        not stacked or len(tensor) == layers, f"there are {layers} dilations for the {len(tensor)} layers of {name}"
    )
    return tensor[..., 0] if name in _MATRICES and tensor.shape[2 + stacked :] == (1,) else tensor
