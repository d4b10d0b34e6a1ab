"""How much of the top of the band a recording lacks. The network is told, lest such audio dull the voice."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from vocoder.mel.analysis import recipe_of
from vocoder.model import Model

FFT = 512
MOST_FRAMES = 1024  # spread over a recording; more would only slow the loading
SPEECH_HZ = 4000  # every recording has the band below this
EMPTY_DB = 30  # under the median of that band
# Of the Nyquist frequency. Resampled audio ends here: at 10.5 kHz for a rate of 22,050 Hz.
FULL_BAND = 0.952
WHOLLY_NARROW = 0.743  # of the full band: 7.8 of 10.5 kHz, where audio at 16 kHz ends
ENOUGH = 0.1  # the share of a corpus that must reach a frequency for the voice to learn it


def cutoff(audio: np.ndarray, rate: int) -> float:
    """Hz, above which the recording is empty. Its rate does not tell: it may once have had a lower one, or been MP3."""
    frames = sliding_window_view(audio if len(audio) >= FFT else np.pad(audio, (0, FFT - len(audio))), FFT)
    spectra = np.fft.rfft(frames[:: max(len(frames) // MOST_FRAMES, FFT // 2)] * np.hanning(FFT))
    power, hertz = np.square(np.abs(spectra)).mean(0), np.fft.rfftfreq(FFT, 1 / rate)
    return float(hertz[power >= np.median(power[hertz < SPEECH_HZ]) / 10 ** (EMPTY_DB / 10)][-1])


def full_band(cutoffs: np.ndarray, seconds: np.ndarray, sample_rate: int) -> float:
    """Hz, up to which the voice is to speak: the model's band, or the recordings' if too few of them fill that."""
    widest_first = np.argsort(-cutoffs)
    reached = cutoffs[widest_first[np.searchsorted(seconds[widest_first].cumsum(), ENOUGH * seconds.sum())]]
    return float(np.clip(reached, 1, FULL_BAND * sample_rate / 2))


def guessed_bands(model: Model) -> np.ndarray:
    """[B]: which of the network's bands lie wholly above its mel."""
    bands = model.network.bands
    return np.arange(bands) / bands * model.sample_rate / 2 >= recipe_of(model).fmax


def heard_bands(model: Model, top: float) -> np.ndarray:
    """[B]: the bands whose past the network hears, when its recordings end at `top` Hz.

    Nothing holds the level of a guessed band, so it would follow its own past into silence or a hiss. A band that is
    mostly empty can be predicted so closely that the network's own small errors run away, and spoil the other bands.
    """
    bands = model.network.bands
    middles = (np.arange(bands) + 0.5) / bands * model.sample_rate / 2
    return ~guessed_bands(model) & (middles <= max(top, middles[0]))  # the lowest is always heard


def narrowness(cutoffs: np.ndarray, band: float) -> np.ndarray:
    """From 0, which synthesis asks for, to 1. It is continuous because a slowed copy lacks only a little."""
    return np.interp(cutoffs / band, (WHOLLY_NARROW, 1), (1, 0))
