"""Trains the network of vocoder/mel/sharpening.py on a folder of speech, and replaces its weights.

Each example is one recording's mel in two random recipes, so that the network also suits those that have no name.
"""

import argparse
import random
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors.numpy
import torch
from torch import Tensor, nn

from vocoder.mel import sharpening
from vocoder.mel.analysis import analyse, band_edges
from vocoder.mel.bands import band_map
from vocoder.mel.conversion import interpolated
from vocoder.model.recipe import Recipe
from vocoder.model.recipes import RECIPES
from vocoder.train.recordings import Recording, read_recordings

PAIRS, CLIPS_A_PAIR, FRAMES_A_CLIP = 96, 32, 48
STEPS, PAIRS_A_STEP, FRAMES_A_PAIR, RATE = 24_000, 3, 32, 6e-3
WIDTH = 32
SPEEDS = (1.0, 1.0, 1.1, 0.85, 0.7)
NAMED = ("cosyvoice2", "cosyvoice2", "speecht5", "speecht5", "nv-wavenet", "styletts", "r9y9-0.1", "bigvgan-44k")
QUIET_WEIGHT = 0.15  # an error counts less by this power of its band's share of the frame's loudest


class Pair(NamedTuple):
    """Frames that were analysed in one pair of recipes. Logs are of magnitudes."""

    inputs: Tensor  # [frames, source bins, inputs], in units
    band_map: Tensor  # [source bins, target bins]
    errors: Tensor  # [frames, target bins] by which the conversion falls short without the network
    weights: Tensor  # of those


def random_recipes() -> tuple[Recipe, Recipe]:
    """A source, and a target with a shorter window."""
    target, source = RECIPES[random.choice(["tacotron2", "tacotron2", "bigvgan"])], RECIPES[random.choice(NAMED)]
    if random.random() < 0.4:
        size = 2 * round(source.sample_rate * random.uniform(0.024, 0.064))
        hop, bins = round(size / random.choice([2, 3, 4, 4, 5, 6, 8])), random.choice([40, 64, 80, 80, 100, 128, 160])
        source = replace(source, n_fft=size, window_length=size, hop=hop, bins=bins, power=random.choice([1, 1, 2]))
    if sharpening.spread(source) <= sharpening.spread(target):
        return random_recipes()
    plain = {name: getattr(Recipe(), name) for name in ("padding", "peak", "addend", "scale", "offset", "low", "high")}
    return replace(source, floor=1e-5**source.power, **plain), replace(target, **plain)


def make_pair(recordings: list[Recording]) -> Pair:
    source, target = random_recipes()
    weights, offsets = band_map(source, target)
    weights = np.eye(source.bins) if weights is None else weights
    step = target.hop * source.sample_rate / (source.hop * target.sample_rate)
    inputs, estimates, truths = [], [], []
    for recording in random.choices(recordings, k=CLIPS_A_PAIR):
        start, rate = random.randrange(len(recording.audio) // 2), round(recording.rate * random.choice(SPEEDS))
        audio = recording.audio[start : start + 2 * rate]
        truth = analyse(audio, rate, target)
        frames = np.array(random.choices(range(len(truth)), k=FRAMES_A_CLIP))
        near, logs, phases = interpolated(analyse(audio, rate, source).astype(np.float64), frames * step, 0)
        inputs.append(sharpening.Sharpening(source, target).inputs(near, logs, phases).T.reshape(*logs.shape, -1))
        estimates.append(logs @ weights + offsets)
        truths.append(truth[frames])
    truth, centres = np.concatenate(truths), band_edges(target)[1:-1]
    loudest, seen = truth.max(1, keepdims=True), (centres > source.fmin + 20) & (centres < min(source.fmax, 7600))
    counted = np.exp(QUIET_WEIGHT * (truth - loudest)) * (loudest > -7) * seen
    rest = source.power * weights, truth - np.concatenate(estimates), counted
    return Pair(torch.tensor(np.concatenate(inputs)).half(), *(torch.tensor(part).float() for part in rest))


def loss_of(layers: nn.ModuleList, pair: Pair) -> Tensor:
    frames = torch.randint(len(pair.errors), (FRAMES_A_PAIR,))
    values = pair.inputs[frames].float() / sharpening.VALUE_UNITS
    for layer in layers[:-1]:
        values = nn.functional.hardtanh(layer(values), 0, sharpening.MOST_HIDDEN)
    changes = layers[-1](values)[..., 0] @ pair.band_map
    return ((changes - pair.errors[frames]).abs() * pair.weights[frames]).mean()


def train(pairs: list[Pair]) -> nn.ModuleList:
    layers = nn.ModuleList([nn.Linear(pairs[0].inputs.shape[2], WIDTH), nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, 1)])
    optimiser = torch.optim.Adam(layers.parameters(), RATE)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, STEPS)
    for _ in range(STEPS):
        optimiser.zero_grad()
        torch.stack([loss_of(layers, pair) for pair in random.sample(pairs, PAIRS_A_STEP)]).mean().backward()
        optimiser.step()
        schedule.step()
        for values in layers.parameters():
            values.data.clamp_(-sharpening.MOST_WEIGHT, sharpening.MOST_WEIGHT)
    return layers


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    recordings = read_recordings(parser.parse_args().folder)
    random.seed(0)
    torch.manual_seed(0)
    layers = train([make_pair(recordings) for _ in range(PAIRS)])
    whole = {name: (sharpening.WEIGHT_UNITS * values).round() for name, values in layers.state_dict().items()}
    safetensors.numpy.save_file({name: values.short().numpy() for name, values in whole.items()}, sharpening.WEIGHTS)


if __name__ == "__main__":
    main()
