import numpy as np
import pytest

from tests.convert import originals
from vocoder import VocoderError, VocoderWarning

FILTER = {"mlsa/coef": [-0.4, 0.8, 0.1], "mlsa/alpha": 0.3}
CEPSTRUM = {"mcep/mean": [8.0, 2.0, 0.4]}


@pytest.mark.parametrize(
    ("variant", "makes_mels"),
    [
        ({"taps": 2, "A": 31}, True),
        ({"taps": 1, "upsample": False}, True),
        ({"kind": "world"}, False),
        ({"kind": ""}, False),
        ({"code": 2}, False),
    ],
    ids=str,
)
def test_variants(tmp_path, variant, makes_mels):
    assert (originals.kan_bayashi(tmp_path, **variant).check().recipe is not None) == makes_mels


def test_dilations_to_512(tmp_path, device):
    model = originals.kan_bayashi(tmp_path, depth=10, repeat=1, frames=550).check(device=device)
    assert model.network.priming == 2 * 1023
    assert (model.recipe.standardised, model.recipe.fmax, model.recipe.highpass) == (False, 11_025, 70)


def test_the_stored_filter_is_used_unless_the_model_was_trained_without_it(tmp_path):
    case = originals.kan_bayashi(tmp_path, extra=FILTER | CEPSTRUM, waveforms="data/tr/wav_nwf.scp")
    decoder = case.convert().decoder
    np.testing.assert_allclose([*decoder.mlsa, decoder.mlsa_alpha], [-0.4, 0.8, 0.1, 0.3], rtol=1e-6)
    assert case.convert(use_noise_shaping=False).decoder.mlsa is None
    assert originals.kan_bayashi(tmp_path, extra=FILTER, waveforms="data/tr/wav_hpf.scp").convert().decoder.mlsa is None


def test_an_older_file_gives_the_filter_by_its_mean_cepstrum(tmp_path):
    case = originals.kan_bayashi(tmp_path, extra=CEPSTRUM)
    with pytest.raises(VocoderError, match="--set mcep_alpha"):
        case.convert(sample_rate=48_000)
    with pytest.warns(VocoderWarning, match="mcep_alpha"):
        assert case.convert(sample_rate=16_000).decoder.mlsa_alpha == 0.42
    np.testing.assert_allclose(case.convert(mcep_alpha=0.5).decoder.mlsa, [-0.45, 0.9, 0.2], rtol=1e-6)


def test_world_features_hold_the_cepstrum(tmp_path):
    case = originals.kan_bayashi(tmp_path, kind="world", waveforms="data/tr/wav_ns.scp")
    with pytest.warns(VocoderWarning, match="whitened"):
        assert case.convert().decoder.mlsa is None
    model = case.convert(mcep_alpha=0.0)
    standardising = model.conditioner.stages[0]
    mean = -standardising.bias / standardising.weight.ravel()
    np.testing.assert_allclose(model.decoder.mlsa, [0, mean[3] / 2, mean[4] / 2], rtol=1e-5)


def test_each_missing_side_file_is_asked_for(tmp_path):
    case = originals.kan_bayashi(tmp_path)
    with pytest.raises(VocoderError, match="--sample-rate"):
        case.convert(sample_rate=None)
    stats, config = (tmp_path / "stats.h5").rename(tmp_path / "s"), (tmp_path / "model.conf").rename(tmp_path / "c")
    with pytest.raises(VocoderError, match=r"dilation_depth.*model\.conf"):
        case.convert()
    with pytest.raises(VocoderError, match="6 layers, not dilation_depth 2 times 2"):
        case.convert(dilation_depth=2, dilation_repeat=2)
    with pytest.raises(VocoderError, match="--stats"):
        case.convert(dilation_depth=3)
    case.check(case.convert(stats=stats, config=config, sample_rate=None, preset="espnet-ljspeech-softmax"))


def test_more_input_taps_than_a_model_has_are_refused(tmp_path):
    with pytest.raises(VocoderError, match="kernel_size is 4"):
        originals.kan_bayashi(tmp_path, taps=4).convert()
