"""Reads recordings."""

import os
from collections.abc import Container
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

from vocoder.audio import read_audio
from vocoder.corpus.inputs import files_in, only_audio
from vocoder.corpus.tally import Tally
from vocoder.errors import VocoderError, require, warn
from vocoder.files import identity


class Recording(NamedTuple):
    path: Path
    audio: np.ndarray
    rate: int
    mel: np.ndarray | None = None  # [frames, bins] to train on, in place of its own

    @property
    def seconds(self) -> float:
        return len(self.audio) / self.rate


def skipping() -> Tally:
    return Tally(lambda error: warn(f"{error}; training without it"))


def read_recordings(folder: Path, unwanted: Container[object] = ()) -> list[Recording]:
    """The audio below it, but for the files whose identities are `unwanted`."""
    recordings, tally = [], skipping()
    files = only_audio(files_in(str(folder), tally), tally)
    tally.tell_left_out()
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for result in pool.map(_read, sorted(Path(file.path) for file in files if identity(file.path) not in unwanted)):
            if isinstance(result, Recording):
                recordings.append(result)
            else:
                tally.fail(result)
    return recordings


def _read(path: Path) -> Recording | VocoderError:
    try:
        audio, rate = read_audio(path)
        require(len(audio), f"{path} holds no samples")
    except VocoderError as error:
        return error
    return Recording(path, audio, rate)
