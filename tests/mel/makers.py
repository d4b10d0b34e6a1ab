"""Mels as people's own scripts make them with librosa, and speech-like sounds to make them of."""

import functools
import warnings
from dataclasses import dataclass

import numpy as np
import pytest
import soxr


def _ranged(decibels, reference, low, high):
    return ((decibels - reference + 100) / 100 * (high - low) + low).clip(low, high)


def _whispers(bands):
    logs = np.log10(np.maximum(bands, 1e-10))
    return (np.maximum(logs, logs.max() - 8) + 4) / 4


def _decibels(bands, power, **options):
    librosa = pytest.importorskip("librosa")
    return (librosa.power_to_db if power == 2 else librosa.amplitude_to_db)(bands, **options)


SCALES = {
    "ln": lambda bands, power: np.log(np.maximum(bands, 1e-5)),
    "ln-added": lambda bands, power: np.log(bands + 1e-6),
    "ln-added-scaled": lambda bands, power: (np.log(bands + 1e-5) + 4) / 4,
    "log1p": lambda bands, power: np.log1p(bands),
    "log10": lambda bands, power: np.log10(np.maximum(bands, 1e-10)),
    "whisper": lambda bands, power: _whispers(bands),
    "db": lambda bands, power: _decibels(bands, power, top_db=None),
    "db-top": _decibels,
    "db-max": lambda bands, power: _decibels(bands, power, ref=np.max),
    "db-max-unit": lambda bands, power: _decibels(bands, power, ref=np.max) / 80 + 1,
    "unit": lambda bands, power: _ranged(20 * np.log10(np.maximum(bands, 1e-5)), 20, 0, 1),
    "unit-16": lambda bands, power: _ranged(20 * np.log10(np.maximum(bands, 1e-5)), 16, 0, 1),
    "symmetric": lambda bands, power: _ranged(20 * np.log10(np.maximum(bands, 1e-5)), 20, -4, 4),
    "linear": lambda bands, power: bands,
}
# The FFT, the hop and the window.
SIZES = {
    8000: [(256, 80, 200), (512, 128, 512)],
    16_000: [(400, 160, 400), (512, 160, 400), (800, 200, 800), (1024, 256, 1024), (1024, 200, 800), (1280, 320, 1280)],
    22_050: [(1024, 256, 1024), (2048, 275, 1100), (2048, 512, 2048), (1024, 220, 882), (1102, 276, 1102)],
    24_000: [(1024, 256, 1024), (2048, 300, 1200), (1920, 480, 1920), (1024, 240, 960), (1200, 240, 960)],
    32_000: [(1024, 320, 1024), (2048, 640, 2048)],
    44_100: [(2048, 512, 2048), (2048, 441, 1764), (1024, 256, 1024)],
    48_000: [(2048, 480, 2048), (4096, 600, 2400)],
}


@dataclass(frozen=True)
class Script:
    sample_rate: int = 22_050
    n_fft: int = 1024
    hop: int = 256
    window_length: int = 1024
    window: str = "hann"
    padding: str = "centre"
    bins: int = 80
    fmin: float = 0
    fmax: float = 8000
    filters: str = "slaney"
    power: int = 1
    emphasis: float = 0
    peak: float = 0
    peak_first: bool = False
    scale: str = "ln"
    epsilon: float = 0

    @classmethod
    def drawn(cls, seed):
        rng = np.random.default_rng(seed)

        def pick(*choices):
            return choices[rng.integers(len(choices))]

        rate = pick(*SIZES, 16_000, 22_050, 22_050, 24_000)
        emphasis, peak = pick(0, 0, 0, 0.97, 0.97, 0.85, 0.98), pick(0, 0, 0, 0.95, 0.999)
        return cls(
            rate,
            *pick(*SIZES[rate]),
            window=pick("hann", "hann", "hann", "hamming"),
            padding=pick("centre", "centre", "centre-zeros", "hifigan", "none"),
            bins=pick(40, 64, 80, 80, 80, 100, 128),
            fmin=pick(0, 0, 20, 40, 55, 80, 125, int(rng.integers(300))),
            fmax=min(pick(7600, 8000, rate / 2, rate / 2, int(rng.integers(3500, 12_000))), rate / 2),
            filters=pick("slaney", "slaney", "htk", "htk-normalised", "slaney-unnormalised"),
            power=pick(1, 2),
            emphasis=emphasis,
            peak=peak,
            peak_first=bool(emphasis and peak and pick(False, True)),
            scale=pick(*SCALES),
        )

    def __call__(self, audio, rate):
        """[bins, frames] float32."""
        librosa = pytest.importorskip("librosa")
        audio = soxr.resample(audio, rate, self.sample_rate) if rate != self.sample_rate else audio
        filtered = audio - self.emphasis * np.append(0, audio[:-1])
        if self.peak:
            filtered *= self.peak / np.abs(audio if self.peak_first else filtered).max()
        if self.padding == "hifigan":
            filtered = np.pad(filtered, (self.n_fft - self.hop) // 2, "reflect")
        spectrum = librosa.stft(
            filtered, n_fft=self.n_fft, hop_length=self.hop, win_length=self.window_length, window=self.window,
            center=self.padding.startswith("centre"), pad_mode="constant" if "zeros" in self.padding else "reflect",
        )  # fmt: skip
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of filters too narrow to catch a frequency
            bands = librosa.feature.melspectrogram(
                S=(np.abs(spectrum) ** 2 + self.epsilon) ** (self.power / 2), sr=self.sample_rate, n_fft=self.n_fft,
                n_mels=self.bins, fmin=self.fmin, fmax=self.fmax, htk=self.filters.startswith("htk"),
                norm="slaney" if self.filters in ("slaney", "htk-normalised") else None,
            )  # fmt: skip
        return SCALES[self.scale](bands, self.power).astype(np.float32)


@functools.cache
def babble(seed=0, seconds=1.5, rate=22_050):
    """Vowels and hisses of random pitch, colour and loudness, with a pause, over a little noise."""
    rng, length = np.random.default_rng(seed), rate // 8
    hertz, sounds = np.fft.rfftfreq(length, 1 / rate), []
    for index in range(round(8 * seconds)):
        pulses = np.diff(np.cumsum(np.linspace(*rng.uniform(90, 260, 2), length) / rate) // 1, prepend=0)
        source = pulses + rng.choice([0.003, 0.01, 0.1]) * rng.standard_normal(length)
        colour = sum(1 / (1 + ((hertz - centre) / (centre / 8)) ** 2) for centre in 300 * 25 ** rng.random(3))
        sound = np.fft.irfft(np.fft.rfft(source) * colour, length) * np.hanning(length) ** 0.5
        sounds.append(sound / np.abs(sound).max() * rng.uniform(0.05, 0.8) * (index != 5))
    audio = np.concatenate(sounds)
    return (audio + 3e-5 * rng.standard_normal(len(audio))).astype(np.float32)
