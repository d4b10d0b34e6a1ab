"""From a caller's array, in any layout and dtype, to what an engine takes."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from vocoder.arrays import as_array
from vocoder.errors import InputError, require
from vocoder.mel.scales import silence
from vocoder.model import Model
from vocoder.model.limits import check_choice
from vocoder.model.recipes import RECIPES

BINS_FIRST, FRAMES_FIRST = LAYOUTS = ("bins-first", "frames-first")
_FINDER = "`vocoder recipe AUDIO MEL`"
_AUDIO_CURE = "`vocoder mel` or voice.mel() makes a mel from it"


def as_frames(model: Model, mel: Any, layout: str | None = None) -> np.ndarray:
    """[frames, bins], float32, C-contiguous and finite."""
    frames = as_block(Orientation(model, model.bins, layout).frames_first(mel))
    if frames.size and not (frames.min() > -np.inf and frames.max() < np.inf):
        recipe = model.recipe
        floor: Any = recipe and silence(recipe)
        if recipe and recipe.standardised:
            floor = None if model.stats is None else (floor - model.stats[0]) / model.stats[1]
        return make_finite(frames, floor)
    return frames


def as_block(frames: np.ndarray) -> np.ndarray:
    """[frames, bins], float32 and C-contiguous, from a frames-first view."""
    if frames.dtype.itemsize > 4:
        with np.errstate(all="ignore"):  # what float32 cannot hold becomes infinite, and is reported as that
            frames = frames.astype(np.float32, order="C")
    block = np.ascontiguousarray(frames, np.float32)
    if not block.flags.aligned:
        block = block.copy()
    return block if block.ndim == 2 else block.reshape(len(block), block.shape[1] * block.shape[2])


def make_finite(block: np.ndarray, floor: float | np.ndarray | None, first: int = 0) -> np.ndarray:
    """The logarithm of zero becomes `floor`, if that is known. `first` is the number of the block's first frame."""
    with np.errstate(invalid="ignore"):
        bad = ~np.isfinite(block) if floor is None else ~(block < np.inf)
    if bad.any():
        frame, band = np.argwhere(bad)[0]
        value = "NaN" if np.isnan(block[frame, band]) else f"{block[frame, band]:+}"
        cure = "floor it before the logarithm" if value == "-inf" else "check the model or the script that made it"
        raise InputError(f"frame {first + frame} of the mel holds {value} (bin {band}); {cure}")
    assert floor is not None
    return np.where(block == -np.inf, np.asarray(floor, np.float32), block)


def shown_layout(shape: tuple[int, ...], bins: int) -> str | None:
    """None unless a mel's shape tells it."""
    sizes = [size for size in shape if size != 1]
    return LAYOUTS[sizes.index(bins)] if len(sizes) == 2 and sizes.count(bins) == 1 else None


def usual_layout(layouts: Iterable[str | None]) -> str | None:
    """The one that all which have any agree on."""
    shown = set(layouts) - {None}
    return shown.pop() if len(shown) == 1 else None


class Orientation:
    """Tells frames from bins, for one mel or for all the pieces of a stream, which keep their first clear layout.

    Without a `layout`, a square mel lies as the `usual` one of its company says.
    """

    def __init__(self, model: Model, bins: int, layout: str | None, usual: str | None = None) -> None:
        if layout is not None:
            check_choice("layout", layout if isinstance(layout, str) else type(layout).__name__, LAYOUTS)
        self._model, self._bins, self._layout, self._usual = model, bins, layout, usual
        self._stated = layout is not None

    def frames_first(self, mel: Any) -> np.ndarray:
        """A view: [frames, bins], or [frames, layers, 2H] for a model with no conditioner."""
        array = as_array(mel, "the mel")
        if self._model.conditioner is None:
            return self._conditioning(array)
        shape, bins = array.shape, self._bins
        while array.ndim > 2 and 1 in array.shape:
            array = array.squeeze(array.shape.index(1))
        if array.shape in ((bins,), (0,)):
            return array.reshape(-1, bins)
        if array.ndim != 2 or bins not in array.shape:
            raise InputError(self._misfit(shape))
        if self._layout is None and array.shape != (bins, bins):
            self._layout = BINS_FIRST if len(array) == bins else FRAMES_FIRST
        if not (layout := self._layout or self._usual) and bins > 1:
            raise InputError(
                f"a mel of shape {shape} could lie either way, and no other mels tell which; "
                f"say it with layout= (--layout): {BINS_FIRST} or {FRAMES_FIRST}"
            )
        frames = array if layout == FRAMES_FIRST else array.T
        if frames.shape[1] != bins:
            reason = "layout says" if self._stated else "the stream's earlier pieces had the layout"
            raise InputError(f"{reason} {self._layout}, but the shape {shape} has its {bins} bins on the other axis")
        return frames

    def _conditioning(self, array: np.ndarray) -> np.ndarray:
        layers, gate = self._model.network.gate_bias.shape
        if array.ndim == 4 and array.shape[:3] == (gate, 1, layers):  # nv-wavenet's cond_input
            return array[:, 0].transpose(2, 1, 0)
        if array.shape[:1] == (1,) and array.shape[2:] in ((layers, gate), (layers * gate,)):
            return array[0]
        require(
            array.shape[1:] in ((layers, gate), (layers * gate,)),
            f"this model has no conditioner, so it cannot take a mel: it takes cond_input, "
            f"[samples, {layers}, {gate}], not the shape {array.shape}. For mels, convert its training checkpoint",
        )
        return array

    def _misfit(self, shape: tuple[int, ...]) -> str:
        """What an array that is no mel of ours probably is."""
        sizes, bins = [size for size in shape if size != 1], self._bins
        wanted = f"a mel must be [{bins}, frames] or [frames, {bins}]"
        if len(sizes) == 3 and bins in sizes[1:]:
            return f"the shape {shape} is a batch of {sizes[0]}; pass it to synthesize_batch, with lengths"
        if 0 < len(sizes) < 3 and max(sizes) > 2049 and (len(sizes) == 1 or min(sizes) == 2):
            return f"the shape {shape} looks like audio, not a mel; {_AUDIO_CURE}"
        others = [recipe for recipe in RECIPES.values() if recipe.bins != bins and recipe.bins in sizes]
        if len(sizes) < 3 and (linear := [size for size in sizes if size in (257, 401, 513, 601, 1025, 2049)]):
            return f"{linear[0]} bins suggest a linear spectrogram, but {wanted}, not {shape}; apply mel filters first"
        if len(sizes) < 3 and others:
            names = ", ".join(recipe.name for recipe in others[:6])
            return (
                f"the shape {shape} has {others[0].bins} bins, not {bins}, so it is in another recipe; "
                f"name that with recipe= (--recipe). Likely: {names}; {_FINDER} finds any other"
            )
        if len(sizes) == 1 and len(shape) == 1:
            return f"{wanted}, not {shape}; if this is audio, {_AUDIO_CURE}"
        if len(sizes) == 2 and bins not in sizes:
            return f"{wanted}, not {shape}; one with other bins is in another recipe, which {_FINDER} finds"
        return f"{wanted}, not {shape}"
