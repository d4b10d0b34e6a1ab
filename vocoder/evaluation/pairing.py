"""Lines a model's output up with the recording that its mel was made from."""

from typing import NamedTuple

import numpy as np

from vocoder.audio import resample, to_pcm
from vocoder.audio.limiter import limit
from vocoder.backend.frames import Framing
from vocoder.errors import require
from vocoder.mel.analysis import first_centre, recipe_of
from vocoder.model import Model, Recipe


class Pair(NamedTuple):
    """Two signals that begin at the same moment."""

    recording: np.ndarray
    recording_rate: int
    output: np.ndarray
    output_rate: int

    def at(self, rate: int) -> tuple[np.ndarray, np.ndarray]:
        """The recording and the output, of one length."""
        recording = resample(self.recording, self.recording_rate, rate)
        output = resample(self.output, self.output_rate, rate)
        length = min(len(recording), len(output))
        require(length, "it is too short to be spoken")
        return recording[:length], output[:length]


def check_comparable(model: Model) -> None:
    recipe = recipe_of(model)
    require(
        _frame_rate(recipe) == _frame_rate(model),
        f"this model's audio cannot be compared with a recording: it speaks {_frame_rate(model):.4g} frames a second, "
        f"but its recipe has {_frame_rate(recipe):.4g}",
    )


def pair_up(model: Model, recipe: Recipe, recording: np.ndarray, rate: int, output: np.ndarray) -> Pair:
    """`output` was spoken from the recording's mel in `recipe`. It is taken as a 16-bit file would hold it."""
    late = _delay(model)
    recording = recording[max(round(-late * rate), 0) :]
    output = to_pcm(limit(output, model.sample_rate)) / np.float32(32768)
    output = output[max(round(late * model.sample_rate), 0) :]
    # Such a mel does not tell the recording's level, so no model could keep it.
    if (recipe.peak or recipe.relative or recipe_of(model).relative) and len(output) and (level := output.std()):
        output *= recording.std() / level
    return Pair(recording, rate, output, model.sample_rate)


def _delay(model: Model) -> float:
    """Seconds from the moment that the first frame is taken at to the moment that it is spoken at."""
    own, framing = recipe_of(model), Framing.of(model)
    return (framing.start + framing.length / 2 - first_centre(own)) / own.sample_rate


def _frame_rate(of: Model | Recipe) -> float:
    return of.sample_rate / of.hop
