"""A run's weights, optimiser and progress, as safetensors."""

import hashlib
import math
from dataclasses import dataclass
from pathlib import Path

import safetensors
import safetensors.torch
from torch import Tensor

from vocoder.errors import InputError, require
from vocoder.files import replacing
from vocoder.model import Model


@dataclass
class Progress:
    steps: int = 0
    seconds: float = 0.0


class Checkpoint:
    """Belongs to the run that writes `output` and began from `origin`."""

    def __init__(self, output: Path, origin: Model) -> None:
        self.path = output.with_name(output.name + ".checkpoint")
        digest = hashlib.sha256()
        for tensor in origin.tensors().values():
            digest.update(tensor.tobytes())
        self._origin = digest.hexdigest()
        self._cure = "delete it to start again, or choose another output"

    def write(self, state: dict[str, Tensor], progress: Progress) -> None:
        metadata = {"origin": self._origin, "steps": str(progress.steps), "seconds": str(progress.seconds)}
        with replacing(self.path) as scratch:
            scratch.write_bytes(safetensors.torch.save({name: part.cpu() for name, part in state.items()}, metadata))

    def read(self) -> tuple[dict[str, Tensor], Progress]:
        """No tensors and no progress, if there is no checkpoint."""
        if not self.path.exists():
            return {}, Progress()
        try:
            with safetensors.safe_open(self.path, "pt") as file:
                metadata = file.metadata()
                saved = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118 (not iterable)
            origin, progress = metadata["origin"], Progress(int(metadata["steps"]), float(metadata["seconds"]))
        except (OSError, safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
            raise InputError(f"{self.path} is not a whole checkpoint ({error}); {self._cure}") from None
        require(progress.steps >= 0 and 0 <= progress.seconds < math.inf, f"{self.path} is damaged; {self._cure}")
        require(origin == self._origin, f"{self.path} is of a run with other sizes, --seed or --init; {self._cure}")
        return saved, progress

    def restore(self, saved: dict[str, Tensor], state: dict[str, Tensor]) -> None:
        """In place, because a captured step holds the tensors' addresses."""
        fits = all(name in saved and saved[name].shape == part.shape for name, part in state.items())
        require(fits, f"{self.path} does not hold this model's tensors; {self._cure}")
        for name, part in state.items():
            part.copy_(saved[name])
