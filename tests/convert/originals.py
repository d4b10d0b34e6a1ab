"""Writes small random checkpoints in each family's format, and computes what that family would make of them.

The forward passes use PyTorch's own convolutions on the tensors as saved, and share no code with the converters.
"""

import argparse
import contextlib
import json
import math
import sys
import types
import warnings
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from vocoder import Vocoder
from vocoder.checks import TOLERANCES, relative_error
from vocoder.convert import convert

BINS = 7


@dataclass
class Case:
    path: Path
    mel: np.ndarray  # [frames, bins], or [samples, L, 2R] of projected conditioning
    samples: np.ndarray
    outputs: np.ndarray
    audio: np.ndarray
    speaker: int | None = None
    options: dict = field(default_factory=dict)

    def convert(self, **options):
        return convert(self.path, **self.options | options)

    def error(self, model, device="reference", precision="float32"):
        with Vocoder.load(model, device=device, precision=precision, max_streams=1) as voice:
            outputs = voice.predict(self.mel, self.samples, speaker=self.speaker, layout="frames-first")
        return relative_error(outputs, self.outputs)

    def check(self, model=None, device="reference"):
        model = model or self.convert()
        assert self.error(model, device) < TOLERANCES["float32"]
        np.testing.assert_allclose(model.decoder.decode(self.samples), self.audio, atol=1e-5)
        return model

    def edit(self, change):
        """Saves the checkpoint again as `change` leaves it, or as what `change` returns."""
        saved = torch.load(self.path, weights_only=True)
        changed = change(saved)
        torch.save(changed if isinstance(changed, dict) else saved, self.path)


class Weights(dict):
    """A state dict that draws each tensor when the forward pass first needs it."""

    def __init__(self, normed=False):
        super().__init__()
        self.normed, self._generator = normed, torch.Generator().manual_seed(0)

    def random(self, *shape):
        return torch.randn(shape, generator=self._generator)

    def draw(self, name, *shape, mean=0.0, deviation=None):
        self[name] = mean + self.random(*shape) * (deviation or math.prod(shape[1:]) ** -0.5)
        return self[name]

    def weight(self, name, *shape, mean=0.0):
        if not self.normed:
            return self.draw(f"{name}.weight", *shape, mean=mean)
        direction = self.draw(f"{name}.weight_v", *shape, mean=3 * mean, deviation=1)
        gain = self.draw(f"{name}.weight_g", shape[0], *[1] * (len(shape) - 1), mean=1, deviation=0.2)
        return torch._weight_norm(direction, gain, 0)

    def conv(self, name, x, outputs, taps=1, dilation=1, bias=True):
        """Causal, on [channels, time]."""
        weight = self.weight(name, outputs, len(x), taps)
        bias = self.draw(f"{name}.bias", outputs, deviation=0.2) if bias else None
        return F.conv1d(F.pad(x, ((taps - 1) * dilation, 0)), weight, bias, dilation=dilation)


def expand(x, mu):
    x = np.asarray(x, np.float64)
    return np.sign(x) * ((1 + mu) ** np.abs(x) - 1) / mu


def random_classes(classes, count):
    return torch.tensor([0, classes - 1, *np.random.default_rng(0).integers(classes, size=count - 2)])


def delayed(samples, *first):
    return torch.cat([torch.tensor(first, dtype=samples.dtype), samples])[: len(samples)]


def nv_forward(export, cond, samples):
    """An exported dict's logits, for [2R, L, samples] of conditioning."""
    x = export["embedding_prev"][delayed(samples, 128, 128)] + export["embedding_curr"][delayed(samples, 128)]
    x, skip, dilation = (x.tanh() if export["use_embed_tanh"] else x).T, 0, 1
    for layer, weight in enumerate(export["dilate_weights"]):
        a = F.conv1d(F.pad(x, (dilation, 0)), weight, export["dilate_biases"][layer], dilation=dilation)
        filtered, gate = (a + cond[:, layer]).chunk(2)
        h = filtered.tanh() * gate.sigmoid()
        skip = skip + F.conv1d(h, export["skip_weights"][layer], export["skip_biases"][layer])
        if layer < len(export["res_weights"]):
            x = x + F.conv1d(h, export["res_weights"][layer], export["res_biases"][layer])
        dilation = 1 if 2 * dilation > export["max_dilation"] else 2 * dilation
    hidden = F.conv1d(skip.relu(), export["conv_out_weight"], export.get("conv_out_bias"))
    return F.conv1d(hidden.relu(), export["conv_end_weight"], export.get("conv_end_bias")).T


