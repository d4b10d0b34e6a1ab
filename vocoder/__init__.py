"""WaveNet inference: a mel spectrogram goes in and speech comes out."""

from typing import TYPE_CHECKING

from vocoder import cuda, devices
from vocoder.errors import InputError, VocoderError, VocoderWarning
from vocoder.model import Recipe
from vocoder.vocoder import Vocoder

__version__ = "0.3.0"
__all__ = ["InputError", "Recipe", "Vocoder", "VocoderError", "VocoderWarning", "__version__", "identify_recipe"]
cuda.PersistentWaveNet = devices.PersistentWaveNet  # `cuda` lies below the scheduler, so it cannot import the class

if TYPE_CHECKING:
    from vocoder.finder import identify_recipe
else:

    def __getattr__(name: str) -> object:
        """Synthesis does not wait for the finder's modules to load."""
        if name != "identify_recipe":
            raise AttributeError(f"module 'vocoder' has no attribute {name!r}")
        from vocoder.finder import identify_recipe

        return identify_recipe
