"""WaveNet inference: a mel spectrogram goes in and speech comes out."""

from vocoder.errors import VocoderError, VocoderWarning

__all__ = ["VocoderError", "VocoderWarning"]
