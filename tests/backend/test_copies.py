import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vocoder.backend import copies
from vocoder.native import address_of

GUARD = 255


def runs_of(sizes):
    """Arrays whose insides have those sizes, between guards, and the addresses of the insides."""
    arrays = [np.full(size + 2, GUARD, np.uint8) for size in sizes]
    return arrays, np.array([address_of(array) + 1 for array in arrays]), np.array(sizes)


@pytest.mark.usefixtures("either_build")
@given(
    counts=st.lists(st.integers(0, 9), min_size=1, max_size=12), unit=st.sampled_from([1, 320, 1100, 10_007, 400_003])
)
def test_runs_go_to_their_places_and_come_back(counts, unit):
    arrays, addresses, sizes = runs_of([count * unit for count in counts])
    source = np.random.default_rng(0).integers(GUARD, size=sizes.sum() + 3, dtype=np.uint8)
    back = np.full_like(source, GUARD)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(copies, "_cores", lambda: 5)  # the largest runs are shared among threads
        copies.scatter(source, addresses, sizes)
        copies.gather(back, addresses, sizes)
    assert all(array[0] == array[-1] == GUARD for array in arrays)
    assert np.array_equal(np.concatenate([array[1:-1] for array in arrays]), source[:-3])
    assert back.tobytes() == source[:-3].tobytes() + bytes([GUARD] * 3)


def test_other_threads_run_during_a_long_copy():
    """With the GIL held, no thread could see one part copied and another not yet."""
    (array,), addresses, sizes = runs_of([1 << 26])
    source, seen = np.zeros(1 << 26, np.uint8), False
    for _ in range(50):  # a busy machine may not wake this thread in time
        array[:] = GUARD
        (thread := threading.Thread(target=copies.scatter, args=(source, addresses, sizes))).start()
        while thread.is_alive() and not seen:
            quarter, three_quarters = array[[1 << 24, 3 << 24]]
            seen = quarter != three_quarters
        thread.join()
        if seen:
            return
    pytest.fail("the copy holds the GIL")


def test_a_buffer_that_is_too_small_is_refused():
    _arrays, addresses, sizes = runs_of([4, 4])
    with pytest.raises(AssertionError):
        copies.gather(np.empty(7, np.uint8), addresses, sizes)


@pytest.mark.usefixtures("either_build")
def test_a_read_only_array_has_an_address_too():
    values = np.arange(5)
    copies.write_integers(address_of(values) + np.array([8, 32]), np.array([-7, 1 << 62]))
    values.flags.writeable = False
    assert copies.read_integers(address_of(values[1:]) + np.array([24, 0, 8])).tolist() == [1 << 62, -7, 2]