def nv_export(L=3, R=5, S=9, A=256, max_dilation=2, tanh=True, head_biases=False):
    w = Weights()
    export = {
        "embedding_prev": w.draw("", A, R),
        "embedding_curr": w.draw("", A, R),
        "conv_out_weight": w.draw("", A, S, 1),
        "conv_end_weight": w.draw("", A, A, 1),
        "max_dilation": max_dilation,
        "use_embed_tanh": tanh,
    }
    for kind, count, shape in (("dilate", L, (2 * R, R, 2)), ("res", L - 1, (R, R, 1)), ("skip", L, (S, R, 1))):
        export[f"{kind}_weights"] = [w.draw("", *shape) for _ in range(count)]
        export[f"{kind}_biases"] = [w.draw("", shape[0], deviation=0.2) for _ in range(count)]
    return export | ({"conv_out_bias": w.draw("", A), "conv_end_bias": w.draw("", A)} if head_biases else {})


def _nv_case(path, export, cond, mel=None, **options):
    classes = len(export["embedding_curr"])
    samples = random_classes(classes, cond.shape[2])
    audio = expand(2 * samples / (classes - 1) - 1, classes - 1)
    mel = cond.permute(2, 1, 0) if mel is None else mel
    return Case(path, mel.numpy(), samples.numpy(), nv_forward(export, cond, samples).numpy(), audio, None, options)


def _random_cond(export, steps):
    return Weights().random(len(export["dilate_biases"][0]), len(export["dilate_biases"]), steps)


def nv_exported(folder, steps=40, **sizes):
    export = nv_export(**sizes)
    torch.save(export, folder / "model.pt", _use_new_zipfile_serialization=False)
    return _nv_case(folder / "model.pt", export, _random_cond(export, steps), sample_rate=16_000)


def nv_binaries(folder, steps=40, **sizes):
    export = nv_export(**sizes)
    R = export["embedding_curr"].shape[1]
    files = {name: export[name].T for name in ("embedding_prev", "embedding_curr")}
    files |= {name: tensor for name, tensor in export.items() if name.startswith("conv_")}
    lists = {name: tensors for name, tensors in export.items() if isinstance(tensors, list)}
    taps = lists.pop("dilate_weights")
    lists |= {"dilate_weights_prev": [w[..., 0] for w in taps], "dilate_weights_curr": [w[..., 1] for w in taps]}
    lists |= {name: [*lists[name], torch.zeros(size)] for name, size in (("res_weights", R * R), ("res_biases", R))}
    files |= {f"{name}_{layer}": tensor for name, tensors in lists.items() for layer, tensor in enumerate(tensors)}
    for name, tensor in files.items():
        (folder / f"{name}.bin").write_bytes(tensor.numpy().tobytes("F"))
    options = {"max_dilation": export["max_dilation"], "embed_tanh": export["use_embed_tanh"], "sample_rate": 16_000}
    return _nv_case(folder, export, _random_cond(export, steps), **options)


@contextlib.contextmanager
def _installed_wavenet_module():
    """It exists only while the checkpoint is written, as on a machine other than the trainer's."""
    sys.modules["wavenet"] = module = types.ModuleType("wavenet")
    module.WaveNet, module.Conv = (type(name, (nn.Module,), {"__module__": "wavenet"}) for name in ("WaveNet", "Conv"))
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Couldn't retrieve source code")
            yield module
    finally:
        del sys.modules["wavenet"]


@torch.no_grad()
def nv_trained(folder, form="module", window=8, stride=3, frames=6, split_cond=False, zipped=True, **sizes):
    export, w = nv_export(**sizes, tanh=False), Weights()
    export["embedding_prev"].zero_()
    G, L = len(export["dilate_biases"][0]), len(export["dilate_biases"])
    mel = w.random(frames, BINS) - 8  # so short a window gives speech weak bands
    projection, bias = w.draw("", G * L, BINS, 1, deviation=0.05), w.draw("", G * L)
    with _installed_wavenet_module() as wavenet:

        def conv(weight, bias=None):
            wrapper = wavenet.Conv()
            wrapper.conv = nn.Conv1d(1, 1, 1)
            wrapper.conv.weight, wrapper.conv.bias = nn.Parameter(weight), bias if bias is None else nn.Parameter(bias)
            return wrapper

        net = wavenet.WaveNet()
        net.max_dilation, net.upsample = export["max_dilation"], nn.ConvTranspose1d(BINS, BINS, window, stride)
        net.upsample.weight.copy_(w.draw("", BINS, BINS, window))
        net.upsample.bias.copy_(w.draw("", BINS))
        net.embed = nn.Embedding.from_pretrained(export["embedding_curr"])
        net.cond_layers = conv(projection, bias)
        if split_cond:
            net.cond_layers = nn.ModuleList(map(conv, projection.chunk(L), bias.chunk(L)))
        for kind in ("dilate", "res", "skip"):
            layers = map(conv, export[f"{kind}_weights"], export[f"{kind}_biases"])
            setattr(net, f"{kind}_layers", nn.ModuleList(layers))
        net.conv_out, net.conv_end = conv(export["conv_out_weight"]), conv(export["conv_end_weight"])
        saved = {
            "module": {"model": net, "iteration": 7, "optimizer": {"state": {0: {"exp_avg": torch.ones(3)}}}},
            "parallel": {"model": nn.DataParallel(net).cpu()},
            "state_dict": net.state_dict(),
        }
        torch.save(saved[form], folder / "wavenet_7", _use_new_zipfile_serialization=zipped)
    config = {
        "data_config": {"sampling_rate": 24_000, "filter_length": 64, "win_length": 48, "hop_length": stride},
        "wavenet_config": {"max_dilation": export["max_dilation"], "upsamp_stride": stride, "n_layers": L},
    }
    (folder / "config.json").write_text(json.dumps(config))
    cond = F.conv1d(net.upsample(mel.T)[:, : frames * stride], projection, bias)
    return _nv_case(folder / "wavenet_7", export, cond.view(L, G, -1).transpose(0, 1), mel)


