import argparse
import contextlib
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file
from scipy import special

from tests.cli.running import start
from tests.train.conftest import hum
from tests.train.test_wavenet import foreign_model
from vocoder import Vocoder, cli
from vocoder.backend.sampling import split_mixture
from vocoder.checks import relative_error
from vocoder.cli import train as command
from vocoder.devices import open_engine
from vocoder.mel.analysis import mel_for
from vocoder.model import Model
from vocoder.model.load import load_model, shipped_voices
from vocoder.train.trainer import Trainer

DATA = Path(__file__).parent / "data"
SMALL = ["--layers", 3, "--residual", 8, "--skip", 16, "--width", 8]


def arguments(recordings, output, *options):
    return [str(word) for word in (recordings, "-o", output, "--device", "cpu", "--frames", 2, *options)]


def train(*words):
    parser = argparse.ArgumentParser()
    command.add_arguments(parser)
    return command.train(parser.parse_args(arguments(*words)))


def status_of(*words):
    return cli.main(["train", *arguments(*words)])


class Killed(BaseException):
    pass


def weights(path):
    return np.concatenate([tensor.ravel() for tensor in load_model(path).tensors().values()])


@pytest.mark.parametrize("where", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_new_voice_has_four_bands_and_learns_to_predict_them(recordings, tmp_path, where):
    options = (*SMALL, "--steps", 256, "--learning-rate", 0.03, "--cooling", 0, "--device", where, "--no-compile")
    train(recordings, tmp_path / "voice", *options, "--batch", 2)
    audio = hum(0.3, 22_050)
    with Vocoder.load(tmp_path / "voice", device="reference") as voice:
        samples = voice.encode(audio, mel := voice.mel(audio, 22_050))
        logits, means, _ = split_mixture(voice.predict(mel, samples))
    errors = samples - (special.softmax(logits, 1) * means).sum(1)
    assert voice.engine.model.network.bands == 4 and errors[400:-400:4].std() < 0.8 * samples[400:-400:4].std()


@pytest.mark.parametrize("where", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_loss_of_an_eight_bit_voice_falls_and_the_file_has_learnt(recordings, tmp_path, where):
    options = (*SMALL, "--steps", 256, "--learning-rate", 0.03, "--cooling", 0, "--device", where, "--no-compile")
    losses = train(recordings, tmp_path / "voice", *options, "--batch", 2, "--shape", "nv-large")
    assert losses[-1] < losses[0]
    model, audio = load_model(tmp_path / "voice"), hum(0.2, 22_050)
    classes = model.decoder.encode(audio)
    with open_engine(model, device="reference") as engine:
        logits = engine.predict(mel_for(model, audio, 22_050), classes)
    assert torch.nn.functional.cross_entropy(torch.tensor(logits), torch.tensor(classes).long()) < np.log(256) - 1.5


@pytest.mark.parametrize(("ending", "status"), [(KeyboardInterrupt, 130), (Killed, None)])
def test_a_resumed_run_ends_where_an_unbroken_one_does(recordings, tmp_path, monkeypatch, ending, status):
    """Ctrl-C saves. A kill leaves only the periodic checkpoint."""
    options = (*SMALL, "--steps", 6, "--learning-rate", 0.1, "--checkpoint-seconds", 1000 if status else 0)
    unbroken = train(recordings, tmp_path / "unbroken", *options)
    rounds, take_steps = iter(range(4, -1, -1)), Trainer.train

    def end_in_the_fifth_round(*given):
        if not next(rounds):
            raise ending
        return take_steps(*given)

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "train", end_in_the_fifth_round)
        try:
            assert status_of(recordings, tmp_path / "voice", *options) == status
        except Killed:
            assert status is None
    assert (weights(tmp_path / "voice") != weights(tmp_path / "unbroken")).any()
    assert train(recordings, tmp_path / "voice", *options) == unbroken[4:]
    assert (weights(tmp_path / "voice") == weights(tmp_path / "unbroken")).all()


def test_a_spent_budget_trains_no_more_but_writes_the_new_settings(recordings, tmp_path):
    assert train(recordings, tmp_path / "voice", *SMALL, "--seconds", 0.001)
    before = weights(tmp_path / "voice")
    assert not train(recordings, tmp_path / "voice", *SMALL, "--seconds", 0.001, "--temperature", 0.5)
    sampler = load_model(tmp_path / "voice").network.sampler
    assert (sampler.temperature, sampler.probability_floor) == (0.5, 0)
    assert (weights(tmp_path / "voice") == before).all()


def test_fine_tuning_starts_from_the_files_weights(recordings, tmp_path):
    train(recordings, tmp_path / "first", *SMALL, "--steps", 2, "--seed", 7, "--temperature", 0.8)
    train(recordings, tmp_path / "same", "--init", tmp_path / "first", "--steps", 1, "--learning-rate", 0)
    train(recordings, tmp_path / "tuned", "--init", tmp_path / "first", "--steps", 3)
    assert (weights(tmp_path / "same") == weights(tmp_path / "first")).all()
    assert 0 < relative_error(weights(tmp_path / "tuned"), weights(tmp_path / "first")) < 0.01
    assert load_model(tmp_path / "tuned").network.sampler.temperature == 0.8


def test_mel_matching_is_on_for_a_new_model_and_inherited_by_a_tuned_one(recordings, tmp_path):
    def says(name, *options):
        train(recordings, tmp_path / name, "--steps", 1, *options)
        return load_model(tmp_path / name).match_mel

    assert says("on", *SMALL) and not says("off", *SMALL, "--no-match-mel")
    assert says("a", "--init", tmp_path / "on") and not says("b", "--init", tmp_path / "off")
    assert says("c", "--init", tmp_path / "off", "--match-mel")


def test_a_run_of_the_first_release_resumes(recordings, tmp_path):
    """Never make these two files again: they stand for the runs that people already have."""
    voice, checkpoint = (Path(shutil.copy(DATA / name, tmp_path)) for name in ("version-1", "version-1.checkpoint"))
    options = ("--layers", 2, "--residual", 2, "--skip", 2, "--width", 2)
    assert not train(recordings, voice, *options, "--steps", 3)
    assert (weights(voice) == weights(DATA / "version-1")).all()
    found, wanted = load_file(checkpoint), load_file(DATA / checkpoint.name)
    assert found.keys() == wanted.keys() and all((found[name] == wanted[name]).all() for name in wanted)
    assert len(train(recordings, voice, *options, "--steps", 5)) == 2


def test_a_run_that_tuned_the_earlier_default_voice_resumes(recordings, tmp_path):
    train(recordings, tmp_path / "tuned", "--init", "nv-large", "--steps", 1)
    assert len(train(recordings, tmp_path / "tuned", "--init", shipped_voices()["voice"], "--steps", 2)) == 1
    assert load_model(tmp_path / "tuned").network.bands == 1


@pytest.mark.parametrize("settings", [{"K": 3, "E": 2, "speakers": 2}, {"L": 1}, {"kind": "logistic", "O": 6}])
def test_a_model_from_elsewhere_can_be_tuned(recordings, tmp_path, settings):
    foreign_model(**settings).save(tmp_path / "foreign")
    options = ("--init", tmp_path / "foreign", "--steps", 30, "--frames", 32, "--learning-rate", 0.1)
    losses = train(recordings, tmp_path / "tuned", *options)
    assert np.mean(losses[-5:]) < np.mean(losses[:5]) - 0.2 * abs(np.mean(losses[:5]))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--seconds", "nan"], "--seconds"),
        (["--steps", 0], "--steps"),
        (["--cooling", 1], "--cooling"),
        (["--layers", 0], "--layers"),
        (["--seed", -1], "--seed"),
        (["--temperature", -1], "temperature"),
        (["--device", "tpu"], "--device"),
        (["--device", "cuda:99"], "cuda:99"),
        (["--init", "absent"], "absent"),
        (["--init", "absent", "--skip", 8], "--init keeps"),
        (["--recipe", "mine"], "no recipe"),
        (["--recipe", "espnet"], "--stats"),
        (["--mels", "absent"], "--mels absent"),
        (["--validation", "absent"], "absent is not a folder"),
        (["-o", "."], "is a folder"),
        (["-o", "absent/voice"], "cannot write"),
    ],
)
def test_a_bad_option_is_named(recordings, tmp_path, capsys, options, cause):
    assert status_of(recordings, tmp_path / "voice", *options) == 2
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "voice").exists()


