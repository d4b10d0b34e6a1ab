"""r9y9's wavenet_vocoder, 0.1 and 0.2. AutoVC's vocoder is the first, and ESPnet's mixture models are the second."""

import dataclasses
import math
from pathlib import Path
from typing import Any

import numpy as np

from vocoder.convert import r9y9_upsamplers
from vocoder.convert.settings import Settings, divisors
from vocoder.convert.tensors import Tensors
from vocoder.errors import require
from vocoder.mel.stats import load_stats
from vocoder.model import Decoder, Model, Recipe, Sampler, limits
from vocoder.model.decoder import mu_law_expand
from vocoder.model.recipes import RECIPES

EMPHASIS = 0.85  # a default in its audio.py, which no setting changes


def convert(tensors: Tensors, settings: Settings, stats: Path | None, vectors: np.ndarray | None) -> Model:
    require(
        tensors.has("conv_layers.0.conv1x1c") or not tensors.has("conv_layers.0.conv"),
        "this WaveNet has no conv1x1c tensors: it is unconditional, so it takes no mel and is not a vocoder",
    )
    old = r9y9_upsamplers.is_version_01(tensors)
    first = tensors.matrix("first_conv", None, None)
    R, classes = first.shape[0], first.shape[1] if first.shape[1] > 1 else 0
    table = _speaker_table(tensors, vectors)
    layers = _layers(tensors, R, table, old)
    S, bins = len(layers[0]["skip"]), layers[0]["condition"].shape[1]
    for layer, scale in zip(layers, _skip_scales(settings, len(layers), old), strict=True):
        layer |= {name: layer[name] * scale for name in ("skip", "skip_bias")}
    hidden = tensors.matrix("last_conv_layers.1", None, S)
    output = tensors.matrix("last_conv_layers.3", classes or None, len(hidden))
    network = tensors.network(
        layers,
        embedding=first.T[None],
        embedding_bias=tensors.bias("first_conv", R),
        dilations=_dilations(settings, len(layers)),
        residual_scale=math.sqrt(0.5),
        hidden=hidden,
        hidden_bias=tensors.bias("last_conv_layers.1", len(hidden)),
        output=output,
        output_bias=tensors.bias("last_conv_layers.3", len(output)),
        sampler=Sampler() if classes else _mixture(settings, len(output), old),
        start=(_start(classes, old),),
    )
    conditioner = r9y9_upsamplers.conditioner(tensors, settings, bins)
    settings.compare(layers=len(layers), hop_size=conditioner.hop, out_channels=len(output))
    fields = {"sample_rate": settings.sample_rate(), "hop": conditioner.hop, "bins": bins}
    recipe = settings.named_recipe(**fields) or _recipe(settings, old, **fields)
    return Model(
        network=network,
        conditioner=conditioner,
        decoder=_decoder(settings, classes, old),
        sample_rate=settings.sample_rate(),
        recipe=recipe,
        stats=_stats(settings, stats, bins) if recipe and recipe.standardised else None,
        speakers=tuple(map(str, range(0 if table is None else len(table)))),
        description=f"Converted from a wavenet_vocoder {'0.1' if old else '0.2'} checkpoint",
    )


def _speaker_table(tensors: Tensors, vectors: np.ndarray | None) -> np.ndarray | None:
    """A global conditioning vector for each speaker."""
    conditioned = tensors.has("conv_layers.0.conv1x1g")
    if conditioned and "embed_speakers.weight" not in tensors:
        require(
            vectors is not None,
            "it takes a global conditioning vector and has no table of speakers; "
            "give the vectors with --speaker-vectors, as a .npy file with one row a speaker",
        )
        return vectors
    require(vectors is None, "--speaker-vectors is for a model that takes global vectors and has no table of them")
    return tensors.take("embed_speakers.weight", None, None) if conditioned else None


