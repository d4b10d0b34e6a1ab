"""The options that an engine is opened with, and those that an utterance is drawn with."""

import operator
import re
from typing import NamedTuple

import numpy as np

from vocoder.errors import InputError, require
from vocoder.model import Model
from vocoder.model.limits import check_choice, check_integer, check_number

PRECISIONS = ("auto", "float16", "float32", "int8")
MAX_STREAMS = 1 << 15
MAX_THREADS = 256  # as in kernels/cpu/kernel.h


def check_options(device: str, precision: str, max_streams: int | None, threads: int | None = None) -> None:
    known = isinstance(device, str) and re.fullmatch(r"auto|cpu|reference|cuda(:[0-9]{1,4})?", device)
    require(known, f"device must be auto, cuda, cuda:N, cpu or reference, not {device!r:.40}")
    check_choice("precision", precision, PRECISIONS)
    require(
        precision != "int8" or not device.startswith("cuda"),
        'int8 runs only on the CPU; use device="cpu" (--device cpu), or leave the precision at auto for a GPU',
    )
    if max_streams is not None:
        check_integer("max_streams", max_streams, 1, MAX_STREAMS)
    if threads is not None:
        check_integer("threads", threads, 1, MAX_THREADS)


class Sampling(NamedTuple):
    seed: int
    temperature: float
    speaker: int = 0


def sampling_for(
    model: Model, *, seed: int = 0, temperature: float | None = None, speaker: int | str | None = None
) -> Sampling:
    """Checks a caller's options. A model with speakers defaults to its first."""
    try:
        seed = operator.index(seed)
    except TypeError:
        raise InputError(f"a seed must be a whole number, not {seed!r:.40}") from None
    require(0 <= seed < 1 << 64, f"a seed must be from 0 to 2**64 - 1, not {seed}")
    if temperature is None:
        temperature = model.network.sampler.temperature
    else:
        check_number("temperature", temperature.item() if isinstance(temperature, np.generic) else temperature, 0, 100)
    return Sampling(seed, float(temperature), 0 if speaker is None else _speaker_index(model.speakers, speaker))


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
