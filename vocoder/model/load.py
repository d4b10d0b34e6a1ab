"""From whatever names a model to the model."""

import dataclasses
import os
from pathlib import Path
from typing import TypeGuard

from vocoder.errors import require
from vocoder.files import PathLike, shipped
from vocoder.model import binaries, file
from vocoder.model.model import Model
from vocoder.model.recipe import Recipe

ModelSource = Model | PathLike | None

DEFAULT_VOICE = "voice"


def shipped_voices() -> dict[str, Path]:
    return {path.stem: path for path in sorted(shipped("weights").glob("*.safetensors"), key=lambda path: path.stem)}


def voice_for(recipe: Recipe) -> str:
    """The default voice would throw away what a full-band mel holds above 8 kHz."""
    return "voice-24k" if recipe.sample_rate >= 24_000 and recipe.fmax > 8000 else DEFAULT_VOICE


def model_path(source: PathLike | None) -> PathLike:
    """A path that exists wins over a shipped voice's name."""
    if source is None:
        return shipped_voices()[DEFAULT_VOICE]
    return source if os.path.lexists(source) else shipped_voices().get(os.fspath(source), source)


def is_folder(source: ModelSource) -> TypeGuard[PathLike]:
    return isinstance(source, str | os.PathLike) and os.path.isdir(source)


def load_model(
    source: ModelSource = None,
    *,
    max_dilation: int | None = None,
    embed_tanh: bool | None = None,
    sample_rate: int | None = None,
    match_mel: bool | None = None,
) -> Model:
    """None is the default voice. Three options give what a folder of nv-wavenet's binaries does not hold."""
    model = _read(source, max_dilation, embed_tanh, sample_rate)
    return model if match_mel is None else dataclasses.replace(model, match_mel=match_mel)


def _read(source: ModelSource, max_dilation: int | None, embed_tanh: bool | None, sample_rate: int | None) -> Model:
    require(
        source is None or isinstance(source, Model | str | os.PathLike),
        f"a model is named by its path or its name, not by a {type(source).__name__}",
    )
    if is_folder(source):
        return binaries.read(source, max_dilation=max_dilation, embed_tanh=embed_tanh, sample_rate=sample_rate)
    require(
        max_dilation is None and embed_tanh is None and sample_rate is None,
        "max_dilation, embed_tanh and sample_rate are for a folder of binaries; a model file holds its own",
    )
    if isinstance(source, Model):
        return source
    return file.read(model_path(source))
