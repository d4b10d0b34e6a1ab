"""The versions of the kernel that this build holds, one for each instruction set."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from vocoder.cpu import _kernel

TITLES = {"portable": "portable", "avx2": "AVX2", "avx512": "AVX-512", "neon": "NEON"}


class Version(NamedTuple):
    """See `Version` in kernels/cpu/kernel.h. Each function is `_kernel`'s, with this version as its first argument."""

    name: str
    runs_here: int
    reads_float16: int
    input_offset: int
    run: Callable[[int, int, int, int, int, int], None]  # (program, tasks, count, threads, scratch, thread_floats)
    scratch_floats: Callable[[int, int, int], int]  # (program, streams, steps)


def usable_versions() -> list[Version]:
    """The versions that this processor can run, fastest first."""
    versions = (
        Version(*facts, partial(_kernel.run, index), partial(_kernel.scratch_floats, index))
        for index, facts in enumerate(_kernel.VERSIONS)
    )
    return [version for version in versions if version.runs_here]
