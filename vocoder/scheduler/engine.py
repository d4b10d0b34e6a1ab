"""The public face of an engine of any kind."""

from typing import Any, TypeVar

import numpy as np

from vocoder.arrays import as_array
from vocoder.backend.interface import Arrays
from vocoder.backend.options import Sampling, sampling_for
from vocoder.errors import require
from vocoder.intake.arrays import as_frames
from vocoder.model import Model
from vocoder.scheduler.scheduler import Scheduler
from vocoder.scheduler.utterance import Utterance

_Self = TypeVar("_Self", bound="Engine")


class Engine(Scheduler):
    """Runs one utterance a call, on a mel that is already in the model's recipe."""

    def generate(self, mel: Any, *, seed: int = 0, uniforms: Any = None) -> np.ndarray:
        """The network's classes or scalars, each step's bands in turn.

        `uniforms`, [samples] or [samples, draws], replace Philox's.
        """
        model = self.model
        frames = as_frames(model, mel)
        samples = np.empty(len(frames) * model.hop, model.network.sample_dtype)
        given = None if uniforms is None else _as_uniforms(model, uniforms, len(samples))
        run_alone(self, sampling_for(model, seed=seed), frames, len(samples), Arrays(uniforms=given, samples=samples))
        return samples

    def predict(self, mel: Any, samples: Any) -> np.ndarray:
        """[len(samples), O / B] raw outputs of the head, with the history forced to `samples`."""
        return predict(self, sampling_for(self.model), as_frames(self.model, mel), samples)

    def dump(self, slot: int = 0) -> dict[str, np.ndarray]:
        """Every weight and the slot's state, read back from where the engine keeps them."""
        return {name: buffer.values for name, buffer in self.buffers(slot).items()}

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def run_alone(scheduler: Scheduler, sampling: Sampling, mel: np.ndarray, samples: int, arrays: Arrays) -> None:
    with scheduler.call() as call:
        scheduler.run(call, [Utterance(call, sampling, arrays=arrays, length=samples).push(mel, last=True)])


def predict(scheduler: Scheduler, sampling: Sampling, mel: np.ndarray, samples: Any) -> np.ndarray:
    model = scheduler.model
    forced, most = as_samples(model, samples), len(mel) * model.hop
    require(len(forced) <= most, f"there are {len(forced)} samples, but {len(mel)} frames condition only {most}")
    whole_steps = np.pad(forced, (0, -len(forced) % model.network.bands))
    outputs = np.empty((len(whole_steps), model.network.sample_outputs), np.float32)
    run_alone(scheduler, sampling, mel, len(whole_steps), Arrays(forced=whole_steps, outputs=outputs))
    return outputs[: len(forced)]


def as_samples(model: Model, samples: Any) -> np.ndarray:
    array, classes = as_array(samples, "the samples"), model.network.shape.A
    require(array.ndim == 1, f"samples must have one dimension, not the shape {array.shape}")
    if classes:
        valid = (array >= 0) & (array < classes) & (array == np.floor(array))
        require(
            valid.all(), f"this model's samples are classes from 0 to {classes - 1}; encode() makes them from audio"
        )
    else:
        require((np.abs(array) <= np.finfo(np.float32).max).all(), "the samples hold NaN or infinity")
    return np.ascontiguousarray(array, model.network.sample_dtype)


def _as_uniforms(model: Model, uniforms: Any, samples: int) -> np.ndarray:
    array, draws = as_array(uniforms, "the uniforms"), model.network.sampler.draws
    table = array[:, None] if array.ndim == 1 else array
    require(table.shape == (samples, draws), f"uniforms must have the shape ({samples}, {draws}), not {array.shape}")
    require(((table >= 0) & (table <= 1)).all(), "uniforms must lie between 0 and 1")
    return np.ascontiguousarray(table, np.float32).clip(2.0**-100, 1 - 2.0**-24)
