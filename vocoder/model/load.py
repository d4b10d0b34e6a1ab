"""From whatever names a model to the model."""

import os

from vocoder.errors import require
from vocoder.files import PathLike, shipped
from vocoder.model import file
from vocoder.model.model import Model

ModelSource = Model | PathLike | None


def load_model(source: ModelSource = None) -> Model:
    """None is the voice that ships."""
    if isinstance(source, Model):
        return source
    if source is None:
        return file.read(shipped("weights") / "voice.safetensors")
    require(isinstance(source, str | os.PathLike), f"a model is named by its path, not by a {type(source).__name__}")
    return file.read(source)
