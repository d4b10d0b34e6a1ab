import warnings
from dataclasses import replace

import numpy as np
import pytest

from tests.mel.samples import FLOOR, mel_in, model_for, some_stats, syllables
from vocoder.audio import read_audio
from vocoder.corpus.mel_files import load_mel
from vocoder.errors import InputError, VocoderWarning
from vocoder.intake.mels import read_mel
from vocoder.mel.analysis import analyse
from vocoder.model.recipes import RECIPES

pytestmark = pytest.mark.filterwarnings("error")


def outcome(mel, model=None):
    """Whether it was refused, and what was said."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", VocoderWarning)
        try:
            read_mel(model or model_for(), mel)
        except InputError as error:
            return True, str(error)
    return False, " ".join(str(warning.message) for warning in caught)


def standardise(mel):
    return (mel - mel.mean(0)) / mel.std(0)


@pytest.fixture(scope="module")
def clips(shared):
    return [read_audio(path) for path in sorted((shared / "speech/test").iterdir())]


@pytest.mark.parametrize("name", ["r9y9-0.1", "autovc", "tacotron2-db", "tacotron2-power-db", "tacotron2-linear"])
@pytest.mark.parametrize("frames", [1, 20, None])
def test_unit_range_decibels_and_no_log_are_refused_with_their_names(name, frames):
    refused, message = outcome(mel_in(name)[15:][:frames])
    assert refused and name in message and "--recipe" in message


@pytest.mark.parametrize("name", ["rayhane", "coqui", "tacotron2-log10", "parallel-wavegan"])
def test_recordings_in_closer_scales_are_at_least_warned_of(clips, name):
    for clip in clips:
        mel = analyse(*clip, RECIPES[name])
        _, message = outcome(standardise(mel) if RECIPES[name].standardised else mel)
        assert name in message and "--recipe" in message


def test_a_standardised_mel_is_warned_of():
    assert "parallel-wavegan" in outcome(standardise(mel_in("parallel-wavegan")))[1]


def test_naming_the_models_recipe_overrules_the_check():
    mel = mel_in("r9y9-0.1")
    np.testing.assert_array_equal(read_mel(model_for(), mel, recipe="tacotron2"), mel)


SOUNDS = {
    "quiet": syllables() * 1e-3,
    "clipped": (syllables() * 50).clip(-1, 1),
    "full-scale noise": np.sign(np.random.default_rng(0).standard_normal(30_000)),
    "square wave": np.sign(np.sin(np.arange(30_000) / 30)),
    "silence": np.zeros(30_000),
}


@pytest.mark.parametrize("sound", SOUNDS)
def test_no_natural_log_mel_is_refused_whole_or_by_the_frame(sound):
    mel = analyse(SOUNDS[sound], 22_050, RECIPES["tacotron2"])
    assert not any(outcome(part)[0] for part in (mel, *mel))


@pytest.mark.parametrize("mel", [mel_in(), np.full((99, 80), FLOOR), np.full((99, 80), FLOOR - 1), mel_in(frames=1)])
def test_clean_mels_and_silence_that_overshoots_pass_untouched(mel):
    np.testing.assert_array_equal(read_mel(model_for(), mel), mel)


def test_logs_of_next_to_nothing_are_floored():
    mel = mel_in()
    mel[:9] = np.log(1e-20)
    assert (read_mel(model_for(), mel)[:9] == FLOOR).all()


def test_clean_recordings_get_no_warning_at_any_gain(clips):
    for audio, rate in clips:
        for gain in (0.01, 0.2, 1, 1 / np.abs(audio).max()):
            assert outcome(analyse(audio * gain, rate, RECIPES["tacotron2"])) == (False, "")


@pytest.mark.parametrize(
    ("name", "likely"),
    [
        ("tacotron2_nvidia_pred.pt", None),
        ("tacotron2_bogihsu_pred_b.pt", None),
        ("fastspeech2_pred.npy", None),
        ("lj_ln_13091.npy", None),
        ("lj_pwg_norm_LJ050-0269.npy", "parallel-wavegan"),
        ("fastvocoder_01_float64.npy", "r9y9-0.1"),
        ("rayhane_pred_unclipped_1.npy", "rayhane"),
        ("rayhane_pred_hop275_1.npy", "rayhane"),
    ],
)
def test_files_that_real_projects_saved(shared, name, likely):
    _, message = outcome(load_mel(shared / "mels" / name, model_for()))
    assert likely in message if likely else not message


@pytest.mark.parametrize("name", RECIPES)
def test_a_model_of_any_recipe_accepts_its_own_mels(clips, name):
    for clip in clips[::4]:
        mel = analyse(*clip, RECIPES[name])
        assert outcome(standardise(mel) if RECIPES[name].standardised else mel, model_for(name)) == (False, "")


@pytest.mark.parametrize("name", ["r9y9-0.1", "coqui", "kan-bayashi", "r9y9-0.2", "tacotron2-linear"])
def test_models_of_other_scales_notice_a_natural_log_mel(name):
    assert "natural log (tacotron2" in outcome(mel_in(), model_for(name))[1]


def test_a_model_that_wants_standardised_mels_notices_raw_ones():
    assert "log10" in outcome(mel_in("r9y9-0.2"), replace(model_for("r9y9-0.2"), stats=some_stats()))[1]


def test_a_model_with_no_recipe_judges_no_values():
    assert outcome(np.full((99, 80), 1e30), replace(model_for(), recipe=None)) == (False, "")
