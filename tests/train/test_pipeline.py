"""Training for one's own pipeline: its recipe, its acoustic model's predictions, and a validation set."""

import json
import re
import shutil

import numpy as np
import pytest
import soundfile

from tests.train.conftest import hum
from tests.train.test_command import SMALL, status_of, train
from tests.train.test_wavenet import foreign_model
from vocoder import Vocoder, VocoderWarning
from vocoder.backend.reference import condition
from vocoder.checks import relative_error
from vocoder.mel.analysis import make_mel, mel_for
from vocoder.model.load import load_model
from vocoder.model.recipes import RECIPES, find_recipe
from vocoder.train import run
from vocoder.train.refitting import with_recipe
from vocoder.train.untrained import untrained_model

BIGVGAN = ("--recipe", "bigvgan", *SMALL)


def add_pair(folder, mels, name, pitch=140, seconds=0.6, rate=24_000):
    """The mel is a little off, as a prediction is."""
    audio = hum(seconds, rate, pitch)
    mel = make_mel(audio, rate, RECIPES["bigvgan"], None)
    mel += np.random.default_rng(pitch).normal(0, 0.2, mel.shape).astype(np.float32)
    for root in (folder, mels):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(folder / f"{name}.wav", audio, rate)
    np.save(mels / f"{name}.npy", mel)
    return mel.T


@pytest.fixture
def places(tmp_path):
    return tmp_path / "audio", tmp_path / "mels", tmp_path / "voice"


@pytest.fixture
def given(monkeypatch):
    """The mel that each recording, held out or not, reached the corpus with."""
    found, load = ({}, {}), run.load_corpora

    def spy(recordings, held_out, *others):
        for mels, group in zip(found, (recordings, held_out), strict=True):
            mels.clear()
            mels.update({f"{recording.path.parent.name}/{recording.path.stem}": recording.mel for recording in group})
        return load(recordings, held_out, *others)

    monkeypatch.setattr(run, "load_corpora", spy)
    return found


# The envelope has already taken out most of what an eight-bit voice learns first.
@pytest.mark.parametrize(("shape", "nats"), [("nv-large", 1), ("voice", 0.1)])
def test_a_model_of_100_bands_at_24_khz_learns_from_predictions_and_speaks(places, tmp_path, capsys, shape, nats):
    audio, mels, output = places
    for pitch in (120, 150, 180):
        add_pair(audio, mels, f"at {pitch}.0 Hz", pitch, rate=44_100 if pitch == 150 else 24_000)
    mel = add_pair(tmp_path / "held out", mels, "other", 160)
    options = ("--mels", mels, "--validation", tmp_path / "held out", "--steps", 200, "--learning-rate", 0.01)
    assert status_of(audio, output, *BIGVGAN, *options, "--shape", shape) == 0
    said = capsys.readouterr().err
    first, *_, last = map(float, re.findall(r"validation loss (\S+)", said))
    assert last < first - nats and "warning" not in said
    with Vocoder.load(output) as voice:
        speech = voice.synthesize(mel)
        assert (voice.sample_rate, len(speech)) == (24_000, len(mel) * 256) and 0.01 < speech.std() < 1
    assert load_model(output).recipe == RECIPES["bigvgan"]


def test_validation_changes_nothing_and_repeats_its_segments(recordings, tmp_path, capsys):
    options = (*SMALL, "--steps", 3, "--checkpoint-seconds", 0)
    held_out = shutil.copytree(recordings / "more", tmp_path / "held out")
    assert train(recordings, tmp_path / "a", *options) == train(
        recordings, tmp_path / "b", *options, "--validation", held_out
    )
    capsys.readouterr()
    train(recordings, tmp_path / "c", *options, "--validation", held_out, "--learning-rate", 0)
    losses = re.findall(r"validation loss (\S+)", capsys.readouterr().err)
    assert losses == losses[:1] * 4


def test_validating_on_the_training_set_is_warned_of(recordings, tmp_path):
    with pytest.warns(VocoderWarning, match="cannot show overfitting"):
        train(recordings, tmp_path / "voice", *SMALL, "--steps", 1, "--validation", recordings)


def test_namesakes_are_told_apart_by_their_folders(places, given):
    audio, mels, output = places
    wanted = {
        name: add_pair(audio, mels, name, pitch) for name, pitch in {"a/1": 110, "b/1": 130, "dev/1": 150}.items()
    }
    train(audio, output, *BIGVGAN, "--steps", 1, "--mels", mels, "--validation", audio / "dev")
    assert (list(given[0]), list(given[1])) == (["a/1", "b/1"], ["dev/1"])
    assert all((mel == wanted[name]).all() for name, mel in (given[0] | given[1]).items())


def test_a_validation_clip_does_not_take_its_namesakes_mel(places, tmp_path, given):
    audio, mels, output = places
    add_pair(audio, mels, "1")
    add_pair(tmp_path / "dev", tmp_path / "unused", "1", 200)
    with pytest.warns(VocoderWarning, match="their own mels"):
        train(audio, output, *BIGVGAN, "--steps", 1, "--mels", mels, "--validation", tmp_path / "dev")
    assert given[0]["audio/1"] is not None and given[1] == {"dev/1": None}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("form", ["frames-first", "batch of one", "a frame short", "archive", "scp", "Rayhane"])
