"""A picture of a recording's spectrogram, its output's and their difference."""

import math

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from numpy.lib.stride_tricks import sliding_window_view

from vocoder.evaluation.pairing import Pair
from vocoder.mel.analysis import framed, spectra, window
from vocoder.model import Recipe

_WINDOW_SECONDS = 0.023
_COLUMNS = 750  # at most: about one for each pixel
_LEAST_TOP = 1e-4  # the power that counts as 0 dB if the recording is silent
_RANGE_DB, _DIFFERENCE_DB, _STEP_DB = 80, 22.5, 5  # colours in steps keep the file small


def draw(pair: Pair, title: str) -> Figure:
    rate = pair.output_rate
    signals = pair.at(rate)
    recording, output = (_power(signal, rate) for signal in signals)
    top = max(recording.max(), _LEAST_TOP)

    def decibels(power: np.ndarray) -> np.ndarray:
        return 10 * np.log10(np.maximum(power / top, 10 ** (-_RANGE_DB / 10)))

    difference = decibels(_smoothed(output)) - decibels(_smoothed(recording))
    panels = (
        ("Recording", decibels(recording), "magma", -_RANGE_DB, 0),
        ("Output", decibels(output), "magma", -_RANGE_DB, 0),
        ("Output minus recording", difference, "RdBu_r", -_DIFFERENCE_DB, _DIFFERENCE_DB),
    )
    figure = Figure(figsize=(9, 7), dpi=100, layout="constrained")
    figure.suptitle(title, parse_math=False)
    extent = (0, len(signals[0]) / rate, 0, rate / 2000)
    for axes, (name, levels, colours, low, high) in zip(figure.subplots(3, sharex=True), panels, strict=True):
        steps = colormaps[colours].resampled(round((high - low) / _STEP_DB))
        image = axes.imshow(
            levels, steps, vmin=low, vmax=high, extent=extent, origin="lower", aspect="auto", interpolation="nearest"
        )
        axes.set_title(name, loc="left", fontsize="medium")
        axes.set_ylabel("kHz")
        figure.colorbar(image, label="dB", pad=0.01)
    axes.set_xlabel("seconds")
    return figure


def _power(signal: np.ndarray, rate: int) -> np.ndarray:
    """[frequencies, columns], on a linear scale, which also shows what lies above the mel's bands."""
    size = 4 * math.ceil(_WINDOW_SECONDS * rate / 4)
    recipe = Recipe(sample_rate=rate, n_fft=size, window_length=size, hop=size // 4, padding="centre-zeros", power=2)
    frames, taper = framed(signal, recipe), window(recipe)
    columns = min(len(frames), _COLUMNS)
    groups = np.split(frames, np.arange(1, columns) * len(frames) // columns)
    return np.array([spectra(group * taper, recipe).mean(0) for group in groups]).T


def _smoothed(power: np.ndarray) -> np.ndarray:
    """Two draws of the same noise differ at every point, which would hide what differs in earnest."""
    return sliding_window_view(np.pad(power, 1, "edge"), (3, 3)).mean((2, 3))
