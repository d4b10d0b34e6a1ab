"""Audio in and out: files, callers' arrays and sample rates."""

from vocoder.audio.pcm import to_pcm
from vocoder.audio.reading import read_audio
from vocoder.audio.signals import as_mono, resample
from vocoder.audio.writing import wav_header, write_audio

__all__ = ["as_mono", "read_audio", "resample", "to_pcm", "wav_header", "write_audio"]
