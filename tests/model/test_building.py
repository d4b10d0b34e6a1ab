"""`vocoder.model` as a person's own conversion script uses it."""

import os
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

import vocoder.model
from tests.model.kinds import KINDS
from tests.model.test_file import assert_same
from vocoder import InputError, Vocoder
from vocoder.backend.reference import convolve
from vocoder.model import (
    Decoder,
    Model,
    Network,
    Sampler,
    conv1d,
    conv2d,
    conv_transpose1d,
    conv_transpose2d,
    upsample,
    weight_norm,
)
from vocoder.model.recipes import RECIPES

ROOT = Path(__file__).parents[2]


def draw(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def plain(dtype=torch.float32, **changes):
    """Three layers, as PyTorch's modules hold them."""
    layers = {"taps": (2, 6, 4), "condition": (6, 80, 1), "residual": (4, 3, 1), "skip": (5, 3, 1)}
    fields = {name: [draw(*shape).to(dtype).requires_grad_()] * 3 for name, shape in layers.items()}
    fields |= {"embedding": draw(8, 4).to(dtype), "hidden": draw(7, 5, 1).to(dtype), "output": draw(8, 7).to(dtype)}
    return Network(**fields | {"dilations": 2 ** np.arange(3)} | changes)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_a_plain_wavenet_needs_only_its_weights(tmp_path, dtype):
    model = Model(network=plain(dtype), conditioner=[upsample(80, 256)], sample_rate=22_050, recipe="tacotron2")
    network = model.network
    assert {part.dtype.name for part in network.tensors().values()} == {
        "float16" if dtype is torch.float16 else "float32"
    }
    assert not any(part.any() for name, part in network.tensors().items() if name.endswith("bias"))
    assert (network.dilations, network.start, model.recipe) == ((1, 2, 4), (4,), RECIPES["tacotron2"])
    np.testing.assert_array_equal(network.skip[2], draw(5, 3, 1).to(dtype).float()[..., 0])
    companded = np.sign(model.decoder.table) * np.log1p(7 * np.abs(model.decoder.table)) / np.log(8)
    np.testing.assert_allclose(companded, np.linspace(-1, 1, 8), atol=1e-6)
    model.save(tmp_path / "model")
    with Vocoder.load(tmp_path / "model") as voice:
        assert voice.synthesize(np.load(ROOT / "examples" / "mel.npy")[:, 50:52]).shape == (512,)


def test_a_mixture_starts_from_zero_and_needs_no_table():
    network = plain(embedding=draw(1, 4), output=draw(6, 7), sampler=Sampler("logistic"), condition=None)
    assert (network.start, Model(network=network, sample_rate=8000).decoder.table) == ((0.0,), None)


def test_a_decoder_without_a_table_keeps_its_other_settings():
    decoder = replace(KINDS["softmax"], decoder=Decoder(mu=255, emphasis=0.97)).decoder
    assert (decoder.emphasis, decoder.table[-2]) == (0.97, pytest.approx((256 ** (5 / 7) - 1) / 255))


def test_the_last_residual_and_any_bias_may_be_absent():
    network = plain(residual=[draw(4, 3)] * 2, residual_bias=[draw(4)] * 2, skip_bias=[None, draw(5), None])
    assert network.residual.any((1, 2)).tolist() == network.residual_bias.any(1).tolist() == [True, True, False]
    assert network.skip_bias.any(1).tolist() == [False, True, False]


def test_a_model_does_not_follow_its_modules_later_training():
    weight = draw(8, 7)
    network = plain(output=weight)
    weight.zero_()
    assert_same(network, plain())


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: plain(taps=[draw(6, 4, 2)] * 3), "taps has shape [3, 6, 4, 2], but should be [3, any, 6, 4]"),
        (lambda: plain(embedding=draw(4, 8)), "embedding has shape [1, 4, 8], but should be [any, 8, 4]"),
        (lambda: plain(skip=[draw(5, 3), draw(3, 5)] * 2), "layers.1.skip has shape [3, 5], but should be [5, 3]"),
        (lambda: plain(skip=[draw(5, 3)] * 2), "3 dilations for the 2 layers of skip"),
        (lambda: plain(skip=[draw(5, 3), None, None]), "layers.1.skip is missing"),
        (lambda: plain(gate_bias=[draw(3)] * 3), "gate_bias has shape [3, 3], but should be [3, 6]"),
        (lambda: plain(hidden=torch.ones(7, 5, dtype=torch.int8)), "hidden holds int8 values"),
        (lambda: plain(hidden=np.full((7, 5), 1e300)), "hidden holds NaN or infinity"),
        (lambda: plain(hidden=torch.nn.Linear(5, 7)), "hidden must be an array of real numbers, not Linear"),
        (lambda: plain(dilations=3), "dilations must be a list"),
        (lambda: plain(sampler="logistic"), "must be a Sampler"),
        (lambda: Model(network=plain(), conditioner=[draw(2)], sample_rate=8000), "takes a list of stages"),
        (lambda: Model(network=plain(), conditioner=[upsample(80, 2)], sample_rate=8000, recipe="x"), "no recipe"),
        (lambda: conv1d(draw(4, 4)), "conv1d's weight has shape [4, 4], but should be [any, any, any]"),
        (lambda: conv1d(draw(4, 4, 3), padding=3), "padding must be a whole number from 0 to 2"),
        (lambda: conv_transpose1d(draw(4, 2, 3), draw(4)), "bias has shape [4], but should be [2]"),
        (lambda: conv_transpose1d(draw(4, 2, 3), stride=0), "stride must be"),
        (lambda: conv2d(draw(1, 1, 3, 3), bins=4), "do not keep the number of bins"),
        (lambda: conv_transpose2d(draw(1, 1, 1, 4), bins=4, stride=4), "stride of 4 in frequency"),
        (lambda: upsample(4, 2, mode="area"), "nearest, linear"),
        (lambda: weight_norm(draw(4), draw(4, 3, 2)), "weight_g has shape [4], but should be [4, 3, 2] with 1 on"),
    ],
)
def test_an_error_names_the_tensor_and_what_was_expected(make, message):
    with pytest.raises(InputError, match=re.escape(message)):
        make()


