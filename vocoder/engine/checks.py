"""Holds an engine to the reference.

Two correct engines drift apart at the first rounding that flips a draw, so free-running audio is never compared.
"""

from collections.abc import Sequence

import numpy as np

from vocoder.engine import sampling
from vocoder.engine.backend import Utterance
from vocoder.engine.engine import predict
from vocoder.engine.reference import ReferenceBackend
from vocoder.engine.slots import Slots
from vocoder.errors import VocoderError
from vocoder.model import Model, Sampler

# The error's norm over the reference's.
TOLERANCES = {"float64": 1e-6, "float32": 1e-4, "float16": 5e-3}


def relative_error(found: np.ndarray, wanted: np.ndarray) -> float:
    """Infinite if anything is NaN, so that no comparison with a tolerance can pass."""
    found, wanted = found.astype(np.float64), wanted.astype(np.float64)
    error = np.linalg.norm(found - wanted) / max(float(np.linalg.norm(wanted)), 1e-30)
    return float(error) if np.isfinite(error) else np.inf


def steps_to_check(model: Model) -> int:
    """Past two turns of the longest history."""
    return 2 * max(model.network.history_rows) + 37


def wrong_draws(
    sampler: Sampler, outputs: np.ndarray, draws: np.ndarray, temperature: float, samples: np.ndarray, tolerance: float
) -> np.ndarray:
    """The steps whose sample is not what their random number selects from any outputs within rounding of these."""
    outputs = outputs.astype(np.float64)
    slack = tolerance * np.abs(outputs).max(1, keepdims=True)  # of each output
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
    slots: Slots,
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
    model, precision = slots.model, slots.backend.precision
    sampler, tolerance = model.network.sampler, TOLERANCES[precision]
    temperature = sampler.temperature if temperature is None else temperature
    steps = steps or steps_to_check(model)

    def utterance(index: int) -> Utterance:
        return Utterance(index * 0x9E37_79B9_7F4A_7C15 % (1 << 64), temperature, index % max(len(model.speakers), 1))

    samples, audio, last_outputs = _run_together(slots, [utterance(index) for index in range(len(mels))], mels, steps)
    reference, worst = Slots(ReferenceBackend(model, 1)), 0.0
    for index in np.unique(np.linspace(0, len(mels) - 1, inspected).astype(int)).tolist():
        wanted = predict(reference, utterance(index), mels[index], samples[index])
        error = relative_error(predict(slots, utterance(index), mels[index], samples[index]), wanted)
        if index == len(mels) - 1:
            error = max(error, relative_error(last_outputs, wanted))
        if not error < tolerance:
            raise VocoderError(f"stream {index}: outputs are {error:.2g} from the reference's, over {tolerance:g}")
        draws = sampling.uniforms(utterance(index).seed, 0, steps)
        if len(wrong := wrong_draws(sampler, wanted, draws, temperature, samples[index], tolerance)):
            raise VocoderError(f"stream {index}: sample {wrong[0]} is not the one that its random number selects")
        if not relative_error(audio[index], model.decoder.decode(samples[index])) < 1e-5:
            raise VocoderError(f"stream {index}: the audio is not the decoding of the samples")
        worst = max(worst, error)
    return worst


def _run_together(
    slots: Slots, utterances: Sequence[Utterance], mels: Sequence[np.ndarray], steps: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Samples and audio of all the utterances, and the head's outputs for the last."""
    network, rng = slots.model.network, np.random.default_rng(0)
    samples = np.zeros((len(mels), steps), network.sample_dtype)
    audio = np.full((len(mels), steps), np.nan, np.float32)
    outputs = np.full((steps, network.shape.O), np.nan, np.float32)
    done, longest = [0] * len(mels), min(slots.backend.window, steps // 3 + 1)
    try:
        while waiting := [index for index, start in enumerate(done) if start < steps]:
            works = []
            for index in rng.permutation(waiting)[: slots.backend.slots].tolist():
                start = done[index]
                done[index] = stop = min(start + int(rng.integers(longest)) + 1, steps)
                work = slots.work(utterances[index], mels[index], start, stop - start)
                work.samples, work.audio = samples[index, start:stop], audio[index, start:stop]
                work.outputs = outputs[start:stop] if index == len(mels) - 1 else None
                works.append(work)
            for error in slots.advance(works).values():
                raise error
    finally:
        for utterance in utterances:
            slots.release(utterance)
    return samples, audio, outputs
