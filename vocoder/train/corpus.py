"""Recordings as one long signal at the model's rate, on the training device."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
import soxr
import torch

from vocoder.mel.analysis import analyse, prefilter, recipe_of
from vocoder.mel.bands import peak_gain
from vocoder.model import Model, Recipe
from vocoder.train.analyser import delay
from vocoder.train.bandwidth import cutoff, full_band, narrowness
from vocoder.train.recordings import Recording

SPEEDS = (1.0, 0.95, 1.05, 0.9, 1.1, 1.0)  # each makes a copy of the corpus, with other pitches and formants
ROOM = 1 << 30  # samples; a corpus gets as many of the speeds as fit


@dataclass(frozen=True)
class Corpus:
    audio: torch.Tensor
    mel: torch.Tensor | None  # [len(audio) / hop, bins], where predictions stand in for the audio's own
    ends: torch.Tensor  # [copies] where in `audio` each copy of each recording ends
    narrow: torch.Tensor  # [copies] how much of the top of the band each lacks, from 0 to 1
    greatest: torch.Tensor  # [copies] the greatest band of each, for a recipe that depends on it
    band: float  # Hz; a copy that reaches this is not narrow
    files: int
    seconds: float  # of the recordings themselves


def load_corpora(
    recordings: list[Recording], held_out: list[Recording], model: Model, device: torch.device
) -> tuple[Corpus, Corpus | None]:
    """One to train on, and one to validate with. Audio under a given mel cannot change its speed."""
    fitting = max(int(ROOM / (sum(recording.seconds for recording in recordings) * model.sample_rate)), 1)
    training = _join(recordings, model, device, SPEEDS[:fitting] if recordings[0].mel is None else (1.0,))
    return training, _join(held_out, model, device, (1.0,), training.band) if held_out else None


def _join(
    recordings: list[Recording], model: Model, device: torch.device, speeds: tuple[float, ...], band: float = 0
) -> Corpus:
    recipe = recipe_of(model)

    def copy(recording: Recording, speed: float) -> np.ndarray:
        audio, rate = recording.audio, recording.rate * speed
        audio = audio if rate == recipe.sample_rate else soxr.resample(audio, rate, recipe.sample_rate)
        return audio if recording.mel is None else _under_its_mel(audio, len(recording.mel), model)

    def on_device(values: np.ndarray) -> torch.Tensor:
        return torch.tensor(values, dtype=torch.float32, device=device)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        cutoffs = np.array(list(pool.map(lambda recording: cutoff(recording.audio, recording.rate), recordings)))
        copies = list(pool.map(copy, recordings * len(speeds), np.repeat(speeds, len(recordings))))
        greatest = list(pool.map(lambda audio: _greatest_band(audio, recipe), copies[: len(recordings)]))
    lengths, seconds = [len(audio) for audio in copies], np.array([recording.seconds for recording in recordings])
    joined = torch.empty(sum(lengths), device=device)
    for place, audio in zip(joined.split(lengths), copies, strict=True):
        place.copy_(torch.from_numpy(audio))
    mels = [recording.mel for recording in recordings if recording.mel is not None]
    band = band or full_band(cutoffs, seconds, recipe.sample_rate)
    return Corpus(
        audio=joined,
        mel=on_device(np.concatenate(mels)) if mels else None,
        ends=torch.tensor(lengths, device=device).cumsum(0),
        narrow=on_device(narrowness(np.outer(speeds, cutoffs).ravel(), band)),
        greatest=on_device(np.tile(greatest, len(speeds))),
        band=band,
        files=len(recordings),
        seconds=float(seconds.sum()),
    )


def _under_its_mel(audio: np.ndarray, frames: int, model: Model) -> np.ndarray:
    """What the model should make of the recording's mel: `frames` hops, at the level that the mel was made at."""
    recipe = recipe_of(model)
    if recipe.peak and len(audio):
        measured = audio if recipe.peak_first else np.convolve(audio, prefilter(recipe))[: len(audio)]
        audio = audio * np.float32(recipe.peak / peak_gain(recipe) / max(np.abs(measured).max(), 1e-9))
    return np.pad(audio, (delay(model), frames * recipe.hop))[: frames * recipe.hop]


def _greatest_band(audio: np.ndarray, recipe: Recipe) -> float:
    if not (recipe.relative or recipe.depth):
        return 0.0
    plain = replace(recipe, logarithm=False, relative=False, depth=0, addend=0, scale=1, offset=0, low=None, high=None)
    return float(analyse(audio * peak_gain(recipe), recipe.sample_rate, replace(plain, peak=0)).max(initial=0))
