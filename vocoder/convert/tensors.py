"""A checkpoint's tensors, each of which a converter must take."""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from vocoder.errors import InputError, require
from vocoder.formats.unpickler import Instance
from vocoder.model import Conditioner, Network, Stage, limits, weight_norm
from vocoder.model.arrays import as_weights

MAX_ENTRIES = 1 << 16
MAX_NAME = 256

# Weight norm as torch.nn.utils.parametrizations spells it.
_RENAMED = {"parametrizations.weight.original0": "weight_g", "parametrizations.weight.original1": "weight_v"}


class OtherDesign(InputError):
    """The checkpoint is of no family that is known, or departs from the one that it resembles."""

    def __str__(self) -> str:
        return (
            f"{self.args[0]}. This is another design than `vocoder convert` knows; "
            "docs/writing-a-converter.md shows how a short script converts any WaveNet"
        )


def flatten(root: Any) -> dict[str, Any]:
    """Every tensor and module in nested dicts, lists and pickled modules, by its dotted name."""
    found, pending, entries = {}, [("", root)], itertools.count()
    for prefix, parent in pending:
        for key, value in _children(parent):
            require(next(entries) < MAX_ENTRIES, "it has too many entries for a checkpoint, or holds itself")
            name = f"{prefix}{key}"
            require(len(name) <= MAX_NAME, "its entries are nested too deeply for a checkpoint")
            if isinstance(value, np.ndarray | Instance):
                for new, old in _RENAMED.items():
                    name = name.replace(new, old)
                found[name] = value
            if isinstance(value, dict | list | tuple | Instance) and key != "optimizer":
                pending.append((name + ".", value))
    return found


def _children(parent: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(parent, Instance):
        for kind in ("_parameters", "_buffers", "_modules"):
            if isinstance(members := parent.attributes.get(kind), dict):
                yield from members.items()
    elif isinstance(parent, dict):
        yield from parent.items()
    elif isinstance(parent, list | tuple) and parent and not isinstance(parent[0], int | float | str):
        yield from enumerate(parent)  # a list of numbers, such as every step's loss, is passed over


class Tensors:
    """Hands each out as float32, and gives what is built from them the precision that they came in."""

    def __init__(self, named: Mapping[str, np.ndarray]) -> None:
        self._left = dict(named)
        self.dtype = np.float16 if all(tensor.dtype == np.float16 for tensor in named.values()) else np.float32

    def __contains__(self, name: str) -> bool:
        return name in self._left

    def has(self, module: str) -> bool:
        return f"{module}.weight" in self or f"{module}.weight_v" in self

    def dimensions(self, name: str) -> int:
        return self._left[name].ndim if name in self else 0

    def count(self, pattern: str) -> int:
        """How many numbers from 0 up make `pattern` a tensor's or a module's name."""
        names = map(pattern.format, itertools.count())
        count = next(index for index, name in enumerate(names) if name not in self and not self.has(name))
        if not count:
            raise OtherDesign(f"the tensor {pattern.format(0)} is missing")
        limits.check_integer("the number of layers", count, 1, limits.MAX_LAYERS)
        return count

    def take(self, name: str, *shape: int | None) -> np.ndarray:
        """A None in `shape` admits any size."""
        if misfit := limits.misfit(name, self._left.get(name), *shape):
            raise OtherDesign(misfit)
        return as_weights(name, self._left.pop(name), *shape).astype(np.float32, copy=False)

    def weight(self, module: str, *shape: int | None) -> np.ndarray:
        """With its weight norm folded in, if it has one."""
        if f"{module}.weight_v" not in self:
            return self.take(f"{module}.weight", *shape)
        direction = self.take(f"{module}.weight_v", *shape)
        gain = self.take(f"{module}.weight_g", len(direction), *(1,) * (direction.ndim - 1))
        try:
            return weight_norm(gain, direction)
        except InputError as error:
            raise InputError(f"{module}.{error}") from None

    def matrix(self, module: str, outputs: int | None, inputs: int | None) -> np.ndarray:
        """A 1x1 convolution's weight."""
        return self.weight(module, outputs, inputs, 1)[:, :, 0]

    def bias(self, module: str, size: int) -> np.ndarray:
        return self.take(f"{module}.bias", size)

    def optional(self, name: str, size: int) -> np.ndarray:
        return self.take(name, size) if name in self else np.zeros(size, np.float32)

    def network(self, layers: list[dict[str, np.ndarray]], **fields: Any) -> Network:
        fields |= {name: self._stored(value) for name, value in fields.items() if isinstance(value, np.ndarray)}
        fields |= {name: [self._stored(layer[name]) for layer in layers] for name in layers[0]}
        return Network(**fields)

    def conditioner(self, stages: list[Stage], margin: int = 0) -> Conditioner:
        stored = (dataclasses.replace(s, weight=self._stored(s.weight), bias=self._stored(s.bias)) for s in stages)
        return Conditioner(tuple(stored), margin)

    def check_all_taken(self) -> None:
        names = ", ".join(sorted(self._left)[:4]) + (", ..." if len(self._left) > 4 else "")
        if self._left:
            raise OtherDesign(f"its family has no place for {names}")

    def _stored(self, tensor: np.ndarray) -> np.ndarray:
        return tensor.astype(self.dtype, copy=False)
