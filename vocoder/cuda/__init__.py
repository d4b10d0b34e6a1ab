"""The GPU engine, and readers of device memory. Importing this package leaves CUDA untouched."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from vocoder.cuda.engine import PersistentWaveNet
    from vocoder.cuda.memory import read_memory, read_pointee, read_symbol

__all__ = ["PersistentWaveNet", "read_memory", "read_pointee", "read_symbol"]


def __getattr__(name: str) -> Any:
    """On first use: the public class stands on the scheduler, which the backend's modules must not bring in."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{'engine' if name == 'PersistentWaveNet' else 'memory'}"), name)
