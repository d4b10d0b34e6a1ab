"""What people choose: the alternatives to a guess that are worth a trial."""

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any

from vocoder.finder.pair import LONGEST_FFT, Guess
from vocoder.model.recipe import FILTERS

RATES = (22_050, 16_000, 24_000, 44_100, 48_000, 32_000, 8000, 11_025, 12_000, 20_000, 40_000)  # commonest first
USUAL_FFTS = [0, *(1 << bits for bits in range(7, 14))]
OTHER_FFTS = sorted({size for step in (80, 100, 128) for size in range(step, 4900, step)} - {*USUAL_FFTS})
_WIDTHS = {"hann": 1.0, "hamming": 1.06, "lws": 1.28}  # of windows of equal length
_SLACK = 0.003  # seconds by which a rough guess may misplace a frame


def at_lower_rate(guess: Guess) -> Guess:
    """The lowest that holds its bands, which is the quickest."""
    return guess.at_rate(min([guess.sample_rate, *(rate for rate in RATES if rate > 2.3 * guess.fmax)]))


def with_fine_fft(guess: Guess) -> Guess:
    return guess._replace(n_fft=min(_power_of_two(1.7 * guess.window_length), LONGEST_FFT))


def timings(rough: Guess, own_rate: int, frames: int) -> Iterator[Guess]:
    """Each rate with each whole hop that leaves the frames about where they were found."""
    for rate in dict.fromkeys([own_rate, *RATES]):
        guess = rough.at_rate(rate)._replace(n_fft=0, stretch=_usual_stretch(rough.stretch, rate))
        for hop in {math.floor(guess.hop), math.ceil(guess.hop)}:
            drift = (guess.hop - hop) * frames / 2
            if hop == round(guess.hop) or abs(drift) < _SLACK * rate:
                yield guess._replace(hop=hop, first=round(guess.first + drift))


def hammings(guess: Guess) -> Iterator[Guess]:
    """Hamming windows of round lengths, just where some padding would put them.

    Their leakage misleads a fit with any other window, so what was found of the spectrum's shape is doubted.
    """
    hop, rate = round(guess.hop), guess.sample_rate
    plain = guess._replace(window="hamming", highpass=0.0, epsilon=0.0)
    shapes = dict.fromkeys([(0.0, None), (0.95, None), (guess.emphasis, guess.bend)])
    lengths = {*USUAL_FFTS, *(count * hop for count in range(2, 9)), *(rate * ms // 1000 for ms in (20, 25, 40, 50))}
    for length in lengths:
        if 0.8 < length * _WIDTHS["hamming"] / (guess.window_length * _WIDTHS[guess.window]) < 1.15:
            firsts = {(size + 1) // 2 for size in (0, hop, length, *USUAL_FFTS, *OTHER_FFTS)}
            for first, (emphasis, bend) in itertools.product(firsts, shapes):
                if abs(first - guess.first) < _SLACK * rate / 2:
                    yield plain._replace(window_length=length, first=first, emphasis=emphasis, bend=bend)


def with_ffts(guesses: Iterable[Guess], sizes: list[int]) -> Iterator[Guess]:
    for guess, size in itertools.product(guesses, sizes):
        if not size or 0.93 < size / guess.window_length < 5.5:
            yield guess._replace(n_fft=size, window_length=min(guess.window_length, size or LONGEST_FFT))


def with_like_fft(guesses: Iterable[Guess], other: Guess) -> Iterator[Guess]:
    """With the FFTs that last about as long as `other`'s."""
    seconds = (other.n_fft or other.window_length) / other.sample_rate
    for guess in guesses:
        yield from with_ffts(
            [guess], [size for size in OTHER_FFTS if abs(size / guess.sample_rate / seconds - 1) < 0.03]
        )


def at_other_rates(guess: Guess, own_rate: int) -> Iterator[Guess]:
    """The same analysis in seconds and Hz, wherever its hop and FFT are whole."""
    n_fft = guess.n_fft or guess.window_length
    for rate in dict.fromkeys([own_rate, *RATES]):
        size, ratio = n_fft * rate / guess.sample_rate, rate / guess.sample_rate
        if rate != guess.sample_rate and not guess.hop * rate % guess.sample_rate and 32 <= size <= LONGEST_FFT:
            other = guess.at_rate(rate)._replace(hop=round(guess.hop * ratio), n_fft=round(size) if guess.n_fft else 0)
            yield other._replace(stretch=_usual_stretch(guess.stretch, rate))


def tilts(guess: Guess) -> Iterator[Guess]:
    """Pre-emphasis and the filters' heights both tilt a mel, so they are tried together."""
    emphases = [guess.emphasis, *(value for value in (0.0, 0.95) if abs(value - guess.emphasis) > 0.1)]
    for emphasis, filters in itertools.product(emphases, FILTERS):
        if filters.startswith("htk") == guess.filters.startswith("htk"):
            yield guess._replace(emphasis=emphasis, filters=filters)


def bends(guess: Guess) -> Iterator[Guess]:
    """An addend and an epsilon do much the same, and nobody has both."""
    yield guess
    yield from (guess._replace(bend=bend, epsilon=0.0) for bend in (None, *range(-16, 8)))


def spectra(guess: Guess) -> Iterator[Guess]:
    """The other power, and the other windows but Hamming's, which fits only where it lies exactly."""
    yield guess._replace(power=3 - guess.power)
    for name in ("hann", "lws"):
        if name != guess.window:
            longer = guess.window_length * (_WIDTHS[guess.window] / _WIDTHS[name] - 1)
            yield guess._replace(window=name).moved({"window_length": longer})


def details(guess: Guess) -> Iterator[Guess]:
    yield from (guess._replace(epsilon=epsilon, bend=None) for epsilon in (0.0, 1e-9, 1e-6))
    yield guess._replace(highpass=70.0 - guess.highpass)


def neighbours(guess: Guess) -> Iterator[Guess]:
    for first, length in itertools.product((-1, 0, 1), (-2, -1, 0, 1, 2)):
        yield guess.moved({"first": first, "window_length": length})


def round_values(guess: Guess) -> dict[str, list[Any]]:
    """For each field, values near its own, the likeliest first."""
    length, longest = guess.window_length, guess.n_fft or LONGEST_FFT
    lengths = [guess.n_fft, _power_of_two(0.9 * length), round(length / guess.hop) * guess.hop, round(length, -1)]
    fmaxes = [round(guess.fmax / step) * step for step in (1000, 100, 50, 10, 1)]
    return {
        "window_length": [value for value in lengths if abs(value / length - 1) < 0.03 and value <= longest],
        "fmax": [guess.sample_rate / 2, *fmaxes, round(guess.fmax, 2)],
        "fmin": [0, *(round(guess.fmin / step) * step for step in (10, 5, 1)), round(guess.fmin, 2)],
        "emphasis": [0.0, 0.97, *(round(guess.emphasis, digits) for digits in (1, 2, 3, 4))],
        "bend": [None],
        "epsilon": [0.0],
        "highpass": [0.0],
    }


def _usual_stretch(stretch: float, rate: int) -> float:
    """None, or that of filters which were built for the nearest common rate."""
    return 1 if abs(stretch - 1) < 0.04 else rate / min(RATES, key=lambda other: abs(math.log(rate / other / stretch)))


def _power_of_two(least: float) -> int:
    return 1 << math.ceil(math.log2(least))
