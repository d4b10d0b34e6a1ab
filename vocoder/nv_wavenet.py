"""A stand-in for nv-wavenet's PyTorch wrapper: `from vocoder import nv_wavenet` in place of `import nv_wavenet`."""

import enum
import secrets
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from vocoder.convert.nvidia import convert_exported
from vocoder.convert.settings import Settings
from vocoder.convert.tensors import Tensors
from vocoder.engine.backend import Utterance
from vocoder.engine.choice import open_engine
from vocoder.engine.engine import new_utterance, slots_of
from vocoder.errors import require
from vocoder.mel.arrays import as_array

__all__ = ["Impl", "NVWaveNet"]

_PIECE = 1 << 24  # values of cond_input on the host at a time


class Impl(enum.IntEnum):
    """nv-wavenet's kernels. Any is accepted, and the engine picks its own."""

    AUTO = 0
    SINGLE_BLOCK = 1
    DUAL_BLOCK = 2
    PERSISTENT = 3


class NVWaveNet:
    """Takes the dict that `WaveNet.export_weights()` returns, of any sizes, and runs on the GPU if there is one."""

    def __init__(
        self,
        embedding_prev: Any,
        embedding_curr: Any,
        conv_out_weight: Any,
        conv_end_weight: Any,
        dilate_weights: Sequence[Any],
        dilate_biases: Sequence[Any],
        max_dilation: int,
        res_weights: Sequence[Any],
        res_biases: Sequence[Any],
        skip_weights: Sequence[Any],
        skip_biases: Sequence[Any],
        use_embed_tanh: bool,
        *,
        device: str = "auto",
        precision: str = "float32",
    ) -> None:
        named = {
            "embedding_prev": embedding_prev, "embedding_curr": embedding_curr,
            "conv_out_weight": conv_out_weight, "conv_end_weight": conv_end_weight,
        }  # fmt: skip
        lists = {
            "dilate_weights": dilate_weights, "dilate_biases": dilate_biases,
            "res_weights": res_weights, "res_biases": res_biases,
            "skip_weights": skip_weights, "skip_biases": skip_biases,
        }  # fmt: skip
        for name, layers in lists.items():
            require(hasattr(layers, "__iter__"), f"{name} must be a list with a tensor for each layer")
            named |= {f"{name}.{index}": tensor for index, tensor in enumerate(layers)}
        tensors = Tensors({name: as_array(tensor, name) for name, tensor in named.items()})
        # The result is classes, so the rate is never used.
        settings = Settings({"max_dilation": max_dilation, "embed_tanh": use_embed_tanh, "sample_rate": 16_000})
        model = convert_exported(tensors, settings)
        tensors.check_all_taken()
        shape = model.network.shape
        self.R, self.S, self.A, self.num_layers = shape.R, shape.S, shape.A, shape.L
        self.max_dilation, self.use_embed_tanh = max_dilation, use_embed_tanh
        self._engine = open_engine(model, device=device, precision=precision)
        self._slots = slots_of(self._engine)

    def infer(self, cond_input: Any, implementation: int = Impl.AUTO, *, seed: int | None = None) -> Any:
        """From [2R, batch, layers, samples] to int32 classes, [batch, samples], of cond_input's kind and device.

        Each call draws fresh random numbers unless it is given a seed, in which case item i uses `seed + i`.
        """
        require(implementation in list(Impl), f"implementation must be one of Impl's, not {implementation!r:.40}")
        torch = sys.modules.get("torch")
        is_tensor = torch is not None and isinstance(cond_input, torch.Tensor)
        values = cond_input if is_tensor else as_array(cond_input, "cond_input")
        require(
            values.ndim == 4 and (values.shape[0], values.shape[2]) == (2 * self.R, self.num_layers),
            f"cond_input must be [{2 * self.R}, batch, {self.num_layers}, samples], not {list(values.shape)}",
        )
        self._slots.check_usable()
        model, seats = self._slots.model, self._slots.backend.slots
        base = new_utterance(model, seed=secrets.randbits(64) if seed is None else seed).seed
        samples = np.empty((values.shape[1], values.shape[3]), np.int32)
        utterances = [new_utterance(model, seed=(base + item) % (1 << 64)) for item in range(len(samples))]
        for first in range(0, len(samples), seats):
            self._generate(values, first, utterances[first : first + seats], samples)
        return torch.from_numpy(samples).to(cond_input.device) if torch and is_tensor else samples

    def close(self) -> None:
        self._engine.close()

    def _generate(self, cond_input: Any, first: int, utterances: list[Utterance], samples: np.ndarray) -> None:
        """Runs the items from `first` on together."""
        slots, items = self._slots, slice(first, first + len(utterances))
        window = min(slots.backend.window, max(_PIECE // (len(utterances) * slots.model.bins), 1))
        try:
            for start in range(0, samples.shape[1], window):
                piece = as_array(cond_input[:, items, :, start : start + window], "cond_input").transpose(1, 3, 2, 0)
                steps, works = piece.shape[1], []
                for item, (utterance, values) in enumerate(zip(utterances, piece, strict=True), first):
                    frames = np.ascontiguousarray(values, np.float32).reshape(steps, -1)
                    require(np.isfinite(frames).all(), f"cond_input holds NaN or infinity in item {item}")
                    works.append(slots.work(utterance, frames, 0, steps, samples=samples[item, start : start + steps]))
                for error in slots.advance(works).values():
                    raise error
        finally:
            for utterance in utterances:
                slots.release(utterance)
