import dataclasses
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile

from tests.scheduler.kit import PATIENCE, tiny_model
from vocoder import Vocoder
from vocoder.audio import to_pcm
from vocoder.audio.limiter import limit
from vocoder.model.recipes import RECIPES

ROOT = Path(__file__).parents[1]
MODEL = dataclasses.replace(tiny_model(C=80, unfolds=(4, 64)), recipe=RECIPES["tacotron2"])


@pytest.fixture
def run_example(tmp_path):
    """Returns the samples of each file that the example wrote."""

    def run(name):
        MODEL.save(tmp_path / "model.safetensors")
        command = [sys.executable, ROOT / "examples" / name, "audio", "--model", "model.safetensors"]
        environment = os.environ | {"PYTHONPATH": str(ROOT)}
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, timeout=2 * PATIENCE)
        assert (done.returncode, done.stderr) == (0, b"")
        return {path.stem: soundfile.read(path, dtype="int16")[0] for path in (tmp_path / "audio").iterdir()}

    return run


def spoken(frames=None):
    with Vocoder.load(MODEL) as voice:
        return to_pcm(limit(voice.synthesize(np.load(ROOT / "examples" / "mel.npy")[:, :frames]), voice.sample_rate))


def test_the_padded_batch(run_example):
    written = run_example("padded_batch.py")
    frames = len(written["utterance-0"]) // MODEL.hop
    assert np.array_equal(written["utterance-0"], spoken())
    assert np.array_equal(written["utterance-1"], spoken(frames // 2))
    assert np.array_equal(written["utterance-2"], spoken(frames * 3 // 4))
