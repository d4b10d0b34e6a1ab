"""kan-bayashi's PytorchWaveNetVocoder, which is also ESPnet's softmax WaveNet."""

import dataclasses
import re
from pathlib import Path
from typing import Any

import numpy as np

from vocoder.convert.settings import Settings, divisors
from vocoder.convert.tensors import Tensors
from vocoder.errors import require
from vocoder.mel.stats import feature_stats, read_datasets
from vocoder.model import Conditioner, Decoder, Model, Recipe, Stage, conv1d, conv_transpose2d, limits, upsample
from vocoder.model.decoder import mu_law_expand
from vocoder.model.recipes import RECIPES

SHAPING_STRENGTH = 0.5  # in every one of its recipes, and in ESPnet
_ALPHAS = {16_000: 0.42, 22_050: 0.455, 24_000: 0.455}  # ESPnet's, for files that hold none


def convert(tensors: Tensors, settings: Settings, stats: Path | None) -> Model:
    causal = tensors.weight("causal.conv", None, None, None)
    R, A, K = causal.shape
    require(K <= 3, f"its kernel_size is {K}, and a model can embed at most 3 past samples")
    limits.check_integer("the number of classes", A, 2, limits.MAX_CLASSES)
    layers = _layers(tensors, R, K)
    bins, depth = (
        layers[0]["condition"].shape[1],
        settings.integer("dilation_depth", 1, 21, allowed=divisors(len(layers))),
    )
    repeat = settings.integer("dilation_repeat", 1, limits.MAX_LAYERS, max(len(layers) // depth, 1))
    require(
        len(layers) == depth * repeat,
        f"it has {len(layers)} layers, not dilation_depth {depth} times {repeat}; are the settings another model's?",
    )
    dilations = tuple(1 << index % depth for index in range(len(layers)))
    hidden = tensors.matrix("conv_post_1", None, len(layers[0]["skip"]))
    network = tensors.network(
        layers,
        embedding=causal.T,
        embedding_bias=tensors.bias("causal.conv", R),
        dilations=dilations,
        hidden=hidden,
        hidden_bias=tensors.bias("conv_post_1", len(hidden)),
        output=tensors.matrix("conv_post_2", A, len(hidden)),
        output_bias=tensors.bias("conv_post_2", A),
        start=(None,) * (K - 1) + (A // 2,),
        priming=(K - 1) * sum(dilations),
    )
    upsampler = tensors.conditioner([_upsampler(tensors, settings, bins)])
    settings.compare(n_aux=bins)

    sample_rate = settings.sample_rate()
    if stats is None:
        raise settings.demand("its features' statistics", "--stats FILE (its stats.h5, which is not beside it)")
    datasets, kind = read_datasets(stats), settings.text("feature_type", "")
    kind, values = feature_stats(datasets, stats, kind)
    if coded := settings.flag("use_speaker_code", False):  # the code's columns may have no statistics
        values = np.concatenate([values, np.repeat([[0], [1]], max(bins - values.shape[1], 0), 1)], 1)
    require(values.shape[1] == bins, f"{stats} describes {values.shape[1]} features, but the model takes {bins}")
    fields = {"sample_rate": sample_rate, "hop": upsampler.hop, "bins": bins}
    table = mu_law_expand((2 * np.arange(A) - 1) / (A - 1) - 1, A - 1).astype(np.float32)
    return Model(
        network=network,
        conditioner=Conditioner((_standardising(values), *upsampler.stages)),
        decoder=Decoder(table=table, **_noise_shaping(settings, datasets, kind)),
        sample_rate=sample_rate,
        recipe=_recipe(settings, **fields) if kind == "melspc" and not coded else None,
        description="Converted from a PytorchWaveNetVocoder checkpoint",
    )


def _layers(tensors: Tensors, R: int, K: int) -> list[dict[str, np.ndarray]]:
    layers, S, C = [], None, None
    for index in range(tensors.count("dil_tanh.{}.conv")):
        taps, conditions, biases = [], [], []
        for half in ("tanh", "sigmoid"):
            dilated, auxiliary = f"dil_{half}.{index}.conv", f"aux_1x1_{half}.{index}"
            taps.append(tensors.weight(dilated, R, R, K))
            conditions.append(tensors.matrix(auxiliary, R, C))
            biases.append(tensors.bias(dilated, R) + tensors.bias(auxiliary, R))
            C = conditions[0].shape[1]
        skip = tensors.matrix(f"skip_1x1.{index}", S, R)
        S = len(skip)
        layers.append({
            "taps": np.concatenate(taps).transpose(2, 0, 1),
            "condition": np.concatenate(conditions),
            "gate_bias": np.concatenate(biases),
            "residual": tensors.matrix(f"res_1x1.{index}", R, R),
            "residual_bias": tensors.bias(f"res_1x1.{index}", R),
            "skip": skip,
            "skip_bias": tensors.bias(f"skip_1x1.{index}", S),
        })  # fmt: skip
    return layers


def _standardising(stats: np.ndarray) -> Stage:
    mean, deviation = stats.astype(np.float64)
    return conv1d(1 / deviation[:, None, None], -mean / deviation, groups=len(mean))


def _upsampler(tensors: Tensors, settings: Settings, bins: int) -> Stage:
    if tensors.has("upsampling.conv"):
        gains = tensors.weight("upsampling.conv", 1, 1, 1, None)
        return conv_transpose2d(gains, tensors.bias("upsampling.conv", 1), bins=bins, stride=(1, gains.shape[3]))
    # Early releases write 0, and their features are stored at the sample rate.
    hop = settings.integer("upsampling_factor", 0, limits.MAX_HOP)
    require(
        not (hop and settings.flag("use_upsampling_layer", False)),
        "its settings have use_upsampling_layer on, but the tensor upsampling.conv.weight is missing",
    )
    return upsample(bins, hop or 1)


def _recipe(settings: Settings, **fields: Any) -> Recipe:
    """No file records these settings. The defaults are those of all its mel recipes."""
    if recipe := settings.named_recipe(standardised=False, **fields):
        return recipe
    n_fft = settings.integer("fftl", 2, 1 << 16, 1024)
    return dataclasses.replace(
        RECIPES["kan-bayashi"],
        n_fft=n_fft,
        window_length=n_fft,
        fmin=settings.number("fmin", 0),
        fmax=settings.number("fmax", fields["sample_rate"] / 2),
        highpass=settings.number("highpass_cutoff", 70),
        standardised=False,
        **fields,
    )


def _noise_shaping(settings: Settings, datasets: dict[str, np.ndarray], kind: str) -> dict[str, Any]:
    """The decoder's MLSA filter, for a model that was trained on whitened speech."""
    # Its recipes share one stats.h5 between such models and others, and name the list of waveforms by their kind.
    waveforms = re.findall("[a-z]+", settings.text("waveforms", "").rpartition("/")[2])
    whitened, plain = bool({"nwf", "ns"} & {*waveforms}), bool({"hpf", "filtered"} & {*waveforms})
    if not settings.flag("use_noise_shaping", not plain):
        return {}
    if "mlsa/coef" in datasets:
        stored = datasets["mlsa/alpha"].item(0) if "mlsa/alpha" in datasets else None
        return {"mlsa": datasets["mlsa/coef"].astype(np.float32), "mlsa_alpha": settings.number("mcep_alpha", stored)}
    rate = settings.sample_rate()
    if "mcep/mean" in datasets:
        cepstrum = datasets["mcep/mean"]
        if rate == 16_000 and "mcep_alpha" not in settings:
            settings.warn(
                "stats.h5 has no mcep_alpha, so ESPnet's 0.42 is used; --set mcep_alpha=0.41 gives the ARCTIC recipes'"
            )
        alpha = settings.number("mcep_alpha", _ALPHAS.get(rate))
    elif kind != "melspc" and "mcep_alpha" in settings:
        # WORLD features are voicing, pitch, the cepstrum, and an aperiodicity every 3 kHz.
        mean = datasets[f"{kind}/mean".lstrip("/")]
        cepstrum, alpha = mean[2 : len(mean) - min(rate // 6000 - 1, 5)], settings.number("mcep_alpha")
    else:
        cure = "run its noise_shaping.py, which stores one" if kind == "melspc" else "--set mcep_alpha=VALUE makes one"
        require("use_noise_shaping" not in settings, f"stats.h5 holds no MLSA filter; {cure}")
        if whitened:
            settings.warn(f"it was trained on whitened speech, but stats.h5 holds no MLSA filter to undo that; {cure}")
        return {}
    return {"mlsa": _mlsa_coefficients(cepstrum, alpha), "mlsa_alpha": alpha}


def _mlsa_coefficients(cepstrum: np.ndarray, alpha: float) -> np.ndarray:
    require(cepstrum.ndim == 1 and len(cepstrum) > 1, "stats.h5 holds no usable mean cepstrum")
    b = SHAPING_STRENGTH * cepstrum.astype(np.float64)
    b[0] = 0
    for order in reversed(range(len(b) - 1)):
        b[order] -= alpha * b[order + 1]
    return b.astype(np.float32)
