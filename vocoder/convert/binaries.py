"""Writes a model as the folder of raw float32 files that nv-wavenet's C API takes, and model/binaries.py reads."""

import contextlib
import json
import math
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from vocoder.errors import require, warn
from vocoder.files import PathLike, clear_scratch, scratch_for
from vocoder.model import Model, Network, Sampler, nv
from vocoder.model.binaries import SETTINGS

_WEIGHTS = re.compile(r"((dilate|res|skip)_(weights|biases)\w*_\d+|conv_(out|end)_(weight|bias))\.bin")


def write(
    model: Model, folder: PathLike, cond_input: Iterable[np.ndarray] | None = None, overwrite: bool = False
) -> None:
    """`cond_input`, in pieces of [samples, L, 2H], becomes cond_input.bin."""
    network, target = model.network, Path(folder)
    _check_fits(network)
    clear_scratch([target, target / SETTINGS])
    free = not target.exists() or (target.is_dir() and (overwrite or not any(target.iterdir())))
    require(free, f"{folder} exists already; name a new or empty folder for the binaries, or give --overwrite")
    files = _files(network)
    width = len(files["embedding_curr"])
    settings = {
        "num_layers": network.shape.L, "max_dilation": max(network.dilations),
        "R": width, "S": network.shape.S, "A": network.shape.A,
        "use_embed_tanh": network.embedding_tanh, "sample_rate": model.sample_rate,
    }  # fmt: skip
    with _filling(target) as scratch:
        for name, values in files.items():
            (scratch / f"{name}.bin").write_bytes(values.astype("<f4").tobytes("F"))
        (scratch / SETTINGS).write_text(json.dumps(settings, indent=2) + "\n")
        if cond_input is not None:
            with open(scratch / "cond_input.bin", "wb") as file:
                file.writelines(_widen_gate(piece, width).astype("<f4").tobytes() for piece in cond_input)
    _warn_of_losses(model)


@contextlib.contextmanager
def _filling(target: Path) -> Iterator[Path]:
    """Yields a scratch folder whose files appear in `target` only if the block succeeds."""
    existing = target.is_dir()  # it may be a mount point or someone's working directory, so it is not replaced
    with scratch_for(target, target if existing else target.parent, Path.mkdir) as scratch:
        yield scratch
        if not existing:
            scratch.rename(target)
            return
        for path in list(target.iterdir()):  # an earlier model's further layers would be loaded with these
            if _WEIGHTS.fullmatch(path.name):
                path.unlink()
        for path in list(scratch.iterdir()):
            path.replace(target / path.name)


def _check_fits(network: Network) -> None:
    shape = network.shape
    needs = {
        "a softmax head": shape.A,
        "at most 2 taps": max(shape.K, shape.E) <= 2,
        "no more hidden channels than classes": shape.M <= shape.O,
        "dilations that double from 1": network.dilations == nv.dilations(shape.L, max(network.dilations)),
        "no speakers": network.speaker_bias is None,
        "a start from class 128 with no priming": set(network.start) == {nv.start_class(shape.O)}
        and not network.priming,
        "a residual scale that folds into float32": abs(math.log(abs(network.residual_scale) or 1e-99)) * shape.L < 60,
    }
    unmet = [need for need, met in needs.items() if not met]
    require(not unmet, f"nv-wavenet cannot hold this model, because it needs {'; '.join(unmet)}. Use a model file")


def _files(network: Network) -> dict[str, np.ndarray]:
    """nv-wavenet has one width for R and H and one for M and A, so the narrower of each is padded with zeros."""
    shape = network.shape
    R, S, A = max(shape.R, shape.H), shape.S, shape.A
    tables = _padded(network.embedding[::-1], 2, A, R)
    files = {
        "embedding_prev": tables[1].T,
        "embedding_curr": (tables[0] + _padded(network.embedding_bias, R)).T,
        "conv_out_weight": _padded(network.hidden, A, S),
        "conv_end_weight": _padded(network.output, A, A),
    }
    if network.hidden_bias.any() or network.output_bias.any():
        files |= {"conv_out_bias": _padded(network.hidden_bias, A), "conv_end_bias": network.output_bias}
    for layer in range(shape.L):
        scale = network.residual_scale**layer  # it has no such scale, so its residual stream is ours over this
        taps = _widen_gate(_padded(network.taps[layer, ::-1].transpose(0, 2, 1), 2, R, 2 * shape.H), R) * scale
        files |= {
            f"dilate_weights_prev_{layer}": taps[1].T,
            f"dilate_weights_curr_{layer}": taps[0].T,
            f"dilate_biases_{layer}": _widen_gate(network.gate_bias[layer], R),
            f"res_weights_{layer}": _padded(network.residual[layer], R, R) / scale,
            f"res_biases_{layer}": _padded(network.residual_bias[layer], R) / scale,
            f"skip_weights_{layer}": _padded(network.skip[layer], S, R),
            f"skip_biases_{layer}": network.skip_bias[layer],
        }
    return files


def _padded(values: np.ndarray, *shape: int) -> np.ndarray:
    return np.pad(values.astype(np.float32), [(0, new - old) for new, old in zip(shape, values.shape, strict=True)])


def _widen_gate(values: np.ndarray, width: int) -> np.ndarray:
    """Pads each half of the last axis."""
    outer = values.shape[:-1]
    return _padded(values.reshape(*outer, 2, -1), *outer, 2, width).reshape(*outer, -1)


def _warn_of_losses(model: Model) -> None:
    ours, theirs = model.decoder, nv.decoder(model.network.shape.A)
    filtered = ours.emphasis or ours.gain != 1 or ours.mlsa is not None
    same_table = ours.table is not None and theirs.table is not None and np.allclose(ours.table, theirs.table)
    parts = {
        "conditioner (they take cond_input, which --mel writes)": model.conditioner,
        "decoder (they are decoded as plain mu-law)": filtered or not same_table,
        "sampling defaults": model.network.sampler != Sampler(),
    }
    if lost := [part for part, present in parts.items() if present]:
        warn(f"binaries leave out this model's {', '.join(lost)}")
