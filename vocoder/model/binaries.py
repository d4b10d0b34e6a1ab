"""A folder of raw float32 files, one for each pointer that nv-wavenet's C API takes. Matrices are column-major."""

import contextlib
import json
import math
import os
import re
import shutil
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from vocoder.errors import InputError, VocoderError, VocoderWarning, require
from vocoder.files import PathLike
from vocoder.model import limits, nv
from vocoder.model.json_file import read_json
from vocoder.model.limits import check_choice, check_integer
from vocoder.model.model import Model
from vocoder.model.network import Network, Sampler

SETTINGS = "shape.json"  # optional; `write` leaves one so that its folders need no options

# Each file's [out, in] shape, by the letters of `Shape`, with G for 2R.
_SINGLE = {"embedding_prev": "RA", "embedding_curr": "RA", "conv_out_weight": "AS", "conv_end_weight": "AA"}
_HEAD_BIASES = {"conv_out_bias": "A", "conv_end_bias": "A"}
_PER_LAYER = {
    "dilate_weights_prev": "GR", "dilate_weights_curr": "GR", "dilate_biases": "G",
    "res_weights": "RR", "res_biases": "R", "skip_weights": "SR", "skip_biases": "S",
}  # fmt: skip
_WEIGHT_FILE = re.compile(r"(embedding|conv|dilate|res|skip)_.*\.bin")


def read(
    folder: PathLike, *, max_dilation: int | None = None, embed_tanh: bool | None = None, sample_rate: int | None = None
) -> Model:
    try:
        return _read(Path(folder), max_dilation, embed_tanh, sample_rate)
    except InputError as error:
        raise InputError(f"{folder}: {error}") from None
    except OSError as error:
        raise InputError(f"cannot read {error.filename or folder}: {error.strerror}") from None


def _read(folder: Path, max_dilation: Any, embed_tanh: Any, sample_rate: Any) -> Model:
    files = (path for path in folder.iterdir() if _WEIGHT_FILE.fullmatch(path.name) and path.is_file())
    found = {path.stem: path.stat().st_size for path in files}
    require(found, "it has no embedding_curr.bin or other nv-wavenet binaries; name a checkpoint or model by its file")
    settings = read_json(folder / SETTINGS) if (folder / SETTINGS).exists() else {}
    layers, shapes = _checked_shapes(found, settings)
    max_dilation = settings.get("max_dilation") if max_dilation is None else max_dilation
    embed_tanh = settings.get("use_embed_tanh") if embed_tanh is None else embed_tanh
    sample_rate = settings.get("sample_rate") if sample_rate is None else sample_rate
    require(max_dilation is not None, "binaries do not record the largest dilation; give max_dilation (--max-dilation)")
    require(
        embed_tanh is not None,
        "binaries do not record whether a tanh follows the embedding; give embed_tanh (--embed-tanh, or "
        "--no-embed-tanh for a model trained by nv-wavenet's PyTorch code)",
    )
    check_choice("embed_tanh", embed_tanh, (False, True))

    def load(name: str) -> np.ndarray:
        if name not in found:
            return np.zeros(shapes[name], np.float32)
        values = np.fromfile(folder / f"{name}.bin", "<f4", math.prod(shapes[name]))
        require(values.nbytes == found[name], f"{name}.bin changed while it was being read")
        require(np.isfinite(values).all(), f"{name}.bin holds NaN or infinity; is it little-endian float32?")
        return values.reshape(shapes[name], order="F").astype(np.float32, order="C")

    def stack(name: str) -> np.ndarray:
        return np.array([load(f"{name}_{layer}") for layer in range(layers)])

    embedding = np.ascontiguousarray(nv.embedding(load("embedding_prev").T, load("embedding_curr").T))
    taps, classes, width = embedding.shape
    network = Network(
        embedding=embedding,
        embedding_bias=np.zeros(width, np.float32),
        embedding_tanh=bool(embed_tanh),
        dilations=nv.dilations(layers, max_dilation),
        taps=np.stack([stack("dilate_weights_prev"), stack("dilate_weights_curr")], 1),
        gate_bias=stack("dilate_biases"),
        residual=stack("res_weights"),
        residual_bias=stack("res_biases"),
        skip=stack("skip_weights"),
        skip_bias=stack("skip_biases"),
        hidden=load("conv_out_weight"),
        hidden_bias=load("conv_out_bias"),
        output=load("conv_end_weight"),
        output_bias=load("conv_end_bias"),
        start=(nv.start_class(classes),) * taps,
    )
    sample_rate = nv.assumed_sample_rate() if sample_rate is None else sample_rate
    return Model(network=network, conditioner=None, decoder=nv.decoder(classes), sample_rate=sample_rate)


