"""A run's files: its model, and beside that its weights, optimiser and progress as safetensors."""

import contextlib
import hashlib
import json
import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors
import safetensors.torch
from torch import Tensor

from vocoder.errors import InputError, require, warn
from vocoder.files import clear_scratch, reading, replacing
from vocoder.model import Model, Recipe, file
from vocoder.results import claim

_CURE = "--overwrite starts again, or choose another output"


@dataclass
class Progress:
    steps: int = 0
    seconds: float = 0.0


class Checkpoint:
    """Belongs to the run that writes `output` and began from `origin`."""

    def __init__(self, output: Path, origin: Model) -> None:
        self.path, self._output = self.path_for(output), output
        self._origin = _origin_digest(origin)
        self._recipe = {name: value for name, value in vars(origin.recipe or Recipe()).items() if name != "name"}
        self._model = ""  # the mark of the model that is now at `output`

    @staticmethod
    def path_for(output: Path) -> Path:
        return output.with_name(output.name + ".checkpoint")

    def began_from_origin(self) -> bool:
        """Whether there is a checkpoint that this run would resume."""
        try:
            return bool(self._read())
        except InputError:
            return False

    def claim(self, overwrite: bool) -> tuple[dict[str, Tensor], Progress]:
        """What this run has saved so far, if anything. Files that it did not write are refused, unless `overwrite`."""
        saved, progress, marks = dict[str, Tensor](), Progress(), set[str]()
        try:
            if self.path.exists():
                saved, progress, marks = self._read()
        except InputError as error:
            require(overwrite, f"{error}; {_CURE}")
            warn(f"{error}; starting again")
        with contextlib.suppress(InputError):
            self._model = _digest(file.read(self._output).network.output)
        claim([self._output], "train", overwrite, made=lambda *_: self._model in marks - {""})
        clear_scratch([self._output])
        return saved, progress

    def write(self, model: Model, state: dict[str, Tensor], progress: Progress) -> None:
        """The checkpoint goes first. It names the model that it finds too, in case that is never replaced."""
        metadata = {"origin": self._origin, "recipe": json.dumps(self._recipe), "earlier_model": self._model}
        metadata |= {"steps": str(progress.steps), "seconds": str(progress.seconds)}
        with replacing(self.path) as scratch:
            scratch.write_bytes(safetensors.torch.save({name: part.cpu() for name, part in state.items()}, metadata))
        model.save(self._output)
        self._model = _digest(model.network.output)

    def restore(self, saved: dict[str, Tensor], state: dict[str, Tensor]) -> None:
        """In place, because a captured step holds the tensors' addresses."""
        fits = all(name in saved and saved[name].shape == part.shape for name, part in state.items())
        require(fits, f"{self.path} does not hold this model's tensors; {_CURE}")
        for name, part in state.items():
            part.copy_(saved[name])

    def _read(self) -> tuple[dict[str, Tensor], Progress, set[str]]:
        """With the marks of the models that the run may have left. Older checkpoints hold no recipe or mark."""
        with reading(self.path), safetensors.safe_open(self.path, "pt") as opened:
            metadata = opened.metadata()
            saved = {name: opened.get_tensor(name).clone() for name in opened.keys()}  # noqa: SIM118 (not iterable)
            progress = Progress(int(metadata["steps"]), float(metadata["seconds"]))
            require(progress.steps >= 0 and 0 <= progress.seconds < math.inf, "it is damaged")
            same_recipe = json.loads(metadata.get("recipe", "{}")).items() <= self._recipe.items()
            require(
                same_recipe and metadata["origin"] == self._origin,
                "it is of a run with other sizes, --shape, --recipe, --stats, --seed or --init",
            )
            return saved, progress, {_digest(saved["output"].half().numpy()), metadata.get("earlier_model", "")}


def _origin_digest(model: Model) -> str:
    """The filters are left out: they are computed, and another machine may round them differently."""
    filters = ("decoder.synthesis", "envelope")
    return _digest(*(tensor for name, tensor in model.tensors().items() if name not in filters))


def _digest(*tensors: np.ndarray) -> str:
    """A model is marked by that of its last matrix, which every step changes, and which export only rounds."""
    digest = hashlib.sha256()
    for tensor in tensors:
        digest.update(tensor.tobytes())
    return digest.hexdigest()