def assert_begins(stage, x, wanted):
    """`x` and `wanted` are [channels, steps]. A stage goes on where PyTorch's result is short."""
    found = convolve(stage, x.T.numpy()).T
    assert found.shape == (len(wanted), x.shape[1] * stage.unfold)
    np.testing.assert_allclose(found[:, : wanted.shape[1]], wanted[:, : found.shape[1]], atol=1e-5)


@given(taps=st.integers(1, 5), dilation=st.integers(1, 3), groups=st.sampled_from([1, 2, 4]), data=st.data())
def test_conv1d_is_pytorchs(taps, dilation, groups, data):
    padding = data.draw(st.integers(0, (taps - 1) * dilation) | st.just("valid") | st.just("same" if taps % 2 else 0))
    x, tensors = draw(4, 16), (draw(8, 4 // groups, taps), draw(8))
    options = {"padding": padding, "dilation": (dilation,), "groups": groups}
    assert_begins(conv1d(*tensors, **options), x, functional.conv1d(x, *tensors, **options))


@given(window=st.integers(1, 9), stride=st.integers(1, 5), groups=st.sampled_from([1, 2, 4]), data=st.data())
def test_conv_transpose1d_is_pytorchs(window, stride, groups, data):
    x, tensors = draw(4, 16), (draw(4, 8 // groups, window), draw(8))
    options = {"stride": (stride,), "padding": data.draw(st.integers(0, window - 1)), "groups": groups}
    wanted = functional.leaky_relu(functional.conv_transpose1d(x, *tensors, **options), 0.2)
    assert_begins(conv_transpose1d(*tensors, **options, activation="relu", slope=0.2), x, wanted)


@given(span=st.sampled_from([1, 3, 5, 11]), window=st.integers(1, 8), stride=st.integers(1, 4), data=st.data())
def test_the_two_dimensional_convolutions_are_pytorchs(span, window, stride, data):
    x, tensors = draw(4, 16), (draw(1, 1, span, window), draw(1))
    options = {"padding": (span // 2, data.draw(st.integers(0, window - 1)))}
    assert_begins(conv2d(*tensors, bins=4, **options), x, functional.conv2d(x[None], *tensors, **options)[0])
    options["stride"] = (1, stride)
    wanted = functional.conv_transpose2d(x[None], *tensors, **options)[0]
    assert_begins(conv_transpose2d(*tensors, bins=4, **options), x, wanted)


@pytest.mark.parametrize("scale", [1, 2, 5])
@pytest.mark.parametrize("mode", ["nearest", "linear", "bilinear", "bicubic"])
def test_upsample_is_pytorchs(mode, scale):
    x = draw(4, 7)
    image, scales = (x[None, None], (1, scale)) if mode.startswith("bi") else (x[None], scale)
    assert_begins(upsample(4, scale, mode=mode), x, functional.interpolate(image, None, scales, mode).reshape(4, -1))


@pytest.mark.parametrize("dim", [0, 1, 2, None])
def test_weight_norm_is_pytorchs(dim):
    module = torch.nn.utils.parametrizations.weight_norm(torch.nn.Conv1d(3, 4, 2), dim=dim)
    pair = module.parametrizations.weight
    pair.original0.data = draw(*pair.original0.shape)
    np.testing.assert_allclose(weight_norm(pair.original0, pair.original1), module.weight.detach(), rtol=1e-5)


def test_the_example_matches_its_original(tmp_path):
    command = [sys.executable, ROOT / "examples" / "convert_wavenet.py", tmp_path / "mine.safetensors"]
    done = subprocess.run(command, env=os.environ | {"PYTHONPATH": str(ROOT)}, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert 0 < float(done.stdout.split()[-1]) < 1e-5


def test_every_public_name_is_documented():
    page = (ROOT / "docs" / "writing-a-converter.md").read_text()
    assert not [name for name in vocoder.model.__all__ if f"`{name}" not in page]
