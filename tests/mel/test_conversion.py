import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st

from tests.mel.samples import mel_in, model_for, some_stats, syllables
from vocoder import Vocoder
from vocoder.audio import read_audio
from vocoder.errors import InputError, VocoderWarning
from vocoder.intake.mels import Mel, MelStream, read_mel
from vocoder.mel import sharpening
from vocoder.mel.analysis import analyse, first_centre
from vocoder.mel.bands import band_map, typical_logs
from vocoder.model.recipes import RECIPES, find_recipe


@pytest.mark.parametrize("name", ["waveglow", "tacotron2-db", "tacotron2-log10", "tacotron2-linear"])
def test_a_change_of_scale_is_exact(name):
    np.testing.assert_allclose(read_mel(model_for(), mel_in(name), recipe=name), mel_in(), atol=1e-5)


def test_a_change_of_padding_alone_changes_nothing():
    np.testing.assert_array_equal(read_mel(model_for(), mel_in("hifigan"), recipe="hifigan"), mel_in("hifigan"))


def test_a_clipped_scale_is_exact_in_both_directions():
    full_band = mel_in("tacotron2-2018")
    to_clipped = read_mel(model_for("coqui"), full_band, recipe="tacotron2-2018")
    np.testing.assert_allclose(to_clipped, mel_in("coqui"), atol=1e-5)
    back = read_mel(model_for("tacotron2-2018"), mel_in("coqui"), recipe="coqui")
    np.testing.assert_allclose(back, np.maximum(full_band, np.log(1e-4)), atol=1e-5)


def test_statistics_are_undone_and_the_models_applied():
    theirs, ours, raw = some_stats(1), some_stats(2), mel_in("espnet")
    model, wanted = replace(model_for("espnet"), stats=ours), (raw - ours[0]) / ours[1]
    np.testing.assert_allclose(read_mel(model, (raw - theirs[0]) / theirs[1], stats=theirs), wanted, atol=1e-5)
    np.testing.assert_allclose(read_mel(model, raw, recipe="parallel-wavegan"), wanted, atol=1e-5)
    np.testing.assert_array_equal(read_mel(model, wanted, recipe="espnet"), wanted)


def test_a_standardised_mel_needs_its_statistics():
    raw = mel_in("espnet")
    with pytest.raises(InputError, match=r"--stats.*typical"):
        read_mel(model_for(), (raw - raw.mean(0)) / raw.std(0), recipe="espnet")


def test_typical_statistics_stand_in_for_lost_ones(shared):
    standardised, natural = (
        np.load(shared / "mels" / name) for name in ("lj_pwg_norm_LJ050-0269.npy", "lj_ln_13091.npy")
    )
    converted = read_mel(model_for(), standardised, recipe="parallel-wavegan", stats="typical")
    assert np.abs(converted - natural).mean() < 0.8


@pytest.mark.parametrize(
    ("model", "words"), [(replace(model_for(), recipe=None), "no mel recipe"), (model_for("espnet"), "no statistics")]
)
def test_models_that_nothing_converts_to(model, words):
    with pytest.raises(InputError, match=words):
        read_mel(model, mel_in(), recipe="tacotron2")


def error_against_tacotron2(audio, rate, name):
    """The mean error of the audible part."""
    recipe = find_recipe(name)
    audio = audio * (0.999 / np.abs(audio).max())  # as some recipes do
    same_rate = recipe.hop * 22_050 == 256 * recipe.sample_rate
    early = round(first_centre(recipe) * rate / recipe.sample_rate) if same_rate else 0  # such frames stay in place
    wanted = analyse(np.roll(audio, -early), rate, RECIPES["tacotron2"]).clip(-9)
    found = read_mel(model_for(), analyse(audio, rate, recipe), recipe=name).clip(-9)
    assert abs(len(found) - len(wanted)) <= (3 if same_rate else 1)
    count = min(len(found), len(wanted)) - 1
    return np.abs(found[:count] - wanted[:count]).mean()


# Pre-emphasis and peak scaling hide the level, and a clip at -4 hides what is quiet.
LOOSER = {"rayhane": 0.7, "rayhane-wavenet": 0.7, "rayhane-asymmetric": 0.7, "r9y9-0.1-16k": 0.35}


@pytest.mark.parametrize("name", RECIPES)
def test_recordings_in_every_recipe_come_close_to_the_true_mel(shared, name):
    clips = [read_audio(path) for path in sorted((shared / "speech/test").iterdir())[::4]]
    assert np.mean([error_against_tacotron2(*clip, name) for clip in clips]) < LOOSER.get(name, 0.25)


@pytest.mark.parametrize("name", ["nv-wavenet", "torchaudio-wavernn", "bigvgan", "vocos", "tacotron2-power"])
def test_other_bands_rates_and_hops_come_close(name):
    assert error_against_tacotron2(syllables(), 22_050, name) < 0.25


def test_gain_passes_through_an_estimate():
    louder, plain = (read_mel(model_for(), mel_in("vocos") + gain, recipe="vocos") for gain in (1, 0))
    np.testing.assert_allclose((louder - plain)[plain > -11], 1, atol=0.01)


@given(
    source=st.sampled_from(
        ["tacotron2", "nv-wavenet", "cosyvoice2", "vocos", "r9y9-0.1-16k", "rayhane", "tacotron2-power"]
    ),
    target=st.sampled_from(["tacotron2", "autovc", "bigvgan", "tacotron2-linear"]),
    sizes=st.lists(st.integers(0, 3) | st.integers(0, 15), max_size=5),
)
def test_pieces_and_slices_have_the_bits_of_the_whole(source, target, sizes):
    model, mel = model_for(target), mel_in(source)[10:][: sum(sizes)]
    whole, stream = Mel(model, mel, recipe=source), MelStream(model, recipe=source)
    pieces = [stream.push(piece) for piece in np.split(mel, np.cumsum(sizes, dtype=int))]
    np.testing.assert_array_equal(np.concatenate([*pieces, stream.finish()]), whole[:])
    for frame in range(len(whole)):
        np.testing.assert_array_equal(whole[frame : frame + 1], whole[:][frame : frame + 1])


