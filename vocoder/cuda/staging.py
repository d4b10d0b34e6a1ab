"""The host's side of one launch: its pinned memory, and the works that wait for it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from vocoder.cuda.driver import Gpu
from vocoder.cuda.layout import FORCED, GIVEN_UNIFORMS, PRIMING, PROBED, STREAM
from vocoder.engine.backend import Work
from vocoder.model import Model

STAGED = ("streams", "mel", "expired", "samples", "audio")


@dataclass
class Outcome:
    delivered: bool = False
    expired: bool = False  # a block gave up waiting, so the works hold nothing
    failed: list[Work] = field(default_factory=list)


class Staging:
    """Mirrors the device's windows. An engine has two: one is filled or emptied while the other is in flight."""

    def __init__(self, gpu: Gpu, model: Model, sizes: Mapping[str, int], addresses: Mapping[str, int]) -> None:
        self._gpu, self._at, self._shaped = gpu, addresses, model.decoder.mlsa is not None
        pinned = {name: gpu.allocate_pinned(sizes[name]) for name in STAGED}
        self._streams, self._status = pinned["streams"].view(STREAM), pinned["expired"].view(np.int32)
        self._mel = pinned["mel"].view(np.float32).reshape(-1, model.bins)
        self._samples, self._audio = (
            pinned["samples"].view(model.network.sample_dtype),
            pinned["audio"].view(np.float32),
        )
        self._marker = gpu.new_marker()
        self._waiting: tuple[Sequence[Work], int, Outcome] | None = None

    def upload(self, works: Sequence[Work], span: int) -> int:
        """Returns the most frames that any work has."""
        gpu, at, rows, first_frame = self._gpu, self._at, [], 0
        for index, work in enumerate(works):
            flags = PRIMING * work.priming + PROBED * (work.outputs is not None)
            if work.forced is not None:
                flags += FORCED
                gpu.upload(at["samples"] + 4 * index * span, work.forced)
            if work.uniforms is not None:
                flags += GIVEN_UNIFORMS
                gpu.upload(at["uniforms"] + 4 * index * span * work.uniforms.shape[1], work.uniforms)
            utterance, frames = work.utterance, len(work.mel)
            rows.append((
                utterance.position, utterance.slot, work.steps, utterance.seed, utterance.temperature,
                utterance.speaker, flags, first_frame, frames, work.offset,
            ))  # fmt: skip
            first_frame += frames
        streams, mel = self._streams[: len(works)], self._mel[:first_frame]
        streams[:] = rows
        np.concatenate([work.mel for work in works], out=mel)
        gpu.upload(at["streams"], streams.view(np.uint8))
        gpu.upload(at["mel"], mel)
        gpu.zero(at["expired"], 4 * (1 + len(works)))
        return int(streams["frames"].max())

    def download(self, works: Sequence[Work], span: int) -> Outcome:
        """Queues the copies. `deliver` waits for them, and fills in the outcome."""
        gpu, at = self._gpu, self._at
        gpu.download(self._status[: 1 + len(works)], at["expired"])
        if any(work.samples is not None for work in works):
            gpu.download(self._samples[: len(works) * span], at["samples"])
        if any(work.audio is not None for work in works):
            gpu.download(self._audio[: len(works) * span], at["audio"])
        for work in works:
            if work.outputs is not None:
                gpu.download(work.outputs, at["outputs"])
        gpu.mark(self._marker)
        self._waiting = works, span, (outcome := Outcome())
        return outcome

    def deliver(self) -> None:
        if self._waiting is None:
            return
        (works, span, outcome), self._waiting = self._waiting, None
        self._gpu.wait(self._marker)
        outcome.delivered, outcome.expired = True, bool(self._status[0])
        outcome.failed = [works[index] for index in np.flatnonzero(self._status[1 : 1 + len(works)]).tolist()]
        for start, work in zip(range(0, len(works) * span, span), works, strict=True):
            if work.samples is not None:
                work.samples[:] = self._samples[start : start + work.steps]
            if work.audio is not None:
                audio, decoding = self._audio[start : start + work.steps], work.utterance.decoding
                # Unlike NumPy's copy this keeps the GIL, which a busy thread would hold for 5 ms after each work.
                work.audio.data[:] = (decoding.shape(audio) if self._shaped and decoding else audio).data
