"""A model of the normal form as a PyTorch module, and the way back to a model.

Tensors are [batch, time, channels] and every convolution is one matrix product, which a GPU trains fastest.
"""

import dataclasses
import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from vocoder.errors import InputError, require
from vocoder.mel.bands import level
from vocoder.model import Model, Recipe, Stage
from vocoder.train.bandwidth import heard_bands


def mel_scale(recipe: Recipe) -> tuple[float, float]:
    """About the mean and the deviation of speech's mel values. A checkpoint's weights are in these units."""
    if recipe.standardised:
        return 0.0, 1.0
    if not recipe.logarithm:
        return recipe.offset, recipe.scale * math.exp(level(recipe)) * 0.2**recipe.power
    return -5 * recipe.scale + recipe.offset, 2.5 * recipe.scale


def check_trainable(model: Model) -> None:
    if reason := model.why_not_analysable():
        raise InputError(f"this model cannot be fine-tuned: {reason}")
    require(model.decoder.mlsa is None, "a model with an MLSA filter cannot be fine-tuned")


class Convolution(nn.Module):
    """A conditioner's stage without its edges. Grouped stages are interpolators, and stay as they are."""

    def __init__(self, stage: Stage, centre: float = 0.0, spread: float = 1.0) -> None:
        """The module's own weights act on (input - centre) / spread."""
        super().__init__()
        self.stage, self.centre, self.spread = stage, centre, spread
        self.unfold, self.taps, self.left, self.groups = stage.unfold, stage.taps, stage.left, stage.groups
        self.activation, self.slope, self.residual = stage.activation, stage.slope, stage.residual
        self.depthwise = stage.groups == stage.inputs == stage.outputs > 1
        weight = stage.weight.astype(np.float64)
        self.weight = _parameter(spread * weight.reshape(stage.unfold * stage.outputs, -1))
        self.bias = _parameter(stage.bias + centre * weight[0].sum((1, 2)))
        self.requires_grad_(stage.groups == 1)

    def forward(self, x: Tensor, shift: Tensor | None = None) -> Tensor:
        if (self.centre, self.spread) != (0, 1):
            x = (x - self.centre) / self.spread
        steps = x.shape[1] - self.taps + 1
        taps = [x[:, tap : tap + steps] for tap in range(self.taps)]
        if self.groups == 1:
            y = functional.linear(torch.cat(taps, -1), self.weight).unflatten(-1, (self.unfold, -1))
        elif self.depthwise:
            weights = self.weight.to(x.dtype).unflatten(0, (self.unfold, -1)).unbind(-1)
            products = [tap[:, :, None] * weight for tap, weight in zip(taps, weights, strict=True)]
            y = sum(products[1:], products[0])
        else:
            grouped = torch.cat([tap.unflatten(-1, (self.groups, -1)) for tap in taps], -1)
            weight = self.weight.unflatten(0, (self.unfold, self.groups, -1))
            y = torch.einsum("btgi,ugoi->btugo", grouped, weight).flatten(-2)
        y = y + (self.bias if shift is None else self.bias + shift).to(y.dtype)
        if self.activation == "relu":
            y = functional.leaky_relu(y, self.slope)
        elif self.activation == "gelu":
            y = functional.gelu(y, approximate="tanh")
        return (y + taps[self.left][:, :, None] if self.residual else y).flatten(1, 2)

    def export(self) -> Stage:
        weight = _half(self.weight / self.spread).reshape(self.stage.weight.shape)
        # From the rounded weights, so that their rounding is not multiplied by the centre.
        bias = self.bias.detach().cpu().numpy() - self.centre * weight[0].sum((1, 2), dtype=np.float64)
        return dataclasses.replace(self.stage, weight=weight, bias=bias.astype(np.float16))


