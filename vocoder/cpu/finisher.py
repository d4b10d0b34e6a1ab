"""The tables with which the kernel makes samples into audio: the decoder's, the envelope's and mel matching's."""

import numpy as np

from vocoder.backend.envelope import LOG_MAGNITUDE_BOUND, SILENT_WITHIN, Envelope
from vocoder.backend.frames import Levels
from vocoder.backend.matching import MOST_GAIN, Matcher, Sparse
from vocoder.cpu import kernel
from vocoder.cpu.matrices import float_panels, pad
from vocoder.cpu.memory import StateLayout, Tables
from vocoder.mel.analysis import recipe_of
from vocoder.model import Decoder, Model

_DOUBLE = 2  # floats of a slot's state that a double takes


def describe_finisher(model: Model, tables: Tables, state: StateLayout) -> kernel.Finisher:
    """Also adds what the result points to: its constants to `tables`, and its filters' memories to `state`."""
    finisher = kernel.Finisher(_decoder(model.decoder, tables, state), hop=model.hop, priming=model.network.priming)
    if model.envelope is not None or model.match_mel:
        finisher.levels = _levels(model, tables)
    if model.envelope is not None:
        finisher.envelope = _envelope(Envelope(model), tables, state)
    if model.match_mel:
        finisher.matcher = _matcher(Matcher(model), tables, state)
    return finisher


def _decoder(decoder: Decoder, tables: Tables, state: StateLayout) -> kernel.Decoder:
    def causal_filter(name: str, taps: np.ndarray) -> kernel.Filter:
        return kernel.Filter(tables.add(taps), len(taps), state.add(f"finisher.{name}", len(taps) - 1))

    return kernel.Decoder(
        table=None if decoder.table is None else tables.add(decoder.table),
        synthesis=kernel.Filter() if decoder.synthesis is None else causal_filter("bands", _phased(decoder.filters)),
        mlsa=kernel.Filter() if decoder.mlsa is None else causal_filter("mlsa", decoder.response[::-1]),
        mu=decoder.mu,
        emphasis=decoder.emphasis,
        gain=decoder.gain,
        emphasised=state.add("finisher.emphasised", _DOUBLE),
    )


def _phased(filters: np.ndarray) -> np.ndarray:
    """[taps + B - 1, WIDEST]: for each output of a vector, the weights of the samples around it, oldest first.

    See `join_bands` in kernels/cpu/decoder.h.
    """
    bands, taps = filters.shape
    output = np.arange(kernel.WIDEST)
    sample = output + np.arange(1 - taps, bands)[:, None]
    step, band = np.divmod(sample, bands)
    age = output - step * bands  # outputs since that sample's step began
    return np.where((age >= 0) & (age < taps), filters[band, age.clip(0, taps - 1)], 0)


def _levels(model: Model, tables: Tables) -> kernel.Levels:
    levels, recipe = Levels(model), recipe_of(model)
    return kernel.Levels(
        slope=tables.add(pad(levels.slope)),
        intercept=tables.add(pad(levels.intercept)),
        bins=recipe.bins,
        logarithm=recipe.logarithm,
        power=recipe.power,
        floor=recipe.floor,
        lowest=levels.lowest,
        highest=levels.highest,
    )


def _envelope(envelope: Envelope, tables: Tables, state: StateLayout) -> kernel.Envelope:
    mix = envelope.filters[:, ::-1].T  # [taps, bins], with the oldest sample's tap first
    return kernel.Envelope(
        filters=kernel.Matrix(tables.add(float_panels(mix)), None, *mix.shape, kernel.FLOAT32),
        centre=envelope.centre,
        tail=state.add("finisher.envelope", envelope.taps - 1),
        silence=envelope.levels.lowest + SILENT_WITHIN,
        bound=LOG_MAGNITUDE_BOUND,
    )


def _matcher(matcher: Matcher, tables: Tables, state: StateLayout) -> kernel.Matcher:
    def sparse(matrix: Sparse) -> kernel.Sparse:
        starts = np.searchsorted(matrix.rows, np.arange(matrix.height + 1))
        return kernel.Sparse(
            tables.add(starts, np.int32), tables.add(matrix.columns, np.int32), tables.add(matrix.weights)
        )

    recipe, framing = matcher.recipe, matcher.framing
    return kernel.Matcher(
        taper=tables.add(matcher.taper),
        fade=tables.add(matcher.fade),
        bands=sparse(matcher.bands),
        spread=sparse(matcher.spread),
        transform=_transform(recipe.n_fft, tables),
        **{name: getattr(framing, name) for name in ("start", "length", "lag", "delay", "held")},
        samples=state.add("finisher.held", framing.held),
        mean=state.add("finisher.mean", _DOUBLE),
        dc_rate=matcher.dc_rate,
        epsilon=recipe.epsilon,
        addend=recipe.addend,
        most_gain=MOST_GAIN,
    )


def _transform(size: int, tables: Tables) -> kernel.Transform:
    """Follows the passes of kernels/cpu/hartley.h, smallest factor first."""
    roots = np.exp(-2j * np.pi * np.arange(size) / size)
    parts, twiddles = np.stack([roots.real, roots.imag]), []
    places, done = np.zeros(size, int), 1  # `done` is the product of the earlier passes' radices
    while done < size:
        radix = next(factor for factor in range(2, size + 1) if size // done % factor == 0)
        if radix == 2:
            twiddles.append(parts[:, np.arange(size // 2) // done * done])
        places = places * radix + np.arange(size) // done % radix
        done *= radix
    return kernel.Transform(tables.add(parts), tables.add(np.array(twiddles)), tables.add(places, np.int32), size)
