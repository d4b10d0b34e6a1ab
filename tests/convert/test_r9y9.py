import json
import math

import numpy as np
import pytest

from tests.convert import originals
from vocoder import Vocoder, VocoderError, VocoderWarning

BOTH = [
    {},
    {"input_type": "mulaw"},
    {"input_type": "mulaw-quantize", "outputs": 256},
    {"speakers": "table"},
    {"speakers": "vectors"},
    {"upsample": False},
    {"normed": False},
    {"taps": 1},
    {"taps": 4, "layers": 3, "stacks": 1},
    {"scales": (5,), "span": 5},
    {"span": 1, "frames": 1},
    {"span": 17},
]
ONLY_01 = [{"legacy": True}, {"legacy": False}]
ONLY_02 = [
    {"emphasis": False},
    {"pad": 0},
    {"conv_in": False},
    {"conv_in": False, "pad": 1, "span": 3},
    {"mode": "bilinear"},
    {"mode": "bicubic", "span": 3},
    {"activation": ("ReLU", {})},
    {"activation": ("LeakyReLU", {"negative_slope": 0.4}), "scales": (4,)},
    {"activation": ("PReLU", {"init": 0.6})},
    {"activation": ("RReLU", {}), "mode": "bilinear"},
    {"activation": ("GELU", {"approximate": "tanh"}), "conv_in": False},
]


def configure(folder, **changes):
    """Ellipsis removes a setting."""
    config = json.loads((folder / "hparams.json").read_text()) | changes
    (folder / "hparams.json").write_text(json.dumps({name: value for name, value in config.items() if value != ...}))


@pytest.mark.parametrize("variant", BOTH + ONLY_01, ids=str)
def test_version_01(tmp_path, variant):
    originals.r9y9(tmp_path, 1, **variant).check()


@pytest.mark.parametrize("variant", BOTH + ONLY_02, ids=str)
def test_version_02(tmp_path, variant):
    originals.r9y9(tmp_path, 2, **variant).check()


@pytest.mark.parametrize(
    ("version", "variant"), [(1, {"speakers": "table"}), (2, {"conv_in": False, "mode": "bicubic"})], ids=str
)
def test_dilations_to_512(tmp_path, device, version, variant):
    originals.r9y9(tmp_path, version, layers=10, stacks=1, frames=380, **variant).check(device=device)


@pytest.mark.parametrize(
    ("version", "outputs", "distribution", "kind", "floor"),
    [
        (1, 30, "Normal", "logistic", -9),
        (2, 30, "Logistic", "logistic", -80),
        (2, 30, "Normal", "gaussian", -80),
        (2, 3, "Normal", "gaussian", -80),
        (2, 2, "Normal", "gaussian", -80),
    ],
)
def test_heads(tmp_path, version, outputs, distribution, kind, floor):
    sampler = originals.r9y9(tmp_path, version, outputs=outputs, distribution=distribution).check().network.sampler
    assert (sampler.kind, sampler.log_scale_floor, sampler.low, sampler.high) == (kind, floor, -1, 1)


def test_the_version_and_the_sizes_come_from_the_tensors(tmp_path):
    case = originals.r9y9(tmp_path, 1, speakers="table")
    configure(tmp_path, gin_channels=-1, residual_channels=128, postprocess="inv_preemphasis", global_gain_scale=0.55)
    assert case.check().speakers == ("0", "1", "2")
    configure(tmp_path, layers=24, hop_size=256)
    with pytest.warns(VocoderWarning, match="layers is 4, not 24; hop_size is 6, not 256"):
        model = case.convert()
    case.check(model)


@pytest.mark.parametrize("name", ["stacks", "sample_rate", "input_type", "output_distribution"])
def test_what_no_file_tells_is_asked_for(tmp_path, name):
    case = originals.r9y9(tmp_path, 2)
    value = json.loads((tmp_path / "hparams.json").read_text())[name]
    configure(tmp_path, **{name: ...})
    with pytest.raises(VocoderError, match=f"cannot tell {name}"):
        case.convert()
    case.check(case.convert(**{name: value}))


