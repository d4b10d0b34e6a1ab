"""WaveNet inference: a mel spectrogram goes in and speech comes out."""

from vocoder.errors import VocoderError, VocoderWarning
from vocoder.vocoder import Vocoder

__all__ = ["Vocoder", "VocoderError", "VocoderWarning"]
