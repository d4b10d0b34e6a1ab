"""How a mel is made from audio. A model carries its recipe, so its file does not depend on a table of names."""

from dataclasses import dataclass, fields

import numpy as np

from vocoder.errors import require
from vocoder.model import limits
from vocoder.model.limits import check_choice, check_integer, check_number

WINDOWS = ("hann", "hamming", "lws")
PADDINGS = ("centre", "centre-zeros", "hifigan", "lws", "none")
FILTERS = ("slaney", "htk", "slaney-unnormalised", "htk-normalised")


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """How a mel is made from audio. The defaults are Tacotron 2's.

        bands = filters @ (|STFT(audio)|² + epsilon) ** (power / 2)
        mel = clip(scale * ln(max(bands + addend, floor)) + offset, low, high)

    - `name`: what messages call it.
    - `sample_rate`: Hz. Audio is resampled to it.
    - `n_fft`, `hop`, `window_length`: the STFT's sizes, in samples. A short window lies in the middle of the FFT.
    - `window`: "hann" or "hamming", both periodic; or "lws", that library's scaled root-Hann.
    - `padding`: "centre" reflects n_fft / 2 samples at each end, and "centre-zeros" adds as many zeros. "hifigan"
      reflects (n_fft - hop) / 2. "lws" adds n_fft - hop zeros, and fills the last hop. "none" adds nothing.
    - `bins`, `fmin`, `fmax`: the number of bands, and the Hz at which the first begins and the last ends.
    - `filters`: "slaney" is librosa's default, Slaney's scale and equal areas. "htk" is torchaudio's, HTK's scale and
      equal heights. "slaney-unnormalised" and "htk-normalised" are the other two pairings.
    - `filter_rate`: unless 0, the wrong rate that the filters were built for. `fmin` and `fmax` are true Hz even so.
    - `peak`: unless 0, the audio is scaled to this peak, after `highpass` and `emphasis`.
    - `peak_first`: it is scaled before them instead.
    - `highpass`: unless 0, the cutoff in Hz of a causal 255-tap filter that the audio passes through.
    - `emphasis`: pre-emphasis. Each sample has this share of the one before subtracted.
    - `power`: 1 for the spectrum's magnitude, or 2 for its square.
    - `epsilon`: added under the magnitude's root.
    - `logarithm`: without it the mel is scale * bands + offset, clipped.
    - `addend`, `floor`: what is added to a band before the logarithm, and the least that the sum may be.
    - `scale`, `offset`: 1 gives natural logs, 0.434294 log10, and 8.68589 or 4.34294 dB of a magnitude or a power.
    - `relative`: each clip's values are shifted so that the greatest is `offset`, as by librosa's `ref=np.max`.
    - `depth`: unless 0, no value lies further than this below its clip's greatest, as by librosa's `top_db`.
    - `low`, `high`: the values are clipped to these last, unless they are None.
    - `standardised`: whoever makes the mel then subtracts each bin's mean, and divides by its deviation.
    """

    name: str = "custom"
    sample_rate: int = 22_050
    n_fft: int = 1024
    hop: int = 256
    window_length: int = 1024
    window: str = "hann"
    padding: str = "centre"
    bins: int = 80
    fmin: float = 0.0
    fmax: float = 8000.0
    filters: str = "slaney"
    filter_rate: int = 0
    peak: float = 0.0
    peak_first: bool = False
    highpass: float = 0.0
    emphasis: float = 0.0
    power: int = 1
    epsilon: float = 0.0
    logarithm: bool = True
    addend: float = 0.0
    floor: float = 1e-5
    scale: float = 1.0
    offset: float = 0.0
    relative: bool = False
    depth: float = 0.0
    low: float | None = None
    high: float | None = None
    standardised: bool = False

    def __post_init__(self) -> None:
        for field in fields(self):  # people's settings hold NumPy's scalars, and 2.0 for 2
            value = getattr(self, field.name)
            value = value.item() if isinstance(value, np.generic) else value
            whole = field.type is int and isinstance(value, float) and value.is_integer()
            object.__setattr__(self, field.name, int(value) if whole else value)
        require(isinstance(self.name, str), "a recipe's name must be text")
        check_integer("a recipe's sample_rate", self.sample_rate, 1, limits.MAX_SAMPLE_RATE)
        check_integer("a recipe's n_fft", self.n_fft, 2, 1 << 16)
        check_integer("a recipe's hop", self.hop, 1, limits.MAX_HOP)
        check_integer("a recipe's window_length", self.window_length, 1, self.n_fft)
        check_integer("a recipe's bins", self.bins, 1, limits.MAX_WIDTH)
        check_integer("a recipe's filter_rate", self.filter_rate, 0, limits.MAX_SAMPLE_RATE)
        check_choice("a recipe's window", self.window, WINDOWS)
        check_choice("a recipe's padding", self.padding, PADDINGS)
        check_choice("a recipe's filters", self.filters, FILTERS)
        check_choice("a recipe's power", self.power, (1, 2))
        for name in ("peak_first", "logarithm", "relative", "standardised"):
            check_choice(f"a recipe's {name}", getattr(self, name), (False, True))
        check_number("a recipe's fmin", self.fmin, 0)
        check_number("a recipe's fmax", self.fmax, self.fmin + 1, limits.MAX_SAMPLE_RATE)
        check_number("a recipe's highpass", self.highpass, 0, self.sample_rate // 2)
        check_number("a recipe's floor", self.floor, 1e-30)
        check_number("a recipe's scale", self.scale, 1e-9)
        check_number("a recipe's offset", self.offset)
        for name in ("peak", "emphasis", "epsilon", "addend", "depth"):
            check_number(f"a recipe's {name}", getattr(self, name), 0)
        for name in ("low", "high"):
            if (bound := getattr(self, name)) is not None:
                check_number(f"a recipe's {name}", bound)
        require(self.low is None or self.high is None or self.low < self.high, "a recipe's low must be below its high")
        require(
            self.logarithm or not (self.addend or self.relative or self.depth),
            "a recipe without a logarithm cannot have an addend or a depth, or be relative",
        )
