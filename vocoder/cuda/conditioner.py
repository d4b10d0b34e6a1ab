"""From a round's mels to its conditioning, on the GPU. See conditioner.cuh and gather.cuh."""

import math
from collections.abc import Sequence

import numpy as np

from vocoder.backend.interface import Buffer
from vocoder.cuda.driver import Gpu
from vocoder.cuda.plans import Kernel, Limits
from vocoder.cuda.source import SIDE_THREADS, TILE
from vocoder.cuda.staging import Staging
from vocoder.cuda.storage import structure
from vocoder.model import Model, Stage
from vocoder.model.conditioner import ACTIVATIONS

STAGE = np.dtype([
    *structure(u8="tasks failed weight bias input output").descr,
    *structure(i4="inputs outputs taps left unfold groups replicate activation residual", f4="slope").descr,
    *structure(i4="rate samples back forward count rows span").descr,
], align=True)  # fmt: skip
GATHER = structure(u8="tasks failed sources conditioning", i4="span")

_WEIGHT_ORDER = (2, 3, 0, 1)  # neighbouring threads read neighbouring outputs; it is its own inverse
_COPIED_FIELDS = ("inputs", "outputs", "taps", "left", "unfold", "groups", "residual", "slope")
_LEAST_DENSE_WEIGHTS = 1 << 16  # a smaller stage costs little, and is not worth rounding


def conditioner_kernels(model: Model, precision: str, limits: Limits) -> dict[str, Kernel]:
    stages = model.conditioner.stages if model.conditioner else ()
    names = [_kernel_for(stage, precision, limits) for stage in stages] or ["gather"]
    return dict.fromkeys(names, Kernel(SIDE_THREADS))


def _kernel_for(stage: Stage, precision: str, limits: Limits) -> str:
    if stage.outputs % 4:
        return "condition_any"
    if stage.groups == stage.inputs == stage.outputs:
        return "condition_depthwise"
    whole_tiles = stage.groups == 1 and stage.inputs % 16 == stage.unfold * stage.outputs % 32 == 0
    worthwhile = precision == "float16" and limits.capability >= (8, 0) and stage.weight.size >= _LEAST_DENSE_WEIGHTS
    if whole_tiles and worthwhile and stage.unfold * stage.outputs < 1 << 21:  # a grid's limit
        return "condition_dense"
    in_fours = stage.inputs // stage.groups % 4 == stage.outputs // stage.groups % 4 == 0
    return "condition_fours" if in_fours else "condition_any"


def scratch_floats(model: Model) -> int:
    """The most that a stage before the last makes of one frame."""
    stages = model.conditioner.stages if model.conditioner else ()
    rates = np.cumprod([stage.unfold for stage in stages]).tolist()
    return max((rate * stage.outputs for rate, stage in zip(rates, stages[:-1], strict=False)), default=0)


class Stages:
    """The model's conditioner."""

    def __init__(self, gpu: Gpu, stages: Sequence[Stage], precision: str, scratch: Sequence[int], output: int) -> None:
        """The stages take turns with the two `scratch` addresses, and the last writes to `output`."""
        self._gpu, self._stages = gpu, stages
        self._kernels = [_kernel_for(stage, precision, gpu.limits) for stage in stages]
        self._arguments = arguments = np.zeros(len(stages), STAGE)
        between = [scratch[index % 2] for index in range(len(stages) - 1)]
        arguments["input"], arguments["output"] = [0, *between], [*between, output]
        arguments["rate"] = np.cumprod([1, *(stage.unfold for stage in stages[:-1])])
        # From the last stage to the first: the steps that one of its rows makes, and the rows that later ones need.
        samples, back, forward = 1, 0, 0
        for argument, stage in zip(arguments[::-1], stages[::-1], strict=True):
            for name in _COPIED_FIELDS:
                argument[name] = getattr(stage, name)
            argument["replicate"] = stage.edge == "replicate"
            argument["activation"] = ACTIVATIONS.index(stage.activation)
            argument["weight"] = gpu.store(stage.weight.transpose(_WEIGHT_ORDER).astype(np.float32))
            argument["bias"] = gpu.store(stage.bias.astype(np.float32))
            samples *= stage.unfold
            back, forward = math.ceil(back / stage.unfold), math.ceil(forward / stage.unfold)
            argument["samples"], argument["back"], argument["forward"] = samples, back, forward
            back, forward = back + stage.left, forward + stage.right

    def run(self, staging: Staging, count: int, span: int) -> None:
        arguments = self._arguments
        spanned = -(-(span - 1) // arguments["samples"]) + 1  # a task may begin inside a row
        rows = (arguments["back"] + spanned + arguments["forward"]).tolist()
        arguments["tasks"], arguments["failed"] = staging.at["tasks"], staging.at["failed"]
        arguments["count"], arguments["rows"] = count, rows
        arguments["input"][0], arguments["span"][-1] = staging.at["mel"], span
        for index, (kernel, stage) in enumerate(zip(self._kernels, self._stages, strict=True)):
            columns = stage.unfold * stage.outputs
            if kernel == "condition_dense":
                grid = math.ceil(count * rows[index] / SIDE_THREADS), columns // 32
            else:
                threads = math.ceil(rows[index] / TILE) * columns // (1 if kernel == "condition_any" else 4)
                grid = math.ceil(threads / SIDE_THREADS), count
            self._gpu.launch(kernel, arguments[index : index + 1], grid)

    def buffers(self) -> dict[str, Buffer]:
        buffers = {}
        for index, (argument, stage) in enumerate(zip(self._arguments, self._stages, strict=True)):
            weight_at, bias_at = int(argument["weight"]), int(argument["bias"])
            weight = self._gpu.read(weight_at, stage.weight.transpose(_WEIGHT_ORDER).shape, np.float32)
            bias = self._gpu.read(bias_at, stage.bias.shape, np.float32)
            buffers[f"conditioner.{index}.weight"] = Buffer(
                weight.transpose(_WEIGHT_ORDER).copy(), weight_at, "float32"
            )
            buffers[f"conditioner.{index}.bias"] = Buffer(bias, bias_at, "float32")
        return buffers


class Gathering:
    """Stands in for the conditioner of a model that takes projected conditioning."""

    def __init__(self, gpu: Gpu, model: Model, output: int) -> None:
        self._gpu, self._columns = gpu, model.bins
        self._argument = np.zeros(1, GATHER)
        self._argument["conditioning"] = output

    def run(self, staging: Staging, count: int, span: int) -> None:
        argument, at = self._argument, staging.at
        argument["tasks"], argument["failed"], argument["sources"] = at["tasks"], at["failed"], at["sources"]
        argument["span"] = span
        blocks = math.ceil(math.ceil(span / TILE) * self._columns / SIDE_THREADS)
        self._gpu.launch("gather", argument, (blocks, count))

    def buffers(self) -> dict[str, Buffer]:
        return {}
