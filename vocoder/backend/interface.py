"""What the reference, the CPU kernel and the GPU kernels each have to provide."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from vocoder.backend import copies
from vocoder.model import Model

# One utterance's share of a round. The GPU's kernels read it as it is: launch.cuh has the same fields and flags.
TASK = np.dtype([
    ("position", "i8"),  # steps that the utterance has taken, priming included
    ("sample", "i8"),  # the number of its first sample, which its random numbers are counted by
    ("seed", "u8"),
    ("slot", "i4"),
    ("steps", "i4"),
    ("temperature", "f4"),
    ("speaker", "i4"),
    ("flags", "i4"),
    ("first_frame", "i4"),  # of its mel, were the round's mels laid end to end
    ("frames", "i4"),
    ("offset", "i4"),  # of its first step, among the conditioner's vectors for those frames
    ("first_audio", "i4"),  # of its audio, in the round's, which is laid end to end too
    ("audio_samples", "i4"),  # that it adds to its utterance's audio
])  # fmt: skip

FORCED, GIVEN_UNIFORMS, KEEPS_SAMPLES, KEEPS_OUTPUTS = 1, 2, 4, 8  # it has that one of `Arrays`
HAS_ARRAYS = FORCED | GIVEN_UNIFORMS | KEEPS_SAMPLES | KEEPS_OUTPUTS
AUDIBLE = 16  # its samples are made into audio
PRIMING = 32  # every step uses the vector at `offset`, is forced to the newest start samples, and gives nothing
FIRST, LAST = 64, 128  # of its segment. The first empties the slot, and the last gives out the audio held back


# An array. A GPU also takes its own `DeviceArray`, as the projected conditioning or the samples of an utterance.
Rows = Any


class Arrays(NamedTuple):
    """What an utterance may give and take besides a mel and audio. Each is C-contiguous, with a row for each sample."""

    forced: np.ndarray | None = None  # samples that take the place of the drawn ones
    uniforms: np.ndarray | None = None  # [samples, draws] float32 that take the place of Philox's
    samples: Rows = None  # is given the network's classes or scalars
    outputs: np.ndarray | None = None  # is given the head's [samples, O / B] float32, in one task of a round

    @property
    def flags(self) -> int:
        forced, uniforms, samples, outputs = (array is not None for array in self)
        return FORCED * forced | GIVEN_UNIFORMS * uniforms | KEEPS_SAMPLES * samples | KEEPS_OUTPUTS * outputs

    def cut(self, start: int, stop: int) -> "Arrays":
        return Arrays(*(None if array is None else array[start:stop] for array in self))


class Windows:
    """The frames of a round's tasks, where they lie. They last only until `Backend.start` returns.

    Task i has `counts[i]` frames of `mels[i]`, from `firsts[i]` on. A mel on the host is C-contiguous float32 of so
    many `bins`, at `addresses[i]`. One on a GPU has the address 0.
    """

    def __init__(
        self, mels: np.ndarray | list[Rows], addresses: np.ndarray, firsts: np.ndarray, counts: np.ndarray, bins: int
    ) -> None:
        self._mels, self._firsts, self._counts = mels, firsts, counts
        self.on_host, frame_bytes = addresses != 0, 4 * bins
        self.addresses = addresses + frame_bytes * firsts
        self.host_bytes = counts.astype(np.int64) * frame_bytes * self.on_host

    def __getitem__(self, task: int) -> Rows:
        return self._mels[task][self._firsts[task] : self._firsts[task] + self._counts[task]]

    def __iter__(self) -> Iterator[Rows]:
        return map(self.__getitem__, range(len(self._mels)))

    def gather(self, buffer: np.ndarray) -> None:
        """Lays those that are on the host end to end."""
        copies.gather(buffer, self.addresses, self.host_bytes)


class Round(NamedTuple):
    """Some steps of several utterances, each in a slot of its own.

    The conditioner keeps no state. It runs over a task's mel as if that were the whole utterance, and the mel has
    enough context that a false edge never shows.
    """

    tasks: np.ndarray  # of TASK
    mels: Windows
    arrays: Mapping[int, Arrays]  # of those tasks that have any, by their places in `tasks`


class Outcome(NamedTuple):
    audio: np.ndarray  # float32: the tasks', end to end
    failed: np.ndarray  # for each task, whether a value was not finite


class Buffer(NamedTuple):
    """One tensor of a dump, in the model's own shape and order."""

    values: np.ndarray
    address: int  # where the backend keeps it, in its own layout
    stored_as: str  # the dtype that it has there


class Backend(ABC):
    """A fixed number of slots, each holding one utterance's state. Only the scheduler's thread calls it.

    An utterance's bits depend on neither its slot, nor how its steps are cut into rounds, nor what else runs.
    """

    model: Model
    device: str  # "reference", "cpu" or "cuda:N"
    precision: str
    description: str  # what runs the model, and why that was chosen
    cpu_kernel: str | None = None  # the name of the CPU kernel's version, if that is what runs
    slots: int
    window: int  # the most steps of a round that fills every slot
    overlaps = False  # whether `start` returns while the round is still running

    def most_steps(self, tasks: int) -> int:
        return self.window

    @abstractmethod
    def start(self, round: Round) -> Callable[[], Outcome]:
        """Returns what waits for the round's end. One more round may start before that outcome has been read."""

    @abstractmethod
    def save(self, slot: int) -> Any:
        """A copy of the slot's state, on the host."""

    @abstractmethod
    def restore(self, slot: int, state: Any) -> None: ...

    @abstractmethod
    def buffers(self, slot: int, position: int) -> dict[str, Buffer]:
        """Reads back what the backend really holds, for a slot that has taken `position` steps.

        Weights have the names of `Model.tensors()`, and those computed from them begin with `derived.`. The slot's
        state follows: `conditioning`; `layers.N.history` (oldest first), `layers.N.input` and `layers.N.gated` for
        each layer; `skip` (before its ReLU), `outputs` and `sample`, of all bands.
        All but the histories are the last step's.
        """

    def close(self) -> None:  # noqa: B027 (most have nothing to free)
        pass
