import runpy
import sys
from pathlib import Path

import pytest

from tests.mel.samples import syllables
from vocoder import Vocoder
from vocoder.audio import write_audio
from vocoder.checks import relative_error
from vocoder.train.untrained import untrained_model


@pytest.fixture
def fit(tmp_path, monkeypatch):
    """Runs the script on a small model."""
    main = runpy.run_path(str(Path(__file__).parents[1] / "scripts" / "fit_int8.py"))["main"]
    monkeypatch.setitem(main.__globals__, "CLIPS", 4)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["fit_int8.py", "plain.safetensors", "speech", "-o", "fitted.safetensors"])
    untrained_model(layers=2, residual=16, skip=32, width=32).save("plain.safetensors")
    Path("speech").mkdir()
    write_audio("speech/a.wav", syllables(), 22_050)
    return main


def outputs_of(model, precision):
    with Vocoder.load(model, device="cpu", precision=precision) as voice:
        mel = voice.mel(syllables(), 22_050)
        return voice.predict(mel, voice.encode(syllables(), mel))


def test_fitted_weights_lose_less_in_int8(fit):
    fit()
    wanted = outputs_of("plain.safetensors", "float32")
    plain, fitted = (relative_error(outputs_of(f"{name}.safetensors", "int8"), wanted) for name in ("plain", "fitted"))
    assert fitted < 0.85 * plain


def test_it_replaces_no_file(fit):
    Path("fitted.safetensors").write_text("mine")
    with pytest.raises(SystemExit):
        fit()
    assert Path("fitted.safetensors").read_text() == "mine"
