"""Holds an engine to the reference.

Two correct engines drift apart at the first rounding that flips a draw, so free-running audio is never compared.
"""

from collections.abc import Sequence

import numpy as np

from vocoder.backend import sampling
from vocoder.backend.coding import decode
from vocoder.backend.int8_reference import reference_for
from vocoder.backend.interface import Arrays
from vocoder.backend.matching import Matcher, MatchingState
from vocoder.backend.options import Sampling
from vocoder.errors import VocoderError
from vocoder.model import Model, Sampler
from vocoder.scheduler.engine import Engine, predict
from vocoder.scheduler.utterance import Utterance

# The error's norm over the reference's. An engine in int8 is held to the reference in int8.
TOLERANCES = {"float64": 1e-6, "float32": 1e-4, "float16": 5e-3, "int8": 1e-5}
MATCHED_TOLERANCE = 1e-4  # float32 transforms, on bands up to 100 dB apart
ONE_STEP_SLACK = 4  # the tolerances are for a whole run, whose worst single vector is further out
_DRAW_TOLERANCE = 1e-4  # at most, since even a float16 engine draws in float32, from its own outputs
_SMALLEST_RMS = 0.1  # a vector that happens to be near zero has the rounding of an ordinary one
_SCATTER = 0x9E37_79B9_7F4A_7C15  # makes seeds that use all 64 bits


def relative_error(found: np.ndarray, wanted: np.ndarray) -> float:
    """Infinite if anything is NaN, so that no comparison with a tolerance can pass."""
    found, wanted = found.astype(np.float64), wanted.astype(np.float64)
    error = np.linalg.norm(found - wanted) / max(float(np.linalg.norm(wanted)), 1e-30)
    return float(error) if np.isfinite(error) else np.inf


