"""What the reference, the CPU kernel and the GPU kernels each have to provide."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from vocoder.model import Model
from vocoder.model.decoder import Decoding


@dataclass(eq=False, slots=True)
class Utterance:
    """One stream, from its first sample to its last. Its fields below `speaker` belong to `Slots`."""

    seed: int
    temperature: float
    speaker: int = 0
    position: int = 0  # steps taken, priming included; sample number `position - priming` is next
    slot: int = -1  # while it has one
    parked: Any = None  # its state, while another utterance has its slot
    decoding: Decoding | None = None


@dataclass(eq=False, slots=True)
class Work:
    """Some steps of one utterance.

    The conditioner keeps no state. It runs over `mel` as if that were the whole utterance, and the steps use its
    vectors from `offset` on. `mel` has enough context around them that a false edge never shows.
    """

    utterance: Utterance
    mel: np.ndarray  # [frames, bins] float32, C-contiguous
    offset: int
    steps: int
    forced: np.ndarray | None = None  # [steps] samples that take the place of the drawn ones
    uniforms: np.ndarray | None = None  # [steps, draws] float32 that take the place of Philox's
    priming: bool = False  # every step uses the vector at `offset`, and the decoder stays as it is
    # The backend fills those of these that are not None. All are C-contiguous.
    samples: np.ndarray | None = None  # [steps] of the network's sample_dtype
    audio: np.ndarray | None = None  # [steps] float32
    outputs: np.ndarray | None = None  # [steps, O] float32; at most one work of a call asks for these


class Buffer(NamedTuple):
    """One tensor of a dump, in the model's own shape and order."""

    values: np.ndarray
    address: int  # where the engine keeps it, in its own layout
    stored_as: str  # the dtype that it has there


class Backend(ABC):
    """A fixed number of slots, each holding one utterance's state. Called by one thread at a time.

    An utterance's bits depend on neither its slot, nor how its steps are cut into works, nor what else runs.
    """

    model: Model
    device: str  # "reference", "cpu" or "cuda:N"
    precision: str
    description: str  # what runs the model, and why that was chosen
    slots: int
    window: int  # the most steps that one work may have
    overlaps = False  # whether `start` returns while the works are still being done

    @abstractmethod
    def reset(self, slots: Sequence[int]) -> None:
        """Empties the histories and sets the start samples."""

    @abstractmethod
    def run(self, works: Sequence[Work]) -> list[Work]:
        """Does the works, which are in different slots. Returns those in which a value was not finite.

        `Slots` moves the positions on afterwards.
        """

    def start(self, works: Sequence[Work]) -> Callable[[], list[Work]]:
        """`run` in two halves. The result is the second, and any other call may come between them."""
        failed = self.run(works)
        return lambda: failed

    @abstractmethod
    def save(self, slot: int) -> Any:
        """A copy of the slot's state, on the host."""

    @abstractmethod
    def restore(self, slot: int, state: Any) -> None: ...

    @abstractmethod
    def buffers(self, slot: int, position: int) -> dict[str, Buffer]:
        """Reads back what the engine really holds, for a slot that has taken `position` steps.

        Weights have the names of `Model.tensors()`, and those computed from them begin with `derived.`. The slot's
        state follows: `conditioning`; `layers.N.history` (oldest first), `layers.N.input` and `layers.N.gated` for
        each layer; `skip` (before its ReLU), `outputs` and `sample`. All but the histories are the last step's.
        """

    def close(self) -> None:  # noqa: B027 (most have nothing to free)
        pass
