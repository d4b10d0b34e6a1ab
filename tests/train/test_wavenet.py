from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import special, stats

from vocoder.backend.sampling import split_mixture
from vocoder.checks import relative_error
from vocoder.devices import open_engine
from vocoder.errors import InputError
from vocoder.model import Conditioner, Decoder, Recipe, Stage
from vocoder.model.load import load_model
from vocoder.model.recipes import RECIPES
from vocoder.model.shapes import random_model
from vocoder.train.loss import loss_of
from vocoder.train.untrained import DESIGNS, untrained_model
from vocoder.train.wavenet import WaveNet


def foreign_model(**settings):
    sizes = {"L": 3, "R": 6, "H": 5, "S": 7, "M": 9, "O": 16, "C": 4, "unfolds": (2, 4)}
    model = random_model(**sizes | settings)
    return replace(model, recipe=Recipe(name="small", n_fft=64, window_length=64, hop=model.hop, bins=4))


def grouped_model():
    rng = np.random.default_rng(0)
    weight, bias = rng.standard_normal((8, 4, 3, 2), np.float32) / 9, rng.standard_normal(4, np.float32)
    stage = Stage(weight=weight, bias=bias, left=2, groups=2, activation="relu", slope=0.2)
    return replace(foreign_model(), conditioner=Conditioner((stage,)))


def shaken_voice(shape="voice"):
    """Every weight and bias has moved, as after training."""
    net = WaveNet(untrained_model(shape=shape, layers=4, residual=8, skip=16, width=12))
    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for weight in net.parameters():
            weight += weight.requires_grad * 0.1 * torch.randn(weight.shape, generator=generator)
    return net


def error_against_reference(net, model):
    """The module gets a stretch from the middle of an utterance, as in training."""
    rng, shape, hop = np.random.default_rng(1), model.network.shape, model.hop
    mel = rng.normal(-5, 2.5, (16, model.bins)).astype(np.float32)
    samples = rng.integers(shape.A, size=len(mel) * hop) if shape.A else rng.standard_normal(len(mel) * hop, np.float32)
    first, last = 5, 11
    with torch.no_grad():
        found = net(
            torch.tensor(mel[None, first - model.lookbehind : last + model.lookahead]),
            torch.tensor(samples[None, first * hop - shape.E : last * hop - shape.B]),
            torch.zeros(1),
        )[0].numpy()
    with open_engine(model, device="reference") as engine:
        wanted = engine.predict(mel.T, samples)[first * hop : last * hop].reshape(found.shape)
    history = sum(model.network.history_rows)
    return relative_error(found[history:], wanted[history:])


@pytest.mark.parametrize("shape", DESIGNS)
def test_the_exported_model_predicts_what_the_module_does(shape):
    net = shaken_voice(shape)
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
        foreign_model(kind="logistic", O=6),
        foreign_model(kind="gaussian", B=2, O=4, E=4),
    ],
)
def test_any_model_goes_in_and_comes_out(model):
    net = WaveNet(model)
    assert error_against_reference(net, model) < 1e-5
    assert error_against_reference(net, net.export()) < 5e-3


@pytest.mark.parametrize("shape", DESIGNS)
def test_a_new_model_has_the_shape_of_the_shipped_voice_of_that_name_in_under_5_mb(tmp_path, shape):
    model, shipped = WaveNet(untrained_model(shape=shape)).export(), load_model(shape)
    model.save(tmp_path / "voice")
    assert (tmp_path / "voice").stat().st_size < 5_000_000
    assert (model.hop, model.lookahead, model.recipe.name) == (256, 4, "tacotron2")
    layouts = [{name: (part.shape, part.dtype) for name, part in each.tensors().items()} for each in (model, shipped)]
    assert layouts[0] == layouts[1] and model.network.dilations == shipped.network.dilations


