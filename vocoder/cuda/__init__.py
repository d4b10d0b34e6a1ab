"""The GPU engine. Importing this package leaves CUDA untouched."""

from vocoder.cuda.engine import PersistentWaveNet

__all__ = ["PersistentWaveNet"]
