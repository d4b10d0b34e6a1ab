"""Small random models that between them reach every branch of the kernel."""

import dataclasses

import numpy as np
from hypothesis import strategies as st

from vocoder.model import Conditioner, Sampler, Stage
from vocoder.model.shapes import random_mel, random_model

KINDS = ["softmax", "logistic", "gaussian"]
# Few are multiples of a vector. The larger cross a panel's 64 outputs and a strip's 128 inputs.
WIDTHS = st.sampled_from([5, 3, 8, 13, 33, 67, 131])


def small_model(**changes):
    sizes = {"L": 5, "R": 13, "H": 9, "S": 21, "M": 17, "O": 30, "C": 6, "cycle": 4, "unfolds": (2, 5)}
    return random_model(**sizes | changes)


def with_stages(model, *stages, margin=0):
    return dataclasses.replace(model, conditioner=Conditioner(stages, margin))


def with_network(model, **changes):
    return dataclasses.replace(model, network=dataclasses.replace(model.network, **changes))


def interpolated(model):
    """The model with straight lines for its last stage, as the shipped voice has."""
    first, last = model.conditioner.stages
    mix = np.arange(last.unfold, dtype=np.float32) / last.unfold
    weight = np.stack([1 - mix, mix], 1)[:, None, :, None].repeat(last.outputs, 1)
    return with_stages(model, first, dataclasses.replace(last, weight=weight, bias=0 * last.bias, edge="replicate"))


def mels_for(model, count, steps):
    return [random_mel(model, -(-steps // model.steps_a_frame), seed) for seed in range(count)]


@st.composite
def stages(draw, inputs, outputs):
    rng = np.random.default_rng(draw(st.integers(0, 99)))
    groups = draw(st.sampled_from([n for n in range(inputs, 0, -1) if inputs % n == outputs % n == 0]))
    unfold, taps, each = draw(st.integers(1, 5)), draw(st.integers(1, 4)), inputs // groups
    weight = rng.standard_normal((unfold, outputs, taps, each), np.float32) / np.float32(np.sqrt(taps * each))
    if draw(st.booleans()):
        weight[:] = weight[:, :1]
    linear = draw(st.booleans())
    return Stage(
        weight=weight.astype(draw(st.sampled_from([np.float32, np.float16]))),
        bias=rng.standard_normal(outputs, np.float32) * np.float32(0 if linear else 0.3),
        left=draw(st.integers(0, taps - 1)),
        groups=groups,
        edge=draw(st.sampled_from(["zero", "replicate"])),
        activation="none" if linear else draw(st.sampled_from(["none", "relu", "gelu"])),
        slope=draw(st.sampled_from([0.0, 0.4])),
        residual=not linear and inputs == outputs and draw(st.booleans()),
    )


@st.composite
def interpolators(draw, width):
    unfold, taps = draw(st.sampled_from([2, 7])), draw(st.integers(1, 4))
    weight = np.random.default_rng(taps).standard_normal((unfold, 1, taps, 1), np.float32).repeat(width, 1) / taps
    edge = draw(st.sampled_from(["zero", "replicate"]))
    return Stage(weight=weight, groups=width, left=draw(st.integers(0, taps - 1)), edge=edge)


@st.composite
def conditioned_models(draw):
    """One small network behind any conditioner."""
    widths = draw(st.lists(st.sampled_from([6, 6, 1, 4, 70, 132]), min_size=1, max_size=4))
    if len(widths) > 1 and draw(st.booleans()):
        widths[-2] = widths[-1]
    chain = [draw(stages(*widths[index : index + 2])) for index in range(len(widths) - 1)]
    if not chain or draw(st.booleans()):
        chain.append(draw(interpolators(widths[-1])))
    return with_stages(small_model(L=2, C=widths[-1]), *chain, margin=draw(st.integers(0, 2)))


@st.composite
def models(draw, kind, short=False):
    """Any network with the given kind of head. A `short` one has few layers and short histories, but any widths."""
    softmax = kind == "softmax"
    outputs = draw(st.sampled_from([7, 2, 70, 256] if softmax else [30, 2, 3, 69]))
    bands = 1 if softmax else draw(st.sampled_from([4, 1, 2, 8]))
    input_taps = bands * draw(st.integers(1, 3))
    sample = st.integers(0, outputs - 1) if softmax else st.sampled_from([0.0, -0.4])
    start = tuple(draw(st.none() | sample) for _ in range(input_taps))
    layers = draw(st.integers(1, 2 if short else 5))
    dilations = st.sampled_from([1, 2, 3] if short else [1, 2, 3, 7, 50])
    return small_model(
        **{letter: draw(WIDTHS) for letter in "RHSM"},
        L=layers,
        K=draw(st.integers(1, 4)),
        O=outputs * bands,
        B=bands,
        C=draw(st.sampled_from([6, 0, 67])),
        E=input_taps,
        kind=kind,
        speakers=draw(st.sampled_from([0, 3])),
        seed=draw(st.integers(0, 99)),
        dilations=tuple(draw(dilations) for _ in range(layers)),
        embedding_tanh=draw(st.booleans()),
        residual_scale=draw(st.sampled_from([1.0, 0.7])),
        start=start,
        priming=0 if None in start[-bands:] else draw(st.sampled_from([0, 1] if short else [0, 1, 61])),
        sampler=Sampler(
            kind,
            temperature=draw(st.sampled_from([1.0, 0.6, 0.0])),
            probability_floor=draw(st.sampled_from([0.0, 0.2])),
            log_scale_floor=draw(st.sampled_from([-80.0, -2.0])),
            high=draw(st.sampled_from([1.0, 0.1])),
        ),
    )


def any_model(short=False):
    return conditioned_models() | st.sampled_from(KINDS).flatmap(lambda kind: models(kind, short))
