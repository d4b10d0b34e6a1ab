"""What the tests of the commands share."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import soundfile

from tests.mel.samples import mel_in, model_for
from vocoder import Vocoder
from vocoder.audio import to_pcm
from vocoder.audio.limiter import limit

TINY = ("--model", "tiny.safetensors")
ON_CPU = (*TINY, "--device", "cpu")


def start(*arguments, python=(), **options):
    """In a process of its own."""
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "env": environment} | options
    return subprocess.Popen([sys.executable, *python, "-m", "vocoder", *arguments], **options)


def save(path, mel=None):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    np.save(path, mel_in(frames=20).T if mel is None else mel)


def as_saved(audio, rate=22_050):
    return to_pcm(limit(audio, rate))


def spoken(mel, model=None, *, sample_rate=None, **options):
    with Vocoder.load(model or model_for(), device="cpu", sample_rate=sample_rate) as voice:
        return as_saved(voice.synthesize(mel, **options), voice.sample_rate)


def frames_made(folder="."):
    """Of each WAV below it, by its name without the ending."""
    wavs = [name for name in files(folder) if name.endswith(".wav")]
    return {name[:-4]: len(samples(Path(folder, name))) // model_for().hop for name in wavs}


def samples(path):
    return soundfile.read(path, dtype="int16")[0]


def files(folder="."):
    return sorted(path.relative_to(folder).as_posix() for path in Path(folder).rglob("*") if path.is_file())
