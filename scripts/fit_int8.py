"""Moves a model's weights onto int8's grid, so that int8 costs it less. It takes a folder of speech to measure with.

Rounding each weight to its nearest integer ignores that a matrix's inputs vary together. Here the columns are rounded
in turn, and the later ones make up for the error of the earlier ones, as in GPTQ (Frantar et al., 2022).
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np

from vocoder import Vocoder, VocoderError
from vocoder.audio.signals import resample
from vocoder.backend import int8
from vocoder.backend.int8_reference import Int8Reference
from vocoder.errors import require
from vocoder.model import Model
from vocoder.model.load import load_model
from vocoder.results import make_room
from vocoder.scheduler.engine import Engine
from vocoder.train.recordings import Recording, read_recordings

CLIPS, SECONDS = 300, 1
GAINS_DB = (0, -3, -6, -10, -20, -40)
DAMPING = 1e-3  # of the inputs' mean variance, so that a direction which these clips lack still counts
# Loading chooses each row's scale again, from its largest weights. Of these multiples, only some survive that.
SCALES = np.linspace(0.96, 1.04, 48)


class Watched:
    """Stands in for a matrix, or a stack of them, and sums the outer products of each one's inputs."""

    def __init__(self, matrix: int8.Matrix) -> None:
        self._matrix, self._parts = matrix, dict[tuple[int, ...], Watched]()
        self.moments = np.zeros(2 * matrix.integers.shape[-1:])

    def at(self, *index: int) -> "Watched":
        return self._parts.setdefault(index, Watched(self._matrix.at(*index))) if index else self

    def times(self, x: np.ndarray) -> np.ndarray:
        self.moments += x.T @ x
        return self._matrix.times(x)


def watch(model: Model, recordings: list[Recording]) -> dict[str, Watched]:
    """Runs the reference over clips of the recordings, with its history forced to them."""
    reference, rng = Int8Reference(model, 1), np.random.default_rng(0)
    watched = {name: Watched(matrix) for name, matrix in reference.matrices.items()}
    reference.matrices = watched
    with Vocoder(Engine(reference)) as voice:
        for index in rng.integers(len(recordings), size=CLIPS):
            audio, rate = recordings[index].audio, recordings[index].rate
            clip = audio[rng.integers(len(audio) // 2) :][: SECONDS * rate] * 10 ** (rng.choice(GAINS_DB) / 20)
            clip = resample(clip, rate, model.sample_rate)
            mel = voice.mel(clip, model.sample_rate).T
            samples = voice.encode(clip[: len(mel) * model.hop], mel, layout="frames-first")
            voice.predict(mel, samples, layout="frames-first")
    return watched


def fitted(weights: np.ndarray, moments: np.ndarray) -> np.ndarray:
    """[outputs, inputs] in float16. Each row is the candidate whose products are nearest once it has been loaded."""
    moments = moments + DAMPING * moments.diagonal().mean() * np.eye(len(moments))
    scales = np.outer(SCALES, int8.Matrix.of(weights).scales)
    candidates = np.concatenate([weights[None], rounded_in_turn(weights, scales, moments)]).astype(np.float16)
    errors = int8.Matrix.of(candidates).values() - weights
    return candidates[(errors @ moments * errors).sum(-1).argmin(0), np.arange(len(weights))]


def rounded_in_turn(weights: np.ndarray, scales: np.ndarray, moments: np.ndarray) -> np.ndarray:
    """[candidates, outputs, inputs], from `scales` of [candidates, outputs]."""
    spreading = np.linalg.cholesky(np.linalg.inv(moments))
    spreading /= spreading.diagonal()
    rounded, errors = np.zeros((2, len(moments), *scales.shape))
    for column, wanted in enumerate(weights.T):
        wanted = wanted - np.tensordot(spreading[column, :column], errors[:column], 1)
        rounded[column] = np.rint(wanted / scales) * scales
        errors[column] = wanted - rounded[column]
    return rounded.transpose(1, 2, 0)


def fitted_stack(stack: np.ndarray, watched: Watched) -> np.ndarray:
    matrices = [fitted(stack[index], watched.at(*index).moments) for index in np.ndindex(stack.shape[:-2])]
    return np.reshape(matrices, stack.shape)


def fitted_model(model: Model, watched: dict[str, Watched]) -> Model:
    network, stages = model.network, list(model.conditioner.stages)
    tensors = {"hidden": fitted_stack(network.hidden, watched["hidden"])}
    for name in ("taps", "condition", "residual", "skip"):
        layers = enumerate(getattr(network, name))
        tensors[name] = np.stack([fitted_stack(own, watched[f"layers.{layer}.{name}"]) for layer, own in layers])
    for index in int8.integer_stages(model.conditioner):
        weight = fitted_stack(stages[index].weight.swapaxes(1, 2), watched[f"conditioner.{index}.weight"])
        stages[index] = replace(stages[index], weight=weight.swapaxes(1, 2).copy())
    conditioner = replace(model.conditioner, stages=tuple(stages))
    return replace(model, network=replace(network, **tensors), conditioner=conditioner, suits_int8=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("folder", type=Path)
    parser.add_argument("-o", "--output", type=Path, required=True, help="a new file")
    args = parser.parse_args()
    try:
        require(not args.output.exists(), f"{args.output} exists; give -o a new name")
        model = load_model(args.model)
        require(not (reason := model.why_not_analysable()), f"this model cannot be measured on speech: {reason}")
        recordings = [each for each in read_recordings(args.folder) if each.seconds >= SECONDS]
        require(recordings, f"{args.folder} holds no recording of {SECONDS} s or more")
        make_room(args.output, set())
        fitted_model(model, watch(model, recordings)).save(args.output)
    except VocoderError as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
