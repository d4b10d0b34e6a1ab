"""Checks callers' mels and brings them into the model's recipe, whole or in pieces, with the same bits either way."""

from dataclasses import replace
from typing import Any

import numpy as np

from vocoder.errors import InputError, require, warn
from vocoder.intake.arrays import FRAMES_FIRST, Orientation, as_block, make_finite
from vocoder.intake.evidence import MOST_POWER, Evidence, judge, shows_standardising
from vocoder.intake.summary import NO_GROUPS, summarise
from vocoder.mel.bands import harmless_bands
from vocoder.mel.choice import choose_recipe
from vocoder.mel.conversion import Conversion
from vocoder.mel.scales import silence
from vocoder.mel.stats import read_stats
from vocoder.model import Model
from vocoder.model.recipe import Recipe

_BLOCK = 1 << 16  # values looked at together
_UNDERSHOOT = 4.6  # 40 dB, as a natural log. Values further below the floor are logarithms of next to nothing.
_PATIENCE = 2  # seconds for which a stream may hold back a mel that could be standardised or plain
_JUDGED_TOGETHER = 128  # frames of a stream, once it can only be warned of
_NO_STATS = (
    "this model takes standardised mels, but its file has no statistics to convert with; "
    "leave out recipe and stats, or convert the model again with --stats"
)


class _Reader:
    """What one utterance's options mean, and what its frames have shown so far."""

    def __init__(self, model: Model, layout: str | None, recipe: Any, stats: Any) -> None:
        own, self._named = model.recipe, recipe is not None or stats is not None
        own_stats = model.stats if own and own.standardised else None
        source, source_stats = own, own_stats
        self.conversion: Conversion | None = None
        self.may_be_plain = False  # the model's own standardised recipe was named, without statistics
        if self._named:
            own = _target(model)
            source, given = choose_recipe(model, recipe, stats)
            if source == own and given is None:
                self.may_be_plain = own.standardised
            elif source != own or own_stats is None or given is None or (given != own_stats).any():
                require(own_stats is not None or not own.standardised, _NO_STATS)
                source_stats, self.conversion = given, Conversion(source, given, own, own_stats)
        self.late = self.conversion.late if self.conversion else 0
        self._source, self._stats = source, source_stats
        # Such a mel's level is unknown, and typical statistics only place its floor.
        self._levelless = bool(source and source.standardised and source_stats is None and not self.conversion)
        if source and self._levelless:
            source_stats = read_stats("typical", source)
        self._floor, self._lowest = _floors(source, source_stats)
        self._suspect = self._lowest if source_stats is None else float(self._lowest.max())
        self._zero_is_loud = source is not None and (source_stats is not None or self._floor != 0)
        self.bins = source.bins if source else model.bins
        self.orientation = Orientation(model, self.bins, layout)
        self.frames, self._evidence = 0, Evidence()
        self._floored = self._padded = self._warned = False
        self._harmless = harmless_bands(source, MOST_POWER) if source and source_stats is None else NO_GROUPS
        self.unjudged = 0  # frames

    def examine(self, frames: np.ndarray) -> None:
        """Takes in the utterance's next frames, a block at a time. Refuses those that are not numbers."""
        step = _BLOCK // self.bins or 1
        for start in range(0, len(frames), step):
            self._examine_block(_dense(frames[start : start + step]), self.frames + start)
        self.frames += len(frames)
        self.unjudged += len(frames)

    def _examine_block(self, block: np.ndarray, first: int) -> None:
        summary = summarise(block if block.ndim == 2 else block.ravel("K")[None], self._harmless)
        if not -np.inf < summary.least <= summary.most < np.inf:
            block, self._floored = make_finite(as_block(block), self._floor, first), True
            summary = summarise(block, self._harmless)
        if summary.has_zero and self._zero_is_loud and not (spoken := block.any(1)).all():
            block, self._padded = _dense(block[spoken]), True
            if not len(block):
                return
            summary = summarise(block, self._harmless)
        if self._source:
            self._floored |= summary.least < self._suspect
            self._evidence.add(block, summary)
            if summary.is_loud or self._stats is not None:
                self._evidence.weigh(block, self._source, self._stats)

    def judge(self, may_refuse: bool) -> None:
        """Refuses, or warns at most once."""
        self.unjudged = 0
        if not (self._source and self._evidence.count) or (self._warned and not may_refuse):
            return
        verdict = judge(self._evidence, self._source, self._stats, self._named, self._levelless)
        if verdict and verdict.decisive and may_refuse:
            raise InputError(verdict.message)
        if verdict and not self._warned:
            self._warned = True
            warn(verdict.message)

    def block(self, frames: np.ndarray) -> np.ndarray:
        """Frames that have been examined, as finite float32. Those of zeros are padding, and become silence."""
        block = as_block(frames)
        if self._padded:
            block = np.where(block.any(1, keepdims=True), block, np.float32(self._floor))
        return np.where(block < self._lowest, np.float32(self._floor), block) if self._floored else block


def _target(model: Model) -> Recipe:
    if model.recipe is None:
        takes = "its features as they are" if model.conditioner else "cond_input"
        raise InputError(f"this model has no mel recipe to convert to: it takes {takes}; leave out recipe and stats")
    return model.recipe


def _plain_reader(model: Model) -> _Reader:
    """For frames-first values in the model's recipe that have not been standardised."""
    own = _target(model)
    if model.stats is not None:
        return _Reader(model, FRAMES_FIRST, replace(own, standardised=False), None)
    warn("the mel does not look standardised, but is used as it is; convert the model again with --stats")
    return _Reader(model, FRAMES_FIRST, own, None)


