"""The conditioner's stages on the GPU."""

import math

import numpy as np

from vocoder.cuda.driver import Gpu
from vocoder.cuda.layout import STAGE
from vocoder.cuda.source import STAGE_THREADS, STAGE_TILE
from vocoder.engine.backend import Buffer
from vocoder.model import Model
from vocoder.model.conditioner import ACTIVATIONS

_WEIGHT_ORDER = (2, 3, 0, 1)  # neighbouring threads read neighbouring outputs; it is its own inverse
_COPIED_FIELDS = ("inputs", "outputs", "taps", "left", "unfold", "groups", "residual", "slope")


def most_frames(model: Model, steps: int) -> int:
    """That a work of so many steps brings."""
    margin = model.conditioner.margin if model.conditioner else 0
    return math.ceil((steps - 1) / model.hop) + 1 + model.lookbehind + model.lookahead + 2 * margin


def scratch_floats(model: Model) -> int:
    """The most that any stage but the last makes of one frame."""
    stages = model.conditioner.stages if model.conditioner else ()
    rates = np.cumprod([stage.unfold for stage in stages]).tolist()
    return max((rate * stage.outputs for rate, stage in zip(rates, stages[:-1], strict=False)), default=0)


class DeviceConditioner:
    def __init__(self, gpu: Gpu, model: Model, frames: int, **addresses: int) -> None:
        """`addresses` are those of the launch's streams, failed flags, mel and conditioning."""
        self._gpu, self._stages = gpu, model.conditioner.stages if model.conditioner else ()
        self._arguments = np.zeros(max(len(self._stages), 1), STAGE)
        scratch = [gpu.allocate(4 * frames * scratch_floats(model)) for _ in range(2)]
        between = [scratch[index % 2] for index in range(len(self._arguments) - 1)]
        self._arguments["input"] = [addresses["mel"], *between]
        self._arguments["output"] = [*between, addresses["conditioning"]]
        self._arguments["streams"], self._arguments["failed"] = addresses["streams"], addresses["failed"]
        for argument, stage in zip(self._arguments, self._stages, strict=False):
            for name in _COPIED_FIELDS:
                argument[name] = getattr(stage, name)
            argument["replicate"], argument["activation"] = (
                stage.edge == "replicate",
                ACTIVATIONS.index(stage.activation),
            )
            self._upload(argument, stage.weight.transpose(_WEIGHT_ORDER), stage.bias)
        if not self._stages:  # projected conditioning passes through a stage that only narrows it
            self._arguments[["inputs", "outputs", "groups", "taps", "unfold"]] = (*[model.bins] * 3, 1, 1)
            self._upload(self._arguments[0], np.ones(model.bins), np.zeros(model.bins))
        self._arguments["rate"] = np.cumprod([1, *self._arguments["unfold"][:-1]])
        self._sizes = self._arguments[["rate", "unfold", "outputs"]].tolist()
        channels = np.gcd(self._arguments["inputs"], self._arguments["outputs"]) // self._arguments["groups"]
        self._widths = [1 if count % 4 else 4 for count in channels]

    def run(self, streams: int, frames: int, span: int) -> None:
        """`frames` and `span` are the most frames and steps of any stream."""
        self._arguments["span"][-1] = span
        for index, ((rate, unfold, outputs), width) in enumerate(zip(self._sizes, self._widths, strict=True)):
            steps = frames * rate if index + 1 < len(self._sizes) else math.ceil((span - 1) / unfold) + 1
            threads = math.ceil(steps / STAGE_TILE) * unfold * outputs // width
            grid = math.ceil(threads / STAGE_THREADS), streams
            self._gpu.launch(f"condition_{width}", self._arguments[index : index + 1], grid)

    def buffers(self) -> dict[str, Buffer]:
        buffers = {}
        for index, (argument, stage) in enumerate(zip(self._arguments, self._stages, strict=False)):
            weight_at, bias_at = int(argument["weight"]), int(argument["bias"])
            weight = self._gpu.read(weight_at, stage.weight.transpose(_WEIGHT_ORDER).shape, np.float32)
            bias = self._gpu.read(bias_at, stage.bias.shape, np.float32)
            buffers[f"conditioner.{index}.weight"] = Buffer(
                weight.transpose(_WEIGHT_ORDER).copy(), weight_at, "float32"
            )
            buffers[f"conditioner.{index}.bias"] = Buffer(bias, bias_at, "float32")
        return buffers

    def _upload(self, argument: np.void, weight: np.ndarray, bias: np.ndarray) -> None:
        argument["weight"] = self._gpu.store(weight.astype(np.float32))
        argument["bias"] = self._gpu.store(bias.astype(np.float32))
