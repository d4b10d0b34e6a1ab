"""Converts a home-made PyTorch WaveNet, and checks the result against the original.

python examples/convert_wavenet.py OUTPUT.safetensors
"""

import sys

import torch
from homemade_wavenet import WaveNet

from vocoder import Vocoder
from vocoder.model import Model, Network, conv1d, conv_transpose1d

torch.manual_seed(0)
net = WaveNet().eval()  # yours would load its checkpoint here

stages = [conv1d(net.smooth.weight, net.smooth.bias, padding=2)]
stages += [conv_transpose1d(up.weight, up.bias, stride=16, padding=8, activation="relu", slope=0.4) for up in net.ups]
network = Network(
    embedding=net.embed.weight,
    dilations=[block.dilation for block in net.blocks],
    taps=[block.conv.weight.permute(2, 0, 1) for block in net.blocks],  # from [out, in, taps]
    gate_bias=[block.conv.bias for block in net.blocks],
    condition=[block.mel.weight for block in net.blocks],
    residual=[block.res.weight for block in net.blocks],
    residual_bias=[block.res.bias for block in net.blocks],
    skip=[block.skip.weight for block in net.blocks],
    skip_bias=[block.skip.bias for block in net.blocks],
    hidden=net.hidden.weight,
    hidden_bias=net.hidden.bias,
    output=net.out.weight,
    output_bias=net.out.bias,
)
Model(network=network, conditioner=stages, sample_rate=22_050, recipe="tacotron2").save(sys.argv[1])

# Free-running audio drifts apart by rounding alone, so force both to one history and compare their logits.
mel, classes = 2 * torch.randn(80, 6) - 5, torch.randint(256, (6 * 256,))
with Vocoder.load(sys.argv[1], precision="float32") as voice, torch.no_grad():
    error = (torch.from_numpy(voice.predict(mel, classes)) - net(mel[None], classes[None])[0].T).abs().max()
print(f"The logits differ by at most {error:.1e}")
sys.exit(0 if error < 1e-5 else "That is too much")