def test_a_folder_without_audio_is_refused(tmp_path, capsys):
    assert status_of(tmp_path, tmp_path / "voice", *SMALL) == 2
    assert "no audio" in capsys.readouterr().err


def test_nothing_is_overwritten_that_another_run_needs(recordings, tmp_path, capsys):
    voice, checkpoint = tmp_path / "voice", tmp_path / "voice.checkpoint"
    train(recordings, voice, *SMALL, "--steps", 1)
    before, _ = voice.read_bytes(), capsys.readouterr()
    assert status_of(recordings, voice, "--init", voice) == 2
    assert status_of(recordings, voice, *SMALL, "--layers", 2) == 2
    assert status_of(recordings, voice, *SMALL, "--recipe", "tacotron2,fmax=7600") == 2
    checkpoint.write_bytes(checkpoint.read_bytes()[:-9])
    assert status_of(recordings, voice, *SMALL) == 2
    itself, other_run, other_recipe, cut_short = capsys.readouterr().err.splitlines()
    assert "another name" in itself and "other sizes" in other_run and "cut short" in cut_short
    assert "--recipe" in other_recipe
    assert voice.read_bytes() == before


@pytest.mark.parametrize("kind", ["recording", "lone model", "another model beside its checkpoint"])
def test_only_overwrite_replaces_what_the_run_did_not_write(recordings, tmp_path, capsys, kind):
    output = recordings / "mono.wav" if kind == "recording" else tmp_path / "voice"
    if kind.endswith("checkpoint"):
        train(recordings, output, *SMALL, "--steps", 1)
    if kind != "recording":
        train(recordings, tmp_path / "other", *SMALL, "--steps", 1, "--seed", 1)
        shutil.copy(tmp_path / "other", output)
    before = output.read_bytes()
    assert status_of(recordings, output, *SMALL, "--steps", 2) == 2
    assert "--overwrite" in capsys.readouterr().err and output.read_bytes() == before
    assert status_of(recordings, output, *SMALL, "--steps", 2, "--overwrite") == 0
    assert output.read_bytes() != before and load_model(output).network.shape.L == 3


