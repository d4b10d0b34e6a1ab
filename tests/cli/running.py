"""What the tests of the commands share."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import soundfile

from tests.mel.samples import mel_in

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


def samples(path):
    return soundfile.read(path, dtype="int16")[0]


def files(folder="."):
    return sorted(path.relative_to(folder).as_posix() for path in Path(folder).rglob("*") if path.is_file())
