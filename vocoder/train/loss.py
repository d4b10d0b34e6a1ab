"""How unlikely a segment's samples are under the network's outputs."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from vocoder.train.wavenet import WaveNet

UNSCORED = 16  # the first 1/16 of a segment has too little history to learn from
# The ear follows the waveform of the lowest band, and little but the level of the highest. A small network that weighs
# them equally sounds worse.
BAND_WEIGHTS = {1: (1.0,), 2: (0.85, 0.15), 4: (0.6, 0.24, 0.08, 0.08), 8: (0.6, 0.24, 0.05, 0.03, *[0.02] * 4)}


def loss_of(net: WaveNet, mel: Tensor, samples: Tensor, heard: Tensor, temperature: Tensor, narrow: Tensor) -> Tensor:
    """Nats a sample, with the bands weighted. The outputs that fit best are the data's, sampled at `temperature`."""
    with torch.autocast(mel.device.type, torch.bfloat16, enabled=mel.is_cuda and net.fits_bfloat16):
        outputs = net(mel, heard[:, : -net.B], narrow)
    first = outputs.shape[1] // UNSCORED
    outputs, temperature = outputs[:, first:].float().unflatten(-1, (net.B, -1)), temperature[:, first:, :, None]
    targets = samples[:, net.E + first * net.B :].unflatten(1, (-1, net.B))
    if net.kind == "softmax":
        return functional.cross_entropy((outputs * temperature).flatten(0, 2), targets.flatten())
    losses = -_log_density(net, outputs, targets[..., None], temperature).mean((0, 1))
    return torch.stack([weight * losses[band] for band, weight in enumerate(BAND_WEIGHTS[net.B])]).sum()


def _log_density(net: WaveNet, outputs: Tensor, targets: Tensor, temperature: Tensor) -> Tensor:
    """[N, steps, B], of the mixtures that `temperature` would turn into these outputs."""
    with_logits = functional.pad(outputs, (1, 0)) if outputs.shape[-1] == 2 else outputs
    logits, means, log_scales = with_logits.chunk(3, -1)
    log_scales = log_scales.clamp(min=net.log_scale_floor) - temperature.log()
    distances = (targets - means) * (-log_scales).exp()
    if net.kind == "gaussian":
        densities = -(distances.square() + math.log(2 * math.pi)) / 2
    else:
        densities = -distances.abs() - 2 * functional.softplus(-distances.abs())
    logits = logits * temperature
    return (logits + densities - log_scales).logsumexp(-1) - logits.logsumexp(-1)
