"""A whole model: the network, and everything around it."""

from dataclasses import dataclass, fields, is_dataclass
from typing import Any

import numpy as np

from vocoder.errors import InputError, require
from vocoder.files import PathLike
from vocoder.model import container, limits
from vocoder.model.arrays import DERIVED, as_weights, settle
from vocoder.model.conditioner import Conditioner
from vocoder.model.decoder import Decoder
from vocoder.model.limits import check_choice, check_integer
from vocoder.model.network import Network
from vocoder.model.recipe import Recipe
from vocoder.model.recipes import find_recipe


@dataclass(frozen=True, eq=False, kw_only=True)
class Model:
    """`conditioner` may be given as a list of stages, and `recipe` in any form that names one."""

    network: Network
    conditioner: Conditioner | None = None  # None: the model takes projected conditioning, L x 2H values a step
    decoder: Decoder = DERIVED
    envelope: np.ndarray | None = None  # [bins, taps]: filters for the decoder's audio, which the mel's bands mix
    sample_rate: int
    recipe: Recipe | None = None  # None: its input is no mel that can be made from audio here
    stats: np.ndarray | None = None  # [2, bins] mean and deviation, where the recipe is standardised and they are known
    speakers: tuple[str, ...] = ()
    description: str = ""
    match_mel: bool = False  # whether, by default, its audio is filtered until its own mel is the input
    suits_int8: bool = False  # whether these very weights were measured to lose nothing in int8, so that `auto` uses it

    def __post_init__(self) -> None:
        self._settle_parts()
        shape, table, speaker_bias = self.network.shape, self.decoder.table, self.network.speaker_bias
        check_integer("the sample rate", self.sample_rate, 1, limits.MAX_SAMPLE_RATE)
        made = self.conditioner.stages[-1].outputs if self.conditioner else 0
        require(made == shape.C, f"the conditioner makes {made} channels, but the network takes {shape.C}")
        levels = 0 if table is None else len(table)
        require(levels == shape.A, f"the decoder's table has {levels} entries for {shape.A} classes")
        filters = len(self.decoder.filters)
        require(filters == shape.B, f"the decoder has {filters} synthesis filters for {shape.B} bands")
        check_integer("the hop", self.hop, 1, limits.MAX_HOP)
        biases = 0 if speaker_bias is None else speaker_bias.shape[1]
        require(biases == len(self.speakers), f"there are {len(self.speakers)} names for {biases} speakers")
        require(all(isinstance(text, str) for text in (self.description, *self.speakers)), "names must be text")
        if self.recipe is not None:
            require(self.recipe.bins == self.bins, f"the recipe has {self.recipe.bins} bins, the model {self.bins}")
        if self.stats is not None:
            settle(self, stats=as_weights("stats", self.stats, 2, self.bins))
            require((self.stats[1] > 0).all(), "the deviations in stats must be positive")
        if self.envelope is not None:
            if reason := self.why_not_analysable():
                raise InputError(f"this model cannot have an envelope: {reason}")
            settle(self, envelope=as_weights("envelope", self.envelope, self.bins, None))
            check_integer("the envelope's length", self.envelope.shape[1], 1, limits.MAX_FILTER_TAPS)
        check_choice("suits_int8", self.suits_int8, (False, True))
        check_choice("match_mel", self.match_mel, (False, True))
        if self.match_mel and (reason := self.why_not_matchable()):
            raise InputError(f"this model cannot have mel matching: {reason}")

    def _settle_parts(self) -> None:
        require(isinstance(self.network, Network), "a model's network must be a Network")
        require(isinstance(self.decoder, Decoder | None), "a model's decoder must be a Decoder")
        require(isinstance(self.speakers, list | tuple), "a model's speakers must be a list of names")
        decoder = (self.decoder or Decoder()).for_classes(self.network.shape.A).for_bands(self.network.bands)
        settle(self, decoder=decoder, speakers=tuple(self.speakers))
        if not isinstance(self.conditioner, Conditioner | None):
            settle(self, conditioner=Conditioner(self.conditioner))
        if not isinstance(self.recipe, Recipe | None):
            settle(self, recipe=find_recipe(self.recipe))

    @property
    def bins(self) -> int:
        """Values in one frame of input."""
        return self.conditioner.stages[0].inputs if self.conditioner else self.network.gate_bias.size

    @property
    def hop(self) -> int:
        """Samples a frame."""
        return self.steps_a_frame * self.network.bands

    @property
    def steps_a_frame(self) -> int:
        return self.conditioner.hop if self.conditioner else 1

    @property
    def lookbehind(self) -> int:
        return self.conditioner.lookbehind if self.conditioner else 0

    @property
    def lookahead(self) -> int:
        return self.conditioner.lookahead if self.conditioner else 0

    def why_not_matchable(self) -> str | None:
        """Why it cannot have mel matching."""
        if self.recipe and self.recipe.relative:
            return "its mels are relative to each clip's loudest band, so they give no level to match"
        return self.why_not_analysable()

    def why_not_analysable(self) -> str | None:
        """Why its input is not a mel of its audio, frame for frame, as an envelope, matching and training need."""
        if self.conditioner is None:
            return "it takes projected conditioning, and no mel"
        if (recipe := self.recipe) is None:
            return "it has no mel recipe, so its input cannot be made from audio"
        if (recipe.sample_rate, recipe.hop) != (self.sample_rate, self.hop):
            return (
                f"its recipe has a hop of {recipe.hop} at {recipe.sample_rate} Hz, "
                f"but its audio a hop of {self.hop} at {self.sample_rate} Hz"
            )
        if recipe.standardised and self.stats is None:
            return "its mels are standardised, and it lacks their statistics; convert it again with --stats"
        return None

    def tensors(self) -> dict[str, np.ndarray]:
        """Every tensor by name, in the order in which a mel meets them."""
        stats = {} if self.stats is None else {"stats": self.stats}
        conditioner = self.conditioner.tensors() if self.conditioner else {}
        envelope = {} if self.envelope is None else {"envelope": self.envelope}
        return stats | conditioner | self.network.tensors() | self.decoder.tensors() | envelope

    def save(self, path: PathLike, *, made_by: str = "") -> None:
        """`made_by` is the mark by which a command knows the files that it may replace."""
        container.write(path, _settings(self), self.tensors(), made_by)


def _settings(part: Any) -> Any:
    """All of a model but its tensors, as JSON holds it."""
    if isinstance(part, tuple):
        return [_settings(item) for item in part]
    if not is_dataclass(part):
        return part
    names = (field.name for field in fields(part) if "ndarray" not in str(field.type))
    return {name: _settings(getattr(part, name)) for name in names}
