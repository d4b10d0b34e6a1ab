"""Checks the installed package from an empty folder: the README's first examples, and the kernel's results."""

import json
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import soundfile

import vocoder

ROOT = Path(__file__).resolve().parents[1]


def run(folder: Path, *arguments: str) -> str:
    return subprocess.run(
        [sys.executable, *arguments], cwd=folder, check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def check(folder: Path) -> None:
    assert Path(vocoder.__file__).resolve().parents[1] != ROOT, "this is the checkout, and not an installed package"
    # The command holds its engine to the reference before it times it.
    engine = json.loads(run(folder, "-m", "vocoder", "bench", "--device", "cpu", "--seconds", "0.01", "--json"))
    assert engine["device"] == "cpu", "the CPU kernel is missing"

    shutil.copytree(ROOT / "examples", folder / "examples", ignore=shutil.ignore_patterns("*.wav"))
    run(folder, "-m", "vocoder", "synth", "examples/mel.npy")
    run(folder, "-c", re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.DOTALL)[0])
    with vocoder.Vocoder.load() as voice:
        mel = np.load(folder / "examples/mel.npy")
        for name in ("examples/mel.wav", "out.wav"):
            audio, rate = soundfile.read(folder / name)
            assert len(audio) == mel.shape[1] * voice.hop, f"{name} has the wrong length"
            likeness = np.corrcoef(voice.mel(audio, rate)[:, : mel.shape[1]].ravel(), mel.ravel())[0, 1]
            assert likeness > 0.9, f"{name} is not the mel's speech: their correlation is {likeness:.2f}"
    print(f"vocoder {vocoder.__version__} speaks on {engine['engine']}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        check(Path(scratch))
