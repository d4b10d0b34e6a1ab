"""Models of any shape with random weights, for benchmarks and tests."""

import math
from typing import Any

import numpy as np

from vocoder.model.conditioner import Conditioner, Stage
from vocoder.model.decoder import Decoder, mu_law_table
from vocoder.model.model import Model
from vocoder.model.network import Network, Sampler

_R9Y9 = {"L": 24, "K": 3, "O": 30, "kind": "logistic", "cycle": 6, "residual_scale": math.sqrt(0.5)}
SHAPES: dict[str, dict[str, Any]] = {
    "nv-default": {"L": 16, "cycle": 8},
    "nv-medium": {"S": 128},
    "nv-large": {},
    "nv-deep": {"L": 40},
    "nv-wide": {"L": 40, "R": 128, "H": 128},
    "r9y9-128": _R9Y9 | {"R": 128, "H": 128, "S": 128, "M": 128},
    "r9y9-512": _R9Y9 | {"R": 512, "H": 256},
}


def random_model(
    *,
    L: int = 20,
    K: int = 2,
    R: int = 64,
    H: int = 64,
    S: int = 256,
    M: int = 256,
    O: int = 256,  # noqa: E741
    C: int = 80,
    E: int = 1,
    B: int = 1,
    kind: str = "softmax",
    cycle: int = 10,
    unfolds: tuple[int, int] = (4, 64),
    speakers: int = 0,
    seed: int = 0,
    **settings: Any,
) -> Model:
    """Every tensor matters to the output. Dilations double, and start again after `cycle` layers.

    With C=0 the model takes projected conditioning.
    O and E count all B bands. `settings` replace fields of the network.
    """
    rng = np.random.default_rng(seed)

    def draw(*shape: int, deviation: float | None = None) -> np.ndarray:
        return rng.standard_normal(shape, np.float32) * np.float32(deviation or shape[-1] ** -0.5)

    softmax = kind == "softmax"
    output, output_bias = draw(O, M, deviation=(3 if softmax else 0.4) / math.sqrt(M)), draw(O, deviation=0.2)
    if not softmax:
        output_bias.reshape(B, -1)[:, -max(O // B // 3, 1) :] -= 2  # narrow enough that few samples are clamped
    network: dict[str, Any] = {
        "embedding": draw(E, O if softmax else 1, R, deviation=0.7),
        "embedding_bias": draw(R, deviation=0.2),
        "dilations": tuple(2 ** (layer % cycle) for layer in range(L)),
        "taps": draw(L, K, 2 * H, R, deviation=(K * R) ** -0.5),
        "condition": draw(L, 2 * H, C, deviation=0.5 / math.sqrt(C)) if C else None,
        "gate_bias": draw(L, 2 * H, deviation=0.2),
        "speaker_bias": draw(L, speakers, 2 * H, deviation=0.3) if speakers else None,
        "residual": draw(L, R, H, deviation=0.7 / math.sqrt(H)),
        "residual_bias": draw(L, R, deviation=0.1),
        "skip": draw(L, S, H, deviation=3 / math.sqrt(L * H)),
        "skip_bias": draw(L, S, deviation=0.3 / math.sqrt(L)),
        "hidden": draw(M, S),
        "hidden_bias": draw(M, deviation=0.2),
        "output": output,
        "output_bias": output_bias,
        "sampler": Sampler(kind),
        "bands": B,
        "start": (O // 2 if softmax else 0.0,) * E,
    }
    conditioner = None
    if C:
        mix = draw(unfolds[0], C, 3, C, deviation=(3 * C) ** -0.5)
        spread = draw(unfolds[1], C, 2, 1, deviation=0.7)
        conditioner = Conditioner((
            Stage(weight=mix, bias=draw(C, deviation=0.2), left=1, edge="replicate", activation="gelu", residual=True),
            Stage(weight=spread, bias=draw(C, deviation=0.2), groups=C),
        ))  # fmt: skip
    return Model(
        network=Network(**network | settings),
        conditioner=conditioner,
        decoder=Decoder(table=mu_law_table(O) if softmax else None, emphasis=0.85, gain=0.5),
        sample_rate=22_050,
        speakers=tuple(str(index) for index in range(speakers)),
    )


def random_mel(model: Model, frames: int, seed: int = 0) -> np.ndarray:
    """[frames, bins], at the scale that a random model expects."""
    return np.random.default_rng(seed).standard_normal((frames, model.bins), np.float32)
