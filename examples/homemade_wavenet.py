"""Stands in for your own WaveNet, in a design that `vocoder convert` does not know. convert_wavenet.py converts it."""

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.parametrizations import weight_norm


class Block(nn.Module):
    def __init__(self, dilation: int) -> None:
        super().__init__()
        self.dilation = dilation
        self.conv = weight_norm(nn.Conv1d(32, 64, 2, dilation=dilation))
        self.mel = nn.Conv1d(40, 64, 1, bias=False)
        self.res, self.skip = nn.Conv1d(32, 32, 1), nn.Conv1d(32, 48, 1)

    def forward(self, x: Tensor, mel: Tensor) -> tuple[Tensor, Tensor]:
        signal, gate = (self.conv(functional.pad(x, (self.dilation, 0))) + self.mel(mel)).chunk(2, 1)
        h = signal.tanh() * gate.sigmoid()
        return x + self.res(h), self.skip(h)


class WaveNet(nn.Module):
    """From Tacotron 2's mels to 256 mu-law classes."""

    def __init__(self) -> None:
        super().__init__()
        self.smooth = nn.Conv1d(80, 40, 5, padding=2)
        self.ups = nn.ModuleList(nn.ConvTranspose1d(40, 40, 32, stride=16, padding=8) for _ in range(2))
        self.embed = nn.Embedding(256, 32)
        self.blocks = nn.ModuleList(Block(2 ** (index % 6)) for index in range(12))
        self.hidden, self.out = nn.Conv1d(48, 64, 1), nn.Conv1d(64, 256, 1)

    def forward(self, mel: Tensor, classes: Tensor) -> Tensor:
        """[batch, 256, samples] logits of each class, given those before it. Silence precedes the first."""
        mel = self.smooth(mel)
        for up in self.ups:
            mel = functional.leaky_relu(up(mel), 0.4)
        x, skips = self.embed(functional.pad(classes, (1, -1), value=128)).mT, []
        for block in self.blocks:
            x, skip = block(x, mel)
            skips.append(skip)
        return self.out(self.hidden(torch.stack(skips).sum(0).relu()).relu())
