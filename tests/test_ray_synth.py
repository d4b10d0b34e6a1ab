"""The script starts a Ray of its own, on the loopback interface."""

import importlib.util
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.scheduler.kit import mel_of, tiny_model
from vocoder import Vocoder
from vocoder.audio import write_audio

ROOT = Path(__file__).parents[1]


@pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="needs Ray")
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_corpus_survives_a_killed_worker_and_a_bad_file_and_equals_a_local_run(tmp_path, device):
    model = tiny_model(unfolds=(4, 64))
    model.save(tmp_path / "model.safetensors")
    mels = {f"{index:02}": mel_of(model, 100 + index, index) for index in range(31)}
    (tmp_path / "mels").mkdir()
    for name, mel in mels.items():
        np.save(tmp_path / "mels" / f"{name}.npy", mel)
    (tmp_path / "mels" / "bad.npy").write_bytes(b"no mel")

    command = [sys.executable, ROOT / "scripts" / "ray_synth.py", "mels", "-o", "audio", "--model", "model.safetensors"]
    command += ["--device", device, "--seed", "7", "--workers-per-device", "2"]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    workers = []
    with (
        open(tmp_path / "errors", "w") as errors,
        subprocess.Popen(command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE, stderr=errors) as run,
    ):
        for line in run.stdout:
            if found := re.search(rb"of 31 files \(worker (\d+)\)", line):
                workers.append(int(found[1]))
                if len(workers) == 1:  # it has just been given its next files
                    os.kill(workers[0], signal.SIGKILL)
    errors = (tmp_path / "errors").read_text()

    assert run.returncode == 2, errors
    assert "bad.npy" in errors
    assert len(set(workers)) == 3  # one of them took the place of the killed one
    assert sorted(path.stem for path in (tmp_path / "audio").glob("*.wav")) == list(mels)
    with Vocoder.load(model, device=device) as voice:
        for name, audio in zip(mels, voice.synthesize_batch(mels.values(), seed=7), strict=True):
            write_audio(tmp_path / "local.wav", audio, voice.sample_rate, marked=True)
            assert (tmp_path / "audio" / f"{name}.wav").read_bytes() == (tmp_path / "local.wav").read_bytes()
