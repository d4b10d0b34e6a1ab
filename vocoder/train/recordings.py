"""Reads recordings."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

from vocoder.audio import READ_SUFFIXES, read_audio
from vocoder.errors import VocoderError, require, warn

# Files so named are expected to be audio, so failing to read one is worth a warning. Any other file is tried quietly.
AUDIO_SUFFIXES = (*READ_SUFFIXES, ".aac", ".m4a", ".mp4", ".webm", ".wma")


class Recording(NamedTuple):
    path: Path
    audio: np.ndarray
    rate: int
    mel: np.ndarray | None = None  # [frames, bins] to train on, in place of its own

    @property
    def seconds(self) -> float:
        return len(self.audio) / self.rate


def read_recordings(paths: list[Path]) -> list[Recording]:
    """Those of the files that are audio."""
    recordings = []
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for path, result in zip(paths, pool.map(_read, paths), strict=True):
            if isinstance(result, Recording):
                recordings.append(result)
            elif path.suffix.lower() in AUDIO_SUFFIXES:
                warn(f"{result}; training without it")
    return recordings


def _read(path: Path) -> Recording | VocoderError:
    try:
        audio, rate = read_audio(path)
        require(len(audio), f"{path} holds no samples")
    except VocoderError as error:
        return error
    return Recording(path, audio, rate)
