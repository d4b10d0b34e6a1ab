"""What all of a server's calls share."""

from dataclasses import dataclass
from typing import Any

from vocoder.mel.choice import choose_recipe
from vocoder.serve.admission import Admission
from vocoder.serve.metrics import Metrics
from vocoder.serve.settings import Settings
from vocoder.vocoder import Vocoder


@dataclass
class Service:
    voice: Vocoder
    intake: dict[str, Any]  # what `read_intake` returns
    settings: Settings
    admission: Admission
    metrics: Metrics
    uploading: int = 0  # bytes of bodies that have yet to end

    @property
    def bins(self) -> int:
        """Of callers' mels."""
        return self.intake["recipe"].bins if self.intake else self.voice.bins


def read_intake(voice: Vocoder, recipe: str | None, stats: str | None) -> dict[str, Any]:
    """The options that say what callers' mels are in. Their files are read once, so no caller is blamed for one."""
    if recipe is None and stats is None:
        return {}
    voice.stream([], recipe=recipe, stats=stats).close()
    return dict(zip(("recipe", "stats"), choose_recipe(voice.engine.model, recipe, stats), strict=True))