def _upsample_01(w, c, scales, span):
    c = c[None]
    for index, scale in enumerate(scales):
        weight = w.weight(f"upsample_conv.{2 * index}", 1, 1, span, scale, mean=0.2)
        bias = w.draw(f"upsample_conv.{2 * index}.bias", 1, deviation=0.05)
        c = F.conv_transpose2d(c, weight, bias, stride=(1, scale), padding=(span // 2, 0)).relu()
    return c[0]


def _upsample_02(w, c, scales, span, conv_in, pad, mode, activation):
    c, prefix = F.pad(c, (pad, pad), mode="replicate"), "upsample_net"
    if conv_in:
        c = F.conv1d(c, w.draw("upsample_net.conv_in.weight", BINS, BINS, 2 * pad + 1))
        prefix = "upsample_net.upsample"
    c = c[None, None]
    for index, scale in enumerate(scales):
        place = index * (3 if activation else 2) + 1
        weight = w.weight(f"{prefix}.up_layers.{place}", 1, 1, span, 2 * scale + 1, mean=0.1)
        c = F.conv2d(F.interpolate(c, scale_factor=(1, scale), mode=mode), weight, padding=(span // 2, scale))
        if activation:
            module = getattr(nn, activation[0])(**activation[1]).eval()
            w |= {f"{prefix}.up_layers.{place + 1}.{name}": value for name, value in module.state_dict().items()}
            c = module(c)
    trim = 0 if conv_in else pad * math.prod(scales)
    return c[0, 0, :, trim : c.shape[3] - trim]


@torch.no_grad()
def r9y9(
    folder, version, input_type="raw", outputs=6, distribution="Logistic", layers=4, stacks=2, taps=3, frames=5,
    scales=(2, 3), upsample=True, span=None, legacy=None, normed=True, speakers=None,
    conv_in=True, pad=2, mode="nearest", activation=None, emphasis=True,
):  # fmt: skip
    old, w, (R, G, S), hop = version == 1, Weights(normed), (5, 12, 9), math.prod(scales)
    mel = w.random(frames, BINS)
    mel = mel.sigmoid() if old else mel
    if not upsample:
        c = mel.T.repeat_interleave(hop, 1)
    elif old:
        c = _upsample_01(w, mel.T, scales, span or 3)
    else:
        c = _upsample_02(w, mel.T, scales, span or 1, conv_in, pad, mode, activation)
    levels = outputs if input_type == "mulaw-quantize" else 1024
    mu = levels if old else levels - 1
    if input_type == "mulaw-quantize":
        samples = random_classes(outputs, frames * hop)
        x = F.one_hot(delayed(samples, 128 if old else 127), outputs).T.float()
        audio = expand(2 * samples / mu - 1, mu)
    else:
        samples = w.random(frames * hop).tanh()
        x, audio = delayed(samples, 0)[None], expand(samples, mu) if input_type == "mulaw" else samples.double().numpy()
    options, table = {}, w.draw("embed_speakers.weight", 3, 4) if speakers == "table" else w.random(3, 4)
    if speakers == "vectors":
        np.save(options.setdefault("speaker_vectors", folder / "speakers.npy"), table.numpy())

    x, skip = w.conv("first_conv", x, R), 0
    for layer in range(layers):
        name = f"conv_layers.{layer}.conv"
        a = w.conv(name, x, G, taps, 2 ** (layer % (layers // stacks))) + w.conv(f"{name}1x1c", c, G, bias=old)
        if speakers:
            a += w.conv(f"{name}1x1g", table[2][:, None], G, bias=old)
        h = a[: G // 2].tanh() * a[G // 2 :].sigmoid()
        skip = skip + w.conv(f"{name}1x1_skip", h, S)
        if old and layer and legacy is not False:
            skip *= math.sqrt(0.5)
        x = (x + w.conv(f"{name}1x1_out", h, R)) * math.sqrt(0.5)
    skip *= 1 if old else math.sqrt(1 / layers)
    head = w.conv("last_conv_layers.3", w.conv("last_conv_layers.1", skip.relu(), S).relu(), outputs)

    config = {
        "input_type": input_type, "quantize_channels": levels, "sample_rate": 24_000, "num_mels": BINS, "fmin": 100,
        "fmax": 7000, "fft_size": 128, "hop_size": hop, "frame_shift_ms": None, "layers": layers, "stacks": stacks,
        "out_channels": outputs, "upsample_conditional_features": upsample, "log_scale_min": -9.0,
    }  # fmt: skip
    if old:
        config |= {"min_level_db": -80, "ref_level_db": 10} | ({} if legacy is None else {"legacy": legacy})
    else:
        kind, arguments = activation or ("none", {})
        params = {"mode": mode, "upsample_activation": kind, "upsample_activation_params": arguments}
        config |= {"output_distribution": distribution, "cin_pad": pad, "upsample_params": params, "win_length": 96}
        np.save(options.setdefault("stats", folder / "stats.npy"), [np.linspace(-3, -1, BINS), np.full(BINS, 0.7)])
        if emphasis:
            config |= {"postprocess": "inv_preemphasis", "global_gain_scale": 0.55}
            audio = np.convolve(audio, 0.85 ** np.arange(len(audio)))[: len(audio)] / 0.55
    (folder / "hparams.json").write_text(json.dumps(config))
    path = folder / "checkpoint_ema.pth"
    torch.save({"state_dict": dict(w), "optimizer": None, "global_step": 9}, path)
    return Case(path, mel.numpy(), samples.numpy(), head.T.numpy(), audio, 2 if speakers else None, options)


def write_hdf5(path, datasets):
    with pytest.importorskip("h5py").File(path, "w") as file:
        for name, values in datasets.items():
            file[name] = values


def kan_bayashi(
    folder, taps=3, depth=3, repeat=2, A=256, hop=4, frames=5, upsample=True, kind="melspc", code=0, extra=None, **conf
):
    w, R, S = Weights(), 5, 9
    mel = w.random(frames, BINS) * 0.5 - 2.5
    mean, scale = w.random(BINS) * 0.2 - 2.5, w.random(BINS).abs() + 0.5
    mean[BINS - code :], scale[BINS - code :] = 0, 1
    c = ((mel - mean) / scale).T
    if upsample:
        weight, bias = w.draw("upsampling.conv.weight", 1, 1, 1, hop, mean=1), w.draw("upsampling.conv.bias", 1)
        c = F.conv_transpose2d(c[None], weight, bias, stride=(1, hop))[0]
    else:
        c = c.repeat_interleave(hop, 1)
    dilations, samples = [2**power for power in range(depth)] * repeat, random_classes(A, frames * hop)
    lead = (taps - 1) * sum(dilations)  # it fills its receptive field with silence before the first sample
    c = F.pad(c, (lead, 0), mode="replicate")
    x = F.one_hot(F.pad(samples[:-1], (lead + 1, 0), value=A // 2), A).T.float()
    x, skip = w.conv("causal.conv", x, R, taps), 0
    w["causal.conv.weight"] *= 10
    x = 10 * x - 9 * w["causal.conv.bias"][:, None]  # at the usual scale, a one-hot input would barely matter
    for layer, dilation in enumerate(dilations):
        filtered, gate = (
            w.conv(f"dil_{half}.{layer}.conv", x, R, taps, dilation) + w.conv(f"aux_1x1_{half}.{layer}", c, R)
            for half in ("tanh", "sigmoid")
        )
        h = filtered.tanh() * gate.sigmoid()
        skip, x = skip + w.conv(f"skip_1x1.{layer}", h, S), x + w.conv(f"res_1x1.{layer}", h, R)
    head = w.conv("conv_post_2", w.conv("conv_post_1", skip.relu(), S).relu(), A)[:, lead:]

    path = folder / "checkpoint-final.pkl"
    torch.save({"model": dict(w)}, path, _use_new_zipfile_serialization=False)
    conf |= {"dilation_depth": depth, "dilation_repeat": repeat, "upsampling_factor": hop, "use_speaker_code": code > 0}
    conf |= {"feature_type": kind, "use_upsampling_layer": upsample} if kind else {}
    torch.save(argparse.Namespace(**conf), folder / "model.conf")
    stats = {f"{kind}/mean": mean[: BINS - code].numpy(), f"{kind}/scale": scale[: BINS - code].numpy()}
    write_hdf5(folder / "stats.h5", stats | (extra or {}))
    audio = expand((samples - 0.5) / (A - 1) * 2 - 1, A - 1)
    return Case(path, mel.numpy(), samples.numpy(), head.T.numpy(), audio, None, {"sample_rate": 22_050})
