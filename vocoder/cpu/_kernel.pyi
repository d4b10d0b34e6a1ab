AVX2: int
MAX_THREADS: int
PORTABLE_HALVES: int
STRUCTURE_BYTES: int

def run(
    network: int, tasks: int, count: int, scratch: int, stride: int, threads: int, spare_core: bool, portable: bool, /
) -> None: ...
def scratch_floats(network: int, streams: int, /) -> int: ...
