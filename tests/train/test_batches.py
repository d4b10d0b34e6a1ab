from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch

from tests.train.conftest import hum
from vocoder.backend.coding import encode
from vocoder.checks import relative_error
from vocoder.errors import InputError, VocoderWarning
from vocoder.mel.analysis import mel_for, prefilter
from vocoder.mel.bands import peak_gain
from vocoder.model.recipes import RECIPES, find_recipe
from vocoder.train import batches, corpus
from vocoder.train.bandwidth import cutoff
from vocoder.train.batches import Batch, Batches
from vocoder.train.recordings import Recording, read_recordings
from vocoder.train.untrained import untrained_model

CPU = torch.device("cpu")
HISS = np.random.default_rng(0).normal(0, 0.05, 22_050).astype(np.float32)
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
UNUSUAL = [
    "tacotron2,hop=251,window=hamming,filters=slaney-unnormalised",
    "tacotron2,padding=none,n_fft=2048,hop=128,highpass=200,emphasis=0.9",
    "hifigan,n_fft=64,window_length=64,hop=512,bins=8",
    "tacotron2-power-db,relative=true,depth=50",
    "tacotron2-db,depth=30",
]


def model_in(name, shape="nv-large"):
    """By default its samples are classes, which show exactly where in the audio a segment lies."""
    recipe = find_recipe(name)
    stats = np.array([[-2.0], [0.5]]).repeat(recipe.bins, 1) if recipe.standardised else None
    return untrained_model(recipe, stats, shape=shape, layers=1, residual=2, skip=2, width=2)


MODEL = model_in("tacotron2")


@pytest.fixture
def unvaried(monkeypatch):
    for share in ("SILENT", "BLURRED", "PAUSED"):
        monkeypatch.setattr(batches, share, 0)
    monkeypatch.setattr(batches, "FIXED", batches.FIXED._replace(quiet=0))
    monkeypatch.setattr(batches, "GAIN_DB", (0, 0))


def draw(audio, size, *, model=MODEL, mel=None, frames=4, cooling=0.25, device=CPU, varied=True, **changes):
    recordings = [Recording(Path(), audio, model.sample_rate, mel)]
    source = corpus.load_corpora(recordings, recordings, model, device)[1]  # the one with no other speeds
    drawer = Batches(model, replace(source, **changes), size=size, frames=frames, cooling=cooling, varied=varied)
    return Batch(*(part.cpu().numpy() for part in drawer.draw(1, 0)[0]))