def vector_errors(found: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The relative error of each vector along the last axis; infinite for NaN."""
    wanted = wanted.astype(np.float64)
    size = np.maximum(np.linalg.norm(wanted, axis=-1), _SMALLEST_RMS * wanted.shape[-1] ** 0.5)
    with np.errstate(all="ignore"):
        return np.asarray(np.nan_to_num(np.linalg.norm(found - wanted, axis=-1) / size, nan=np.inf, posinf=np.inf))


def steps_to_check(model: Model) -> int:
    """Past two turns of the longest history."""
    return 2 * max(model.network.history_rows) + 37


def wrong_draws(
    sampler: Sampler, outputs: np.ndarray, draws: np.ndarray, temperature: float, samples: np.ndarray, tolerance: float
) -> np.ndarray:
    """The samples that are not what their random numbers select from any outputs within rounding of these."""
    outputs = outputs.astype(np.float64)
    slack = min(tolerance, _DRAW_TOLERANCE) * np.abs(outputs).max(1, keepdims=True)  # of each output
    if sampler.kind == "softmax":
        possible = _possible_choices(outputs, slack, draws[:, :1], temperature, sampler.probability_floor)
        return np.flatnonzero(~possible[np.arange(len(samples)), samples])
    logits, means, _ = sampling.split_mixture(outputs)
    wanted = sampling.component_samples(sampler, outputs, draws, temperature)
    near = np.abs(wanted - samples[:, None]) <= slack * (1 + np.abs(wanted - means)) + 1e-6
    return np.flatnonzero(~(near & _possible_choices(logits, slack, draws[:, :1], temperature, 0)).any(1))


def _possible_choices(
    logits: np.ndarray, slack: np.ndarray, uniform: np.ndarray, temperature: float, floor: float
) -> np.ndarray:
    behind = logits - logits.max(1, keepdims=True)
    if temperature == 0:
        return behind >= -2 * slack
    least, most = (np.exp((behind + shift) / temperature) for shift in (-slack, slack))
    least = np.where(least < floor * most.max(1, keepdims=True), 0, least)
    most = np.where(most < floor * least.max(1, keepdims=True), 0, most)
    least_through, most_through = least.cumsum(1), most.cumsum(1)
    least_before, most_after = least_through - least, most_through[:, -1:] - most_through
    least_after, most_from = least_through[:, -1:] - least_through, most_after + most
    begins = least_before / np.maximum(least_before + most_from, 1e-300)
    ends = most_through / np.maximum(most_through + least_after, 1e-300)
    return (most > 0) & (begins - 1e-6 <= uniform) & (uniform <= ends + 1e-6)


def check_engine(
    engine: Engine,
    mels: Sequence[np.ndarray],
    *,
    steps: int | None = None,
    temperature: float | None = None,
    inspected: int = 3,
) -> float:
    """Runs the mels together, in uneven chunks, and compares up to `inspected` of them with the reference.

    Each one's samples must be those that its random numbers select, its audio must be their decoding, and its
    outputs, free-running and then forced, must be the reference's. Returns the largest relative error.
    """
    model, precision = engine.model, engine.precision
    sampler, tolerance = model.network.sampler, TOLERANCES[precision]
    temperature = sampler.temperature if temperature is None else temperature
    steps = steps or steps_to_check(model)
    speakers = max(len(model.speakers), 1)
    samplings = [Sampling(index * _SCATTER % (1 << 64), temperature, index % speakers) for index in range(len(mels))]
    samples, audio, last_outputs = run_in_uneven_chunks(engine, samplings, mels, steps)
    worst = 0.0
    for index in np.unique(np.linspace(0, len(mels) - 1, inspected).astype(int)).tolist():
        with Engine(reference_for(model, precision)) as reference:
            wanted = predict(reference, samplings[index], mels[index], samples[index])
        forced = predict(engine, samplings[index], mels[index], samples[index])
        error = relative_error(forced, wanted)
        if index == len(mels) - 1:
            error = max(error, relative_error(last_outputs, wanted))
        if not error < tolerance:
            raise VocoderError(f"stream {index}: outputs are {error:.2g} from the reference's, over {tolerance:g}")
        by_step = vector_errors(*(outputs.reshape(steps, -1) for outputs in (forced, wanted)))
        if by_step.max() > ONE_STEP_SLACK * tolerance:
            raise VocoderError(f"stream {index}: step {by_step.argmax()} is {by_step.max():.2g} from the reference's")
        draws = sampling.uniforms(samplings[index].seed, 0, len(wanted))
        if len(wrong := wrong_draws(sampler, forced, draws, temperature, samples[index], tolerance)):
            raise VocoderError(f"stream {index}: sample {wrong[0]} is not the one that its random number selects")
        decoded = decode(model, samples[index], mels[index])
        if model.match_mel:
            decoded = MatchingState(Matcher(model)).push(decoded, mels[index], 0, last=True)
        if not relative_error(audio[index], decoded) < (MATCHED_TOLERANCE if model.match_mel else 1e-5):
            raise VocoderError(f"stream {index}: the audio is not the decoding of the samples")
        worst = max(worst, error)
    return worst


def run_in_uneven_chunks(
    engine: Engine, samplings: Sequence[Sampling], mels: Sequence[np.ndarray], steps: int, seed: int = 0
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Samples and audio of all the utterances, and the head's outputs for the last.

    A random choice of them takes a random number of steps at a time, so any beyond the slots are parked too.
    """
    network, rng, count = engine.model.network, np.random.default_rng(seed), len(mels)
    length = steps * network.bands
    samples = np.zeros((count, length), network.sample_dtype)
    audio = np.full((count, length), np.nan, np.float32)
    outputs = np.full((length, network.sample_outputs), np.nan, np.float32)
    with engine.call() as call:
        utterances = []
        for index, (options, mel) in enumerate(zip(samplings, mels, strict=True)):
            arrays = Arrays(samples=samples[index], outputs=outputs if index == count - 1 else None)
            utterances.append(Utterance(call, options, audio=audio[index], arrays=arrays, length=length))
            utterances[-1].push(mel, last=True)
        while unfinished := [utterance for utterance in utterances if not utterance.ended]:
            chosen = [unfinished[index] for index in rng.permutation(len(unfinished))[: engine.slots]]
            for utterance in chosen:
                stop = min(utterance.reached + (int(rng.integers(steps // 3 + 1)) + 1) * network.bands, length)
                utterance.feed = utterance.feed._replace(ready=stop)
            engine.run(call, chosen)
    return samples, audio, outputs
