import sys

import numpy as np
import pytest

from tests.convert import originals
from vocoder import Vocoder, VocoderError, VocoderWarning


@pytest.mark.parametrize(
    "variant",
    [
        {},
        {"zipped": False},
        {"form": "parallel"},
        {"form": "state_dict"},
        {"split_cond": True},
        {"window": 3},
        {"window": 12},
        {"L": 1},
        {"L": 5, "max_dilation": 6},
        {"A": 300},
    ],
    ids=str,
)
def test_training_checkpoint(tmp_path, variant):
    originals.nv_trained(tmp_path, **variant).check()
    assert "wavenet" not in sys.modules


def test_dilations_to_512(tmp_path, device):
    model = originals.nv_trained(tmp_path, L=12, max_dilation=512, frames=400).check(device=device)
    assert model.network.dilations[-3:] == (512, 1, 2)


@pytest.mark.parametrize("variant", [{}, {"tanh": False}, {"head_biases": True}, {"R": 24, "S": 24}], ids=str)
def test_exported_dict(tmp_path, variant):
    originals.nv_exported(tmp_path, **variant).check()


def test_the_recipe_comes_from_config_json(tmp_path):
    recipe = originals.nv_trained(tmp_path).convert().recipe
    assert (recipe.sample_rate, recipe.n_fft, recipe.window_length, recipe.hop) == (24_000, 64, 48, 3)
    assert (recipe.bins, recipe.fmax) == (originals.BINS, 12_000)


def test_a_pickled_module_overrules_a_config_that_was_edited_since(tmp_path):
    case, config = originals.nv_trained(tmp_path), tmp_path / "config.json"
    config.write_text(config.read_text().replace('"max_dilation": 2', '"max_dilation": 128'))
    case.check()


def test_a_bare_state_dict_asks_for_all_that_it_lost(tmp_path):
    case = originals.nv_trained(tmp_path, form="state_dict")
    (tmp_path / "config.json").unlink()
    with pytest.raises(VocoderError, match=r"--max-dilation N.*upsamp_stride=.*up to 8.*--sample-rate.*config\.json"):
        case.convert()
    given = {"max_dilation": 2, "upsamp_stride": 3, "sample_rate": 8000}
    with pytest.warns(VocoderWarning, match="cannot make mels"):
        assert case.check(case.convert(**given)).recipe is None


def test_exported_weights_have_nv_wavenets_rate_unless_told(tmp_path):
    case = originals.nv_exported(tmp_path)
    with pytest.warns(VocoderWarning, match="--sample-rate"):
        assert case.convert(sample_rate=None).sample_rate == 16_000
    assert case.convert(sample_rate=22_050).sample_rate == 22_050


def test_exported_weights_refuse_a_mel(tmp_path):
    voice = Vocoder.load(originals.nv_exported(tmp_path).convert(), device="reference")
    with pytest.raises(VocoderError, match=r"no conditioner.*cond_input"):
        voice.synthesize(np.full((80, 20), -5.0))
