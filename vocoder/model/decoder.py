"""The way from the network's samples to audio, and back."""

import itertools
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from vocoder.errors import require
from vocoder.model.arrays import as_weights, settle
from vocoder.model.limits import MAX_FILTER_TAPS, check_integer, check_number

# The modified fourth-order Pade approximation of exp that defines SPTK's MLSA filter, highest power first.
PADE = (5.656279e-4, 1.170221e-2, 1.067005e-1, 4.999273e-1, 1.0)
TAPS_A_BAND, KAISER = 16, 9.0  # of the default filter bank


@dataclass(frozen=True, eq=False, kw_only=True)
class Decoder:
    """Expands by `table` or `mu`, joins the bands, de-emphasises, multiplies by `gain`, and applies the MLSA filter."""

    table: np.ndarray | None = None  # [A] ascending: what each class stands for
    mu: float = 0.0  # scalar samples are mu-law companded, unless this is 0
    synthesis: np.ndarray | None = None  # [B, taps]: what each band's sample adds to the signal, from its step on
    emphasis: float = 0.0  # y[t] = x[t] + emphasis * y[t - 1]
    gain: float = 1.0
    mlsa: np.ndarray | None = None  # the filter's coefficients b; its gain is exp(b[0])
    mlsa_alpha: float = 0.0

    def __post_init__(self) -> None:
        check_number("mu", self.mu, 0, 1e9)
        check_number("emphasis", self.emphasis, -0.9999, 0.9999)
        check_number("gain", self.gain, 1e-9, 1e9)
        check_number("mlsa_alpha", self.mlsa_alpha, -0.95, 0.95)
        if self.table is not None:
            settle(self, table=as_weights("decoder.table", self.table, None))
            require(not self.mu, "a decoder has a table or a mu, not both")
            require((self.table[1:] >= self.table[:-1]).all(), "decoder.table must ascend")
        if self.synthesis is not None:
            settle(self, synthesis=as_weights("decoder.synthesis", self.synthesis, None, None))
            check_integer("the synthesis filters' length", self.synthesis.shape[1], 1, MAX_FILTER_TAPS)
            require(self.synthesis.any(1).all(), "decoder.synthesis has a filter of zeros")
        if self.mlsa is not None:
            settle(self, mlsa=as_weights("decoder.mlsa", self.mlsa, None))
            require(2 <= len(self.mlsa) <= 256, f"an MLSA filter has 2 to 256 coefficients, not {len(self.mlsa)}")
            require(np.abs(self.mlsa).max() < 20, "the MLSA filter's coefficients are too large for it to be stable")

    def for_classes(self, classes: int) -> "Decoder":
        """Without a table, classes are equal steps from -1 to 1 of mu-law, whose mu is by default the last class."""
        if self.table is not None or not classes:
            return self
        return replace(self, table=mu_law_expand(np.linspace(-1, 1, classes), self.mu or classes - 1), mu=0.0)

    def for_bands(self, bands: int) -> "Decoder":
        """Without synthesis filters, several bands are those of `filter_bank`."""
        return self if self.synthesis is not None or bands == 1 else replace(self, synthesis=filter_bank(bands))

    @cached_property
    def filters(self) -> np.ndarray:
        """[B, taps] of synthesis. A lone band passes unchanged."""
        return np.ones((1, 1)) if self.synthesis is None else self.synthesis.astype(np.float64)

    @cached_property
    def analysis(self) -> np.ndarray:
        """[B, taps] that find a step's samples in the signal from that step on, if the bank is orthogonal."""
        return self.filters / np.square(self.filters).sum(1, keepdims=True)

    def tensors(self) -> dict[str, np.ndarray]:
        named = {"decoder.table": self.table, "decoder.synthesis": self.synthesis, "decoder.mlsa": self.mlsa}
        return {name: tensor for name, tensor in named.items() if tensor is not None}

    def decode(self, samples: np.ndarray) -> np.ndarray:
        return Decoding(self).decode(samples)

    def encode(self, audio: np.ndarray) -> np.ndarray:
        """The nearest samples to `audio`."""
        signal = audio.astype(np.float64)
        if self.mlsa is not None and len(signal):
            signal = np.convolve(signal, _mlsa_response(-self.mlsa, self.mlsa_alpha))[: len(signal)]
        signal /= self.gain
        signal[1:] -= self.emphasis * signal[:-1]
        bands, taps = self.analysis.shape
        steps = sliding_window_view(np.pad(signal, (0, taps)), taps)[::bands]
        signal = np.einsum("st,bt->sb", steps, self.analysis).ravel()[: len(signal)]
        if self.table is not None:
            levels = self.table.astype(np.float64)
            return np.searchsorted((levels[1:] + levels[:-1]) / 2, signal).astype(np.int32)
        if self.mu:
            signal = np.sign(signal) * np.log1p(self.mu * np.abs(signal)) / np.log1p(self.mu)
        return signal.astype(np.float32)

    @cached_property
    def response(self) -> np.ndarray:
        """The MLSA filter's impulse response."""
        return np.ones(1) if self.mlsa is None else _mlsa_response(self.mlsa, self.mlsa_alpha)


