import sys
import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vocoder.backend import copies

GUARD = 255


def runs_of(sizes):
    """Arrays whose insides have those sizes, between guards, and the addresses of the insides."""
    arrays = [np.full(size + 2, GUARD, np.uint8) for size in sizes]
    return arrays, np.array([copies.address_of(array) + 1 for array in arrays]), np.array(sizes)


@pytest.mark.parametrize("block", [1 << 13, 1 << 20], ids=["on several threads", "in one block"])
@given(
    counts=st.lists(st.integers(0, 9), min_size=1, max_size=12), unit=st.sampled_from([1, 320, 1100, 10_007, 40_960])
)
def test_runs_go_to_their_places_and_come_back(block, counts, unit):
    arrays, addresses, sizes = runs_of([count * unit for count in counts])
    source = np.random.default_rng(0).integers(GUARD, size=sizes.sum() + 3, dtype=np.uint8)
    back = np.full_like(source, GUARD)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(copies, "_BLOCK_BYTES", block)
        patch.setattr(copies, "_most_threads", lambda: 3)
        copies.scatter(source, addresses, sizes)
        copies.gather(back, addresses, sizes)
    assert all(array[0] == array[-1] == GUARD for array in arrays)
    assert np.array_equal(np.concatenate([array[1:-1] for array in arrays]), source[:-3])
    assert back.tobytes() == source[:-3].tobytes() + bytes([GUARD] * 3)


def test_other_threads_run_during_a_copy(monkeypatch):
    memory, turn, ran, seen = copies._memory, threading.Lock(), [], []

    def before_each_block(size):
        if not seen:
            turn.release()
        seen.append(bool(ran))
        return memory(size)

    monkeypatch.setattr(copies, "_memory", before_each_block)
    monkeypatch.setattr(copies, "_most_threads", lambda: 1)
    _arrays, addresses, sizes = runs_of([1 << 26])
    source, interval = np.zeros(1 << 26, np.uint8), sys.getswitchinterval()
    sys.setswitchinterval(60)  # so only a call that releases the GIL lets the other thread run
    try:
        for _ in range(20):  # a busy machine may not wake it in time
            seen.clear(), ran.clear(), turn.acquire()
            (other := threading.Thread(target=lambda: (turn.acquire(), ran.append(True), turn.release()))).start()
            copies.scatter(source, addresses, sizes)
            other.join()
            if seen[-1]:
                break
    finally:
        sys.setswitchinterval(interval)
    assert seen[-1]


def test_a_buffer_that_is_too_small_is_refused():
    _arrays, addresses, sizes = runs_of([4, 4])
    with pytest.raises(AssertionError):
        copies.gather(np.empty(7, np.uint8), addresses, sizes)


def test_a_failure_on_another_thread_reaches_the_caller(monkeypatch):
    caller, memory = threading.get_ident(), copies._memory

    def only_here(size):
        if threading.get_ident() != caller:
            raise MemoryError
        return memory(size)

    monkeypatch.setattr(copies, "_memory", only_here)
    monkeypatch.setattr(copies, "_BLOCK_BYTES", 1 << 13)
    monkeypatch.setattr(copies, "_most_threads", lambda: 2)
    _arrays, addresses, sizes = runs_of([1 << 18])
    with pytest.raises(MemoryError):
        copies.gather(np.empty(1 << 18, np.uint8), addresses, sizes)


def test_a_read_only_array_has_an_address_too():
    values = np.arange(5)
    copies.write_integers(copies.address_of(values) + np.array([8, 32]), np.array([-7, 1 << 62]))
    values.flags.writeable = False
    assert copies.read_integers(copies.address_of(values[1:]) + np.array([24, 0, 8])).tolist() == [1 << 62, -7, 2]
