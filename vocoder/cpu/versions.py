"""The versions of the kernel that this build holds, one for each instruction set."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from vocoder.cpu import _kernel

TITLES = {"portable": "portable", "avx2": "AVX2", "avx512": "AVX-512", "neon": "NEON"}


class Version(NamedTuple):
    """See kernels/cpu/kernel.h. The two functions are `_kernel`'s, without their first argument."""

    name: str
    runs_here: int
    halves: int
    input_offset: int
    run: Callable[[int, int, int, int, int, int], None]
    scratch_floats: Callable[[int, int, int], int]


def usable_versions() -> list[Version]:
    """Those that this processor can run, fastest first."""
    versions = (
        Version(*facts, partial(_kernel.run, index), partial(_kernel.scratch_floats, index))
        for index, facts in enumerate(_kernel.VERSIONS)
    )
    return [version for version in versions if version.runs_here]
