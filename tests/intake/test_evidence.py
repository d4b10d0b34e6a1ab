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


def outcome(mel, model=None, **options):
    """Whether it was refused, and what was said."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", VocoderWarning)
        try:
            read_mel(model or model_for(), mel, **options)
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


@pytest.mark.parametrize("named", [None, "tacotron2", "hifigan", "speecht5"])
@pytest.mark.parametrize("name", ["parallel-wavegan", "coqui", "rayhane", "rayhane-asymmetric", "styletts"])
def test_what_implies_audio_far_beyond_full_scale_is_refused_under_any_name(name, named):
    mel = standardise(mel_in(name)) if RECIPES[name].standardised else mel_in(name)
    refused, message = outcome(mel, recipe=named)
    assert refused and "beyond full scale" in message and name in message.partition("Likely")[2]


@pytest.mark.parametrize("name", [name for name, recipe in RECIPES.items() if not recipe.standardised])
def test_the_loudest_sounds_are_not_refused_in_their_own_recipe(name):
    for sound in ("clipped", "square wave"):
        assert outcome(analyse(SOUNDS[sound], 22_050, RECIPES[name]), recipe=name) == (False, "")


def test_naming_the_models_recipe_overrules_a_suspicion():
    mel = mel_in("tacotron2-log10")
    assert "log10" in outcome(mel)[1]
    np.testing.assert_array_equal(read_mel(model_for(), mel, recipe="tacotron2"), mel)


@pytest.mark.parametrize("decibels", [10, 20])
def test_noisy_speech_gets_no_warning(clips, decibels):
    for audio, rate in clips:
        noise = np.random.default_rng(0).normal(0, audio.std() * 10 ** (-decibels / 20), len(audio))
        for gain in (0.3, 1 / np.abs(audio).max()):
            assert outcome(analyse(gain * (audio + noise), rate, RECIPES["tacotron2"])) == (False, "")


def test_a_plain_mel_with_statistics_is_refused_and_a_standardised_pause_is_not():
    plain = mel_in("espnet")
    mean, deviation = stats = plain.mean(0), plain.std(0)
    refused, message = outcome(plain, recipe="espnet", stats=stats)
    assert refused and "leave out stats" in message
    pause = np.tile((plain[:3] - mean) / deviation, (40, 1))
    assert outcome(pause, recipe="espnet", stats=stats) == (False, "")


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
