"""Opens a checkpoint: its family, its tensors, and the files beside it."""

import contextlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from vocoder.convert.tensors import OtherDesign, Tensors, flatten
from vocoder.errors import InputError, naming, require
from vocoder.files import Allowance, PathLike
from vocoder.formats.contents import file_kind, opening
from vocoder.formats.pickles import load_torch
from vocoder.formats.stored import Stored
from vocoder.formats.unpickler import Instance
from vocoder.mel.stats import MAX_BYTES
from vocoder.model.json_file import read_json

# A tensor that only one family has. What precedes its name is a wrapper's, such as DataParallel's.
_MARKS = {
    "embed.weight": "nv-wavenet",
    "embedding_curr": "nv-wavenet",
    "first_conv.bias": "r9y9",
    "causal.conv.weight": "kan-bayashi",
}
_COMPANIONS = {"nv-wavenet": "dilate_", "r9y9": "conv_layers.", "kan-bayashi": "dil_"}
CONFIG_NAMES = {"nv-wavenet": "config.json", "r9y9": "hparams.json or other JSON", "kan-bayashi": "model.conf"}
_STATS_NAMES = {"r9y9": "meanvar.joblib", "kan-bayashi": "stats.h5"}
_JSON_MARKS = {"nv-wavenet": ("data_config", "wavenet_config"), "r9y9": ("stacks", "input_type")}


@dataclass
class Checkpoint:
    path: Path
    family: str
    tensors: Tensors
    attributes: dict[Any, Any]  # what a pickled module or an exported dict says of itself

    def stats_beside(self) -> Path | None:
        name = _STATS_NAMES.get(self.family)
        return self.path.with_name(name) if name and self.path.with_name(name).exists() else None

    def config_beside(self) -> dict[Any, Any]:
        if self.family == "kan-bayashi":
            path = self.path.with_name("model.conf")
            return read_config(path) if path.exists() else {}
        usual = ("config.json",) if self.family == "nv-wavenet" else ("hparams.json", "preset.json")
        for path in map(self.path.with_name, (f"{self.path.stem}.json", *usual)):
            if path.exists() and self._suits(config := read_json(path)):
                return config
        found = {}
        for path in sorted(self.path.parent.glob("*.json"))[:100]:
            with contextlib.suppress(InputError):  # it need not be a configuration at all
                if self._suits(config := read_json(path)):
                    found[path.name] = config
        require(len(found) < 2, f"its settings may be in any of {', '.join(found)}; choose one with --config")
        return next(iter(found.values()), {})

    def _suits(self, config: dict[str, Any]) -> bool:
        return any(mark in config for mark in _JSON_MARKS[self.family])


def open_checkpoint(path: Path) -> Checkpoint:
    try:
        root = load_torch(path)
    except InputError as error:
        if file_kind(path) == "torch":
            raise
        raise OtherDesign(str(error)) from None
    with naming(path):
        entries = flatten(root)
        family, prefix = _recognise(entries)
        scope, holder = _holder(root, prefix)
        inside = {name.removeprefix(prefix): value for name, value in entries.items() if name.startswith(scope)}
        tensors = {name: value for name, value in inside.items() if isinstance(value, np.ndarray)}
        for name, value in inside.items():
            unreadable = isinstance(value, Instance) and value.name.startswith("torch._")
            require(not unreadable, f"{name} is no ordinary dense tensor; save the weights as float32 or float16")
        Allowance(path.stat().st_size).spend(sum(tensor.nbytes for tensor in tensors.values()))  # names can share one
    module = entries.get(prefix[:-1], holder)
    attributes = dict(module.attributes if isinstance(module, Instance) else holder if isinstance(holder, dict) else {})
    match inside.get("upsample"):
        case Instance(state={"stride": [stride]}):
            attributes["upsamp_stride"] = stride
    return Checkpoint(path, family, Tensors(tensors), attributes)


def read_config(path: Path) -> dict[Any, Any]:
    """JSON, or the argument namespace that `torch.save` wrote."""
    require(path.suffix != ".py", f"{path} is code, which is never run; use a --preset, or give its values with --set")
    if path.suffix != ".conf" and file_kind(path) != "torch":
        return read_json(path)
    saved = load_torch(path)
    values = saved.attributes if isinstance(saved, Instance) else saved
    require(isinstance(values, dict), f"{path} holds no settings")
    return dict(values)


def read_matrix(path: PathLike) -> np.ndarray:
    """A file's one array of real numbers, with a vector as one row."""
    with opening(path, MAX_BYTES) as contents:
        require(isinstance(contents, Stored | np.ndarray), "it must hold one array, as a .npy file does")
        matrix = np.asarray(contents)
        valid = matrix.dtype.kind in "fiu" and matrix.ndim in (1, 2) and matrix.size and np.isfinite(matrix).all()
        require(valid, "it must hold a matrix of finite numbers")
        return np.array(matrix, np.float64, ndmin=2)


def _recognise(entries: dict[str, Any]) -> tuple[str, str]:
    """The family, and the prefix of its tensors' names."""
    marked = [
        (family, name.removesuffix(mark))
        for name, value in entries.items()
        for mark, family in _MARKS.items()
        if isinstance(value, np.ndarray) and f".{name}".endswith(f".{mark}")
    ][:16]
    found = [(f, prefix) for f, prefix in marked if any(name.startswith(prefix + _COMPANIONS[f]) for name in entries)]
    names = ", ".join([name for name, value in entries.items() if isinstance(value, np.ndarray)][:3])
    if not found:
        raise OtherDesign(
            "it is no checkpoint of nv-wavenet, r9y9's wavenet_vocoder or kan-bayashi's PytorchWaveNetVocoder"
            + (f"; its tensors begin {names}" if names else "; it holds no named tensors")
        )
    places = " and ".join(prefix[:-1] or "the top level" for _, prefix in found[:2])
    require(len(found) == 1, f"it holds more than one WaveNet, under {places}; save the one you want by itself")
    return found[0]


def _holder(root: Any, prefix: str) -> tuple[str, Any]:
    """The state dict or outermost module that holds the WaveNet, and its own prefix. All of its tensors count."""
    scope = ""
    for key in prefix.split(".")[:-1]:
        if not isinstance(root, dict) or key not in root:
            break
        scope, root = f"{scope}{key}.", root[key]
    return scope, root
