"""From a launch's decoded samples to its audio, on the GPU. See finish.cuh."""

import numpy as np

from vocoder.cuda.driver import Gpu
from vocoder.cuda.plans import Kernel, Limits
from vocoder.cuda.plans.plan import round_up
from vocoder.cuda.source import SIDE_THREADS
from vocoder.cuda.staging import Staging
from vocoder.cuda.storage import structure
from vocoder.engine.matching import MOST_GAIN, Matcher
from vocoder.model import Model

FINISH = structure(
    u8="streams slots mel audio heard spectra response taper fade slope intercept "
    "bands_starts bands_columns bands_weights spread_starts spread_columns spread_weights",
    i4="span",
)


class Finisher:
    def __init__(self, model: Model, limits: Limits) -> None:
        self._model, self._matcher = model, Matcher(model) if model.match_mel else None
        self.constants: dict[str, float] = {"SHAPER_TAPS": len(model.decoder.response), "DC_RATE": 0.0}
        spectra_bytes = round_up(16 * self._matcher.recipe.n_fft + 4 * model.bins, 8) if self._matcher else 0
        shared = spectra_bytes <= limits.shared_bytes
        self.kernel = Kernel(SIDE_THREADS, spectra_bytes * shared)
        self.scratch_bytes = spectra_bytes * (not shared)  # for each stream
        if matcher := self._matcher:
            recipe, framing = matcher.recipe, matcher.framing
            self.constants |= {
                "FFT": recipe.n_fft, "HOP": recipe.hop, "BINS": recipe.bins, "POWER": recipe.power,
                "WINDOW": framing.length, "WINDOW_START": framing.start, "LAG": framing.lag, "DELAY": framing.delay,
                "LOGARITHM": recipe.logarithm, "EPSILON": float(recipe.epsilon), "ADDEND": float(recipe.addend),
                "LOWEST_LOG": matcher.levels.lowest, "HIGHEST_LOG": matcher.levels.highest, "MOST_GAIN": MOST_GAIN,
                "DC_RATE": matcher.dc_rate, "SPECTRA_ARE_SHARED": shared,
            }  # fmt: skip

    def load(self, gpu: Gpu, **addresses: int) -> None:
        """`addresses` are those of the slots, the decoded audio and the scratch for spectra."""
        self._gpu, self._argument = gpu, np.zeros(1, FINISH)
        tables = {"response": self._model.decoder.response}
        if matcher := self._matcher:
            tables |= {name: getattr(matcher, name) for name in ("taper", "fade")}
            tables |= {"slope": matcher.levels.slope, "intercept": matcher.levels.intercept}
            for name, matrix in {"bands": matcher.bands, "spread": matcher.spread}.items():
                tables[f"{name}_starts"] = np.searchsorted(matrix.rows, np.arange(matrix.height + 1))
                tables[f"{name}_columns"], tables[f"{name}_weights"] = matrix.columns, matrix.weights
        for name, table in tables.items():
            addresses[name] = gpu.store(table.astype(np.float32 if table.dtype.kind == "f" else np.int32))
        for name, address in addresses.items():
            self._argument[name] = address

    def run(self, staging: Staging, count: int, span: int) -> None:
        argument, at = self._argument, staging.at
        argument["streams"], argument["mel"], argument["heard"] = at["streams"], at["mel"], at["heard"]
        argument["span"] = span
        self._gpu.launch("finish", argument, (count, 1))