@pytest.mark.parametrize(("recipe", "heard"), [("tacotron2", [True, True, True, False]), ("bigvgan", [True] * 4)])
def test_a_band_above_the_mel_is_never_heard(recipe, heard):
    net = WaveNet(untrained_model(RECIPES[recipe], layers=2, residual=8, skip=16, width=12))
    loss_of(net, *small_batch(net, 1.0)).backward()
    assert net.embedding.grad.any(2)[:, 0].tolist() == heard
    assert net.export().network.embedding.any((1, 2)).tolist() == heard


def test_a_hop_that_four_does_not_divide_gets_fewer_bands():
    assert [untrained_model(Recipe(hop=hop), layers=1).network.bands for hop in (300, 250, 275)] == [4, 2, 1]


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (replace(foreign_model(), recipe=None), "no mel"),
        (replace(foreign_model(), recipe=replace(RECIPES["tacotron2"], bins=4)), "hop"),
        (replace(foreign_model(), recipe=replace(RECIPES["espnet"], bins=4, hop=8)), "--stats"),
        (replace(foreign_model(), decoder=Decoder(mlsa=np.ones(3))), "MLSA"),
    ],
)
def test_a_model_that_cannot_be_tuned_is_told_why(model, cause):
    with pytest.raises(InputError, match=cause):
        WaveNet(model)


def small_batch(net, temperature):
    generator, samples = torch.Generator().manual_seed(0), (2, net.E + 2 * net.model.hop)
    mel = torch.randn(2, net.context + 2, net.model.bins, generator=generator) - 5
    drawn = torch.randint(net.A, samples, generator=generator) if net.A else torch.randn(samples, generator=generator)
    return mel, drawn, drawn, torch.full((2, 2 * net.steps_a_frame, net.B), temperature), torch.tensor([0.0, 1.0])


@pytest.mark.parametrize("shape", DESIGNS)
def test_cooled_outputs_fit_as_well_as_plain_ones_sampled_at_that_temperature(shape):
    net = shaken_voice(shape)
    plain = loss_of(net, *small_batch(net, 1.0)).item()
    with torch.no_grad():
        parts = 1 if net.A else 3
        weights, biases = (each.unflatten(0, (net.B, parts, -1)) for each in (net.output, net.output_bias))
        weights[:, 0] /= 0.75
        biases[:, 0] /= 0.75
        biases[:, 2:] += np.log(0.75)
    assert loss_of(net, *small_batch(net, 0.75)).item() == pytest.approx(plain, rel=1e-5)
    assert loss_of(net, *small_batch(net, 1.0)).item() > plain * 1.001


@pytest.mark.parametrize(("kind", "outputs"), [("logistic", 9), ("gaussian", 6), ("gaussian", 2)])
def test_a_mixtures_loss_is_its_negative_log_density(kind, outputs):
    net = WaveNet(foreign_model(kind=kind, O=outputs))
    mel, samples, _, temperature, narrow = small_batch(net, 1.0)
    heard = samples / 2
    with torch.no_grad():
        found = loss_of(net, mel, samples, heard, temperature, narrow).item()
        logits, means, log_scales = split_mixture(net(mel, heard[:, :-1], narrow)[:, 1:].flatten(0, 1).numpy())
    law = stats.logistic if kind == "logistic" else stats.norm
    densities = law.logpdf(samples[:, 2:].reshape(-1, 1).numpy(), means, np.exp(log_scales))
    assert found == pytest.approx(-special.logsumexp(special.log_softmax(logits, 1) + densities, 1).mean(), rel=1e-5)


@pytest.mark.parametrize("shape", DESIGNS)
def test_the_loss_compiles_as_one_graph(shape):
    batch = small_batch(net := shaken_voice(shape), 0.8)
    compiled = torch.compile(loss_of, fullgraph=True, dynamic=False, backend="eager")
    assert compiled(net, *batch).item() == pytest.approx(loss_of(net, *batch).item())


def test_training_does_not_carry_over_that_int8_suits_a_model():
    assert not WaveNet(replace(foreign_model(), suits_int8=True)).export().suits_int8
