"""The GPU engine, and readers of device memory. Importing this package leaves CUDA untouched."""

from vocoder.cuda.engine import PersistentWaveNet
from vocoder.cuda.memory import read_memory, read_pointee, read_symbol

__all__ = ["PersistentWaveNet", "read_memory", "read_pointee", "read_symbol"]