class WaveNet(nn.Module):
    """A model with speakers becomes one of its first speaker alone. `top` is where its recordings end, in Hz."""

    def __init__(self, model: Model, top: float = math.inf) -> None:
        super().__init__()
        check_trainable(model)
        assert model.conditioner is not None and model.recipe is not None and model.network.condition is not None
        network, (first, *later) = model.network, model.conditioner.stages
        L, self.K, _, self.H, S, _, _, _, self.E, self.A, self.B = network.shape
        self.model, self.steps_a_frame, self.context = model, model.steps_a_frame, model.lookbehind + model.lookahead
        self.lookbehind, self.dilations = model.lookbehind, network.dilations
        self.embedding_tanh, self.residual_scale = network.embedding_tanh, network.residual_scale
        self.kind, self.log_scale_floor = network.sampler.kind, network.sampler.log_scale_floor
        # A mixture over plain audio has to predict its means more finely than bfloat16's eight bits.
        self.fits_bfloat16 = bool(self.A) or model.envelope is not None

        foldable = first.unfold == first.groups == 1 and not first.residual  # the mel's centre fits in its bias
        scale = mel_scale(model.recipe) if foldable else ()
        self.stages = nn.ModuleList([Convolution(first, *scale), *map(Convolution, later)])
        self.geometry = tuple((stage.unfold, stage.left, stage.right) for stage in model.conditioner.stages)
        # Marks recordings that lack the top of the band, so that they do not dull the voice. Never exported.
        self.narrow_bias = _parameter(np.zeros(first.outputs))

        speaker_bias = 0 if network.speaker_bias is None else network.speaker_bias[:, 0].astype(np.float32)
        self.audible = _parameter(np.resize(heard_bands(model, top), self.E)[:, None, None]).requires_grad_(False)
        self.embedding = _parameter(network.embedding)
        self.embedding_bias = _parameter(network.embedding_bias).requires_grad_(False)  # other biases do its work
        self.gate = _parameter(np.concatenate([*network.taps.swapaxes(0, 1), network.condition], -1))
        self.gate_bias = _parameter(network.gate_bias + speaker_bias)
        self.residual = _parameter(network.residual).requires_grad_(L > 1)  # the last layer's has no effect
        self.residual_bias = _parameter(network.residual_bias).requires_grad_(L > 1)
        self.skip = _parameter(network.skip.swapaxes(0, 1).reshape(S, L * self.H))
        self.skip_bias = _parameter(network.skip_bias.sum(0, dtype=np.float32))
        self.hidden, self.hidden_bias = _parameter(network.hidden), _parameter(network.hidden_bias)
        self.output, self.output_bias = _parameter(network.output), _parameter(network.output_bias)

    def matrices(self) -> list[Tensor]:
        """The weights between two hidden activations."""
        stages = [weight for name, weight in self.stages.named_parameters() if name.endswith("weight")]
        return [
            weight for weight in (*stages, self.gate, self.residual, self.skip, self.hidden) if weight.requires_grad
        ]

    def condition(self, mel: Tensor, narrow: Tensor) -> Tensor:
        """[N, lookbehind + frames + lookahead, bins] to [N, steps, C]."""
        spans = [(0, (mel.shape[1] - self.context) * self.steps_a_frame)]  # the steps of each stage's input that matter
        for unfold, left, right in reversed(self.geometry):
            start, stop = spans[0]
            spans.insert(0, (start // unfold - left, (stop - 1) // unfold + 1 + right))
        x = mel
        for index, stage in enumerate(self.stages):
            x = stage(x, narrow[:, None, None, None] * self.narrow_bias if index == 0 else None)
            start, stop = spans[index + 1]
            skipped = start % self.geometry[index][0]
            x = x[:, skipped : skipped + stop - start]
        return x

    def forward(self, mel: Tensor, previous: Tensor, narrow: Tensor) -> Tensor:
        """[N, steps, O] outputs. `previous` begins E samples before the first that is predicted."""
        c = self.condition(mel, narrow)
        steps = c.shape[1]
        taps = [previous[:, tap :: self.B][:, :steps] for tap in range(self.E)]
        # A product, because the gradient of a look-up is a scatter on which every thread hits the same few rows.
        inputs = [(functional.one_hot(tap, self.A) if self.A else tap[..., None]).to(c.dtype) for tap in taps]
        x = functional.linear(
            torch.cat(inputs, -1), (self.embedding * self.audible).flatten(0, 1).T, self.embedding_bias
        )
        x = x.tanh() if self.embedding_tanh else x
        gated = []
        layers = (stack.unbind() for stack in (self.gate, self.gate_bias, self.residual, self.residual_bias))
        for dilation, gate, gate_bias, residual, residual_bias in zip(self.dilations, *layers, strict=True):
            past = [functional.pad(x, (0, 0, back * dilation, 0))[:, :steps] for back in range(self.K - 1, 0, -1)]
            a = functional.linear(torch.cat([*past, x, c], -1), gate, gate_bias)
            gated.append(a[..., : self.H].tanh() * a[..., self.H :].sigmoid())
            x = x + functional.linear(gated[-1], residual, residual_bias)
            if self.residual_scale != 1:
                x = x * self.residual_scale
        skip = functional.linear(torch.cat(gated, -1), self.skip, self.skip_bias)
        hidden = functional.linear(skip.relu(), self.hidden, self.hidden_bias)
        return functional.linear(hidden.relu(), self.output, self.output_bias)

    def export(self) -> Model:
        """The model as it stands, in float16. Nobody has measured what int8 costs these new weights."""
        model = self.model
        L, K, R, H, S = model.network.shape[:5]
        gate, skip_bias = _half(self.gate), np.zeros((L, S), np.float16)
        skip_bias[0] = _half(self.skip_bias)
        unchanged_layout = (
            "embedding_bias", "gate_bias", "residual", "residual_bias", "hidden", "hidden_bias", "output", "output_bias"
        )  # fmt: skip
        tensors: dict[str, Any] = {name: _half(getattr(self, name)) for name in unchanged_layout}
        network = dataclasses.replace(
            model.network,
            embedding=_half(self.embedding * self.audible),
            taps=gate[..., : K * R].reshape(L, 2 * H, K, R).swapaxes(1, 2).copy(),
            condition=gate[..., K * R :].copy(),
            speaker_bias=None,
            skip=_half(self.skip).reshape(S, L, H).swapaxes(0, 1).copy(),
            skip_bias=skip_bias,
            **tensors,
        )
        assert model.conditioner is not None
        stages = tuple(stage.export() for stage in self.stages if isinstance(stage, Convolution))
        conditioner = dataclasses.replace(model.conditioner, stages=stages)
        return dataclasses.replace(model, network=network, conditioner=conditioner, speakers=(), suits_int8=False)


def _parameter(values: np.ndarray) -> nn.Parameter:
    return nn.Parameter(torch.from_numpy(np.array(values, np.float32, order="C")))


def _half(tensor: Tensor) -> np.ndarray:
    return tensor.detach().to("cpu", torch.float16).numpy()
