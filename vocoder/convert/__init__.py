"""Turns other projects' WaveNet checkpoints into models. docs/converting.md describes each family."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from vocoder.convert import kan_bayashi, nvidia, r9y9
from vocoder.convert.checkpoint import CONFIG_NAMES, Checkpoint, open_checkpoint, read_config, read_matrix
from vocoder.convert.presets import PRESETS
from vocoder.convert.settings import Settings
from vocoder.convert.source import check_source, point_to_averaged
from vocoder.errors import naming, require
from vocoder.files import PathLike
from vocoder.formats.contents import file_kind
from vocoder.model import Model
from vocoder.model.load import load_model, model_path

__all__ = ["convert"]


def convert(
    source: PathLike,
    *,
    config: PathLike | None = None,
    stats: PathLike | None = None,
    preset: str | None = None,
    speaker_vectors: PathLike | None = None,
    **settings: Any,
) -> Model:
    """The model in a checkpoint, a folder of binaries, a model file or a shipped voice. No pickle's code runs.

    `config` and `stats` name side files that are not beside the checkpoint, and `preset` a published model's
    settings. `settings` overrule both: `sample_rate`, `max_dilation`, `embed_tanh`, or the original project's own
    names, such as `stacks`. `speaker_vectors` is a .npy file of global conditioning vectors, one row a speaker.
    """
    files = {"config": config, "stats": stats, "speaker_vectors": speaker_vectors}
    for name, value in (files | {"source": source or 0, "preset": preset}).items():
        require(value is None or isinstance(value, str | os.PathLike), f"{name} must be a name or a path")
    path = Path(model_path(source))
    with naming(source):
        check_source(path)
    if path.is_dir() or file_kind(path) == "model":
        options = {name: settings.pop(name, None) for name in ("max_dilation", "embed_tanh", "sample_rate")}
        unused = [name for name, value in (files | settings | {"preset": preset}).items() if value is not None]
        require(not unused, f"{source} is no checkpoint, so leave out {', '.join(unused)}")
        return load_model(path, **options)
    checkpoint = open_checkpoint(path)
    with naming(source), np.errstate(all="ignore"):  # the model refuses whatever overflows
        model = _convert(checkpoint, _settings(checkpoint, config, preset, settings), stats, speaker_vectors)
    point_to_averaged(path)
    return model


def _convert(checkpoint: Checkpoint, settings: Settings, stats: PathLike | None, vectors: PathLike | None) -> Model:
    tensors, stats_path = checkpoint.tensors, Path(stats) if stats else checkpoint.stats_beside()
    require(vectors is None or checkpoint.family == "r9y9", "it takes no speaker vectors")
    with settings.gathering():
        if checkpoint.family == "r9y9":
            model = r9y9.convert(tensors, settings, stats_path, read_matrix(vectors) if vectors else None)
        elif checkpoint.family == "kan-bayashi":
            model = kan_bayashi.convert(tensors, settings, stats_path)
        elif "embedding_curr" in tensors:
            model = nvidia.convert_exported(tensors, settings)
        else:
            model = nvidia.convert_trained(tensors, settings)
        tensors.check_all_taken()
    settings.finish()
    standardised = checkpoint.family == "kan-bayashi" or model.stats is not None
    require(standardised or not stats, "its mels are not standardised, so leave out --stats")
    return model


def _settings(checkpoint: Checkpoint, config: PathLike | None, preset: str | None, options: dict[str, Any]) -> Settings:
    family = checkpoint.family
    published: dict[str, Any] = {}
    if preset in PRESETS:
        suited, published = PRESETS[preset]
        require(suited == family, f"the preset {preset} is for {suited} checkpoints, and this is one of {family}'s")
    elif preset is not None:  # r9y9 calls its JSON files presets
        require(config is None and os.path.isfile(preset), f"there is no preset {preset}; use {', '.join(PRESETS)}")
        config = preset
    if config is not None:
        sources = [read_config(Path(config)), published]
    else:  # a preset stands in for JSON, so that another model's in the same folder is not mixed in
        sources = [published, checkpoint.config_beside() if not published or family == "kan-bayashi" else {}]
    return Settings(options, checkpoint.attributes, sources, CONFIG_NAMES[family])
