"""A model's encoding in PyTorch, on segments. vocoder/backend/coding.py is the reference."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from vocoder.backend.envelope import DAMPING, LOG_MAGNITUDE_BOUND, OVERLAP, Envelope
from vocoder.mel.analysis import recipe_of
from vocoder.model import Model


class Encoder:
    """Makes a segment's samples, with the E before them, of the audio in `span`, counted from the segment's first."""

    def __init__(self, model: Model, frames: int, device: torch.device) -> None:
        self._decoder, shape = model.decoder, model.network.shape
        self._analysis = _on(device, model.decoder.analysis.T)
        self._boundaries = None if (table := model.decoder.table) is None else _on(device, (table[1:] + table[:-1]) / 2)
        span = -shape.E - 1, frames * model.hop - shape.B + len(self._analysis)  # pre-emphasis needs one sample more
        self._division = None if model.envelope is None else _Division(model, frames, span, device)
        self.span = self._division.span if self._division else span

    def samples(self, audio: Tensor, mel: Tensor) -> Tensor:
        """[N, E + frames * hop] classes or scalars. `mel` has the conditioner's context on both sides."""
        decoder, (taps, bands) = self._decoder, self._analysis.shape
        signal = (self._division.divide(audio, mel) if self._division else audio) / decoder.gain
        signal = signal[:, 1:] - decoder.emphasis * signal[:, :-1]
        signal = (signal.unfold(1, taps, bands) @ self._analysis).flatten(1)
        if self._boundaries is not None:
            return torch.bucketize(signal, self._boundaries)
        return signal.sign() * (decoder.mu * signal.abs()).log1p() / math.log1p(decoder.mu) if decoder.mu else signal


class _Division:
    """`Envelope.divided_out`, for the signal in `wanted`. It takes the audio in `span`."""

    def __init__(self, model: Model, frames: int, wanted: tuple[int, int], device: torch.device) -> None:
        envelope = self._envelope = Envelope(model)
        self._recipe, self._length = recipe_of(model), wanted[1] - wanted[0]
        size, step = envelope.window, envelope.window // OVERLAP
        first = wanted[0] + envelope.lead - (size - step)  # so that every wanted sample lies in OVERLAP windows
        starts = np.arange(first, wanted[1] + envelope.lead, step)
        self.span = first, int(starts[-1]) + size
        places = (starts + size // 2 - envelope.centre) / model.hop
        given = np.arange(-model.lookbehind, frames + model.lookahead)
        self._shares = _on(device, np.stack([np.interp(places, given, row) for row in np.eye(len(given))], 1))
        self._responses = _on(device, envelope.responses().view(np.float64))  # real and imaginary parts by turns
        self._slope, self._intercept = _on(device, envelope.levels.slope), _on(device, envelope.levels.intercept)
        self._taper = torch.hann_window(size, device=device)

    def divide(self, audio: Tensor, mel: Tensor) -> Tensor:
        size, step = len(self._taper), len(self._taper) // OVERLAP
        magnitudes = self._magnitudes(mel)
        response = torch.view_as_complex((self._shares @ (magnitudes @ self._responses)).unflatten(-1, (-1, 2)))
        power = response.abs().square()
        inverse = response.conj() / (power + DAMPING * power.amax(-1, keepdim=True))
        windows = torch.fft.irfft(torch.fft.rfft(audio.unfold(1, size, step) * self._taper) * inverse) * self._taper
        parts = windows.unflatten(-1, (OVERLAP, step)).unbind(2)
        joined = sum(functional.pad(part, (0, 0, index, OVERLAP - index)) for index, part in enumerate(parts))
        assert isinstance(joined, Tensor)
        return joined.flatten(1)[:, size - step :][:, : self._length] * step / self._taper.square().sum()

    def _magnitudes(self, mel: Tensor) -> Tensor:
        levels, plain = self._envelope.levels, mel * self._slope + self._intercept
        logs = plain if self._recipe.logarithm else plain.clamp(min=self._recipe.floor).log()
        logs = logs.clamp(levels.lowest, levels.highest) / self._recipe.power
        return logs.clamp(-LOG_MAGNITUDE_BOUND, LOG_MAGNITUDE_BOUND).exp()


def _on(device: torch.device, values: np.ndarray) -> Tensor:
    return torch.tensor(np.array(values), dtype=torch.float32, device=device)