def test_overwrite_resumes_its_own_run_and_starts_again_over_anothers(recordings, tmp_path):
    options = (recordings, tmp_path / "voice", *SMALL, "--overwrite")
    assert [len(train(*options, "--steps", steps)) for steps in (2, 3)] == [2, 1]
    with pytest.warns(UserWarning, match="starting again"):
        assert len(train(*options, "--steps", 3, "--seed", 1)) == 3


def test_a_run_killed_between_its_two_files_resumes(recordings, tmp_path, monkeypatch):
    def die(*_):
        raise Killed

    options = (recordings, tmp_path / "voice", *SMALL, "--learning-rate", 0.1)
    train(*options, "--steps", 1)
    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(Model, "save", die)
        train(*options, "--steps", 3)
    assert len(train(*options, "--steps", 4)) == 1


def test_sigterm_saves_as_ctrl_c_does_and_a_terminal_has_a_bar(recordings, tmp_path):
    ours, theirs = os.openpty()
    words = arguments(recordings, tmp_path / "voice", *SMALL, "--steps", 10**6, "--checkpoint-seconds", 10**6)
    with start("train", *words, stderr=theirs) as process, open(ours, "rb", 0) as screen:
        os.close(theirs)
        shown = b""
        while b"loss" not in shown:
            shown += screen.read(999)
        process.terminate()
        with contextlib.suppress(OSError):  # how Linux reports the end
            while text := screen.read(999):
                shown += text
    assert process.returncode == 128 + signal.SIGTERM
    assert b"%|" in shown and b"same command resumes" in shown and b"Traceback" not in shown
    assert load_model(tmp_path / "voice") and not train(recordings, tmp_path / "voice", *SMALL, "--steps", 1)


def test_running_out_of_memory_on_the_cpu_is_explained(recordings, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(Trainer, "train", lambda *_: torch.empty(1 << 60))
    assert status_of(recordings, tmp_path / "voice", *SMALL) == 1
    error = capsys.readouterr().err
    assert "out of memory; lower --batch" in error and "%|" not in error


def test_hidden_files_are_left_out_and_linked_folders_are_read(recordings, tmp_path, capsys):
    shutil.copy(recordings / "mono.wav", recordings / "._mono.wav")
    (recordings / "link").symlink_to(shutil.copytree(recordings / "more", tmp_path / "elsewhere"))
    train(recordings, tmp_path / "voice", *SMALL, "--steps", 1)
    assert "Read 4 files" in capsys.readouterr().err


def test_the_help_needs_no_torch():
    command = [sys.executable, "-X", "importtime", "-m", "vocoder", "train", "--help"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=True)
    assert "vocoder train" in done.stdout and "vocoder.train.predictions" in done.stderr
    assert not [line for line in done.stderr.splitlines() if line.endswith(" torch")]
