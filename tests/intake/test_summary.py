import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vocoder.intake import summary
from vocoder.mel.bands import harmless_bands, least_power
from vocoder.model.recipes import RECIPES

BLOCKS = st.builds(
    lambda shape, order, seed: np.random.default_rng(seed).normal(-5, 2, shape).astype(np.float32, order=order),
    st.tuples(st.sampled_from([1, 2, 9, 33, 700]), st.sampled_from([1, 7, 8, 80, 100, 300])),
    st.sampled_from("CF"),
    st.integers(0, 999),
)


@given(block=BLOCKS, harmless=st.sampled_from([-4, -3, -2]), zero=st.sampled_from([None, 0, -1]))
def test_the_summary_in_c_is_the_references(block, harmless, zero):
    if zero is not None:
        block[-1, zero] = 0
    groups = np.linspace(harmless, harmless + 1, block.shape[1] // 8, dtype=np.float32)
    np.testing.assert_allclose(summary.summarise(block, groups), summary._reference(block, groups), rtol=1e-5)


@pytest.mark.usefixtures("either_build")
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, -3e38])
@given(block=BLOCKS, place=st.floats(0, 0.9999))
def test_one_value_anywhere_shows_in_the_extremes(block, place, value):
    block.flat[int(place * block.size)] = value
    np.testing.assert_array_equal(summary.summarise(block)[:2], [block.min(), block.max()])


@pytest.mark.parametrize("name", RECIPES)
def test_a_frame_of_harmless_bands_has_no_more_than_the_power(name):
    recipe = RECIPES[name]
    frame = np.resize(harmless_bands(recipe, 1.6).repeat(8), (1, recipe.bins))
    (power,) = least_power(frame, recipe)
    assert power < 1.601 and (power > 1.599 or recipe.high is not None)
