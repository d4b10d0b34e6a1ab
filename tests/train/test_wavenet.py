from dataclasses import replace

import numpy as np
import pytest
import torch

from vocoder.checks import relative_error
from vocoder.devices import open_engine
from vocoder.errors import InputError
from vocoder.model import Conditioner, Decoder, Recipe, Stage
from vocoder.model.recipes import RECIPES
from vocoder.model.shapes import random_model
from vocoder.train.trainer import loss_of
from vocoder.train.untrained import untrained_model
from vocoder.train.wavenet import WaveNet


def foreign_model(**settings):
    sizes = {"L": 3, "R": 6, "H": 5, "S": 7, "M": 9, "O": 16, "C": 4, "unfolds": (2, 4)}
    return replace(
        random_model(**sizes | settings), recipe=Recipe(name="small", n_fft=64, window_length=64, hop=8, bins=4)
    )


def grouped_model():
    rng = np.random.default_rng(0)
    weight, bias = rng.standard_normal((8, 4, 3, 2), np.float32) / 9, rng.standard_normal(4, np.float32)
    stage = Stage(weight=weight, bias=bias, left=2, groups=2, activation="relu", slope=0.2)
    return replace(foreign_model(), conditioner=Conditioner((stage,)))


def shaken_voice():
    """Every weight and bias has moved, as after training."""
    net = WaveNet(untrained_model(layers=4, residual=8, skip=16, width=12))
    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for weight in net.parameters():
            weight += weight.requires_grad * 0.1 * torch.randn(weight.shape, generator=generator)
    return net


def error_against_reference(net, model):
    """The module gets a stretch from the middle of an utterance, as in training."""
    rng, shape, hop = np.random.default_rng(1), model.network.shape, model.hop
    mel = rng.normal(-5, 2.5, (16, model.bins)).astype(np.float32)
    classes = rng.integers(shape.A, size=len(mel) * hop)
    first, last = 5, 11
    with torch.no_grad():
        found = net(
            torch.tensor(mel[None, first - model.lookbehind : last + model.lookahead]),
            torch.tensor(classes[None, first * hop - shape.E : last * hop - 1]),
            torch.zeros(1),
        )[0].numpy()
    with open_engine(model, device="reference") as engine:
        wanted = engine.predict(mel.T, classes)[first * hop : last * hop]
    history = sum(model.network.history_rows)
    return relative_error(found[history:], wanted[history:])


def test_the_exported_model_predicts_what_the_module_does():
    net = shaken_voice()
    exported = net.export()
    assert error_against_reference(net, exported) < 2e-3  # float16's rounding
    assert error_against_reference(WaveNet(exported), exported) < 1e-5


@pytest.mark.parametrize(
    "model",
    [
        foreign_model(),
        foreign_model(K=3, E=2, embedding_tanh=True, residual_scale=0.7),
        foreign_model(K=1, L=1, E=3),
        foreign_model(speakers=3),
        grouped_model(),
    ],
)
def test_any_softmax_model_goes_in_and_comes_out(model):
    net = WaveNet(model)
    assert error_against_reference(net, model) < 1e-5
    assert error_against_reference(net, net.export()) < 5e-3


def test_the_default_model_is_nv_large_in_under_5_mb(tmp_path):
    model = WaveNet(untrained_model()).export()
    model.save(tmp_path / "voice")
    assert (tmp_path / "voice").stat().st_size < 5_000_000
    assert model.network.shape == random_model().network.shape
    assert (model.hop, model.lookahead, model.recipe.name) == (256, 4, "tacotron2")
    assert model.decoder.table[model.network.start[0]] == 0
    assert {tensor.dtype.name for name, tensor in model.tensors().items() if name != "decoder.table"} == {"float16"}


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (foreign_model(kind="logistic", O=6), "logistic mixture"),
        (replace(foreign_model(), recipe=None), "no mel"),
        (replace(foreign_model(), recipe=replace(RECIPES["tacotron2"], bins=4)), "hop"),
        (replace(foreign_model(), recipe=replace(RECIPES["espnet"], bins=4, hop=8)), "--stats"),
        (replace(foreign_model(), decoder=Decoder(mlsa=np.ones(3))), "MLSA"),
    ],
)
def test_a_model_that_cannot_be_tuned_is_told_why(model, cause):
    with pytest.raises(InputError, match=cause):
        WaveNet(model)


def small_batch(temperature):
    generator = torch.Generator().manual_seed(0)
    mel, classes = torch.randn(2, 9, 80, generator=generator) - 5, torch.randint(256, (2, 513), generator=generator)
    return mel, classes, torch.full((2, 512), temperature), torch.tensor([0.0, 1.0])


def test_cooled_logits_fit_as_well_as_plain_ones_divided_by_the_temperature():
    net = shaken_voice()
    plain = loss_of(net, *small_batch(1.0)).item()
    with torch.no_grad():
        net.output /= 0.75
        net.output_bias /= 0.75
    assert loss_of(net, *small_batch(0.75)).item() == pytest.approx(plain, rel=1e-5)
    assert loss_of(net, *small_batch(1.0)).item() > plain * 1.001


def test_the_loss_compiles_as_one_graph():
    net, batch = shaken_voice(), small_batch(0.8)
    compiled = torch.compile(loss_of, fullgraph=True, dynamic=False, backend="eager")
    assert compiled(net, *batch).item() == pytest.approx(loss_of(net, *batch).item())
