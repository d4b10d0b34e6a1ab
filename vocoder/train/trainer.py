"""One step of training. On a GPU the whole step is a CUDA graph, so Python never holds it up."""

import torch

from vocoder.train.batches import Batch
from vocoder.train.loss import loss_of
from vocoder.train.optimiser import Optimiser
from vocoder.train.wavenet import WaveNet


class Trainer:
    """Every batch must have the shapes of `example`."""

    def __init__(self, net: WaveNet, example: Batch, *, compiled: bool) -> None:
        self.net, self.optimiser = net, Optimiser(net)
        self._loss_of = torch.compile(loss_of, fullgraph=True, dynamic=False) if compiled else loss_of
        self._batch = Batch(*(part.clone() for part in example))  # a graph reads from fixed addresses
        self._total = torch.zeros((), device=example.mel.device)
        self._graph: torch.cuda.CUDAGraph | None = None
        # Steps at a rate of zero change no weight, but they compile the loss and create the optimiser's state.
        if example.mel.is_cuda:
            self._capture()
        else:
            self._step()

    def train(self, batches: list[Batch], rate: float) -> float:
        """Takes a step on each batch, and returns their mean loss."""
        self.optimiser.rate.fill_(rate)
        self._total.zero_()
        for batch in batches:
            for place, part in zip(self._batch, batch, strict=True):
                place.copy_(part)
            if self._graph is None:
                self._step()
            else:
                self._graph.replay()
        return self._total.item() / len(batches)

    @torch.no_grad()
    def evaluate(self, batches: list[Batch]) -> float:
        """Their mean loss. Not compiled, which would take longer than it saves."""
        return torch.stack([loss_of(self.net, *batch) for batch in batches]).mean().item()

    def _step(self) -> None:
        self.net.zero_grad()
        loss = self._loss_of(self.net, *self._batch)
        loss.backward()
        self.optimiser.step()
        self._total += loss.detach()

    def _capture(self) -> None:
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):  # a capture's warm-up must keep off the default stream
            for _ in range(3):
                self._step()
        torch.cuda.synchronize()
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph):
            self._step()