def _dense(frames: np.ndarray) -> np.ndarray:
    """As float32 with no gaps. Its axes keep their order in memory if they can, since transposing is slow."""
    if frames.dtype != np.float32:
        return as_block(frames)
    return frames if frames.flags.forc and frames.flags.aligned else frames.copy("K")


def _floors(recipe: Recipe | None, stats: np.ndarray | None) -> tuple[Any, Any]:
    """Silence, and the value below which everything is taken for it. With statistics, each is one for every bin."""
    if recipe is None:
        return None, -np.inf
    floor = silence(recipe)
    lowest = floor - _UNDERSHOOT * recipe.scale
    if stats is None:
        return floor, lowest
    mean, deviation = stats.astype(np.float32)
    return (floor - mean) / deviation, (lowest - mean) / deviation


class Mel:
    """A whole mel that has been checked. Slices of it are converted on demand, so a long one is never copied whole."""

    def __init__(
        self, model: Model, mel: Any, *, layout: str | None = None, recipe: Any = None, stats: Any = None
    ) -> None:
        self._reader, self._bins = _Reader(model, layout, recipe, stats), model.bins
        self._frames = self._reader.orientation.frames_first(mel)
        if self._reader.may_be_plain and len(self._frames) and not shows_standardising(self._frames):
            self._reader = _plain_reader(model)
        self._reader.examine(self._frames)
        self._reader.judge(may_refuse=True)
        self.late = self._reader.late  # samples by which the model will speak it too late
        conversion = self._reader.conversion
        self._length = conversion.length(len(self._frames)) if conversion else len(self._frames)

    def __len__(self) -> int:
        """In the model's frames."""
        return self._length

    def __getitem__(self, frames: slice) -> np.ndarray:
        """[frames, bins], float32, C-contiguous and in the model's recipe. It may be a view of the caller's array."""
        reader, (start, stop, _) = self._reader, frames.indices(self._length)
        if reader.conversion is None:
            return reader.block(self._frames[start:stop])
        result, step = np.empty((max(stop - start, 0), self._bins), np.float32), max(_BLOCK // self._bins, 1)
        for begin in range(start, stop, step):
            end = min(begin + step, stop)
            first, last = reader.conversion.span(begin, end)
            first = min(first, len(self._frames) - 1)
            source = reader.block(self._frames[first:last])
            result[begin - start : end - start] = reader.conversion.convert(source, first, begin, end)
        return result


def read_mel(model: Model, mel: Any, *, layout: str | None = None, recipe: Any = None, stats: Any = None) -> np.ndarray:
    """[frames, bins], float32, C-contiguous and in the model's recipe."""
    return Mel(model, mel, layout=layout, recipe=recipe, stats=stats)[:]


class MelStream:
    """Takes a mel in pieces. Joined, what it returns equals `read_mel` of the whole."""

    def __init__(self, model: Model, *, layout: str | None = None, recipe: Any = None, stats: Any = None) -> None:
        self.may_refuse = True  # once audio has been given out, wrong values are only warned of
        self._model, self._reader, self._bins = model, _Reader(model, layout, recipe, stats), model.bins
        self._orientation, self.late = self._reader.orientation, self._reader.late
        self._held = np.empty((0, self._reader.bins), np.float32)  # the latest source frames
        self._made = 0
        self._undecided, self._taken_for_plain = self._reader.may_be_plain, False

    def push(self, piece: Any) -> np.ndarray:
        """The frames that are settled now. They may be a view of `piece`."""
        frames = self._orientation.frames_first(piece)
        if self._undecided:
            self._held, own = np.concatenate([self._held, as_block(frames)]), _target(self._model)
            waiting = len(self._held) * own.hop < _PATIENCE * own.sample_rate and (frames < np.inf).all()
            return self._held[:0] if waiting and not shows_standardising(frames) else self._decide()
        if self._taken_for_plain and shows_standardising(frames):
            self._taken_for_plain = False
            warn("the mel looks standardised after all, but its quiet start was taken to be plain; leave out recipe")
        return self._take(frames)

    def finish(self) -> np.ndarray:
        if self._undecided and len(self._held):
            return np.concatenate([self._decide(), self.finish()])
        if self._reader.unjudged:
            self._reader.judge(may_refuse=False)
        conversion = self._reader.conversion
        return self._convert(conversion.length(self._reader.frames) if conversion else 0)

    def _decide(self) -> np.ndarray:
        frames, self._held, self._undecided = self._held, self._held[:0], False
        if not shows_standardising(frames):
            self._reader, self._taken_for_plain = _plain_reader(self._model), self._model.stats is not None
        return self._take(frames)

    def _take(self, frames: np.ndarray) -> np.ndarray:
        reader = self._reader
        reader.examine(frames)
        if self.may_refuse or reader.unjudged >= _JUDGED_TOGETHER:
            reader.judge(self.may_refuse)
        if reader.conversion is None:
            return reader.block(frames)
        self._held = np.concatenate([self._held, reader.block(frames)])
        return self._convert(reader.conversion.settled(reader.frames))

    def _convert(self, stop: int) -> np.ndarray:
        conversion, seen, start = self._reader.conversion, self._reader.frames, self._made
        if conversion is None or stop <= start:
            return np.empty((0, self._bins), np.float32)
        first, last = conversion.span(start, stop)
        first, dropped = min(first, seen - 1), seen - len(self._held)
        frames = conversion.convert(self._held[first - dropped : last - dropped], first, start, stop)
        needed = min(conversion.span(stop, stop + 1)[0], seen - 1)
        self._held, self._made = self._held[needed - dropped :].copy(), stop
        return frames