@pytest.mark.parametrize("name", RECIPES)
def test_a_stream_of_single_frames_keeps_up_and_has_the_same_bits(name):
    mel, stream = mel_in(name), MelStream(model_for(), recipe=name)
    pieces, rest = [stream.push(frame) for frame in mel], stream.finish()
    assert len(rest) <= max(3, 2.5 * len(read_mel(model_for(), mel, recipe=name)) / len(mel))
    np.testing.assert_array_equal(np.concatenate([*pieces, rest]), read_mel(model_for(), mel, recipe=name))


@pytest.mark.parametrize("name", [None, "nv-wavenet"])
def test_memory_does_not_grow_with_length(name):
    def peak(repeats):
        mel = np.tile(mel_in().T.astype(np.float64), repeats)
        tracemalloc.start()
        checked = Mel(model_for(), mel, recipe=name)
        assert len(checked[-500:]) == 500
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(40) + 50_000 > peak(400)


def test_a_stream_keeps_its_first_clear_layout():
    mel, stream = mel_in(), MelStream(model_for())
    stream.push(mel[:3])
    np.testing.assert_array_equal(stream.push(mel[3:83]), mel[3:83])
    with pytest.raises(InputError, match="earlier pieces"):
        stream.push(mel[83:].T)


def test_a_stream_is_refused_only_before_its_first_audio():
    wrong = mel_in("tacotron2-db")
    with pytest.raises(InputError, match="tacotron2-db"):
        MelStream(model_for()).push(wrong[:1])
    stream = MelStream(model_for())
    stream.push(mel_in(frames=1))
    stream.may_refuse = False
    with pytest.warns(VocoderWarning, match="tacotron2-db") as caught:
        assert sum(len(stream.push(frame)) for frame in wrong) == len(wrong)
        stream.finish()
    assert len(caught) == 1


def test_a_stream_that_goes_wrong_late_is_warned_of():
    stream = MelStream(model_for())
    stream.may_refuse = False
    for piece in np.array_split(np.tile(mel_in(), (4, 1)), 20):
        stream.push(piece)
    with pytest.warns(VocoderWarning, match="beyond full scale"):
        stream.push(mel_in() + 5)
        stream.finish()


def test_a_streams_error_counts_frames_from_its_start():
    stream = MelStream(model_for())
    stream.push(mel_in(frames=30))
    with pytest.raises(InputError, match="frame 30 "):
        stream.push(np.full((2, 80), np.nan))


@pytest.mark.parametrize("name", ["speecht5", "rayhane"])
def test_a_loud_low_voice_is_given_no_rumble_below_the_sources_bands(name):
    hum = np.sin(np.outer(np.arange(22_050) * 2 * np.pi * 105 / 22_050, np.arange(1, 9))).sum(1).astype(np.float32) / 9
    converted = read_mel(model_for(), analyse(hum, 22_050, RECIPES[name]), recipe=name, layout="frames-first")
    lowest, fundamental = converted[10:-10, [0, 2]].mean(0)
    assert lowest < fundamental - 3


def test_the_band_that_a_low_voice_leaks_into_is_lowered_little_more_than_its_neighbour():
    source, target = RECIPES["speecht5"], RECIPES["tacotron2"]
    weights, offsets = band_map(source, target)
    lowered = typical_logs(target) - (typical_logs(source) @ weights + offsets)
    np.testing.assert_allclose(lowered[:3], [2.2, 1.57, 0.19], atol=0.02)
    assert not lowered[3:].round(9).any()


LONG_WINDOWS = ["cosyvoice2", "speecht5", "cosyvoice2,n_fft=2400,window_length=2400,hop=300,bins=128,power=2"]


@pytest.fixture(scope="module")
def example_speech():
    with Vocoder.load(device="cpu") as voice:
        return voice.synthesize(np.load(Path(__file__).parents[2] / "examples" / "mel.npy"))


@pytest.mark.parametrize("name", LONG_WINDOWS)
def test_sharpening_undoes_a_good_part_of_a_long_windows_error(name, example_speech, monkeypatch):
    sharpened = error_against_tacotron2(example_speech, 22_050, name)
    monkeypatch.setattr(sharpening.Sharpening, "changes", lambda *arguments: 0)
    assert sharpened < 0.8 * error_against_tacotron2(example_speech, 22_050, name)


def test_sharpening_leaves_digital_silence_as_it_is(monkeypatch):
    mel = analyse(np.pad(syllables(), (0, 22_050)), 22_050, RECIPES["cosyvoice2"])
    sharpened = read_mel(model_for(), mel, recipe="cosyvoice2")
    monkeypatch.setattr(sharpening.Sharpening, "changes", lambda *arguments: 0)
    np.testing.assert_array_equal(sharpened[-70:], read_mel(model_for(), mel, recipe="cosyvoice2")[-70:])


def test_float32_holds_every_sum_of_the_sharpening_network():
    stored = safetensors.numpy.load_file(sharpening.WEIGHTS)
    largest = sharpening.VALUE_UNITS * max(sharpening.MOST_INPUT, sharpening.MOST_HIDDEN)
    for name, weights in stored.items():
        assert weights.dtype == np.int16
        assert largest * np.abs(weights.astype(int)).sum(-1).max() < 1 << 23, name
