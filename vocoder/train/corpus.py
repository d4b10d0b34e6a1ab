"""A folder of recordings as one long signal at the model's rate."""

import os
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soxr
import torch

from vocoder.audio import READ_SUFFIXES, read_audio
from vocoder.errors import VocoderError, VocoderWarning, require
from vocoder.train.bandwidth import cutoff, full_band, narrowness

SPEEDS = (1.0, 0.95, 1.05, 0.9, 1.1, 1.0)  # each makes a copy of the corpus, with other pitches and formants
ROOM = 1 << 30  # samples; a corpus gets as many of the speeds as fit
# Files so named are expected to be audio, so failing to read one is worth a warning. Any other file is tried quietly.
AUDIO_SUFFIXES = (*READ_SUFFIXES, ".aac", ".m4a", ".mp4", ".webm", ".wma")

Recording = tuple[np.ndarray, int]


@dataclass(frozen=True)
class Corpus:
    audio: torch.Tensor
    ends: torch.Tensor  # [copies] where in `audio` each copy of each recording ends
    narrow: torch.Tensor  # [copies] how much of the top of the band each lacks, from 0 to 1
    files: int
    seconds: float  # of the recordings themselves


def load_corpus(folder: Path, sample_rate: int, device: torch.device) -> Corpus:
    require(folder.is_dir(), f"{folder} is not a folder; give one that holds recordings")
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        recordings = _readable(folder, pool)
        seconds = np.array([len(audio) / rate for audio, rate in recordings])
        cutoffs = np.array(list(pool.map(lambda recording: cutoff(*recording), recordings)))
        speeds = SPEEDS[: max(int(ROOM / (seconds.sum() * sample_rate)), 1)]

        def at_speed(job: tuple[Recording, float]) -> torch.Tensor:
            (audio, rate), speed = job
            same = rate * speed == sample_rate
            return torch.from_numpy(audio if same else soxr.resample(audio, rate * speed, sample_rate))

        pieces = list(pool.map(at_speed, [(recording, speed) for speed in speeds for recording in recordings]))
    lengths = [len(piece) for piece in pieces]
    joined = torch.empty(sum(lengths), device=device)
    for place, piece in zip(joined.split(lengths), pieces, strict=True):
        place.copy_(piece)
    narrow = narrowness(np.outer(speeds, cutoffs).ravel(), full_band(cutoffs, seconds, sample_rate))
    return Corpus(
        audio=joined,
        ends=torch.tensor(lengths, device=device).cumsum(0),
        narrow=torch.tensor(narrow, dtype=torch.float32, device=device),
        files=len(recordings),
        seconds=float(seconds.sum()),
    )


def _readable(folder: Path, pool: ThreadPoolExecutor) -> list[Recording]:
    paths = sorted(
        path
        for path in folder.rglob("*")
        if (path.is_file() or not path.exists())  # a broken link is reported
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    )
    recordings = []
    for path, result in zip(paths, pool.map(_read, paths), strict=True):
        if not isinstance(result, VocoderError):
            recordings.append(result)
        elif path.suffix.lower() in AUDIO_SUFFIXES:
            warnings.warn(f"{result}; training without it", VocoderWarning, stacklevel=1)
    require(recordings, f"{folder} holds no audio that can be read; WAV, FLAC, Ogg and MP3 can")
    return recordings


def _read(path: Path) -> Recording | VocoderError:
    try:
        audio, rate = read_audio(path)
        require(len(audio), f"{path} holds no samples")
    except VocoderError as error:
        return error
    return audio, rate
