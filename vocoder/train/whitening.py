"""The envelope that a new voice is given: the mel's own spectrum, smoothed until no harmonic shows."""

import numpy as np

from vocoder.mel.analysis import band_edges, filterbank
from vocoder.model import Recipe
from vocoder.train.analyser import response

REACH_SECONDS = 0.003  # of a filter on each side of its middle. An utterance's first audio fades in over about this
SMOOTHING = 3 / 80  # the deviation of the Gaussian that smooths the bands, as a share of their number
FLOOR = 3e-3  # of the bands' mean, added at every frequency, so that an empty band is not raised without bound
WHITE = 0.806, 22_050  # the bands of `tacotron2` for white noise of unit variance, at this rate


def smooth_envelope(recipe: Recipe) -> np.ndarray:
    """[bins, taps], for `Model.envelope`. Speech that is divided by it is white, with a variance near 1."""
    reach = int(np.clip(16 * round(REACH_SECONDS * recipe.sample_rate / 16), 16, 512))
    bands, hertz = np.arange(recipe.bins), np.fft.rfftfreq(2 * reach, 1 / recipe.sample_rate)
    filled = filterbank(recipe).any(1, keepdims=True)  # a filter may be too narrow to catch a frequency
    smoothing = np.exp(-0.5 * ((bands[:, None] - bands) / (SMOOTHING * recipe.bins)) ** 2) * filled + 1e-30
    shares = [np.interp(hertz, band_edges(recipe)[1:-1], row) for row in smoothing / smoothing.sum(0)]
    white = response(recipe) ** (1 / recipe.power) * WHITE[0] * np.sqrt(WHITE[1] / recipe.sample_rate)
    gains = (np.array(shares) + FLOOR / recipe.bins) / white[:, None]
    # Bohman's window has no negative lobe, so no mix of the filters has a zero that could not be divided by.
    lags = np.abs(np.arange(1 - reach, reach))
    window = (1 - lags / reach) * np.cos(np.pi * lags / reach) + np.sin(np.pi * lags / reach) / np.pi
    return np.asarray(np.fft.irfft(gains)[:, lags] * window, np.float32)
