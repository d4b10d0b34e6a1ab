"""A recording and its mel, and how well a guess at the analysis explains one by the other."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from vocoder.audio import resample
from vocoder.mel.analysis import HIGHPASS_TAPS, filterbank, prefilter, spectra, window
from vocoder.model.recipe import Recipe

EDGE = 0.13  # seconds at each end in which a frame may depend on the padding
LONGEST_FFT = 1 << 14
_FRAMES = 64  # that a guess is judged on
_FEWEST = 8  # unclipped values that make a band worth fitting
_EXACT = 2e-6  # of the deviation: float32's rounding
_BOUNDS = {"fmin": (0, 1500), "fmax": (1600, 48_000), "stretch": (0.15, 7), "emphasis": (0, 1), "bend": (-25, 12)}


class Guess(NamedTuple):
    """A recipe's analysis, as the search varies it. Times are in samples, and other fields are as in `Recipe`."""

    sample_rate: int
    first: int  # the centre of the first frame
    hop: float  # whole, once the rate is known
    window_length: int
    fmin: float
    fmax: float
    filters: str
    stretch: float  # the sample rate over the filters' rate
    n_fft: int = 0  # 0: as long as the window
    window: str = "hann"
    power: int = 1
    emphasis: float = 0.0
    highpass: float = 0.0
    epsilon: float = 0.0
    bend: float | None = None  # ln of the addend over a typical band, as magnitudes

    def moved(self, moves: dict[str, float]) -> "Guess":
        bounds = _BOUNDS | {"window_length": (32, self.n_fft or LONGEST_FFT), "hop": (4, LONGEST_FFT)}
        values: dict[str, Any] = {}
        for name, move in moves.items():
            low, high = bounds.get(name, (-math.inf, math.inf))
            value = float(min(max(getattr(self, name) + move, low), high))
            values[name] = round(value) if name in ("first", "window_length") else value
        return self._replace(**values)

    def at_rate(self, rate: int) -> "Guess":
        """With the same times in seconds. The FFT stays as it is."""
        ratio = rate / self.sample_rate
        return self._replace(
            sample_rate=rate,
            first=round(self.first * ratio),
            hop=self.hop * ratio,
            window_length=min(max(round(self.window_length * ratio), 16), LONGEST_FFT),
            emphasis=self.emphasis ** (1 / ratio),
        )

    def recipe(self, bins: int) -> Recipe:
        length = min(self.window_length, self.n_fft or LONGEST_FFT)
        return Recipe(
            **{name: getattr(self, name) for name in ("sample_rate", "fmin", "fmax", "filters", "window", "power")},
            **{name: getattr(self, name) for name in ("emphasis", "highpass", "epsilon")},
            n_fft=self.n_fft or length,
            hop=max(round(self.hop), 1),
            window_length=length,
            bins=bins,
            filter_rate=0 if self.stretch == 1 else round(self.sample_rate / self.stretch),
        )


class Misfit(NamedTuple):
    loss: float  # ln of the typical band's error, as a share of the mel's deviation
    errors: np.ndarray  # [frames, bins]
    weights: np.ndarray  # [bins], low for bands that nothing explains, such as those that a resampler shapes


