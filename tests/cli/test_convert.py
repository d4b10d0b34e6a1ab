import numpy as np
import pytest
import soundfile
import torch

from tests.convert import originals
from vocoder import Vocoder
from vocoder.checks import relative_error
from vocoder.cli import convert as command
from vocoder.cli import main
from vocoder.convert.presets import PRESETS
from vocoder.model.load import load_model


def run(*arguments):
    return main([str(argument) for argument in arguments])


@pytest.fixture
def case(tmp_path):
    return originals.r9y9(tmp_path, 1, legacy=False, speakers="table")


def test_a_checkpoint_becomes_a_model_that_speaks(case, tmp_path, capsys):
    model, mel = tmp_path / "voice.safetensors", tmp_path / "mel.npy"
    assert run("convert", case.path, "-o", model) == 0
    assert "4 layers of 5 channels, dilations to 2, a logistic head, 3 speakers, 24000 Hz" in capsys.readouterr().out
    case.check(load_model(model))
    np.save(mel, case.mel)
    assert run("synth", mel, "--model", model, "--speaker", 2, "--device", "reference") == 0
    audio = soundfile.info(tmp_path / "mel.wav")
    assert (audio.samplerate, audio.frames) == (24_000, 30)


def test_settings_on_the_command_line(case, tmp_path, capsys):
    (tmp_path / "hparams.json").unlink()
    output = tmp_path / "voice.safetensors"
    arguments = ["convert", case.path, "-o", output, "--set", "legacy=False", "--set", "input_type=raw"]
    assert run(*arguments, "--sample-rate", 8000) == 2
    assert "--set stacks=VALUE" in capsys.readouterr().err
    assert run(*arguments, "--set", "stacks") == 2
    assert not output.exists()
    assert run(*arguments, "--sample-rate", 8000, "--set", "stacks=2", "--set", f"num_mels={originals.BINS}") == 0
    assert case.check(load_model(output)).sample_rate == 8000


@pytest.mark.parametrize("name", ["checkpoint_ema.pth", "hparams.json", "."])
def test_no_input_is_overwritten(case, tmp_path, name):
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert run("convert", case.path, "-o", tmp_path / name) == 2
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_to_binaries_with_a_mels_cond_input(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(command, "_PIECE", 5)
    case, folder = originals.nv_trained(tmp_path, frames=9), tmp_path / "binaries"
    torch.save(torch.from_numpy(case.mel.T), tmp_path / "mel.pt")
    assert run("convert", case.path, "--to", "binaries", "-o", folder, "--mel", tmp_path / "mel.pt") == 0
    assert "leave out this model's conditioner" in capsys.readouterr().err
    cond = np.fromfile(folder / "cond_input.bin", "<f4").reshape(27, 3, 10)
    assert relative_error(Vocoder.load(folder, device="reference").predict(cond, case.samples), case.outputs) < 1e-4
    assert run("synth", folder / "cond_input.bin", "--model", folder, "-o", tmp_path / "out.wav") == 0
    audio = soundfile.info(tmp_path / "out.wav")
    assert (audio.samplerate, audio.frames) == (24_000, 27)


def test_binaries_to_a_model_file_and_back(tmp_path):
    (tmp_path / "first").mkdir()
    case, model = originals.nv_binaries(tmp_path / "first", tanh=False), tmp_path / "model.safetensors"
    assert run("convert", case.path, "-o", model, "--max-dilation", 2, "--no-embed-tanh", "--sample-rate", 8000) == 0
    assert run("convert", model, "-o", tmp_path / "second", "--to", "binaries") == 0
    case.check(load_model(tmp_path / "second"))
    for path in case.path.iterdir():
        assert (tmp_path / "second" / path.name).read_bytes() == path.read_bytes()


def test_overwrite_replaces_a_folder_of_binaries_with_no_layer_left_over(tmp_path):
    (tmp_path / "first").mkdir()
    case, folder = originals.nv_binaries(tmp_path / "first", tanh=False), tmp_path / "second"
    folder.mkdir()
    for name in ("skip_weights_9.bin", "cond_input.bin"):
        (folder / name).write_text("earlier")
    command = ["convert", case.path, "--to", "binaries", "--max-dilation", 2, "--no-embed-tanh", "--sample-rate", 8000]
    assert run(*command, "-o", folder) == run(*command, "-o", case.path, "--overwrite") == 2
    assert run(*command, "-o", folder, "--overwrite") == 0
    case.check(load_model(folder))
    assert (folder / "cond_input.bin").exists() and not (folder / "skip_weights_9.bin").exists()


def test_synth_takes_a_cond_input_batch_of_three(tmp_path):
    case, model = originals.nv_exported(tmp_path), tmp_path / "model.safetensors"
    cond = originals.Weights().random(3, 3, 10, 25).permute(2, 0, 1, 3)
    torch.save(cond, tmp_path / "cond_input.pt")
    assert run("convert", case.path, "-o", model, "--sample-rate", 16_000) == 0
    (tmp_path / "out").mkdir()
    assert (
        run("synth", tmp_path / "cond_input.pt", "--model", model, "--device", "reference", "-o", tmp_path / "out") == 0
    )
    voice, outputs = Vocoder.load(model, device="reference"), sorted((tmp_path / "out").iterdir())
    for path, item in zip(outputs, cond.permute(1, 3, 2, 0), strict=True):
        np.testing.assert_allclose(soundfile.read(path)[0], voice.synthesize(item), atol=1e-4)


def test_the_help_names_every_preset(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    with pytest.raises(SystemExit):
        run("convert", "--help")
    assert ", ".join(PRESETS) in capsys.readouterr().out
