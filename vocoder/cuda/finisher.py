"""From a launch's samples to its audio, on the GPU. See finish.cuh."""

import numpy as np

from vocoder.backend.envelope import LOG_MAGNITUDE_BOUND, SILENT_WITHIN
from vocoder.backend.frames import Framing, Levels
from vocoder.backend.interface import Buffer
from vocoder.backend.matching import MOST_GAIN, Matcher
from vocoder.cuda.driver import Gpu
from vocoder.cuda.plans import Kernel, Limits
from vocoder.cuda.plans.plan import round_up
from vocoder.cuda.source import SIDE_THREADS
from vocoder.cuda.staging import Staging
from vocoder.cuda.storage import filter_rooms, filter_taps, structure
from vocoder.mel.analysis import recipe_of
from vocoder.model import Model

FINISH = structure(
    u8="tasks slots mel samples signals audio workspaces table synthesis response envelope slope intercept taper "
    "fade bands_starts bands_columns bands_weights spread_starts spread_columns spread_weights",
    i4="span pitch",
)
SIGNAL_RUN = 16  # samples that a recursive filter reads at once
_DUMPED = {"table": "decoder.table", "synthesis": "decoder.synthesis", "envelope": "envelope"}


class Finisher:
    def __init__(self, model: Model, limits: Limits) -> None:
        self._model, decoder, taps = model, model.decoder, filter_taps(model)
        self._past = round_up(max(filter_rooms(model).values()), SIGNAL_RUN)
        self.constants: dict[str, float] = {f"{name}_TAPS": count for name, count in taps.items()}
        self.constants |= {"SIGNAL_PAST": self._past, "SIGNAL_RUN": SIGNAL_RUN}
        tables = {"table": decoder.table, "synthesis": decoder.filters.T, "response": decoder.response}
        self._tables = {name: table for name, table in tables.items() if table is not None}
        workspace = max(self._add_envelope(), self._add_matching())
        shared = workspace <= limits.shared_bytes
        self.constants |= {"WORKSPACE_BYTES": workspace, "WORKSPACE_IS_SHARED": shared}
        self.kernel = Kernel(SIDE_THREADS, workspace * shared)
        self.workspace_bytes = workspace * (not shared)  # of device memory, for each task

    def signal_bytes(self, span: int) -> int:
        """The room for one task's two signals, in a launch of up to so many steps."""
        return 2 * 4 * (self._past + span * self._model.network.bands + SIGNAL_RUN)

    def load(self, gpu: Gpu, **addresses: int) -> None:
        """`addresses` are those of the slots, the signals and the workspaces."""
        self._gpu, self._argument = gpu, np.zeros(1, FINISH)
        for name, table in self._tables.items():
            addresses[name] = gpu.store(table.astype(np.float32 if table.dtype.kind == "f" else np.int32, order="C"))
        for name, address in addresses.items():
            self._argument[name] = address

    def run(self, staging: Staging, count: int, span: int) -> None:
        argument = self._argument
        for name in ("tasks", "mel", "samples", "audio"):
            argument[name] = staging.at[name]
        argument["span"], argument["pitch"] = span, self._past + round_up(span * self._model.network.bands, SIGNAL_RUN)
        self._gpu.launch("finish", argument, (count, 1))

    def buffers(self) -> dict[str, Buffer]:
        buffers, tensors = {}, self._model.tensors()
        for field, name in _DUMPED.items():
            if name in tensors:
                address = int(self._argument[field][0])
                values = self._gpu.read(address, self._tables[field].shape, np.float32)
                buffers[name] = Buffer(values.T.copy() if field == "synthesis" else values, address, "float32")
        return buffers

    def _add_envelope(self) -> int:
        """Returns the bytes of workspace that it needs, as `_add_matching` does."""
        if (envelope := self._model.envelope) is None:
            return 0
        self._add_levels()
        self._tables["envelope"] = envelope
        self.constants |= {
            "FIRST_CENTRE": Framing.of(self._model).centre,
            "SILENT_WITHIN": SILENT_WITHIN,
            "LOG_MAGNITUDE_BOUND": LOG_MAGNITUDE_BOUND,
        }
        return round_up(8 * envelope.shape[1] + 4 * len(envelope), 8)

    def _add_matching(self) -> int:
        if not self._model.match_mel:
            return 0
        self._add_levels()
        matcher = Matcher(self._model)
        recipe, framing = matcher.recipe, matcher.framing
        self._tables |= {"taper": matcher.taper, "fade": matcher.fade}
        for name, matrix in {"bands": matcher.bands, "spread": matcher.spread}.items():
            self._tables[f"{name}_starts"] = np.searchsorted(matrix.rows, np.arange(matrix.height + 1))
            self._tables[f"{name}_columns"], self._tables[f"{name}_weights"] = matrix.columns, matrix.weights
        self.constants |= {
            "FFT": recipe.n_fft, "EPSILON": float(recipe.epsilon), "ADDEND": float(recipe.addend),
            "WINDOW": framing.length, "WINDOW_START": framing.start, "LAG": framing.lag, "DELAY": framing.delay,
            "MOST_GAIN": MOST_GAIN, "DC_RATE": matcher.dc_rate,
        }  # fmt: skip
        return round_up(16 * recipe.n_fft + 4 * recipe.bins, 8)

    def _add_levels(self) -> None:
        recipe, levels = recipe_of(self._model), Levels(self._model)
        self._tables |= {"slope": levels.slope, "intercept": levels.intercept}
        self.constants |= {
            "HOP": recipe.hop, "BINS": recipe.bins, "POWER": recipe.power, "LOGARITHM": recipe.logarithm,
            "LOWEST_LOG": levels.lowest, "HIGHEST_LOG": levels.highest,
        }  # fmt: skip
