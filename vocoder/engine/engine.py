"""The public face of an engine of any kind."""

import operator
from typing import Any, TypeVar

import numpy as np

from vocoder.engine.backend import Backend, Utterance
from vocoder.engine.slots import Slots
from vocoder.errors import InputError, require
from vocoder.mel.arrays import as_array, as_frames
from vocoder.model import Model
from vocoder.model.limits import check_number

_Self = TypeVar("_Self", bound="Engine")


class Engine:
    """Runs one utterance a call, on a mel that is already in the model's recipe."""

    def __init__(self, backend: Backend) -> None:
        self._slots = Slots(backend)

    def generate(self, mel: Any, *, seed: int = 0, uniforms: Any = None) -> np.ndarray:
        """The network's classes or scalars. `uniforms`, [samples] or [samples, draws], replace Philox's."""
        model = self._slots.model
        frames = as_frames(model, mel)
        samples = np.empty(len(frames) * model.hop, model.network.sample_dtype)
        given = {} if uniforms is None else {"uniforms": _as_uniforms(model, uniforms, len(samples))}
        run_alone(self._slots, new_utterance(model, seed=seed), frames, len(samples), samples=samples, **given)
        return samples

    def predict(self, mel: Any, samples: Any) -> np.ndarray:
        """[len(samples), O] raw outputs of the head, with the history forced to `samples`."""
        model = self._slots.model
        return predict(self._slots, new_utterance(model), as_frames(model, mel), samples)

    def dump(self, slot: int = 0) -> dict[str, np.ndarray]:
        """Every weight and the slot's state, read back from where the engine keeps them."""
        return {name: buffer.values for name, buffer in self._slots.buffers(slot).items()}

    def close(self) -> None:
        self._slots.close()

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def slots_of(engine: Engine) -> Slots:
    """The rest of the package's way in. It is no method, so that an engine's public surface stays small."""
    return engine._slots


def new_utterance(
    model: Model, *, seed: int = 0, temperature: float | None = None, speaker: int | str | None = None
) -> Utterance:
    """Checks a caller's options. A model with speakers defaults to its first."""
    try:
        seed = operator.index(seed)
    except TypeError:
        raise InputError(f"a seed must be a whole number, not {seed!r:.40}") from None
    require(0 <= seed < 1 << 64, f"a seed must be from 0 to 2**64 - 1, not {seed}")
    if temperature is None:
        temperature = model.network.sampler.temperature
    check_number("temperature", temperature.item() if isinstance(temperature, np.generic) else temperature, 0, 100)
    return Utterance(seed, float(temperature), 0 if speaker is None else _speaker_index(model.speakers, speaker))


def run_alone(slots: Slots, utterance: Utterance, mel: np.ndarray, steps: int, **arrays: np.ndarray) -> None:
    """A whole utterance on the caller's thread. `arrays` are fields of `Work`, with a row for each step."""
    slots.check_usable()
    try:
        for start in range(0, steps, slots.backend.window):
            count = min(slots.backend.window, steps - start)
            parts = {name: array[start : start + count] for name, array in arrays.items()}
            for error in slots.advance([slots.work(utterance, mel, start, count, **parts)]).values():
                raise error
    finally:
        slots.release(utterance)


def predict(slots: Slots, utterance: Utterance, mel: np.ndarray, samples: Any) -> np.ndarray:
    forced, most = as_samples(slots.model, samples), len(mel) * slots.model.hop
    require(len(forced) <= most, f"there are {len(forced)} samples, but {len(mel)} frames condition only {most}")
    outputs = np.empty((len(forced), slots.model.network.shape.O), np.float32)
    run_alone(slots, utterance, mel, len(forced), forced=forced, outputs=outputs)
    return outputs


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


def _as_uniforms(model: Model, uniforms: Any, steps: int) -> np.ndarray:
    array, draws = as_array(uniforms, "the uniforms"), model.network.sampler.draws
    table = array[:, None] if array.ndim == 1 else array
    require(table.shape == (steps, draws), f"uniforms must have the shape ({steps}, {draws}), not {array.shape}")
    require(((table >= 0) & (table <= 1)).all(), "uniforms must lie between 0 and 1")
    return np.ascontiguousarray(table, np.float32).clip(2.0**-100, 1 - 2.0**-24)


def _speaker_index(names: tuple[str, ...], speaker: int | str) -> int:
    require(names, "this model has no speakers to choose from; leave speaker out")
    if speaker in names:
        return names.index(str(speaker))
    number = str(speaker)
    require(
        number.isdecimal() and int(number) < len(names),
        f"there is no speaker {speaker!r}; give a number below {len(names)} or one of: {', '.join(names[:20])}",
    )
    return int(number)