def test_mels_as_people_save_them(places, given, form):
    """One of them is square."""
    audio, mels, output = places
    wanted = {"a": add_pair(audio, mels, "a", seconds=100.5 * 256 / 24_000), "b": add_pair(audio, mels, "b", 170)}
    source = mels
    if form == "a frame short":
        wanted["b"] = wanted["b"][:-1]
    for name, mel in wanted.items():
        (mels / f"{name}.npy").unlink()
        np.save(mels / f"{'mel-' * (form == 'Rayhane')}{name}.npy", mel.T[None] if form == "batch of one" else mel)
    if form == "archive":
        np.savez(source := mels / "all.npz", **wanted)
    if form == "scp":
        (mels / "a.npy").rename(mels / "first.npy")
        (source := mels / "feats.scp").write_text("a first.npy\nb b.npy\n")
    train(audio, output, *BIGVGAN, "--steps", 1, "--mels", source)
    assert all((given[0][f"audio/{name}"] == mel).all() for name, mel in wanted.items())


def test_mels_in_another_recipe_are_warned_of(places):
    audio, mels, output = places
    np.save(mels / "a.npy", add_pair(audio, mels, "a") / np.log(10))
    with pytest.warns(VocoderWarning, match="far from their recordings' own bigvgan mels"):
        train(audio, output, *BIGVGAN, "--steps", 1, "--mels", mels)


def test_a_recording_without_a_mel_is_left_out_with_a_warning(places, given):
    audio, mels, output = places
    for name in "ab":
        add_pair(audio, mels, name)
    (mels / "b.npy").unlink()
    with pytest.warns(VocoderWarning, match=r"none for .*b\.wav"):
        train(audio, output, *BIGVGAN, "--steps", 1, "--mels", mels)
    assert list(given[0]) == ["audio/a"]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (lambda mel: {"a": mel[:-2]}, r"lengths disagree for the mel .*a: it has 54 frames, and .*a\.wav makes 56"),
        (lambda mel: {"a": np.concatenate([mel, mel[:2]])}, "it has 58 frames"),
        (lambda mel: {"a": mel[:, :80]}, r"mels holds no mel of 100 bins"),
        (lambda mel: {"a": mel * np.nan}, "NaN"),
        (lambda mel: {"b": mel}, r"no mel in --mels is named as a recording is, such as a\.npy"),
        (lambda mel: {"x/a": mel, "y/a": mel}, "cannot tell which"),
    ],
)
def test_mels_that_do_not_fit_are_refused(places, tmp_path, capsys, files, cause):
    audio, mels, output = places
    for name, mel in files(add_pair(audio, tmp_path / "unused", "a")).items():
        (mels / name).parent.mkdir(parents=True, exist_ok=True)
        np.save(mels / f"{name}.npy", mel)
    assert status_of(audio, output, *BIGVGAN, "--steps", 1, "--mels", mels) == 2
    assert re.search(cause, capsys.readouterr().err) and not output.exists()


@pytest.mark.parametrize(
    "recipe",
    [
        "rayhane",
        "r9y9-0.1-16k",
        "kan-bayashi,hop=97,bins=40",
        "tacotron2-power-db,relative=true,depth=80",
        pytest.param("tacotron2-power", marks=pytest.mark.filterwarnings("ignore:a voice learns better")),
        "mine.json",
    ],
)
@pytest.mark.parametrize(("shape", "rate", "nats"), [("nv-large", 0.1, 0.2), ("voice", 0.03, 0.02)])
def test_any_recipe_trains_and_speaks(recordings, tmp_path, monkeypatch, capsys, recipe, shape, rate, nats):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.json").write_text(json.dumps({"sample_rate": 8000, "hop": 80, "fmax": 4000, "bins": 20}))
    options = ("--steps", 40, "--learning-rate", rate, "--shape", shape, "--validation", recordings / "more")
    train(recordings, "voice", *SMALL, "--recipe", recipe, *options)
    model, wanted = load_model("voice"), find_recipe(recipe)
    first, last = map(float, re.findall(r"validation loss (\S+)", capsys.readouterr().err))
    assert last < first - nats
    assert (model.recipe, model.sample_rate, model.hop) == (wanted, wanted.sample_rate, wanted.hop)
    assert model.match_mel == (not wanted.relative)
    mel = mel_for(model, hum(0.1, 16_000), 16_000)
    with Vocoder.load(model) as voice:
        assert len(voice.synthesize(mel, recipe=recipe)) == mel.shape[1] * wanted.hop


