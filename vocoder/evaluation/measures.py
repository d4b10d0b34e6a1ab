"""How near an output is to its recording. The measures are taken alike for every model, so that models compare."""

import math
import warnings
from collections.abc import Callable

import numpy as np
import pesq
import pystoi

from vocoder.errors import warn
from vocoder.evaluation.pairing import Pair
from vocoder.evaluation.report import Scores
from vocoder.mel.analysis import analyse
from vocoder.model import Recipe

RATE = 16_000  # wide-band PESQ's
_FLOOR = -9
_MEL = Recipe(sample_rate=RATE, n_fft=768, window_length=768, hop=192, padding="centre-zeros", floor=math.exp(_FLOOR))
_LOUD_DB, _DROP_DB = 30, 10  # below the recording's loudest frame, and below the same frame of the recording
# PESQ's C code has room for 50 utterances, and writes past it: first the score goes wrong, then the process crashes.
# By its own rules an utterance and a pause take at least 0.388 s, so no part of this length can hold too many.
_PART_SECONDS = 19
_STOI_SECONDS = 0.4  # 30 of its frames


def score(pair: Pair) -> Scores:
    """A measure that cannot be taken is None, and a warning says why."""
    recording, output = pair.at(RATE)
    wanted, made = analyse(recording, RATE, _MEL), analyse(output, RATE, _MEL)
    wanted_db, made_db = (20 * np.log10(np.exp(mel).sum(1)) for mel in (wanted, made))
    loud = (wanted_db > wanted_db.max() - _LOUD_DB) & (wanted.max(1) > _FLOOR)
    quality, intelligibility = (_in_parts(measure, recording, output, loud) for measure in (_pesq, _stoi))
    if lacking := [name for name, value in (("PESQ", quality), ("STOI", intelligibility)) if value is None]:
        reason = "it holds too little speech" if output.any() else "its output is silent"
        warn(f"it has no {' or '.join(lacking)}, because {reason if loud.any() else 'it is silent'}")
    dropped = loud & (made_db < wanted_db - _DROP_DB)
    return Scores(quality, intelligibility, float(np.abs(made - wanted).mean(dtype=np.float64)), int(dropped.sum()))


def _in_parts(
    measure: Callable[[np.ndarray, np.ndarray], float], recording: np.ndarray, output: np.ndarray, loud: np.ndarray
) -> float | None:
    """The mean over equal parts. Each counts by its loud frames, since both measures would take a pause for speech."""
    count, values, weights = math.ceil(len(recording) / (_PART_SECONDS * RATE)), [], []
    for wanted, made, frames in zip(
        *(np.array_split(whole, count) for whole in (recording, output, loud)), strict=True
    ):
        if frames.any() and math.isfinite(value := measure(wanted, made)):
            values.append(value)
            weights.append(frames.sum())
    return float(np.average(values, weights=weights)) if values else None


def _pesq(recording: np.ndarray, output: np.ndarray) -> float:
    """NaN where there is no score."""
    value = pesq.pesq(RATE, recording, output, "wb", on_error=pesq.PesqError.RETURN_VALUES)
    return value if value > 0 else math.nan


def _stoi(recording: np.ndarray, output: np.ndarray) -> float:
    """NaN where there is no score."""
    if len(recording) < _STOI_SECONDS * RATE:
        return math.nan
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Not enough STFT frames")  # for which it would return 1e-5
        try:
            return float(pystoi.stoi(recording, output, RATE))
        except RuntimeWarning:
            return math.nan
