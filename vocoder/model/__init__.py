"""The normal form that every WaveNet is reduced to. docs/writing-a-converter.md shows how to build one."""

from vocoder.model.conditioner import Conditioner, Stage
from vocoder.model.decoder import Decoder
from vocoder.model.from_torch import conv1d, conv2d, conv_transpose1d, conv_transpose2d, upsample, weight_norm
from vocoder.model.model import Model
from vocoder.model.network import Network, Sampler, Shape
from vocoder.model.recipe import Recipe

__all__ = [
    "Conditioner", "Decoder", "Model", "Network", "Recipe", "Sampler", "Shape", "Stage",
    "conv1d", "conv2d", "conv_transpose1d", "conv_transpose2d", "upsample", "weight_norm",
]  # fmt: skip
