"""Recordings as one long signal at the model's rate, on the training device."""

import itertools
import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import soxr
import torch

from vocoder.mel.analysis import analyse, own_stats, prefilter, recipe_of
from vocoder.mel.bands import peak_gain
from vocoder.mel.conversion import Conversion
from vocoder.model import Model, Recipe
from vocoder.model.recipes import RECIPES
from vocoder.train.analyser import delay
from vocoder.train.bandwidth import cutoff, full_band, narrowness
from vocoder.train.recordings import Recording

# Each makes a copy of the corpus, with other pitches and formants. The slowest teach low voices.
SPEEDS = (1.0, 0.95, 1.05, 0.9, 1.1, 0.8, 1.0, 0.7, 1.18, 0.85, 0.6)
# Most mels reach a voice by conversion, so for every few copies there is one more, whose mels were made in these.
# Each has a share of the recordings. The longest windows blur most, and need most learning.
CONVERTED_FROM = {"cosyvoice2": 3, "speecht5": 2, "vocos": 2, "styletts": 1, "tacotron2": 1, "bigvgan": 1}
COPIES_FOR_A_CONVERTED = 3
ROOM = 1 << 30  # samples, or a fifth of a larger GPU's memory; a corpus gets as many of the speeds as fit


@dataclass(frozen=True)
class Corpus:
    audio: torch.Tensor
    mel: torch.Tensor  # [frames, bins] that stand in for the own mel of so many hops at the start of `audio`
    ends: torch.Tensor  # [copies] where in `audio` each copy of each recording ends
    narrow: torch.Tensor  # [copies] how much of the top of the band each lacks, from 0 to 1, if its mel cannot show it
    greatest: torch.Tensor  # [copies] the greatest band of each, for a recipe that depends on it
    band: float  # Hz; a copy that reaches this is not narrow
    files: int
    seconds: float  # of the recordings themselves


class _Version(NamedTuple):
    """Of all the recordings."""

    speed: float = 1.0
    converted: bool = False


def load_corpora(
    recordings: list[Recording], held_out: list[Recording], model: Model, device: torch.device
) -> tuple[Corpus, Corpus | None]:
    """One to train on, and one to validate with."""
    training = _join(recordings, model, device, _versions(recordings, model, device))
    return training, _join(held_out, model, device, [_Version()], training.band) if held_out else None


def _versions(recordings: list[Recording], model: Model, device: torch.device) -> list[_Version]:
    """Those with mels come first."""
    if recordings[0].mel is not None:  # audio under a given mel cannot change its speed
        return [_Version()]
    room = max(ROOM, torch.cuda.get_device_properties(device).total_memory // 20 if device.type == "cuda" else 0)
    samples = sum(recording.seconds for recording in recordings) * model.sample_rate * (1 + 1 / COPIES_FOR_A_CONVERTED)
    fitting = max(int((np.cumsum(samples / np.array(SPEEDS)) <= room).sum()), 1)
    recipe, speeds = recipe_of(model), SPEEDS[:fitting]
    whole_clips = recipe.peak or recipe.relative or recipe.depth  # set such a recipe's levels, which conversion cannot
    converted = () if whole_clips else speeds[: len(speeds) // COPIES_FOR_A_CONVERTED]
    return [*(_Version(speed, converted=True) for speed in converted), *map(_Version, speeds)]


def _join(
    recordings: list[Recording], model: Model, device: torch.device, versions: list[_Version], band: float = 0
) -> Corpus:
    recipe = recipe_of(model)
    sources = itertools.cycle(RECIPES[name] for name in Counter(CONVERTED_FROM).elements() if name != recipe.name)

    def on_device(values: np.ndarray) -> torch.Tensor:
        return torch.tensor(values, dtype=torch.float32, device=device)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        cutoffs = np.array(list(pool.map(lambda recording: cutoff(recording.audio, recording.rate), recordings)))
        greatest = list(pool.map(lambda recording: _greatest_band(recording, recipe), recordings))
        each_version = [version for version in versions for _ in recordings]
        copies = list(pool.map(partial(_copy, model), each_version, itertools.cycle(recordings), sources))
    lengths, mels = [len(audio) for audio, _ in copies], [mel for _, mel in copies if mel is not None]
    joined = torch.empty(sum(lengths), device=device)
    for place, (audio, _) in zip(joined.split(lengths), copies, strict=True):
        place.copy_(torch.from_numpy(audio))
    seconds = np.array([recording.seconds for recording in recordings])
    band = band or full_band(cutoffs, seconds, recipe.sample_rate)
    narrow = narrowness(np.outer([version.speed for version in versions], cutoffs).ravel(), band)
    return Corpus(
        audio=joined,
        mel=on_device(np.concatenate([np.empty((0, model.bins), np.float32), *mels])),
        ends=torch.tensor(lengths, device=device).cumsum(0),
        narrow=on_device(narrow * (recipe.fmax < band)),
        greatest=on_device(np.tile(greatest, len(versions))),
        band=band,
        files=len(recordings),
        seconds=float(seconds.sum()),
    )


def _copy(
    model: Model, version: _Version, recording: Recording, source: Recipe
) -> tuple[np.ndarray, np.ndarray | None]:
    """Audio at the model's rate, and the mel that stands in for its own, if any does."""
    recipe, rate, mel, late = recipe_of(model), recording.rate * version.speed, recording.mel, 0
    audio = recording.audio if rate == recipe.sample_rate else soxr.resample(recording.audio, rate, recipe.sample_rate)
    if version.converted:
        conversion, frames = (
            Conversion(source, None, recipe, own_stats(model)),
            analyse(audio, model.sample_rate, source),
        )
        count, late = conversion.length(len(frames)), conversion.late
        mel = conversion.convert(frames, 0, 0, count) if count else np.empty((0, model.bins), np.float32)
    return audio if mel is None else _under_its_mel(audio, len(mel), model, late), mel


def _under_its_mel(audio: np.ndarray, frames: int, model: Model, late: int) -> np.ndarray:
    """What the model should make of the recording's mel: `frames` hops, at the level that the mel was made at."""
    recipe, shift = recipe_of(model), delay(model) + late
    if recipe.peak and len(audio):
        measured = audio if recipe.peak_first else np.convolve(audio, prefilter(recipe))[: len(audio)]
        audio = audio * np.float32(recipe.peak / peak_gain(recipe) / max(np.abs(measured).max(), 1e-9))
    return np.pad(audio[max(-shift, 0) :], (max(shift, 0), frames * recipe.hop))[: frames * recipe.hop]


def _greatest_band(recording: Recording, recipe: Recipe) -> float:
    if not (recipe.relative or recipe.depth):
        return 0.0
    plain = replace(recipe, logarithm=False, relative=False, depth=0, addend=0, scale=1, offset=0, low=None, high=None)
    return float(analyse(recording.audio * peak_gain(recipe), recording.rate, replace(plain, peak=0)).max(initial=0))