def _checked_shapes(found: dict[str, int], settings: dict[str, Any]) -> tuple[int, dict[str, tuple[int, ...]]]:
    """The number of layers and every file's shape, given the bytes in each."""
    numbers = (name.rpartition("_") for name in found)
    last = max((int(number) for kind, _, number in numbers if kind in _PER_LAYER and number.isdecimal()), default=0)
    layers = settings.get("num_layers", last + 1)
    check_integer("the number of layers", layers, 1, limits.MAX_LAYERS)
    letters = _SINGLE | _HEAD_BIASES
    letters |= {f"{kind}_{layer}": shape for layer in range(layers) for kind, shape in _PER_LAYER.items()}
    strangers = sorted(found.keys() - letters.keys())
    require(not strangers, f"a model of {layers} layers has no use for {', '.join(strangers[:3])}.bin")

    sizes: dict[str, int] = {}
    for letter in "RSA":
        votes = Counter(_implied(letter, letters[name], found[name] / 4, sizes) for name in sorted(found))
        agreed = next((size for size, _ in votes.most_common() if size), 0)  # so one bad file is the one blamed
        sizes[letter] = settings.get(letter, agreed)
        absent = [f"{name}.bin" for name, shape in letters.items() if letter in shape][:2]
        require(agreed or sizes[letter], f"{' and '.join(absent)} are missing or empty")
        check_integer(letter, sizes[letter], 1, limits.MAX_WIDTH)
    sizes["G"] = 2 * sizes["R"]

    unneeded = {f"res_weights_{layers - 1}", f"res_biases_{layers - 1}"}
    optional = _HEAD_BIASES.keys() | (set() if unneeded & found.keys() else unneeded)
    shapes = {name: tuple(sizes[letter] for letter in shape) for name, shape in letters.items()}
    for name, shape in shapes.items():
        wanted = f"{4 * math.prod(shape)} bytes ({' x '.join(map(str, shape))} float32 values)"
        require(name in found or name in optional, f"{name}.bin is missing: expected {wanted}, found 0")
        if name in found:
            require(found[name] == 4 * math.prod(shape), f"{name}.bin: expected {wanted}, found {found[name]}")
    return layers, shapes


def _implied(letter: str, shape: str, count: float, known: dict[str, int]) -> int:
    """The size of `letter` at which a file of this shape has `count` values; 0 if the file does not tell."""
    count, shape = count / 2 ** shape.count("G"), shape.replace("G", "R")
    if letter not in shape or set(shape) - {letter} - known.keys():
        return 0
    size: float = (count / math.prod(known.get(other, 1) for other in shape)) ** (1 / shape.count(letter))
    return int(size) if size.is_integer() else 0


def write(model: Model, folder: PathLike, cond_input: Iterable[np.ndarray] | None = None) -> None:
    """`cond_input`, in pieces of [samples, L, 2H], becomes cond_input.bin."""
    network, target = model.network, Path(folder)
    _check_fits(network)
    free = not target.exists() or (target.is_dir() and not any(target.iterdir()))
    require(free, f"{folder} exists already; name a new or empty folder for the binaries")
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
    scratch = (target if existing else target.parent) / f".binaries.{os.urandom(6).hex()}.part"
    try:
        scratch.mkdir()
        yield scratch
        if existing:
            for path in list(scratch.iterdir()):
                path.rename(target / path.name)
        else:
            scratch.rename(target)
    except OSError as error:
        raise VocoderError(f"cannot write {target}: {error.strerror or error}") from error
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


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
        warnings.warn(f"binaries leave out this model's {', '.join(lost)}", VocoderWarning, stacklevel=3)
