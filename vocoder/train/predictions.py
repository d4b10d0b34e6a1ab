"""Pairs recordings with an acoustic model's aligned predictions of their mels."""

import contextlib
import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sized
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from vocoder.corpus.mel_files import Reading
from vocoder.corpus.mels import Mels
from vocoder.errors import InputError, naming, require, warn
from vocoder.intake.arrays import FRAMES_FIRST, as_frames
from vocoder.mel.analysis import framed, mel_for, recipe_of
from vocoder.model import Model
from vocoder.train.recordings import Recording, skipping

SLACK = 1  # frames by which a pair may differ: programs round the last hop either way, and may drop its frame
COMPARED = 16  # predictions that are compared with their recordings' own mels
SUSPECT = 0.7  # their error, over the deviation of those. A mel of other speech misses by about 1


class Prediction(NamedTuple):
    path: Path  # without an extension. An archive counts as a folder of its mels
    frames: np.ndarray  # [frames, bins]


def read_predictions(source: str, model: Model, options: Reading) -> list[Prediction]:
    """From a folder, a list or an archive."""
    predictions = []
    with contextlib.closing(Mels(model, options, skipping(), analyses=False)) as mels:
        for job, frames in mels.arrays(mels.survey([source])):
            name, path = job.source.id or job.name, job.source.path
            own = os.path.splitext(path)[0].removesuffix("-feats")  # as r9y9 and ParallelWaveGAN end it
            predictions.append(Prediction(Path((f"{path}/{name}" if name else own) + job.suffix), frames))
    return predictions


def pair(
    recordings: list[Recording], held_out: list[Recording], predictions: list[Prediction], model: Model
) -> tuple[list[Recording], list[Recording]]:
    """The recordings of each kind that have a mel, with it. Where none held out has one, they keep their own."""
    found = _match([[r.path for r in group] for group in (recordings, held_out)], [mel.path for mel in predictions])
    require(
        any(recording.path in found for recording in recordings),
        f"no mel in --mels is named as a recording is, such as {recordings[0].path.stem}.npy for {recordings[0].path}",
    )
    mels = {}
    for path, number in found.items():
        with naming(predictions[number].path):
            mels[path] = as_frames(model, predictions[number].frames, FRAMES_FIRST)
    wanted = {r.path: _frames(r, model) for r in recordings + held_out if r.path in mels}
    if unequal := [path for path, frames in wanted.items() if abs(len(mels[path]) - frames) > SLACK]:
        path = unequal[0]
        raise InputError(
            f"the lengths disagree for the mel {predictions[found[path]].path}{_others(unequal)}: "
            f"it has {len(mels[path])} frames, and {path} makes {wanted[path]}. Predict with the recording's own "
            "durations, trim both alike, and check the rate and hop of --recipe"
        )

    def with_mels(group: list[Recording]) -> list[Recording]:
        lacking = [recording.path for recording in group if recording.path not in mels]
        if group and len(lacking) == len(group):
            warn("--mels has none for the recordings in --validation, so their loss is of their own mels")
            return group
        if lacking:
            warn(f"--mels has none for {lacking[0]}{_others(lacking)}; going on without")
        return [recording._replace(mel=mels[recording.path]) for recording in group if recording.path in mels]

    recordings = with_mels(recordings)
    _compare(recordings[:: -(-len(recordings) // COMPARED)], model)
    return recordings, with_mels(held_out)


def _match(groups: list[list[Path]], mels: list[Path]) -> dict[Path, int]:
    """Which mel has each recording's name. Among namesakes the folders above decide, and then the groups' order."""
    offered, found, taken = _by_ending(mels), dict[Path, int](), set[int]()
    names = [_by_ending(path.with_suffix("") for path in group) for group in groups]
    wanted = [
        (ending, group, numbers) for group, its in zip(groups, names, strict=True) for ending, numbers in its.items()
    ]
    for ending, group, numbers in sorted(wanted, key=lambda item: -len(item[0])):
        waiting = [group[number] for number in numbers if group[number] not in found]
        free = [number for number in offered.get(ending, ()) if number not in taken]
        if waiting and free:
            rivals = ", ".join(map(str, [*waiting[:2], *(mels[number] for number in free[:2])]))
            require(len(waiting) == len(free) == 1, f"cannot tell which of {rivals} belong together")
            found[waiting[0]] = free[0]
            taken.add(free[0])
    return found


def _by_ending(paths: Iterable[Path]) -> dict[tuple[str, ...], list[int]]:
    """The paths' numbers, under their name alone and with each run of the folders above it.

    Rayhane's Tacotron 2 calls the prediction of `X.wav` `mel-X.npy`, so that prefix is no part of a name.
    """
    found = defaultdict(list)
    for number, path in enumerate(paths):
        *folders, name = Path(unicodedata.normalize("NFC", os.path.abspath(path))).parts
        parts = (*folders, name.removeprefix("mel-"))
        for start in range(len(parts)):
            found[parts[start:]].append(number)
    return found


def _compare(recordings: list[Recording], model: Model) -> None:
    """Mels in another recipe, or of other speech, would spoil the whole run."""
    pairs = [(mel_for(model, r.audio, r.rate).T, r.mel) for r in recordings if r.mel is not None]
    own = np.concatenate([own[: len(given)] for own, given in pairs])
    given = np.concatenate([given[: len(own)] for own, given in pairs])
    if own.size and (error := np.sqrt(np.square(given - own, dtype=np.float64).mean())) > SUSPECT * own.std():
        warn(
            f"--mels are far from their recordings' own {recipe_of(model).name} mels: they miss by {error:.2g}, and "
            f"those deviate by {own.std():.2g}. Check --recipe, --stats and their alignment; "
            "`vocoder recipe AUDIO MEL` finds the recipe from a true mel"
        )


def _frames(recording: Recording, model: Model) -> int:
    samples = np.zeros(round(recording.seconds * model.sample_rate), np.int8)
    return len(framed(samples, replace(recipe_of(model), highpass=0, emphasis=0, peak=0)))


def _others(cases: Sized) -> str:
    return f" and {len(cases) - 1} more" if len(cases) > 1 else ""
