"""Shows what an engine holds, and finds where that first departs from the model file or from the reference."""

import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from vocoder.backend import sampling
from vocoder.backend.int8_reference import reference_for, stored_weights
from vocoder.backend.interface import Arrays, Buffer
from vocoder.backend.options import Sampling
from vocoder.checks import ONE_STEP_SLACK, TOLERANCES, relative_error, vector_errors, wrong_draws
from vocoder.errors import VocoderError
from vocoder.files import PathLike, replacing
from vocoder.model import Model
from vocoder.scheduler.engine import Engine, predict
from vocoder.scheduler.utterance import Utterance

Buffers = dict[str, Buffer]


@dataclass(frozen=True)
class Difference:
    tensor: str
    detail: str
    step: int | None = None  # from 0; None for a weight

    def __str__(self) -> str:
        if self.step is None:
            return f"{self.tensor} {self.detail}"
        return f"step {self.step}, {_place(self.tensor)}: {self.tensor} {self.detail}"


@dataclass(frozen=True)
class Trace:
    """An utterance's first steps, and what the engine held after them."""

    samples: np.ndarray
    outputs: np.ndarray  # a row for each sample
    buffers: Buffers
    failure: VocoderError | None  # ended the run early, and left its last round's samples and outputs unset


def run_and_dump(engine: Engine, options: Sampling, mel: np.ndarray, steps: int) -> Trace:
    """Runs `mel`, [frames, bins], on an engine that has nothing else to do. An overflow is returned, not raised."""
    network = engine.model.network
    samples: np.ndarray = np.zeros(steps * network.bands, network.sample_dtype)
    outputs = np.zeros((len(samples), network.sample_outputs), np.float32)
    with engine.call() as call:
        utterance = Utterance(call, options, arrays=Arrays(samples=samples, outputs=outputs), length=len(samples))
        engine.submit(call, [utterance.push(mel, last=True)])
        while not utterance.ended:
            engine.wait(call)
    done = utterance.reached
    return Trace(samples[:done], outputs[:done], engine.buffers(0), utterance.error)


def table(buffers: Buffers) -> str:
    """The statistics are of the finite values. The dtype is the one that the engine stores."""
    rows = [("name", "address", "shape", "dtype", "min", "max", "mean", "non-finite")]
    for name, (values, address, stored_as) in buffers.items():
        finite = values[np.isfinite(values)]
        figures = (finite.min(), finite.max(), finite.mean(dtype=np.float64)) if finite.size else (None,) * 3
        least, most, mean = ("-" if figure is None else f"{figure:.4g}" for figure in figures)
        shape = str(list(values.shape)).replace(" ", "")
        rows.append((name, f"{address:#x}", shape, stored_as, least, most, mean, str(values.size - finite.size)))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows)


def write_dump(buffers: Buffers, path: PathLike) -> None:
    with replacing(path) as scratch, open(scratch, "w+b") as file:
        np.savez(file, **{name: buffer.values for name, buffer in buffers.items()})  # type: ignore[arg-type]
        with zipfile.ZipFile(file, "a") as archive:
            archive.comment = b"vocoder dump"  # by which the command knows the files that it may replace


def changed_weights(model: Model, buffers: Buffers) -> Iterator[Difference]:
    """The tensors that are not the file's, in the order in which a mel meets them, and then the derived ones."""
    quantised = stored_weights(model) if any(buffer.stored_as == "int8" for buffer in buffers.values()) else {}
    for name, wanted in (model.tensors() | quantised).items():
        if name not in buffers:
            if not name.startswith(("stats", "decoder.", "envelope")):  # an engine may leave those to the host
                yield Difference(name, "is missing from the dump")
        else:
            yield from _compare_weights(name, buffers[name], wanted, _is_stored)
    yield from _changed_folds(model, buffers)