@pytest.mark.parametrize("recipe", ["espnet", "tacotron2"])
def test_the_model_keeps_the_statistics_of_standardised_mels(recordings, tmp_path, recipe):
    np.save(tmp_path / "stats.npy", stats := np.linspace([-2, 0.5], [-4, 1], 80, axis=1, dtype=np.float32))
    train(recordings, tmp_path / "voice", *SMALL, "--steps", 1, "--recipe", recipe, "--stats", tmp_path / "stats.npy")
    train(recordings, tmp_path / "tuned", "--steps", 1, "--init", tmp_path / "voice")
    model = load_model(tmp_path / "tuned")
    assert model.recipe.standardised and model.match_mel and (model.stats == stats).all()


@pytest.mark.parametrize("options", [("--recipe", "tacotron2-db"), ("--stats", "typical")])
def test_a_model_tuned_to_another_scale_starts_as_good_as_it_was(recordings, tmp_path, options):
    train(recordings, tmp_path / "first", *SMALL, "--steps", 20, "--learning-rate", 0.3)
    train(recordings, tmp_path / "tuned", "--init", tmp_path / "first", *options, "--steps", 1, "--learning-rate", 0)
    audio, outputs = hum(0.1, 22_050), []
    for model in (load_model(tmp_path / "first"), load_model(tmp_path / "tuned")):
        with Vocoder.load(model, device="reference") as voice:
            outputs.append(voice.predict(mel := voice.mel(audio, 22_050), voice.encode(audio, mel)))
    assert model.recipe != RECIPES["tacotron2"] and relative_error(*outputs) < 5e-3


@pytest.mark.parametrize("recipe", ["bigvgan", "bigvgan-44k", "espnet-24k,standardised=false", "speecht5"])
def test_a_model_tuned_to_another_rate_hop_or_bands_keeps_its_network_and_conditioning(recordings, tmp_path, recipe):
    options = ("--init", "voice", "--recipe", recipe, "--steps", 1, "--learning-rate", 0)
    train(recordings, tmp_path / "tuned", *options)
    old, new, wanted = load_model(), load_model(tmp_path / "tuned"), find_recipe(recipe)
    assert (new.sample_rate, new.hop, new.bins, new.match_mel) == (wanted.sample_rate, wanted.hop, wanted.bins, True)
    assert (new.network.taps == old.network.taps).all()
    # The same samples, played at four for each of a model's steps.
    noise = np.convolve(np.random.default_rng(0).normal(0, 0.01, 40_000), 0.9 ** np.arange(40))
    mels = {model: mel_for(model, noise, 4 * model.sample_rate // model.network.bands) for model in (old, new)}
    assert np.corrcoef(*(condition(model, mel.T).mean(0) for model, mel in mels.items()))[0, 1] > 0.7


def test_at_twice_the_rate_a_voice_gains_four_bands_and_speaks_before_it_is_tuned():
    old, pitch = load_model("voice-24k"), 110
    new = with_recipe(old, RECIPES["bigvgan-44k"], None)
    assert (old.network.bands, new.network.bands, untrained_model(new.recipe).network.bands) == (4, 8, 8)
    with Vocoder.load(new, device="cpu", match_mel=False) as voice:
        audio = voice.synthesize(voice.mel(hum(0.5, 44_100, pitch), 44_100))[4410:]
    power, hertz = np.abs(np.fft.rfft(audio * np.hanning(len(audio)))) ** 2, np.fft.rfftfreq(len(audio), 1 / 44_100)
    from_a_harmonic = np.abs((hertz + pitch / 2) % pitch - pitch / 2)
    assert power[from_a_harmonic < pitch / 10].sum() > 0.8 * power.sum()  # noise would give a fifth


@pytest.mark.parametrize(("recipe", "heard"), [("bigvgan-44k", 3), ("bigvgan", 3), ("speecht5", 4)])
def test_a_network_is_deaf_to_bands_that_its_recordings_leave_mostly_empty(tmp_path, recipe, heard):
    (tmp_path / "wavs").mkdir()
    soundfile.write(tmp_path / "wavs/noise.wav", np.random.default_rng(0).normal(0, 0.1, 18_500), 18_500)
    train(tmp_path / "wavs", tmp_path / "model", *SMALL, "--recipe", recipe, "--steps", 2)
    network = load_model(tmp_path / "model").network
    assert network.embedding.any((1, 2)).tolist() == [band < heard for band in range(network.bands)]


def test_a_foreign_conditioner_that_cannot_make_the_new_hop_is_replaced(recordings, tmp_path):
    foreign_model(kind="logistic", O=6).save(tmp_path / "foreign")
    train(recordings, tmp_path / "tuned", "--init", tmp_path / "foreign", "--recipe", "bigvgan", "--steps", 2)
    with Vocoder.load(tmp_path / "tuned") as voice:
        assert len(voice.synthesize(voice.mel(hum(0.1, 24_000), 24_000))) == 9 * 256


def test_a_hop_that_the_bands_do_not_divide_is_refused(recordings, tmp_path, capsys):
    train(recordings, tmp_path / "first", *SMALL, "--steps", 1)
    assert status_of(recordings, tmp_path / "tuned", "--init", tmp_path / "first", "--recipe", "rayhane") == 2
    assert "4 samples a step, which do not divide rayhane's hop of 275" in capsys.readouterr().err