def load_corpus(folder, sample_rate, device, recipe="tacotron2"):
    recordings = read_recordings(folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(corpus, "COPIES_FOR_A_CONVERTED", 99)
        return corpus.load_corpora(recordings, [], model_in(f"{recipe},sample_rate={sample_rate}"), device)[0]


def output_for(model, audio):
    """What the model should make of the audio's mel, as the projects that own the recipes train theirs."""
    recipe = model.recipe
    filtered = np.convolve(audio, prefilter(replace(recipe, emphasis=0)))[: len(audio)]
    return np.pad(filtered, (recipe.n_fft - recipe.hop if recipe.padding == "lws" else 0, 0))


def start_of(classes, model, output):
    """The sample of `output` at which a segment begins."""
    stretches = np.lib.stride_tricks.sliding_window_view(model.decoder.encode(output), len(classes))
    first = (stretches[:, :64] == classes[:64]).sum(1).argmax()
    assert (stretches[first] == classes).mean() > 0.995  # float32 and float64 may round a tie differently
    return first + 1


def at_its_peak(audio, recipe):
    measured = audio if recipe.peak_first else np.convolve(audio, prefilter(recipe))[: len(audio)]
    return audio * np.float32(recipe.peak / peak_gain(recipe) / np.abs(measured).max()) if recipe.peak else audio


@pytest.mark.parametrize("where", DEVICES)
@pytest.mark.parametrize("recipe", [*RECIPES, *UNUSUAL])
def test_a_segment_has_the_mel_and_the_classes_that_synthesis_would(recipe, where):
    model = model_in(recipe)
    rate, hop = model.sample_rate, model.hop
    audio = at_its_peak(hum(1, rate) + np.resize(HISS / 5, rate) * np.linspace(0, 1, rate, dtype="f"), model.recipe)
    # Segments that begin on a frame can be compared with the whole recording's mel.
    with pytest.MonkeyPatch.context() as patch:
        late = model.recipe.n_fft - hop if model.recipe.padding == "lws" else 0
        patch.setattr(torch, "randint", lambda *_, device, **__: torch.tensor([[20 * hop - late]], device=device))
        batch = draw(audio, 1, model=model, device=torch.device(where), varied=False)
    assert start_of(batch.samples[0], model, output_for(model, audio)) == 20 * hop
    wanted = mel_for(model, audio, rate).T[20 - model.lookbehind : 24 + model.lookahead]
    np.testing.assert_allclose(batch.mel[0], wanted, atol=2e-3 * max(model.recipe.scale, 1), rtol=1e-4)


@pytest.mark.parametrize("where", DEVICES)
@pytest.mark.parametrize("recipe", ["bigvgan", "r9y9-0.1", "r9y9-0.2", "rayhane", "rtvc", UNUSUAL[1]])
def test_a_given_mel_lies_over_its_own_samples_at_its_own_level(monkeypatch, recipe, where):
    monkeypatch.setattr(batches, "SILENT", 0)
    model = model_in(recipe)
    audio = hum(1, model.sample_rate) + np.random.default_rng(1).normal(0, 0.05, model.sample_rate).astype("f")
    mel = mel_for(model, audio, model.sample_rate).T + np.float32(0.25)
    batch = draw(audio, 8, model=model, mel=mel, device=torch.device(where))
    for segment, classes in zip(batch.mel, batch.samples, strict=True):
        frame, rest = divmod(start_of(classes, model, output_for(model, at_its_peak(audio, model.recipe))), model.hop)
        assert rest == 0 and (segment == mel[frame - model.lookbehind : frame + 4 + model.lookahead]).all()


def test_the_floor_under_a_recordings_greatest_band_follows_the_gain(unvaried, monkeypatch):
    model = model_in("tacotron2-db,depth=30")
    plain = draw(hum(1, 22_050), 4, model=model)
    monkeypatch.setattr(batches, "GAIN_DB", (-6, -6))
    np.testing.assert_allclose(draw(hum(1, 22_050), 4, model=model).mel, plain.mel - 6, atol=1e-3)


@pytest.mark.parametrize("recipe", ["tacotron2", "vocos", "rayhane", "styletts"])
def test_only_voiced_sounds_and_background_are_cooled(unvaried, recipe):
    model = model_in(recipe)
    np.testing.assert_allclose(draw(hum(1, 22_050), 4, model=model).temperature, 0.75, atol=0.01)
    np.testing.assert_allclose(draw(HISS / 300, 4, model=model).temperature, 0.75, atol=0.01)
    np.testing.assert_allclose(draw(HISS, 4, model=model).temperature, 1, atol=0.01)
    assert (draw(hum(1, 22_050), 4, model=model, cooling=0).temperature == 1).all()


@pytest.mark.parametrize("mel", [None, np.zeros((87, 80), np.float32)])
def test_a_hundredth_of_the_segments_are_silent_and_no_other_has_a_gap(mel):
    batch = draw(HISS * 4, 2000, frames=2, mel=mel)
    at_floor = (batch.mel < np.log(1.001e-5)).all(2)
    silent = at_floor.all(1)
    assert 0.005 < silent.mean() < 0.015
    assert (batch.samples[silent] == 128).all()
    assert not at_floor[~silent].any()
    assert not (batch.samples[~silent, 1:].reshape(-1, 16) == 128).all(1).any()


def test_a_segment_has_the_mark_of_its_own_recording(unvaried):
    two = {"ends": torch.tensor([22_050, 44_100]), "narrow": torch.tensor([0, 0.4]), "greatest": torch.zeros(2)}
    batch = draw(np.concatenate([HISS, 0 * HISS]), 200, **two)
    from_second = (batch.mel[:, batch.mel.shape[1] // 2] < -11).all(1)
    whole = np.ptp(batch.mel.mean(2), axis=1) < 1
    assert batch.narrow.dtype == np.float32 and 0.3 < from_second.mean() < 0.7
    np.testing.assert_allclose(batch.narrow[whole], 0.4 * from_second[whole])


def test_blurring_smooths_both_axes_and_leaves_the_targets(unvaried, monkeypatch):
    sharp = draw(HISS, 16)
    monkeypatch.setattr(batches, "BLURRED", 1)
    blurred = draw(HISS, 16)
    for axis in (1, 2):
        assert np.diff(blurred.mel, axis=axis).std() < 0.8 * np.diff(sharp.mel, axis=axis).std()
    assert blurred.mel.mean() == pytest.approx(sharp.mel.mean(), abs=1e-3)
    assert (blurred.samples == sharp.samples).all()
    assert (blurred.temperature == sharp.temperature).all()


@pytest.mark.parametrize("varied", [True, False])
def test_a_new_voice_learns_from_a_softer_mel_than_its_samples_were_made_under(unvaried, monkeypatch, varied):
    model, (bin_weight, frame_weight) = model_in("tacotron2", "voice"), batches.SOFTENING
    soft = draw(HISS, 4, model=model, varied=varied)
    monkeypatch.setattr(batches, "SOFTENING", (0, 0))
    sharp = draw(HISS, 4, model=model, varied=varied)
    across_frames, across_bins = ([weight, 1 - 2 * weight, weight] for weight in (frame_weight, bin_weight))
    wanted = np.lib.stride_tricks.sliding_window_view(sharp.mel, (3, 3), (1, 2)) @ across_bins @ across_frames
    np.testing.assert_allclose(soft.mel[:, 1:-1, 1:-1], wanted, atol=1e-5)
    assert np.abs(soft.mel - sharp.mel).max() > 0.1 and (soft.samples == sharp.samples).all()


def test_every_rate_is_resampled_to_every_speed(recordings):
    loaded = load_corpus(recordings, 22_050, CPU)
    assert (loaded.files, loaded.seconds, loaded.ends[-1]) == (3, 2.5, len(loaded.audio))
    copies = np.split(loaded.audio.numpy(), loaded.ends[:-1])
    pitches = [np.abs(np.fft.rfft(copy, 22_050 * 2)).argmax() / 2 for copy in copies]
    np.testing.assert_allclose(pitches, np.outer(corpus.SPEEDS, [110, 140, 190]).ravel(), atol=1)


def hiss_up_to(hertz, rate, seconds=1):
    spectrum = np.fft.rfft(np.random.default_rng(0).normal(0, 0.05, rate * seconds))
    return np.fft.irfft(spectrum * (np.arange(len(spectrum)) <= hertz * seconds))


@pytest.mark.parametrize(("hertz", "rate"), [(3400, 8000), (7600, 22_050), (11_025, 22_050), (16_000, 48_000)])
def test_the_cutoff_is_measured(hertz, rate):
    assert cutoff(hiss_up_to(hertz, rate) + hum(1, rate), rate) == pytest.approx(hertz, rel=0.015)


@pytest.mark.parametrize("audio", [np.zeros(5000), np.ones(1)])
def test_a_recording_with_nothing_to_measure_counts_as_wide(audio):
    assert cutoff(audio, 16_000) == 8000


def marks(folder, sample_rate, *recordings):
    """[speeds, recordings]"""
    for index, (hertz, rate, seconds) in enumerate(recordings):
        soundfile.write(folder / f"{index}.wav", hiss_up_to(hertz, rate, seconds), rate)
    return load_corpus(folder, sample_rate, CPU).narrow.numpy().reshape(-1, len(recordings))


@pytest.mark.parametrize("scale", [1, 2])
def test_each_copy_is_marked_by_its_cutoff_times_its_speed(tmp_path, scale):
    cutoffs, rates = np.array([10_600, 7600, 9000, 20_000]), [22_050, 16_000, 44_100, 48_000]
    found = marks(tmp_path, 22_050 * scale, *((c * scale, r * scale, 1) for c, r in zip(cutoffs, rates, strict=True)))
    np.testing.assert_allclose(found, ((10_500 - np.outer(corpus.SPEEDS, cutoffs)) / 2700).clip(0, 1), atol=0.06)
    assert 0.3 < found[corpus.SPEEDS.index(0.9), 0] < 0.4


def test_a_corpus_that_is_almost_all_narrow_teaches_its_own_band(tmp_path):
    found = marks(tmp_path, 22_050, (7600, 16_000, 10), (10_600, 22_050, 1))
    assert not found.any()  # since its mels show where each copy ends
    assert marks(tmp_path, 22_050, (7600, 16_000, 8), (10_600, 22_050, 1))[0].tolist() == [1, 0]


def test_no_copy_is_marked_where_the_mel_covers_the_whole_band(tmp_path):
    assert marks(tmp_path, 22_050, (7600, 16_000, 1), (10_600, 22_050, 1)).any()
    assert not load_corpus(tmp_path, 22_050, CPU, "tacotron2,fmax=11025").narrow.any()


@pytest.mark.parametrize("recipe", ["tacotron2", "bigvgan", "espnet"])
def test_converted_mels_lie_over_their_own_audio(recipe):
    model, rate = model_in(recipe), find_recipe(recipe).sample_rate
    bursts = np.resize(HISS, 2 * rate) * (0.02 + np.sin(np.arange(2 * rate, dtype="f") / 400) ** 8)
    loaded = corpus.load_corpora([Recording(Path(), bursts, rate)] * 9, [], model, CPU)[0]
    assert len(loaded.ends) == 9 * 14 and loaded.ends[26] == len(loaded.mel) * model.hop
    audios, mels = np.split(loaded.audio.numpy(), loaded.ends[:9]), np.split(loaded.mel.numpy(), loaded.ends[:9] // 256)
    for audio, mel in zip(audios[:9], mels[:9], strict=True):
        own = {shift: mel_for(model, np.roll(audio, shift), rate)[20:60, 5:150].mean(0) for shift in (-128, 0, 128)}
        fits = {shift: np.corrcoef(levels, mel[5:150, 20:60].mean(1))[0, 1] for shift, levels in own.items()}
        assert max(fits, key=fits.get) == 0


@pytest.mark.parametrize("where", DEVICES)
@pytest.mark.parametrize("recipe", [*RECIPES, *UNUSUAL])
def test_a_new_voices_samples_are_those_that_encode_gives_and_near_unit_variance(recipe, where):
    model = model_in(recipe, "voice")
    rate, hop, bands = model.sample_rate, model.hop, model.network.bands
    audio = at_its_peak(hum(1, rate) + np.resize(HISS / 5, rate), model.recipe)
    with pytest.MonkeyPatch.context() as patch:
        late = model.recipe.n_fft - hop if model.recipe.padding == "lws" else 0
        patch.setattr(torch, "randint", lambda *_, device, **__: torch.tensor([[20 * hop - late]], device=device))
        patch.setattr(batches, "RELATIVE", batches.RELATIVE._replace(dither=0))
        batch = draw(audio, 1, model=model, device=torch.device(where), varied=False)
    mel = mel_for(model, audio, rate).T
    wanted = encode(model, output_for(model, audio)[: len(mel) * hop], mel)[20 * hop - bands : 24 * hop]
    assert relative_error(batch.samples[0], wanted) < 0.01  # their windows begin at other samples
    assert model.recipe.relative or model.recipe.depth or 0.4 < wanted.std() < 2.5


def test_a_new_voice_hears_all_levels_alike_and_noise_under_a_silent_mel():
    batch = draw(HISS * 4, 1000, model=model_in("tacotron2", "voice"), frames=2)
    levels, silent = batch.mel.mean((1, 2)), (batch.mel < np.log(1.001e-5)).all((1, 2))
    assert silent.any() and np.ptp(levels[~silent]) > np.log(100)
    assert batch.samples.std(1).min() > 0.85 and batch.samples.std(1).max() < 1.25


@pytest.mark.parametrize(("recipe", "wanted"), [("tacotron2", [0.75, 1, 1, 0.7]), ("bigvgan", [0.75, 1, 1, 1])])
def test_only_the_lowest_band_and_one_above_the_mel_are_cooled(unvaried, recipe, wanted):
    model = model_in(recipe, "voice")
    temperature = draw(hum(1, model.sample_rate), 4, model=model).temperature
    assert np.abs(temperature - wanted).max() < 0.01


def test_a_pause_is_a_quiet_flat_mel_over_white_noise(unvaried, monkeypatch):
    model, sound = model_in("tacotron2", "voice"), hum(1, 22_050)
    monkeypatch.setattr(batches, "RELATIVE", batches.RELATIVE._replace(quiet=0))
    plain = draw(sound, 32, model=model, frames=16)
    monkeypatch.setattr(batches, "PAUSED", 1)
    batch = draw(sound, 32, model=model, frames=16)
    paused = (batch.mel != plain.mel).any(2)
    assert (
        0.3 < paused.mean() < 0.7 and batch.mel[paused].max() < -6.5 and np.ptp(batch.mel[paused], axis=1).max() < 0.3
    )
    changed = batch.samples != plain.samples
    at_centres = changed[:, model.network.shape.E :: model.hop]
    assert (at_centres == paused[:, model.lookbehind : model.lookbehind + 16]).all()
    assert batch.samples[changed].std() == pytest.approx(1, abs=0.02)


def test_the_past_is_heard_in_noise_of_a_level_for_each_segment(monkeypatch):
    monkeypatch.setattr(batches, "MISHEARD_DB", 0)
    batch = draw(HISS, 200, model=model_in("tacotron2", "voice"))
    deviations = (batch.heard - batch.samples).std(1)
    np.testing.assert_allclose(np.quantile(deviations, [0, 0.5, 1]), [0, 0.075, 0.15], atol=0.015)


def test_only_the_upper_bands_are_heard_at_another_gain_and_each_at_one(monkeypatch):
    monkeypatch.setattr(batches, "MISHEARD_NOISE", 0)
    model = model_in("tacotron2", "voice")
    batch = draw(HISS, 400, model=model, frames=2)
    decibels = 20 * np.log10(batch.heard / batch.samples).reshape(400, -1, 4)
    assert not decibels[..., 0].any() and np.ptp(decibels, axis=1).max() < 1e-4
    np.testing.assert_allclose(decibels[:, 0, 1:].std(0), batches.MISHEARD_DB, rtol=0.15)


def test_held_out_segments_are_heard_as_they_are():
    held_out = draw(HISS, 4, model=model_in("tacotron2", "voice"), varied=False)
    assert (held_out.heard == held_out.samples).all()


@pytest.mark.parametrize(("match_mel", "deviation"), [(True, 1), (False, np.exp(-1))])
def test_only_a_voice_without_matching_learns_to_make_up_for_an_inexact_mel(unvaried, match_mel, deviation):
    model = replace(model_in("tacotron2", "voice"), match_mel=match_mel)
    too_loud = mel_for(model, HISS, 22_050).T + np.float32(1)
    assert draw(HISS, 8, model=model, mel=too_loud).samples.std() == pytest.approx(deviation, rel=0.15)


def test_a_large_corpus_gets_fewer_speeds(recordings, monkeypatch):
    monkeypatch.setattr(corpus, "ROOM", 1000)
    assert len(load_corpus(recordings, 22_050, CPU).audio) == 2.5 * 22_050


def test_unreadable_audio_is_reported_and_other_files_are_left_out_in_one_line(recordings):
    (recordings / "broken.wav").write_bytes(b"RIFF")
    (recordings / "gone.flac").symlink_to("nowhere")
    (recordings / "transcripts.txt").write_text("hello")
    with pytest.warns(VocoderWarning) as caught:
        assert load_corpus(recordings, 22_050, CPU).files == 3
    others, broken, gone = (str(warning.message) for warning in caught)
    assert "transcripts.txt" in others and "broken.wav" in broken and "gone.flac" in gone


def test_too_little_audio_is_refused():
    with pytest.raises(InputError, match="too little"):
        draw(HISS[:2000], 1)