def first_wrong_step(engine: Engine, options: Sampling, mel: np.ndarray, trace: Trace) -> Difference | None:
    """Holds `trace` to the reference, forced with its samples. To find the step, it runs the engine again in parts."""
    if not len(trace.samples):
        return None
    tolerance = TOLERANCES[engine.precision]
    judge = _Judge(engine, options, mel, ONE_STEP_SLACK * tolerance)
    found = judge.first_difference(trace)
    if found is None and relative_error(trace.outputs, judge.outputs) >= tolerance:  # a little wrong throughout
        judge = _Judge(engine, options, mel, tolerance)
        found = judge.first_difference(trace)
    if found is None:
        return None
    # Outputs are known for every step, but the layers only for the last. So close in on a run whose last step is the
    # first wrong one, from the short end: a fault may come and go.
    good, bad = 0, (found.step or 0) + 1
    while bad - good > 1:
        length = min(2 * good + 1, (good + bad) // 2)
        if (earlier := judge.first_difference(run_and_dump(engine, options, mel, length))) is None:
            good = length
        else:
            found, bad = earlier, (earlier.step or 0) + 1
    return judge.first_difference(run_and_dump(engine, options, mel, bad)) or found


class _Judge:
    outputs: np.ndarray  # the reference's, for the last trace

    def __init__(self, engine: Engine, options: Sampling, mel: np.ndarray, limit: float) -> None:
        model = engine.model
        self._model, self._options, self._mel, self._limit = model, options, mel, limit
        self._reference, self._bands = Engine(reference_for(model, engine.precision)), model.network.bands
        layers = range(model.network.shape.L)
        per_layer = (f"layers.{layer}.{part}" for layer in layers for part in ("input", "history", "gated"))
        self._order = ("conditioning", *per_layer, "skip", "outputs")

    def first_difference(self, trace: Trace) -> Difference | None:
        last = len(trace.samples) // self._bands - 1
        if trace.failure is not None:
            broken = (name for name in self._order if not np.isfinite(trace.buffers[name].values).all())
            return Difference(next(broken, "outputs"), "holds NaN or infinity", last)
        self.outputs = wanted = predict(self._reference, self._options, self._mel, trace.samples)
        found = [*self._in_state(trace, last), *self._in_outputs(trace, wanted), *self._in_samples(trace)]
        return min(found, key=lambda difference: difference.step or 0, default=None)

    def _in_state(self, trace: Trace, last: int) -> Iterator[Difference]:
        reference = self._reference.buffers(0)
        for name in self._order:
            found, wanted = trace.buffers[name].values, reference[name].values
            if found.shape != wanted.shape:
                yield Difference(name, f"has the shape {found.shape}, but the reference's has {wanted.shape}", last)
            elif (error := vector_errors(found, wanted).max(initial=0)) > self._limit:
                yield self._too_far(name, error, last)
        for held, given in zip(trace.buffers["sample"].values, trace.samples[-self._bands :], strict=True):
            if held != given:
                yield Difference("sample", f"is {held:g}, but the engine gave out {given:g}", last)

    def _in_outputs(self, trace: Trace, wanted: np.ndarray) -> Iterator[Difference]:
        errors = vector_errors(*(rows.reshape(-1, self._model.network.shape.O) for rows in (trace.outputs, wanted)))
        for step in np.flatnonzero(errors > self._limit)[:1].tolist():
            yield self._too_far("outputs", errors[step], step)

    def _in_samples(self, trace: Trace) -> Iterator[Difference]:
        draws = sampling.uniforms(self._options.seed, 0, len(trace.outputs))
        sampler, temperature = self._model.network.sampler, self._options.temperature
        for sample in wrong_draws(sampler, trace.outputs, draws, temperature, trace.samples, self._limit)[:1].tolist():
            yield Difference("sample", "is not the one that its random number selects", sample // self._bands)

    def _too_far(self, name: str, error: float, step: int) -> Difference:
        return Difference(name, f"is {error:.2g} from the reference's, over {self._limit:g}", step)


def _place(tensor: str) -> str:
    if not tensor.startswith("layers."):
        return {"conditioning": "the conditioner", "skip": "the skip sum", "outputs": "the head"}.get(
            tensor, "sampling"
        )
    _, layer, part = tensor.split(".")
    if part != "input":
        return f"layer {layer}"
    return f"layer {int(layer) - 1}'s residual" if int(layer) else "the embedding"


def _compare_weights(
    name: str, buffer: Buffer, wanted: np.ndarray, matches: Callable[[Buffer, np.ndarray], np.ndarray]
) -> Iterator[Difference]:
    found = buffer.values
    if found.shape != wanted.shape:
        yield Difference(name, f"has the shape {found.shape}, but the file gives {wanted.shape}")
    elif (wrong := ~matches(buffer, wanted)).any():
        first = tuple(np.argwhere(wrong)[0].tolist())
        detail = f"at {list(first)} it holds {found[first]:.8g}, and the file gives {wanted[first]:.8g}"
        yield Difference(name, f"differs from the file in {wrong.sum()} of {wrong.size} values: {detail}")


def _is_stored(buffer: Buffer, wanted: np.ndarray) -> np.ndarray:
    """Exactly: a change of one bit in one weight fails. Integers are compared by what they stand for."""
    with np.errstate(over="ignore"):
        return np.asarray(buffer.values == (wanted if buffer.stored_as == "int8" else wanted.astype(buffer.stored_as)))


def _changed_folds(model: Model, buffers: Buffers) -> Iterator[Difference]:
    """A GPU kernel multiplies each layer's newest tap into the residual of the layer before."""
    tensors = model.tensors()
    for layer in range(1, model.network.shape.L):
        for fold, source in (("folded", "residual"), ("folded_bias", "residual_bias")):
            if (name := f"derived.layers.{layer}.{fold}") in buffers:
                newest = tensors[f"layers.{layer}.taps"][-1].astype(np.float64)
                residual = tensors[f"layers.{layer - 1}.{source}"].astype(np.float64)
                matches = partial(_is_product, newest, residual)
                yield from _compare_weights(name, buffers[name], newest @ residual, matches)


def _is_product(left: np.ndarray, right: np.ndarray, buffer: Buffer, product: np.ndarray) -> np.ndarray:
    """Within the rounding of the result, of a float32 sum, and of the factors if they were first made float16."""
    stored = np.finfo(buffer.stored_as)
    with np.errstate(all="ignore"):
        left_moves, right_moves = (np.abs(factor.astype(np.float16) - factor) for factor in (left, right))
        slack = left_moves @ (np.abs(right) + right_moves) + np.abs(left) @ right_moves
    slack += len(right) * np.finfo(np.float32).eps * (np.abs(left) @ np.abs(right))
    slack += (np.abs(product) + slack) * float(stored.eps) / 2 + float(stored.smallest_subnormal)
    return np.asarray(np.abs(buffer.values - product) <= slack)