class Filter:
    """One stream's causal FIR filter."""

    def __init__(self, taps: np.ndarray) -> None:
        self._taps, self._tail = taps, np.zeros(len(taps) - 1)

    def push(self, signal: np.ndarray) -> np.ndarray:
        joined = np.concatenate([self._tail, signal])
        self._tail = joined[len(signal) :]
        return np.convolve(joined, self._taps, "valid") if len(signal) else signal


class Decoding:
    """One stream's decoder. However the samples are cut into chunks of whole steps, the audio is the same."""

    def __init__(self, decoder: Decoder) -> None:
        self._decoder, self._previous = decoder, 0.0
        self._synthesis, self._mlsa = list(map(Filter, decoder.filters)), Filter(decoder.response)

    def decode(self, samples: np.ndarray) -> np.ndarray:
        decoder = self._decoder
        signal = (samples if decoder.table is None else decoder.table[samples]).astype(np.float64)
        signal = self._join(mu_law_expand(signal, decoder.mu) if decoder.mu else signal)
        if emphasis := decoder.emphasis:
            sums = itertools.accumulate(signal.tolist(), lambda y, x: x + emphasis * y, initial=self._previous)
            signal = np.fromiter(sums, np.float64, len(signal) + 1)
            self._previous, signal = float(signal[-1]), signal[1:]
        return self._mlsa.push(signal * decoder.gain).astype(np.float32)

    def _join(self, samples: np.ndarray) -> np.ndarray:
        bands, signal = len(self._synthesis), np.zeros(len(samples))
        for band, synthesis in enumerate(self._synthesis):
            own, pulses = samples[band::bands], np.zeros(len(samples))
            pulses[: len(own) * bands : bands] = own
            signal += synthesis.push(pulses)
        return signal


def filter_bank(bands: int) -> np.ndarray:
    """[bands, taps] of a cosine-modulated bank (PQMF). Each filter has an energy of 1."""
    taps = TAPS_A_BAND * bands
    time, band = np.arange(taps) - (taps - 1) / 2, np.arange(bands)[:, None]
    carriers = np.cos((2 * band + 1) * np.pi / (2 * bands) * time - (-1) ** band * np.pi / 4)
    cutoffs = np.linspace(0.5, 0.65, 600)[:, None, None] / bands
    banks = np.sinc(cutoffs * time) * np.kaiser(taps, KAISER) * carriers
    powers = np.square(np.abs(np.fft.rfft(banks, 8 * taps))).sum(1)
    flattest = (np.ptp(powers, axis=1) / powers.mean(1)).argmin()
    return np.asarray(banks[flattest] * np.sqrt(bands / powers[flattest].mean()), np.float32)


def mu_law_expand(companded: np.ndarray, mu: float) -> np.ndarray:
    return np.sign(companded) * np.expm1(np.abs(companded) * np.log1p(mu)) / mu


def mu_law_table(classes: int) -> np.ndarray:
    """Class `classes // 2` is exactly zero, so that silence can be silent."""
    return mu_law_expand((np.arange(classes) - classes // 2) / (classes // 2), classes - 1).astype(np.float32)


def _mlsa_response(coefficients: np.ndarray, alpha: float, size: int = 1 << 14) -> np.ndarray:
    """With fixed coefficients the filter is linear and time-invariant, so its spectrum gives its impulse response."""
    b = coefficients.astype(np.float64)
    delay = np.exp(-2j * np.pi * np.fft.rfftfreq(size))
    first = (1 - alpha**2) * delay / (1 - alpha * delay)
    warped = (delay - alpha) / (1 - alpha * delay)
    spectrum = np.exp(b[0])
    for exponent in (b[1] * first, first * warped * np.polyval(b[:1:-1], warped)):
        spectrum = spectrum * np.polyval(PADE, exponent) / np.polyval(PADE, -exponent)
    response = np.fft.irfft(spectrum)
    audible = np.flatnonzero(np.abs(response) > 1e-10 * np.abs(response).max())
    return response[: audible[-1] + 1]
