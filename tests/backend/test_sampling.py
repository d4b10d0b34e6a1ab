import numpy as np
import pytest

from vocoder.backend import sampling
from vocoder.model import Sampler

COUNT = 200_000


@pytest.mark.parametrize(
    ("counter", "key", "words"),
    [  # Random123's known answers for philox4x32-10
        ("0 0 0 0", "0 0", "6627e8d5 e169c58d bc57ac4c 9b00dbd8"),
        ("ffffffff ffffffff ffffffff ffffffff", "ffffffff ffffffff", "408f276d 41c83b0e a20bc7c6 6d5451fd"),
        ("243f6a88 85a308d3 13198a2e 03707344", "a4093822 299f31d0", "d16cfe09 94fdcceb 5001e420 24126ea1"),
    ],
)
def test_philox_matches_its_published_vectors(counter, key, words):
    counter, key, words = ([int(word, 16) for word in text.split()] for text in (counter, key, words))
    assert sampling.philox(np.array(counter), tuple(key)).tolist() == words


def test_draws_depend_on_the_whole_seed_and_the_whole_sample_number():
    first = sampling.uniforms(1, 0, 9)
    np.testing.assert_array_equal(sampling.uniforms(1, 4, 5), first[4:])
    assert not np.isin(sampling.uniforms(1 + 2**32, 0, 9), first).any()
    assert not np.isin(sampling.uniforms(1, 2**32, 9), first).any()


def draw_many(sampler, outputs, temperature=1.0):
    rows = np.broadcast_to(np.array(outputs, np.float64), (COUNT, len(outputs)))
    return sampling.draw(sampler, rows, sampling.uniforms(7, 0, COUNT), temperature)


@pytest.mark.parametrize(
    ("temperature", "floor", "weights"),
    [(1, 0, [1, 2, 8, 4]), (0.5, 0, [1, 4, 64, 16]), (1, 0.2, [0, 2, 8, 4]), (0, 0, [0, 0, 1, 0])],
)
def test_classes_follow_their_distribution(temperature, floor, weights):
    classes = draw_many(Sampler(probability_floor=floor), np.log([1, 2, 8, 4]), temperature)
    np.testing.assert_allclose(np.bincount(classes, minlength=4) / COUNT, np.divide(weights, sum(weights)), atol=0.004)


@pytest.mark.parametrize(("kind", "deviation"), [("logistic", np.pi / np.sqrt(3)), ("gaussian", 1)])
def test_mixtures_follow_their_distribution(kind, deviation):
    outputs = [*np.log([1, 3]), -0.5, 0.5, *np.log([0.01, 0.02])]
    samples = draw_many(Sampler(kind), outputs)
    upper = samples[samples > 0]
    assert len(upper) / COUNT == pytest.approx(0.75, abs=0.004)
    assert (upper.mean(), upper.std()) == pytest.approx((0.5, 0.02 * deviation), rel=0.01)
    cooled = draw_many(Sampler(kind), outputs, 0.5)
    assert (cooled > 0).mean() == pytest.approx(0.9, abs=0.004)
    assert cooled[cooled > 0].std() == pytest.approx(0.01 * deviation, rel=0.01)
    assert set(draw_many(Sampler(kind), outputs, 0)) == {0.5}


def test_a_scale_is_floored_and_a_sample_is_clamped():
    samples = draw_many(Sampler("gaussian", log_scale_floor=0, low=-0.5, high=2), [0, -30])
    assert (samples.min(), samples.max()) == (-0.5, 2)
