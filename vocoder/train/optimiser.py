"""Muon (Jordan et al., 2024) for the hidden matrices and AdamW for the rest, in a form that a CUDA graph can hold."""

import torch
from torch import Tensor, nn

from vocoder.train.wavenet import WaveNet

MOMENTUM = 0.95
MATRIX_DECAY = 0.03
NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)  # Muon's quintic, which drives every singular value towards 1


class Optimiser:
    def __init__(self, net: WaveNet) -> None:
        self._trained = {name: weight for name, weight in net.named_parameters() if weight.requires_grad}
        self._momenta = {matrix: torch.zeros_like(matrix) for matrix in net.matrices()}
        self.rate = torch.zeros((), device=net.gate.device)  # a tensor, so that a captured step sees it change
        others = [weight for weight in self._trained.values() if weight not in self._momenta]
        gpu = self.rate.is_cuda
        self._adam = torch.optim.AdamW(others, self.rate, (0.9, 0.98), weight_decay=0.01, fused=gpu, capturable=gpu)

    @torch.no_grad()
    def step(self) -> None:
        nn.utils.clip_grad_norm_(self._trained.values(), 1.0)
        self._adam.step()
        for matrix, momentum in self._momenta.items():
            assert matrix.grad is not None
            momentum.lerp_(matrix.grad, 1 - MOMENTUM)
            matrix.sub_(self.rate * (_orthogonal(matrix.grad.lerp(momentum, MOMENTUM)) + MATRIX_DECAY * matrix))

    def state(self) -> dict[str, Tensor]:
        """The live tensors, weights included. AdamW's exist once a step has been taken."""
        state: dict[str, Tensor] = {}
        for name, weight in self._trained.items():
            moments = {"momentum": self._momenta[weight]} if weight in self._momenta else self._adam.state[weight]
            state |= {name: weight.detach()} | {f"{name}.{kind}": moment for kind, moment in moments.items()}
        return state


def _orthogonal(update: Tensor) -> Tensor:
    """The nearest semi-orthogonal matrices, roughly, at the size of an AdamW update so that one rate serves both."""
    rows, columns = update.shape[-2:]
    x = update.reshape(-1, rows, columns).to(torch.bfloat16 if update.is_cuda else torch.float32)
    x = x.mT if rows > columns else x
    x = x / (x.norm(dim=(1, 2), keepdim=True) + 1e-7)
    linear, cubic, quintic = NEWTON_SCHULZ
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic), x, beta=linear)
    return (x.mT if rows > columns else x).reshape(update.shape) * (0.2 * max(rows, columns) ** 0.5)
