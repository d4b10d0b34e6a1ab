"""A stand-in for nv-wavenet's PyTorch wrapper: `from vocoder import nv_wavenet` in place of `import nv_wavenet`."""

import enum
import secrets
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from vocoder.arrays import as_array, is_tensor
from vocoder.backend.interface import Arrays
from vocoder.backend.options import Sampling, sampling_for
from vocoder.convert.nvidia import convert_exported
from vocoder.convert.settings import Settings
from vocoder.convert.tensors import Tensors
from vocoder.cuda.device_array import KINDS, DeviceArray
from vocoder.devices import open_engine
from vocoder.errors import VocoderError, require
from vocoder.scheduler.utterance import Utterance

__all__ = ["Impl", "NVWaveNet"]

_PIECE = 1 << 24  # values of cond_input on the host at a time
_NOT_FINITE = "cond_input holds NaN or infinity in item {}"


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
        gpu = _torchs_gpu(named.values()) if device in ("auto", "cuda") else 0
        self._engine = open_engine(model, device=device, precision=precision, gpu=gpu)

    def infer(self, cond_input: Any, implementation: int = Impl.AUTO, *, seed: int | None = None) -> Any:
        """From [2R, batch, layers, samples] to int32 classes, [batch, samples], of cond_input's kind and device.

        Each call draws fresh random numbers unless it is given a seed, in which case item i uses `seed + i`.
        """
        require(implementation in list(Impl), f"implementation must be one of Impl's, not {implementation!r:.40}")
        values = cond_input if is_tensor(cond_input) else as_array(cond_input, "cond_input")
        require(
            values.ndim == 4 and tuple(values.shape[::2]) == (2 * self.R, self.num_layers),
            f"cond_input must be [{2 * self.R}, batch, {self.num_layers}, samples], not {list(values.shape)}",
        )
        self._engine.check()
        first = sampling_for(self._engine.model, seed=secrets.randbits(64) if seed is None else seed)
        samplings = [first._replace(seed=(first.seed + item) % (1 << 64)) for item in range(values.shape[1])]
        if not is_tensor(cond_input):
            return self._from_host(values, samplings)
        if cond_input.is_cuda and cond_input.is_floating_point() and self._engine.device.startswith("cuda"):
            return self._in_place(cond_input, samplings).to(cond_input.device)
        return sys.modules["torch"].from_numpy(self._from_host(values, samplings)).to(cond_input.device)

    def close(self) -> None:
        self._engine.close()

    def _in_place(self, cond_input: Any, samplings: list[Sampling]) -> Any:
        torch, engine = sys.modules["torch"], self._engine
        items = cond_input.detach().resolve_neg().to(engine.device).permute(1, 3, 2, 0)
        if DeviceArray.of(items).kind not in KINDS:
            items = items.float()
        samples = torch.empty(items.shape[:2], dtype=torch.int32, device=items.device)
        torch.cuda.current_stream(items.device).synchronize()  # it may still be writing the one, or using the other
        with engine.call() as call:
            utterances = [
                Utterance(call, sampling, arrays=Arrays(samples=DeviceArray.of(row))).push(
                    DeviceArray.of(item), last=True
                )
                for sampling, item, row in zip(samplings, items, samples, strict=True)
            ]
            try:
                engine.run(call, utterances)
            except VocoderError:
                for index, (utterance, item) in enumerate(zip(utterances, items, strict=True)):
                    require(not utterance.error or item.isfinite().all(), _NOT_FINITE.format(index))
                raise
        return samples

    def _from_host(self, cond_input: Any, samplings: list[Sampling]) -> np.ndarray:
        engine, length = self._engine, cond_input.shape[3]
        samples = np.empty((len(samplings), length), np.int32)
        for first in range(0, len(samples), engine.slots):
            items = range(first, min(first + engine.slots, len(samples)))
            count = max(_PIECE // (len(items) * engine.model.bins), 1)
            with engine.call() as call:
                utterances = [Utterance(call, samplings[item], arrays=Arrays(samples=samples[item])) for item in items]
                for start in range(0, length, count):
                    piece = as_array(cond_input[:, first : items.stop, :, start : start + count], "cond_input")
                    for item, utterance, values in zip(items, utterances, piece.transpose(1, 3, 2, 0), strict=True):
                        frames = np.ascontiguousarray(values, np.float32).reshape(len(values), -1)
                        require(np.isfinite(frames).all(), _NOT_FINITE.format(item))
                        utterance.push(frames, last=start + count >= length)
                    engine.run(call, utterances)
        return samples


def _torchs_gpu(weights: Iterable[Any]) -> int:
    """The one that the weights are on, or else PyTorch's current one."""
    for weight in weights:
        if is_tensor(weight) and weight.is_cuda:
            return int(weight.device.index)
    torch = sys.modules.get("torch")
    return int(torch.cuda.current_device()) if torch and torch.cuda.is_initialized() else 0