@pytest.mark.parametrize(("version", "name"), [(1, "legacy"), (2, "postprocess")])
def test_with_no_configuration_its_defaults_are_not_assumed(tmp_path, version, name):
    case = originals.r9y9(tmp_path, version)
    (tmp_path / "hparams.json").unlink()
    known = {"stacks": 2, "sample_rate": 8000, "input_type": "raw", "output_distribution": "Logistic"}
    with pytest.raises(VocoderError, match=f"cannot tell {name}"):
        case.convert(**known)


@pytest.mark.parametrize(
    ("variant", "changes", "message"),
    [
        ({}, {"global_gain_scale": None}, "cannot tell global_gain_scale"),
        ({}, {"stacks": 3}, "4 layers do not make 3 stacks"),
        ({}, {"input_type": "mulaw-quantize"}, "input_type must be one of raw, mulaw"),
        ({}, {"postprocess": "my_filter"}, "postprocess must be one of"),
        ({"outputs": 2}, {}, "output_distribution must be one of Normal"),
        ({"activation": ("Tanh", {})}, {}, "upsample_activation must be one of ReLU"),
        ({"activation": ("GELU", {})}, {}, "only the tanh form"),
        ({"activation": ("ReLU", {})}, {"upsample_params": {}}, "cannot tell upsample_activation"),
        ({"upsample": False}, {"upsample_conditional_features": True}, "no upsampler's tensors"),
    ],
)
def test_refusals(tmp_path, variant, changes, message):
    case = originals.r9y9(tmp_path, 2, **variant)
    configure(tmp_path, **changes)
    with pytest.raises(VocoderError, match=message):
        case.convert()


def test_global_vectors_are_asked_for_and_measured(tmp_path):
    case = originals.r9y9(tmp_path, 2, speakers="vectors")
    with pytest.raises(VocoderError, match="--speaker-vectors"):
        case.convert(speaker_vectors=None)
    np.save(tmp_path / "speakers.npy", np.ones(5))
    with pytest.raises(VocoderError, match="vectors of 4 values, not 5"):
        case.convert()


def test_an_unconditional_model_is_refused(tmp_path):
    case = originals.r9y9(tmp_path, 1, upsample=False)
    case.edit(lambda saved: {name: value for name, value in saved["state_dict"].items() if "1x1c" not in name})
    with pytest.raises(VocoderError, match="unconditional"):
        case.convert()


def test_a_hop_in_milliseconds(tmp_path):
    case = originals.r9y9(tmp_path, 1, upsample=False)
    configure(tmp_path, hop_size=None, frame_shift_ms=0.26)
    case.check()


def test_the_01_recipe_follows_its_decibel_settings(tmp_path):
    recipe = originals.r9y9(tmp_path, 1).convert().recipe
    for magnitude in (0.003, 0.9):
        wanted = (20 * math.log10(magnitude) - 10 + 80) / 80
        assert recipe.scale * math.log(magnitude) + recipe.offset == pytest.approx(wanted)
    assert (recipe.floor, recipe.low, recipe.high, recipe.window) == (pytest.approx(1e-4), 0, 1, "lws")
    assert (recipe.sample_rate, recipe.n_fft, recipe.hop, recipe.fmin, recipe.fmax) == (24_000, 128, 6, 100, 7000)


def test_02_makes_standardised_mels_and_runs_without_statistics(tmp_path):
    case, audio = originals.r9y9(tmp_path, 2), np.random.default_rng(0).uniform(-0.5, 0.5, 600)
    first = Vocoder.load(case.convert(), device="reference").mel(audio, 24_000)
    mean, deviation = np.load(case.options["stats"])
    np.save(case.options["stats"], [0 * mean, 0 * mean + 1])
    raw = Vocoder.load(case.convert(), device="reference").mel(audio, 24_000)
    np.testing.assert_allclose(first.T, (raw.T - mean) / deviation, atol=1e-5)
    with pytest.warns(VocoderWarning, match="meanvar.joblib"):
        model = case.convert(stats=None)
    case.check(model)


def test_the_autovc_preset(tmp_path):
    case = originals.r9y9(tmp_path, 1, layers=24, stacks=4, scales=(4, 4, 4, 4), frames=2)
    configure(tmp_path, legacy=False, stacks=1)  # another model's, in the same folder
    model = case.check(case.convert(preset="autovc"))
    assert (model.sample_rate, model.recipe.name, model.recipe.fmin) == (16_000, "autovc", 90)
