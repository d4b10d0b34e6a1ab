"""Mel matching: what it achieves, and that every engine and every way of calling gives the same."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.backend.recipes import RECIPES, matching_model, noise_and_mel
from tests.scheduler.kit import WAYS, joined, pieces_of, tiny_model
from vocoder import InputError, Recipe, Vocoder
from vocoder.backend.frames import Framing
from vocoder.backend.matching import Matcher, MatchingState
from vocoder.checks import check_engine
from vocoder.mel.analysis import analyse, first_centre
from vocoder.mel.scales import silence, to_log

TACOTRON2 = matching_model(Recipe())


def matched(model, audio, mel):
    return MatchingState(Matcher(model)).push(audio, mel, 0, last=True)


@pytest.mark.parametrize("name", RECIPES)
def test_audio_with_the_wrong_colour_is_brought_to_its_mel(name):
    model = matching_model(RECIPES[name])
    recipe, (audio, mel) = model.recipe, noise_and_mel(model, 60)
    lead = round(recipe.n_fft / 2 - first_centre(recipe)) * (recipe.padding == "lws")  # which such a model speaks too
    coloured = np.convolve(np.pad(audio, (lead, 0)), [0.9, 0.5])[: len(mel) * recipe.hop]

    def error(made):
        found = analyse(made[lead:], recipe.sample_rate, recipe)[8:48]
        wanted = mel[8:48] * model.stats[1] + model.stats[0] if recipe.standardised else mel[8:48]
        return np.abs(to_log(found, recipe) - to_log(wanted, recipe)).mean()

    assert error(matched(model, coloured, mel)) < error(coloured) / 3


def test_audio_that_has_its_mel_is_left_nearly_as_it_is():
    audio, mel = noise_and_mel(TACOTRON2, 40)
    change = matched(TACOTRON2, audio, mel) - audio
    assert np.linalg.norm(change) < 0.06 * np.linalg.norm(audio)  # the phase of the filter for DC


def test_dc_is_removed_and_silence_stays_silent():
    audio, mel = noise_and_mel(TACOTRON2, 80)
    assert abs(matched(TACOTRON2, audio - 0.3, mel)[4096:].mean()) < 1e-3
    assert not matched(TACOTRON2, 0 * audio, mel).any()


def test_a_clipped_band_is_only_a_bound():
    recipe = Recipe(low=-6.0, high=-3.0)
    model, (audio, _) = matching_model(recipe), noise_and_mel(TACOTRON2, 30)
    floor, ceiling = (np.full((30, 80), value, np.float32) for value in (silence(recipe), recipe.high))

    def gain(level, mel):
        return matched(model, level * audio, mel)[2048:-2048].std() / (level * audio)[2048:-2048].std()

    assert gain(1e-3, floor) == pytest.approx(1, abs=0.02) and gain(0.3, floor) < 0.5
    assert gain(30, ceiling) == pytest.approx(1, abs=0.02) and gain(0.03, ceiling) > 2


@pytest.mark.parametrize("name", RECIPES)
@given(length=st.integers(1, 400), data=st.data())
def test_chunks_change_no_bit(name, length, data):
    model = matching_model(RECIPES[name])
    audio, mel = noise_and_mel(model, 400 // model.hop + 1)
    cuts = sorted(data.draw(st.sets(st.integers(1, length), max_size=6)) - {length})
    matching, parts = MatchingState(Matcher(model)), np.split(audio[:length], cuts)
    chunks = [matching.push(part, mel, 0, last=part is parts[-1]) for part in parts]
    assert np.array_equal(joined(chunks), matched(model, audio[:length], mel)) and len(joined(chunks)) == length


@pytest.mark.parametrize("name", RECIPES)
def test_every_call_gives_the_matched_decoding(device, name):
    model = matching_model(RECIPES[name], priming=3)
    _, mel = noise_and_mel(model, 15)
    options = {"layout": "frames-first", "recipe": model.recipe, "stats": model.stats}
    with Vocoder.load(model, device=device, max_streams=2) as voice:
        check_engine(voice.engine, [mel, mel[::-1].copy(), mel], steps=9 * model.hop + 5)
        whole = voice.synthesize(mel, **options)
        np.testing.assert_allclose(whole, matched(model, voice.decode(voice.engine.generate(mel)), mel), atol=1e-4)
        assert all(np.array_equal(way(voice, mel, **options), whole) for way in WAYS.values())
        assert np.array_equal(joined(voice.stream(pieces_of(mel, 1), **options)), whole)
        assert [len(audio) for audio in voice.synthesize_batch([mel[:1], mel[:0]], **options)] == [model.hop, 0]


def test_lookahead_counts_the_delay_and_the_option_overrules_the_model():
    model = matching_model(RECIPES["plain"])
    _, mel = noise_and_mel(model, 30)
    heard, lags = [], []

    def source():
        for count, piece in enumerate(pieces_of(mel, 10), 1):
            yield piece
            lags.append(10 * count - len(joined(heard)) // model.hop)

    with Vocoder.load(model) as voice, Vocoder.load(model, match_mel=False) as plain:
        for chunk in voice.stream(source()):
            heard.append(chunk)
        assert lags == [voice.lookahead] * 3 and voice.lookahead == plain.lookahead + Framing.of(model).delay
        np.testing.assert_allclose(plain.synthesize(mel), plain.decode(voice.engine.generate(mel)), atol=1e-5)
    with Vocoder.load(dataclasses.replace(model, match_mel=False), match_mel=True) as voice:
        assert np.array_equal(voice.synthesize(mel), joined(heard))


def test_parallel_segments_are_matched(device):
    model = matching_model(dataclasses.replace(RECIPES["plain"], sample_rate=1000, fmax=500))
    _, mel = noise_and_mel(model, 90)
    with Vocoder.load(model, device=device) as voice, Vocoder.load(model, device=device, match_mel=False) as plain:
        both = [each.synthesize(mel, parallel=True, recipe=model.recipe) for each in (voice, plain)]
        assert np.array_equal(voice.synthesize_batch([mel[:50], mel], parallel=True, recipe=model.recipe)[1], both[0])
    with_it, without = (np.abs(analyse(audio, 1000, model.recipe)[:90] - mel).mean() for audio in both)
    assert with_it < without / 2


def test_a_model_that_cannot_have_it_says_why():
    with pytest.raises(InputError, match="cannot have mel matching: it has no mel recipe"):
        Vocoder.load(tiny_model(), match_mel=True)
    with pytest.raises(InputError, match=r"cannot have mel matching: .*level"):
        matching_model(Recipe(relative=True))
