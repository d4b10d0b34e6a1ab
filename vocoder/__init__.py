"""WaveNet inference: a mel spectrogram goes in and speech comes out."""

from vocoder.errors import InputError, VocoderError, VocoderWarning
from vocoder.model import Recipe
from vocoder.vocoder import Vocoder

__version__ = "0.2.0"
__all__ = ["InputError", "Recipe", "Vocoder", "VocoderError", "VocoderWarning", "__version__"]
