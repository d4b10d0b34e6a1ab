"""nv-wavenet's own speed, and that of the wrapper that stands in for it."""

import contextlib
import re
import statistics
import subprocess

import numpy as np

from vocoder.bench.speed import RUNS, timed
from vocoder.errors import InputError, VocoderError, require
from vocoder.model import Model, Shape
from vocoder.nv_wavenet import NVWaveNet

_WRAPPER_VALUES = 1 << 30  # of cond_input, at most


def nv_shape(model: Model, option: str) -> Shape:
    shape = model.network.shape
    fits = shape.K == 2 and shape.H == shape.R and shape.M == shape.A
    require(fits, f"nv-wavenet cannot run this model's shape; leave {option} out, or give --model nv-large")
    return shape


def peer_khz(program: str, model: Model, streams: int, precision: str) -> float:
    """The best that nv-wavenet's `nv_wavenet_perf` reports for this shape, over its modes and its block sizes."""
    shape = nv_shape(model, "--peer")
    # It stores all the samples' conditioning, and counts those bytes in a 32-bit int.
    samples = min(max((1 << 27) // (streams * shape.L * shape.R), 1), 8192)
    sizes = {"l": shape.L, "r": shape.R, "s": shape.S, "a": shape.A, "d": max(model.network.dilations)}
    sizes |= {"b": streams, "n": samples, "p": 32 if precision == "float32" else 16}
    rates = []
    for mode, per_block in [(mode, size) for mode in (1, 2, 3) for size in (1, 2, 4) if streams % size == 0]:
        options = [f"-{name}{value}" for name, value in (sizes | {"m": mode, "c": per_block}).items()]
        try:
            printed = subprocess.run([program, *options], capture_output=True, text=True, timeout=20).stdout
        except subprocess.TimeoutExpired:  # its waits have no bound
            continue
        except OSError as error:
            raise InputError(f"cannot run {program}: {error.strerror}") from error
        rates += [float(rate) for rate in re.findall(r"Sample rate: ([0-9.]+) kHz", printed)]
    if not any(rates):
        raise VocoderError(f"{program} reported no speed: it is not nv_wavenet_perf, or cannot run these sizes")
    return max(rates)


def wrapper_khz(model: Model, streams: int, seconds: float, device: str, precision: str) -> float:
    """`NVWaveNet.infer` on this model's weights, from a tensor on the engine's device to a tensor there."""
    shape, network = nv_shape(model, "--wrapper"), model.network
    try:
        import torch
    except ImportError:
        raise VocoderError("--wrapper needs PyTorch; install vocoder with its `torch` extra") from None
    wavenet = NVWaveNet(
        embedding_prev=np.zeros_like(network.embedding[-1]),
        embedding_curr=network.embedding[-1],
        conv_out_weight=network.hidden,
        conv_end_weight=network.output,
        dilate_weights=list(network.taps.transpose(0, 2, 3, 1)),
        dilate_biases=list(network.gate_bias),
        max_dilation=max(network.dilations),
        res_weights=list(network.residual[:-1]),
        res_biases=list(network.residual_bias[:-1]),
        skip_weights=list(network.skip),
        skip_biases=list(network.skip_bias),
        use_embed_tanh=False,
        device=device,
        precision="float32" if precision == "float64" else precision,
    )
    where = device if device.startswith("cuda") else "cpu"

    def khz(samples: int, runs: int) -> float:
        # As nv-wavenet's get_cond_input lays it out.
        cond_input = torch.randn(streams, shape.L, 2 * shape.R, samples, device=where).permute(2, 0, 1, 3)
        return samples / statistics.median(timed(lambda: wavenet.infer(cond_input)) for _ in range(runs)) / 1e3

    with contextlib.closing(wavenet):
        most = max(_WRAPPER_VALUES // (streams * shape.L * 2 * shape.R), 1)
        return khz(min(max(int(seconds * 1e3 * khz(min(256, most), 3)), 1), most), RUNS)