class Pair:
    def __init__(self, audio: np.ndarray, rate: int, mel: np.ndarray) -> None:
        """`mel` is [frames, bins], float64."""
        self.audio, self.rate, self.mel = audio, rate, mel
        self.seconds, self.bins = len(audio) / rate, mel.shape[1]
        # Without a logarithm, a few peaks dwarf the rest.
        self.linear = bool(mel.min() >= 0 and np.median(mel[mel > mel.min()]) < 0.4 * mel[mel > mel.min()].mean())
        self.values = np.log(np.maximum(mel, mel[mel > 0].min())) if self.linear else mel
        slack = 1e-5 * self.values.std(0)
        self.unclipped = (self.values > self.values.min(0) + slack) & (self.values < self.values.max(0) - slack)
        times = (np.arange(len(mel)) + 0.5) * self.seconds / len(mel)
        self.inner = np.flatnonzero((times > EDGE) & (times < self.seconds - EDGE))
        counts = self.unclipped[self.inner].sum(1)
        telling = self.inner[counts >= counts.max() / 4]
        self.frames = telling[np.unique(np.linspace(0, len(telling) - 1, _FRAMES).astype(int))]
        self._mask = self.unclipped[self.frames] & (self.unclipped[self.frames].sum(0) >= _FEWEST)
        self._counts = self._mask.sum(0)
        self._targets = self.values[self.frames] / self.values.std()
        self.at_rate = functools.cache(functools.partial(resample, audio, rate))
        # One guess differs from the last in a field or two.
        self._signal = functools.lru_cache(4)(self._make_signal)
        self._spectra = functools.lru_cache(4)(self._make_spectra)
        self._filters = functools.lru_cache(4)(self._make_filters)

    @property
    def informative(self) -> bool:
        return bool(np.count_nonzero(self._counts) >= 4)

    def misfit(self, guess: Guess, *, one_scale: bool) -> Misfit:
        """What is left once the guess's logarithms are scaled and shifted to fit, all alike or each band by itself.

        The second way is blind to statistics, and nearly so to the filters' heights and to pre-emphasis.
        """
        bands = self.bands(guess)
        logs, targets = self.bent(bands, self.addend(guess, bands)), self._targets
        counts = np.maximum(self._counts, 1)
        log_means, target_means = ((values * self._mask).sum(0) / counts for values in (logs, targets))
        x, y = (logs - log_means) * self._mask, (targets - target_means) * self._mask
        xy, xx = (x * y).sum(0), (x * x).sum(0) + 1e-12
        misfit = self._weighed(y - np.maximum(xy / xx, 0) * x)
        for _ in range(2 * one_scale):
            shares = misfit.weights * self._counts
            dx, dy = (means - shares @ means / shares.sum() for means in (log_means, target_means))
            slope = (misfit.weights @ xy + shares @ (dx * dy)) / (misfit.weights @ xx + shares @ (dx * dx))
            misfit = self._weighed(y - slope * x + (dy - slope * dx) * self._mask)
        return misfit

    def usable(self, guess: Guess) -> np.ndarray:
        """Which of the mel's values are neither clipped nor in the bands that the guess explains worst."""
        weights, fitted = self.misfit(guess, one_scale=True).weights, self._counts > 0
        return self.unclipped & fitted & (weights >= np.quantile(weights[fitted], 0.3))

    def bands(self, guess: Guess) -> np.ndarray:
        """[frames, bins], of the frames that guesses are judged on."""
        timing = guess._replace(fmin=0, fmax=1, filters="slaney", stretch=1, bend=None)
        bank = guess._replace(first=0, hop=1, emphasis=0, power=1, bend=None)
        return np.maximum(self._spectra(timing) @ self._filters(bank), 1e-30)

    def addend(self, guess: Guess, bands: np.ndarray) -> float:
        return 0.0 if guess.bend is None else float(np.median(bands[self._mask]) * np.exp(guess.bend * guess.power))

    def bent(self, bands: np.ndarray, addend: float) -> np.ndarray:
        """The counterpart of `values`. A mel that looks linear may be log(1 + x) of small x."""
        return np.log(np.log1p(bands / addend) if self.linear and addend else bands + addend)

    def _weighed(self, errors: np.ndarray) -> Misfit:
        variances = (errors * errors).sum(0) / np.maximum(self._counts, 1)
        fitted = np.sort(variances[self._counts > 0])
        variances = (variances + fitted[len(fitted) // 4]) / 2 + _EXACT**2
        return Misfit(float(np.log(variances) @ self._counts / (2 * self._counts.sum())), errors, 1 / variances)

    def _make_signal(self, rate: int, highpass: float) -> np.ndarray:
        signal = self.at_rate(rate).astype(np.float64)
        if highpass:  # without its delay, so that `first` keeps its meaning
            signal = np.convolve(signal, prefilter(Recipe(sample_rate=rate, highpass=highpass)))[HIGHPASS_TAPS // 2 :]
        return np.pad(signal, LONGEST_FFT)

    def _make_spectra(self, guess: Guess) -> np.ndarray:
        recipe = guess.recipe(self.bins)
        pieces = sliding_window_view(self._signal(guess.sample_rate, guess.highpass), recipe.n_fft + 1)
        starts = np.floor(guess.first + self.frames * guess.hop - recipe.n_fft / 2 + 0.25).astype(int)
        frames = pieces[(starts + LONGEST_FFT - 1).clip(0, len(pieces) - 1)]
        emphasised = frames[:, 1:] - guess.emphasis * frames[:, :-1] if guess.emphasis else frames[:, 1:]
        return spectra(emphasised * window(recipe), recipe)

    def _make_filters(self, guess: Guess) -> np.ndarray:
        return filterbank(guess.recipe(self.bins)).T.astype(np.float64)
