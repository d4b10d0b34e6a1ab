"""What to say when the file or folder given is not quite the one to convert."""

import re
from pathlib import Path

from vocoder.convert.tensors import OtherDesign
from vocoder.errors import InputError, warn

_CHECKPOINT = re.compile(r".*\.(pth|pt|pkl|ckpt)|wavenet_\d+")
_TENSORFLOW = re.compile(r".*\.(index|meta|pb|data-\d+-of-\d+)")


def check_source(path: Path) -> None:
    """Refuses TensorFlow's files, and a folder that holds checkpoints rather than binaries."""
    folder = path.is_dir()
    if folder and any(path.glob("*.bin")):
        return
    names = [file.name for file in path.glob("[!.]*")] if folder else [path.name]
    if folder and (checkpoints := list(filter(_CHECKPOINT.fullmatch, names))):
        raise InputError(f"it is a folder; name the checkpoint in it, such as {path / max(checkpoints, key=_merit)}")
    # TensorFlow names a checkpoint by what its files begin with, and lists those in a file called `checkpoint`.
    indexed = Path(f"{path}.index").exists() or (path.name == "checkpoint" and any(path.parent.glob("*.index")))
    if indexed or any(map(_TENSORFLOW.fullmatch, names)):
        raise OtherDesign("its files are TensorFlow's")


def point_to_averaged(path: Path) -> None:
    """r9y9's trainer saves each checkpoint twice."""
    if (averaged := path.with_stem(f"{path.stem}_ema")).is_file():
        warn(
            f"{averaged} holds this step's averaged weights, which that project synthesises with; convert that instead"
        )


def _merit(name: str) -> tuple[bool, bool, list[int], str]:
    """Averaged weights before plain ones, then the latest."""
    return "_ema." in name, "latest" in name or "final" in name, list(map(int, re.findall("[0-9]+", name))), name
