"""Random numbers and the draws made with them. Every kernel follows this module."""

import numpy as np

from vocoder.model import Sampler

LOGISTIC_MARGIN = 1e-5  # keeps a logistic's tails finite, as r9y9's sampler does
_WORD = 0xFFFF_FFFF


def philox(counter: np.ndarray, key: tuple[int, int]) -> np.ndarray:
    """Philox4x32-10 (Salmon et al., 2011) of each [..., 4] counter."""
    a, b, c, d = np.moveaxis(counter.astype(np.uint64), -1, 0)
    low, high = key
    for _ in range(10):
        first, second = a * 0xD2511F53, c * 0xCD9E8D57
        a, b, c, d = (second >> 32) ^ b ^ low, second & _WORD, (first >> 32) ^ d ^ high, first & _WORD
        low, high = (low + 0x9E3779B9) & _WORD, (high + 0xBB67AE85) & _WORD
    return np.stack([a, b, c, d], -1).astype(np.uint32)


def uniforms(seed: int, first: int, count: int) -> np.ndarray:
    """[count, 4] draws for the samples from number `first` on. 23 bits and a half are exact in float32, and never 0."""
    sample = np.arange(first, first + count, dtype=np.uint64)
    counter = np.stack([sample & _WORD, sample >> 32, 0 * sample, 0 * sample], -1)
    words = philox(counter, (seed & _WORD, seed >> 32))
    return (((words >> 9) + 0.5) * 2.0**-23).astype(np.float32)


def split_mixture(outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Logits, means and log-scales of [samples, O / B] outputs."""
    if outputs.shape[1] == 2:
        return np.zeros_like(outputs[:, :1]), outputs[:, :1], outputs[:, 1:]
    logits, means, log_scales = np.split(outputs, 3, axis=1)
    return logits, means, log_scales


def relative_probabilities(logits: np.ndarray, temperature: float) -> np.ndarray:
    """Each choice's probability, as a fraction of the likeliest one's."""
    if temperature == 0:
        return (np.arange(logits.shape[1]) == logits.argmax(1)[:, None]).astype(np.float64)
    return np.exp((logits - logits.max(1, keepdims=True)) / temperature)


def noise(kind: str, draws: np.ndarray) -> np.ndarray:
    """Each sample's deviation from its mean, before scaling. The first draw is left for choosing a component."""
    draws = draws.astype(np.float64)
    if kind == "logistic":
        uniform = draws[:, 1].clip(LOGISTIC_MARGIN, 1 - LOGISTIC_MARGIN)
        return np.log(uniform / (1 - uniform))
    return np.sqrt(-2 * np.log(draws[:, 1])) * np.cos(2 * np.pi * draws[:, 2])


def component_samples(sampler: Sampler, outputs: np.ndarray, draws: np.ndarray, temperature: float) -> np.ndarray:
    """[samples, components]: the sample that each component would give."""
    _, means, log_scales = split_mixture(outputs)
    scales = temperature * np.exp(log_scales.clip(sampler.log_scale_floor, 80))
    return (means + scales * noise(sampler.kind, draws)[:, None]).clip(sampler.low, sampler.high)


def draw(sampler: Sampler, outputs: np.ndarray, draws: np.ndarray, temperature: float) -> np.ndarray:
    """One sample for each row of [samples, O / B] outputs."""
    if sampler.kind == "softmax":
        weights = relative_probabilities(outputs, temperature)
        return _choose(np.where(weights < sampler.probability_floor, 0, weights), draws[:, 0]).astype(np.int32)
    component = _choose(relative_probabilities(split_mixture(outputs)[0], temperature), draws[:, 0])
    samples = component_samples(sampler, outputs, draws, temperature)
    return samples[np.arange(len(samples)), component].astype(np.float32)


def _choose(weights: np.ndarray, uniform: np.ndarray) -> np.ndarray:
    """Each row's first index whose cumulative probability exceeds the uniform."""
    cumulative = weights.cumsum(1)
    return (cumulative > uniform[:, None] * cumulative[:, -1:]).argmax(1)