def _layers(tensors: Tensors, R: int, table: np.ndarray | None, old: bool) -> list[dict[str, np.ndarray]]:
    count, layers = tensors.count("conv_layers.{}.conv"), []
    G = K = S = C = None

    def side_bias(module: str, size: int) -> np.ndarray:
        return tensors.bias(module, size) if old else tensors.optional(f"{module}.bias", size)

    for index in range(count):
        name = f"conv_layers.{index}.conv"
        taps = tensors.weight(name, G, R, K)
        G, _, K = taps.shape
        condition, skip = tensors.matrix(f"{name}1x1c", G, C), tensors.matrix(f"{name}1x1_skip", S, G // 2)
        C, S = condition.shape[1], len(skip)
        layer = {
            "taps": taps.transpose(2, 0, 1),
            "condition": condition,
            "gate_bias": tensors.bias(name, G) + side_bias(f"{name}1x1c", G),
            "residual": tensors.matrix(f"{name}1x1_out", R, G // 2),
            "residual_bias": tensors.bias(f"{name}1x1_out", R),
            "skip": skip,
            "skip_bias": tensors.bias(f"{name}1x1_skip", S),
        }
        if table is not None:
            limits.check_derived("the speakers' biases", count * len(table) * G)
            projection = tensors.matrix(f"{name}1x1g", G, None)
            wanted, given = projection.shape[1], table.shape[1]
            require(wanted == given, f"it takes speaker vectors of {wanted} values, not {given}")
            layer["speaker_bias"] = table @ projection.T + side_bias(f"{name}1x1g", G)
        layers.append(layer)
    return layers


def _skip_scales(settings: Settings, layers: int, old: bool) -> list[float]:
    if not old:
        return [layers**-0.5] * layers
    if not settings.flag("legacy", _if_omitted(settings, "legacy", True)):
        return [1.0] * layers
    # The running sum shrinks after every addition, and the first layer's output is not an addition.
    return [0.5 ** ((layers - max(index, 1)) / 2) for index in range(layers)]


def _if_omitted(settings: Settings, name: str, default: Any) -> Any:
    """A configuration that omits a setting means its default. With no configuration at all, nothing is assumed."""
    return default if settings.configured and not settings.declared(name) else None


def _dilations(settings: Settings, layers: int) -> tuple[int, ...]:
    stacks = settings.integer("stacks", 1, limits.MAX_LAYERS, allowed=divisors(layers), stand_in=layers)
    require(layers % stacks == 0, f"its {layers} layers do not make {stacks} stacks; are the settings another model's?")
    return tuple(1 << index % (layers // stacks) for index in range(layers))


def _start(classes: int, old: bool) -> float:
    if not classes:
        return 0.0
    if old:
        return classes // 2
    return 127 if classes > 127 else (classes - 1) // 2  # 0.2 writes 127, however many classes there are


def _mixture(settings: Settings, outputs: int, old: bool) -> Sampler:
    if old:
        return Sampler("logistic", log_scale_floor=settings.number("log_scale_min", math.log(1e-14)))
    if outputs == 2:
        kind = settings.text("output_distribution", "Normal", ("Normal",))
    else:
        kind = settings.text("output_distribution", choices=("Logistic", "Normal"))
    return Sampler("logistic" if kind == "Logistic" else "gaussian")  # 0.2 floors the scale in training only


def _decoder(settings: Settings, classes: int, old: bool) -> Decoder:
    fields: dict[str, Any] = {}
    if classes:
        if settings.text("input_type", "mulaw-quantize") != "mulaw-quantize":
            settings.warn(
                "the tensors take classes, whatever input_type says; check that the settings are this checkpoint's"
            )
        mu = classes if old else classes - 1
        fields["table"] = mu_law_expand(2 * np.arange(classes) / mu - 1, mu).astype(np.float32)
    elif (
        settings.text("input_type", choices=("raw", "mulaw"), allowed="raw, or mulaw with quantize_channels") == "mulaw"
    ):
        fields["mu"] = settings.integer("quantize_channels", 2, 1 << 24) - (0 if old else 1)
    if not old:
        unset = "" if settings.declared("postprocess") else _if_omitted(settings, "postprocess", "")
        postprocess = settings.text("postprocess", unset, ("inv_preemphasis", "none", ""))
        scale = settings.number("global_gain_scale", _if_omitted(settings, "global_gain_scale", 1))
        fields |= {"emphasis": EMPHASIS * (postprocess == "inv_preemphasis"), "gain": 1 / scale if scale > 0 else 1.0}
    return Decoder(**fields)


def _recipe(settings: Settings, old: bool, **fields: Any) -> Recipe | None:
    if settings.integer("num_mels", 1, limits.MAX_WIDTH, fields["bins"]) != fields["bins"]:
        settings.warn(
            f"it takes {fields['bins']} features a frame, which is not num_mels, so it cannot make them from audio"
        )
        return None
    n_fft, nyquist = settings.integer("fft_size", 2, 1 << 16, 1024), fields["sample_rate"] / 2
    fmax = settings.number("fmax", nyquist if settings.declared("fmax") else min(7600, nyquist))
    fields |= {"n_fft": n_fft, "fmin": settings.number("fmin", 125), "fmax": fmax}
    if old:
        least, reference = settings.number("min_level_db", -100, -500, -1), settings.number("ref_level_db", 20)
        return dataclasses.replace(
            RECIPES["r9y9-0.1"],
            window_length=n_fft,
            peak=settings.number("rescaling_max", 0.999) * settings.flag("rescaling", True),
            addend=settings.number("addend", 0),
            floor=10 ** (least / 20),
            scale=20 / math.log(10) / -least,
            offset=1 + reference / least,
            **fields,
        )
    if settings.text("window", "hann") not in ("hann", "hanning"):
        settings.warn("its mels use a window other than Hann, so it cannot make them from audio")
        return None
    window = settings.integer("win_length", -1 << 16, 1 << 16, min(1024, n_fft))
    if window < 0:
        window = int(settings.number("win_length_ms") / 1000 * fields["sample_rate"])
    highpass = max(settings.number("highpass_cutoff", 70), 0.0)
    return dataclasses.replace(RECIPES["r9y9-0.2"], window_length=window, highpass=highpass, **fields)


def _stats(settings: Settings, path: Path | None, bins: int) -> np.ndarray | None:
    if path is None:
        settings.warn("without meanvar.joblib (--stats) this model takes standardised mels only, and cannot make them")
        return None
    stats = load_stats(path)
    require(stats.shape[1] == bins, f"{path} has statistics for {stats.shape[1]} bins, but the model takes {bins}")
    return stats
