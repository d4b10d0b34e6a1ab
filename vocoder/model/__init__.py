"""The normal form that every WaveNet is reduced to. docs/model-format.md describes it."""

from vocoder.model.conditioner import Conditioner, Stage
from vocoder.model.decoder import Decoder
from vocoder.model.model import Model
from vocoder.model.network import Network, Sampler, Shape
from vocoder.model.recipe import Recipe

__all__ = ["Conditioner", "Decoder", "Model", "Network", "Recipe", "Sampler", "Shape", "Stage"]
