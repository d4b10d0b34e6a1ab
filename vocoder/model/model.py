"""A whole model: the network, and everything around it."""

from dataclasses import dataclass

import numpy as np

from vocoder.errors import require
from vocoder.files import PathLike
from vocoder.model import limits
from vocoder.model.conditioner import Conditioner
from vocoder.model.decoder import Decoder
from vocoder.model.limits import check_integer, check_tensor
from vocoder.model.network import Network
from vocoder.model.recipe import Recipe


@dataclass(frozen=True, eq=False, kw_only=True)
class Model:
    network: Network
    conditioner: Conditioner | None  # None: the model takes projected conditioning, L x 2H values a sample
    decoder: Decoder
    sample_rate: int
    recipe: Recipe | None = None  # None: its input is no mel that can be made from audio here
    stats: np.ndarray | None = None  # [2, bins] mean and deviation, where the recipe is standardised and they are known
    speakers: tuple[str, ...] = ()
    description: str = ""

    def __post_init__(self) -> None:
        shape, table, speaker_bias = self.network.shape, self.decoder.table, self.network.speaker_bias
        check_integer("the sample rate", self.sample_rate, 1, limits.MAX_SAMPLE_RATE)
        made = self.conditioner.stages[-1].outputs if self.conditioner else 0
        require(made == shape.C, f"the conditioner makes {made} channels, but the network takes {shape.C}")
        levels = 0 if table is None else len(table)
        require(levels == shape.A, f"the decoder's table has {levels} entries for {shape.A} classes")
        biases = 0 if speaker_bias is None else speaker_bias.shape[1]
        require(biases == len(self.speakers), f"there are {len(self.speakers)} names for {biases} speakers")
        require(all(isinstance(text, str) for text in (self.description, *self.speakers)), "names must be text")
        if self.recipe is not None:
            require(self.recipe.bins == self.bins, f"the recipe has {self.recipe.bins} bins, the model {self.bins}")
        if self.stats is not None:
            check_tensor("stats", self.stats, 2, self.bins)
            require((self.stats[1] > 0).all(), "the deviations in stats must be positive")

    @property
    def bins(self) -> int:
        """Values in one frame of input."""
        return self.conditioner.stages[0].inputs if self.conditioner else self.network.gate_bias.size

    @property
    def hop(self) -> int:
        return self.conditioner.hop if self.conditioner else 1

    @property
    def lookbehind(self) -> int:
        return self.conditioner.lookbehind if self.conditioner else 0

    @property
    def lookahead(self) -> int:
        return self.conditioner.lookahead if self.conditioner else 0

    def tensors(self) -> dict[str, np.ndarray]:
        """Every tensor by name, in the order in which a mel meets them."""
        stats = {} if self.stats is None else {"stats": self.stats}
        conditioner = self.conditioner.tensors() if self.conditioner else {}
        return stats | conditioner | self.network.tensors() | self.decoder.tensors()

    def save(self, path: PathLike) -> None:
        from vocoder.model.file import write  # which imports this module

        write(self, path)
