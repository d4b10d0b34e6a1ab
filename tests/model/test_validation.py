from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.model.kinds import KINDS, tiny
from vocoder.backend.reference import convolve
from vocoder.errors import InputError
from vocoder.model import Conditioner, Decoder, Recipe, Sampler, Stage, limits

MODEL, MATCHED = KINDS["softmax"], replace(KINDS["everything"], match_mel=True)
NETWORK, (MIX, SPREAD) = MODEL.network, MODEL.conditioner.stages


def ones(*shape):
    return np.ones(shape, np.float32)


def depthwise(unfold, channels=1, taps=1, left=0):
    return Stage(weight=ones(unfold, channels, taps, 1), bias=ones(channels), left=left, groups=channels)


@pytest.mark.parametrize(
    ("part", "changes", "cause"),
    [
        (NETWORK, {"hidden": None}, "hidden is missing"),
        (NETWORK, {"hidden": ones(6, 4)}, r"hidden has shape \[6, 4\], but should be \[any, 5\]"),
        (NETWORK, {"hidden": np.ones((6, 5), np.int64)}, "int64 values, not floating-point"),
        (NETWORK, {"hidden": ones(6, 5) * np.inf}, "NaN or infinity"),
        (NETWORK, {"taps": ones(3, 2, 7, 4), "condition": ones(3, 7, 2)}, r"taps has shape \[3, 2, 7, 4\]"),
        (NETWORK, {"embedding": ones(4, 8, 4)}, "input taps"),
        (NETWORK, {"dilations": (1, 2)}, "2 dilations for the 3 layers"),
        (NETWORK, {"dilations": (1, 2, 4.0)}, "whole number"),
        (NETWORK, {"start": (4, 4)}, "2 start samples for 1"),
        (NETWORK, {"start": (None,), "priming": 1}, "priming"),
        (NETWORK, {"embedding_tanh": np.True_}, "embedding_tanh"),  # which JSON could not hold
        (NETWORK, {"sampler": Sampler("logistic"), "embedding": ones(1, 4)}, "8 outputs"),
        (Sampler(), {"kind": "laplace"}, "softmax, logistic, gaussian"),
        (Sampler(), {"temperature": -1}, "temperature"),
        (Sampler(), {"probability_floor": 1.5}, "probability_floor"),
        (Sampler(), {"low": 2}, "high"),
        (MIX, {"left": 3}, "left context"),
        (MIX, {"edge": "reflect"}, "edge"),
        (MIX, {"weight": ones(2, 2, 3, 5)}, "keep its width"),
        (depthwise(1, 3), {"groups": 2}, "3 channels do not divide into 2"),
        (MODEL.conditioner, {"stages": ()}, "number of stages"),
        (MODEL.conditioner, {"stages": (MIX, depthwise(1, 3))}, "stage 0 makes 2 channels, but stage 1 takes 3"),
        (MODEL.conditioner, {"stages": (depthwise(200),) * 2}, "hop"),
        (MODEL.conditioner, {"stages": (depthwise(1, taps=limits.MAX_CONTEXT + 2),)}, "context"),
        (MODEL.conditioner, {"stages": (depthwise(8, 4096),) * 4}, "values a frame"),
        (MODEL.decoder, {"table": -MODEL.decoder.table}, "ascend"),
        (MODEL.decoder, {"mu": 255}, "not both"),
        (MODEL.decoder, {"emphasis": 1}, "emphasis"),
        (MODEL.decoder, {"mlsa": ones(3) * 50}, "stable"),
        (Recipe(name="x"), {"window_length": 2048}, "window_length"),
        (Recipe(name="x"), {"fmin": 9000}, "fmax"),
        (MODEL, {"conditioner": None}, "makes 0 channels"),
        (MODEL, {"decoder": Decoder(table=ones(3))}, "3 entries for 8 classes"),
        (MODEL, {"speakers": ("one",)}, "1 names for 0 speakers"),
        (MODEL, {"recipe": Recipe(name="x")}, "80 bins"),
        (MODEL, {"stats": 0 * ones(2, 2)}, "positive"),
        (MODEL, {"match_mel": "yes"}, "match_mel"),
        (KINDS["projected"], {"match_mel": True}, "cannot have mel matching: it takes projected conditioning"),
        (MODEL, {"match_mel": True}, "cannot have mel matching: it has no mel recipe"),
        (MATCHED, {"sample_rate": 16_000}, "hop of 6 at 22050 Hz, but its audio a hop of 6 at 16000 Hz"),
        (MATCHED, {"recipe": replace(MATCHED.recipe, hop=8)}, "hop of 8 at 22050 Hz, but its audio a hop of 6"),
        (MATCHED, {"recipe": replace(MATCHED.recipe, relative=True)}, "no level to match"),
        (MATCHED, {"stats": None}, "lacks their statistics"),
    ],
)
def test_a_part_that_does_not_fit_is_named(part, changes, cause):
    with pytest.raises(InputError, match=cause):
        replace(part, **changes)


@pytest.mark.parametrize(
    ("sizes", "cause"),
    [
        ({"L": limits.MAX_LAYERS + 1}, "layers"),
        ({"K": limits.MAX_TAPS + 1}, "taps"),
        ({"R": limits.MAX_WIDTH + 1}, "residual channels"),
        ({"O": limits.MAX_CLASSES + 1}, "outputs"),
        ({"R": 128, "dilations": (limits.MAX_DILATION,) * 3}, "history"),
    ],
)
def test_an_absurd_size_is_refused(sizes, cause):
    with pytest.raises(InputError, match=cause):
        tiny(**sizes)


@given(st.lists(st.tuples(st.integers(1, 4), st.integers(0, 3), st.integers(0, 3)), min_size=1, max_size=3))
def test_the_context_is_exactly_the_frames_that_a_frame_depends_on(geometry):
    stages = tuple(depthwise(unfold, taps=left + 1 + right, left=left) for unfold, left, right in geometry)
    conditioner, middle = Conditioner(stages), 10
    x = np.eye(2 * middle + 1)[middle, :, None]
    for stage in stages:
        x = convolve(replace(stage, bias=0 * stage.bias), x)
    reached = np.flatnonzero(x) // conditioner.hop
    assert (reached[0], reached[-1]) == (middle - conditioner.lookahead, middle + conditioner.lookbehind)
