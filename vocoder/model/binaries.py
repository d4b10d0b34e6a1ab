"""A folder of raw float32 files, one for each pointer that nv-wavenet's C API takes. Matrices are column-major."""

import math
import re
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from vocoder.errors import InputError, naming, require
from vocoder.files import PathLike
from vocoder.model import limits, nv
from vocoder.model.json_file import read_json
from vocoder.model.limits import check_choice, check_integer
from vocoder.model.model import Model
from vocoder.model.network import Network

SETTINGS = "shape.json"  # optional; `convert` leaves one so that its folders need no options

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
        with naming(folder):
            return _read(Path(folder), max_dilation, embed_tanh, sample_rate)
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
    taps, classes, _ = embedding.shape
    network = Network(
        embedding=embedding,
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
    return Model(network=network, decoder=nv.decoder(classes), sample_rate=sample_rate)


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
