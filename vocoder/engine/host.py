"""What the reference and the CPU kernel share: they make samples, and NumPy makes the audio."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from vocoder.engine.backend import AUDIBLE, FIRST, LAST, PRIMING, Arrays, Backend, Outcome, Round
from vocoder.engine.envelope import Envelope, Enveloping
from vocoder.engine.matching import Matcher, Matching
from vocoder.model import Model
from vocoder.model.decoder import Decoding


class HostBackend(Backend):
    states: Any  # the network's, by slot

    def __init__(self, model: Model) -> None:
        self.model = model
        self._matcher = Matcher(model) if model.match_mel else None
        self._envelope = None if model.envelope is None else Envelope(model)
        self._filters: dict[int, tuple[Decoding, Enveloping | None, Matching | None]] = {}

    @abstractmethod
    def empty_state(self) -> Any: ...

    @abstractmethod
    def generate(self, round: Round) -> np.ndarray:
        """Returns which tasks failed. Here every task has `samples` to fill, and a priming one has `forced`."""

    def save(self, slot: int) -> Any:
        return self.states[slot].copy(), self._filters[slot]

    def restore(self, slot: int, state: Any) -> None:
        self.states[slot], self._filters[slot] = state

    def start(self, round: Round) -> Callable[[], Outcome]:
        tasks, network = round.tasks, self.model.network
        for slot in tasks["slot"][tasks["flags"] & FIRST > 0].tolist():
            enveloping = self._envelope and Enveloping(self._envelope)
            matching = self._matcher and Matching(self._matcher)
            self.restore(slot, (self.empty_state(), (Decoding(self.model.decoder), enveloping, matching)))
        samples = [np.empty(steps * network.bands, network.sample_dtype) for steps in tasks["steps"]]
        arrays = {}
        for index, task in enumerate(tasks):
            given = round.arrays.get(index, Arrays())
            if task["flags"] & PRIMING:
                newest = np.array(network.start[-network.bands :], network.sample_dtype)
                given = Arrays(forced=np.tile(newest, task["steps"]))
            if given.samples is not None:
                samples[index] = given.samples
            arrays[index] = given._replace(samples=samples[index])
        failed = self.generate(round._replace(arrays=arrays))
        audio = np.empty(tasks["heard"].sum(), np.float32)
        for index in np.flatnonzero((tasks["flags"] & AUDIBLE > 0) & ~failed).tolist():
            task = tasks[index]
            audio[task["first_heard"] :][: task["heard"]] = self._audio(task, samples[index], round.mels[index])
        return lambda: Outcome(audio, failed)

    def _audio(self, task: np.void, samples: np.ndarray, mel: np.ndarray) -> np.ndarray:
        decoding, enveloping, matching = self._filters[task["slot"]]
        origin = int(task["position"] - self.model.network.priming - task["offset"]) // self.model.steps_a_frame
        audio = decoding.decode(samples)
        if enveloping:
            audio = enveloping.push(audio, mel, origin)
        return matching.push(audio, mel, origin, last=bool(task["flags"] & LAST)) if matching else audio
