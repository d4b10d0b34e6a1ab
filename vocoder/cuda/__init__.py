"""The GPU backend, and readers of device memory. Importing this package leaves CUDA untouched.

`PersistentWaveNet` stands on the scheduler, so it is defined in `vocoder.devices`, and `vocoder` puts its name here.
"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from vocoder.cuda.memory import read_memory, read_pointee, read_symbol

PersistentWaveNet: Any
__all__ = ["PersistentWaveNet", "read_memory", "read_pointee", "read_symbol"]


def __getattr__(name: str) -> Any:
    """The readers bring in the driver's modules, which a run on the CPU need not wait for."""
    if name not in __all__[1:]:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from vocoder.cuda import memory

    return getattr(memory, name)
