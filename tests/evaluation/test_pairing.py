from dataclasses import replace

import numpy as np
import pytest

from tests.mel.samples import model_for, model_without_conditioner, syllables
from tests.scheduler.kit import tiny_model
from vocoder import InputError, Vocoder
from vocoder.evaluation.pairing import Pair, check_comparable, pair_up
from vocoder.model.recipes import RECIPES, find_recipe

score = pytest.importorskip("vocoder.evaluation.measures").score  # it needs pesq

RATE = 22_050


def model_in(name):
    return replace(tiny_model(C=80, unfolds=(4, 64)), sample_rate=RATE, recipe=find_recipe(name))


@pytest.mark.parametrize(
    ("own", "given", "late"),
    [
        ("tacotron2", "tacotron2", 0),
        ("hifigan", "hifigan", 0),
        ("tacotron2,padding=lws", "tacotron2,padding=lws", 1024 - 256),
        ("tacotron2,padding=lws", "speecht5", 1024 - 256),
        ("tacotron2,padding=lws", "tacotron2", 1024 - 256),
        ("kan-bayashi", "kan-bayashi", 255 // 2),
        ("tacotron2", "hifigan", 0),
        ("tacotron2", "bigvgan", 0),
    ],
)
def test_a_late_or_early_output_is_aligned(own, given, late):
    output = np.concatenate([np.zeros(max(late, 0), np.float32), syllables()[max(-late, 0) :], np.zeros(99)])
    recording, aligned = pair_up(model_in(own), find_recipe(given), syllables(), RATE, output).at(RATE)
    assert len(aligned) == len(syllables()) + min(late, 0)
    np.testing.assert_allclose(aligned, recording, atol=1 / 32768)


@pytest.mark.parametrize("name", ["tacotron2,padding=lws", "tacotron2,padding=none", "bigvgan"])
def test_the_shipped_voice_is_nearest_its_recording_where_it_is_aligned(name):
    with Vocoder.load(device="cpu") as voice:
        output = voice.synthesize(voice.mel(syllables(1), RATE, recipe=name), recipe=name)
        recording, output = pair_up(voice.engine.model, find_recipe(name), syllables(1), RATE, output).at(RATE)
    errors = [score(Pair(recording, RATE, np.roll(output, shift), RATE)).mel_error for shift in (-200, 0, 200)]
    assert np.argmin(errors) == 1


@pytest.mark.parametrize(
    ("given", "gain"), [("tacotron2", 2), ("tacotron2,peak=0.9", 1), ("tacotron2,relative=true", 1)]
)
def test_the_level_counts_unless_the_recipe_discards_it(given, gain):
    pair = pair_up(model_in("tacotron2"), find_recipe(given), syllables(), RATE, 2 * syllables())
    np.testing.assert_allclose(pair.output, gain * syllables(), atol=1 / 32768)


def test_the_output_is_clipped_as_in_a_file():
    assert (
        np.abs(pair_up(model_in("tacotron2"), RECIPES["tacotron2"], syllables(), RATE, 9 * syllables()).output).max()
        == 1
    )


@pytest.mark.parametrize(
    ("model", "reason"), [(model_for(), "frames a second"), (model_without_conditioner(), "no mel")]
)
def test_a_model_that_cannot_copy_a_recording_says_why(model, reason):
    with pytest.raises(InputError, match=reason):
        check_comparable(model)
