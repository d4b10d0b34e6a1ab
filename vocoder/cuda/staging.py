"""One launch's inputs and results, on the device and in pinned memory, and the copies between them."""

from collections.abc import Mapping

import numpy as np

from vocoder.backend.interface import TASK, Outcome, Round, Windows
from vocoder.cuda.device_array import KINDS, DeviceArray
from vocoder.cuda.driver import Gpu
from vocoder.cuda.storage import structure
from vocoder.model import Model

SOURCE = structure(i8="address step layer channel kind")  # in gather.cuh
PINNED = ("tasks", "sources", "mel", "expired", "audio")
STAGED = (*PINNED, "uniforms", "samples", "outputs")


class Staging:
    """A backend has two, each with a queue of its own: one is emptied and filled while the other's launch runs."""

    def __init__(self, gpu: Gpu, model: Model, sizes: Mapping[str, int]) -> None:
        self._gpu, self._model, self._queue = gpu, model, gpu.new_queue()
        self.at = {name: gpu.allocate(sizes[name]) for name in STAGED}
        self.at["failed"] = self.at["expired"] + 4
        self._pinned = {name: gpu.allocate_pinned(sizes[name]) for name in PINNED}

    def upload(self, round: Round, span: int) -> None:
        """Queues the copies of a round's inputs. Later launches wait for them."""
        tasks, mels = round.tasks, round.mels
        self._pinned["tasks"].view(TASK)[: len(tasks)] = tasks
        self._send("tasks", tasks.nbytes)
        mels.gather(self._pinned["mel"])
        self._send("mel", int(mels.host_bytes.sum()))
        if self._model.conditioner is None:
            self._describe(mels, self._pinned["sources"].view(SOURCE)[: len(tasks)])
            self._send("sources", len(tasks) * SOURCE.itemsize)
        for index, arrays in round.arrays.items():
            if arrays.forced is not None:
                self._gpu.upload(self._samples_of(index, span), arrays.forced, self._queue)
            if (uniforms := arrays.uniforms) is not None:
                first = index * span * self._model.network.bands
                self._gpu.upload(self.at["uniforms"] + first * uniforms[0].nbytes, uniforms, self._queue)
        self._gpu.zero(self.at["expired"], 4 * (1 + len(tasks)), self._queue)
        self._gpu.order(self._queue, 0)

    def download(self, round: Round, span: int) -> None:
        """Queues the copies that follow the launches so far."""
        self._gpu.order(0, self._queue)
        self._fetch("expired", 4 * (1 + len(round.tasks)))
        self._fetch("audio", 4 * int(round.tasks["audio_samples"].sum()))
        for index, arrays in round.arrays.items():
            if isinstance(samples := arrays.samples, DeviceArray):
                self._gpu.copy(samples.address, self._samples_of(index, span), 4 * len(samples), self._queue)

    def collect(self, round: Round, span: int) -> Outcome | None:
        """Waits for the results. There are none if a block gave up waiting."""
        # These copies are not queued with the others, because a copy to unpinned memory blocks.
        for index, arrays in round.arrays.items():
            if isinstance(arrays.samples, np.ndarray):
                self._gpu.download(arrays.samples, self._samples_of(index, span), self._queue)
            if arrays.outputs is not None:
                self._gpu.download(arrays.outputs, self.at["outputs"], self._queue)
        self._gpu.wait(self._queue)
        flags = self._pinned["expired"].view(np.int32)[: 1 + len(round.tasks)]
        return None if flags[0] else Outcome(self._pinned["audio"].view(np.float32), flags[1:] > 0)

    def _samples_of(self, task: int, span: int) -> int:
        return self.at["samples"] + 4 * task * span * self._model.network.bands

    def _describe(self, mels: Windows, sources: np.ndarray) -> None:
        """Says where each task's projected conditioning lies on the device."""
        sources["address"] = self.at["mel"] + mels.host_bytes.cumsum() - mels.host_bytes
        sources["step"], sources["layer"] = 4 * self._model.bins, 4 * self._model.network.gate_bias.shape[1]
        sources["channel"], sources["kind"] = 4, KINDS.index("float32")
        for task in np.flatnonzero(~mels.on_host).tolist():
            mel = mels[task]
            sources[task] = (mel.address, *mel.strides, KINDS.index(mel.kind))

    def _send(self, name: str, size: int) -> None:
        if size:
            self._gpu.upload(self.at[name], self._pinned[name][:size], self._queue)

    def _fetch(self, name: str, size: int) -> None:
        if size:
            self._gpu.download(self._pinned[name][:size], self.at[name], self._queue)
