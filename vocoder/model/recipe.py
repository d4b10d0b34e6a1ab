"""How a mel is made from audio. A model carries its recipe, so its file does not depend on a table of names."""

from dataclasses import dataclass

from vocoder.errors import require
from vocoder.model import limits
from vocoder.model.limits import check_choice, check_integer, check_number


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """value = clip(scale * ln(max(filters @ |STFT| ** power, floor)) + offset, low, high), perhaps standardised."""

    name: str
    sample_rate: int = 22_050
    n_fft: int = 1024
    hop: int = 256
    window_length: int = 1024
    window: str = "hann"  # or "lws": that library's scaled root-Hann
    padding: str = "centre"  # reflected; or "centre-zeros", "hifigan", "lws"
    bins: int = 80
    fmin: float = 0.0
    fmax: float = 8000.0
    filters: str = "slaney"  # area-normalised; or "htk", unnormalised
    peak: float = 0.0  # audio is first scaled to this peak, unless it is 0
    highpass: float = 0.0  # Hz
    emphasis: float = 0.0
    power: int = 1
    epsilon: float = 0.0  # added under the magnitude's root
    logarithm: bool = True  # without it, neither the floor nor the logarithm is applied
    floor: float = 1e-5
    scale: float = 1.0
    offset: float = 0.0
    low: float | None = None
    high: float | None = None
    standardised: bool = False  # per bin, by whoever makes the mel

    def __post_init__(self) -> None:
        require(isinstance(self.name, str), "a recipe's name must be text")
        check_integer("a recipe's sample_rate", self.sample_rate, 1, limits.MAX_SAMPLE_RATE)
        check_integer("a recipe's n_fft", self.n_fft, 2, 1 << 16)
        check_integer("a recipe's hop", self.hop, 1, limits.MAX_HOP)
        check_integer("a recipe's window_length", self.window_length, 1, self.n_fft)
        check_integer("a recipe's bins", self.bins, 1, limits.MAX_WIDTH)
        check_choice("a recipe's window", self.window, ("hann", "lws"))
        check_choice("a recipe's padding", self.padding, ("centre", "centre-zeros", "hifigan", "lws"))
        check_choice("a recipe's filters", self.filters, ("slaney", "htk"))
        check_choice("a recipe's power", self.power, (1, 2))
        check_choice("a recipe's logarithm", self.logarithm, (False, True))
        check_choice("a recipe's standardised", self.standardised, (False, True))
        check_number("a recipe's fmin", self.fmin, 0)
        check_number("a recipe's fmax", self.fmax, self.fmin + 1, limits.MAX_SAMPLE_RATE)
        check_number("a recipe's floor", self.floor, 1e-30)
        check_number("a recipe's scale", self.scale, 1e-9)
        check_number("a recipe's offset", self.offset)
        for name in ("peak", "highpass", "emphasis", "epsilon"):
            check_number(f"a recipe's {name}", getattr(self, name), 0)
        for name in ("low", "high"):
            if (bound := getattr(self, name)) is not None:
                check_number(f"a recipe's {name}", bound)
