"""Turns mel frames into one conditioning vector for each step of the network."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from vocoder.errors import require
from vocoder.model import limits
from vocoder.model.arrays import DERIVED, as_weights, settle
from vocoder.model.limits import check_choice, check_integer, check_number

ACTIVATIONS = ("none", "relu", "gelu")  # kernels number them in this order


@dataclass(frozen=True, eq=False, kw_only=True)
class Stage:
    """A convolution over time in which each input step unfolds into U output steps.

    y[t * U + u, o] = activation(bias[o] + sum_k weight[u, o, k] . x[t - left + k, o's group]) + x[t, o] if residual
    """

    weight: np.ndarray  # [U, out, taps, in / groups]
    bias: np.ndarray = DERIVED  # [out]
    left: int = 0  # taps that look back; one is the present and the rest look ahead
    groups: int = 1
    edge: str = "zero"  # or "replicate": what lies beyond the input's ends
    activation: str = "none"  # "gelu" is the tanh form
    slope: float = 0.0  # of "relu" below zero
    residual: bool = False

    def __post_init__(self) -> None:
        settle(self, weight=as_weights("a stage's weight", self.weight, None, None, None, None))
        bias = np.zeros(self.outputs, self.weight.dtype) if self.bias is None else self.bias
        settle(self, bias=as_weights("a stage's bias", bias, self.outputs))
        check_integer("a stage's left context", self.left, 0, self.taps - 1)
        check_integer("a stage's groups", self.groups, 1, self.outputs)
        check_integer("a stage's width", max(self.inputs, self.outputs), 1, limits.MAX_WIDTH)
        check_choice("a stage's edge", self.edge, ("zero", "replicate"))
        check_choice("a stage's activation", self.activation, ACTIVATIONS)
        check_number("a stage's slope", self.slope)
        check_choice("a stage's residual", self.residual, (False, True))
        require(self.outputs % self.groups == 0, f"{self.outputs} channels do not divide into {self.groups} groups")
        require(not self.residual or self.inputs == self.outputs, "a residual stage must keep its width")

    @property
    def unfold(self) -> int:
        return self.weight.shape[0]

    @property
    def outputs(self) -> int:
        return self.weight.shape[1]

    @property
    def taps(self) -> int:
        return self.weight.shape[2]

    @property
    def inputs(self) -> int:
        return self.weight.shape[3] * self.groups

    @property
    def right(self) -> int:
        return self.taps - 1 - self.left


@dataclass(frozen=True, eq=False)
class Conditioner:
    stages: tuple[Stage, ...]
    margin: int = 0  # frames replicated at each end before the first stage, whose output is then dropped

    def __post_init__(self) -> None:
        listed = isinstance(self.stages, list | tuple) and all(isinstance(stage, Stage) for stage in self.stages)
        require(listed, "a conditioner takes a list of stages, such as conv1d and conv_transpose1d make")
        settle(self, stages=tuple(self.stages))
        check_integer("the number of stages", len(self.stages), 1, limits.MAX_STAGES)
        check_integer("the hop", self.hop, 1, limits.MAX_HOP)
        widest = max(np.cumprod([stage.unfold for stage in self.stages]) * [stage.outputs for stage in self.stages])
        check_integer("the conditioner's values a frame", int(widest), 1, limits.MAX_FRAME_VALUES)
        check_integer("the conditioner's margin", self.margin, 0, limits.MAX_CONTEXT)
        check_integer("the conditioner's context", max(self.lookbehind, self.lookahead), 0, limits.MAX_CONTEXT)
        for index, (before, after) in enumerate(zip(self.stages, self.stages[1:], strict=False)):
            require(
                before.outputs == after.inputs,
                f"stage {index} makes {before.outputs} channels, but stage {index + 1} takes {after.inputs}",
            )

    @cached_property
    def hop(self) -> int:
        """Steps a frame."""
        return math.prod(stage.unfold for stage in self.stages)

    @cached_property
    def lookbehind(self) -> int:
        """Earlier frames that a frame's first sample depends on."""
        step = 0
        for stage in reversed(self.stages):
            step = step // stage.unfold - stage.left
        return -step

    @cached_property
    def lookahead(self) -> int:
        """Later frames that a frame's last sample depends on."""
        step = self.hop - 1
        for stage in reversed(self.stages):
            step = step // stage.unfold + stage.right
        return step

    def tensors(self) -> dict[str, np.ndarray]:
        return {
            f"conditioner.{index}.{name}": getattr(stage, name)
            for index, stage in enumerate(self.stages)
            for name in ("weight", "bias")
        }
