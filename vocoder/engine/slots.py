"""Shares a backend's slots among any number of utterances and threads."""

import atexit
import contextlib
import dataclasses
import heapq
import os
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from vocoder.engine.backend import Backend, Buffer, Utterance, Work
from vocoder.errors import VocoderError
from vocoder.model.decoder import Decoding
from vocoder.model.limits import check_integer


class Slots:
    """An utterance takes the lowest free slot. If none is free, the one idle longest is parked on the host."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.model = backend.model
        self._hop, self._lookbehind, self._lookahead = self.model.hop, self.model.lookbehind, self.model.lookahead
        self._margin = self.model.conditioner.margin if self.model.conditioner else 0
        self._priming = self.model.network.priming
        self._lock = threading.Lock()
        self._process = os.getpid()
        self._closed = False
        self._free = list(range(backend.slots))  # a heap
        self._seated: dict[Utterance, None] = {}  # least recently advanced first
        self._finished: list[Utterance] = []
        self._positions = [0] * backend.slots  # they outlast the utterances, for dumps
        _all_slots.add(self)

    def work(self, utterance: Utterance, mel: np.ndarray, start: int, steps: int, **arrays: Any) -> Work:
        """The work that makes `steps` samples, beginning `start` samples into `mel` ([frames, bins]).

        On each side of those samples `mel` must hold the model's context, or end where the utterance does.
        """
        first = max(start // self._hop - self._lookbehind, 0)
        window = mel[first : (start + steps - 1) // self._hop + 1 + self._lookahead]
        if self._margin:
            window = window[np.arange(-self._margin, len(window) + self._margin).clip(0, len(window) - 1)]
        return Work(utterance, window, start - (first - self._margin) * self._hop, steps, **arrays)

    def advance(self, works: Sequence[Work]) -> dict[Utterance, VocoderError]:
        """Does at most `backend.slots` works of different utterances, each of 1 to `backend.window` steps.

        Returns the utterances that failed, which harm no other. A failure of the engine itself is raised.
        """
        return self.begin(works)()

    def begin(self, works: Sequence[Work]) -> Callable[[], dict[Utterance, VocoderError]]:
        """`advance` in two halves. The result is the second; the utterances' next works may begin before it."""
        with self._usable():
            self._seat([work.utterance for work in works])
            failed = self._prime([work for work in works if work.utterance.position < self._priming])
            finish = self._start(works)

        def end() -> dict[Utterance, VocoderError]:
            with self._usable():
                return {work.utterance: self._not_finite(work) for work in failed + finish()}

        return end

    def release(self, utterance: Utterance) -> None:
        """Frees its slot, whose state stays until it is reused. Never waits, so a finaliser may call it."""
        self._finished.append(utterance)

    def buffers(self, slot: int) -> dict[str, Buffer]:
        check_integer("slot", slot, 0, self.backend.slots - 1)
        with self._usable():
            return self.backend.buffers(slot, self._positions[slot])

    def check_usable(self) -> None:
        if os.getpid() != self._process:
            raise VocoderError("this engine was loaded before a fork; load it in the child, or start that by spawn")
        if self._closed:
            raise VocoderError("this engine is closed; load the model again")

    def close(self) -> None:
        if os.getpid() != self._process:  # the lock and the device are the parent's
            return
        with self._lock:
            if not self._closed:
                self._closed = True
                self.backend.close()

    @contextlib.contextmanager
    def _usable(self) -> Iterator[None]:
        self.check_usable()  # before the lock too, which a fork may have copied while held
        with self._lock:
            self.check_usable()
            yield

    def _seat(self, utterances: Iterable[Utterance]) -> None:
        while self._finished:
            self._unseat(self._finished.pop())
        newcomers = []
        for utterance in utterances:
            if utterance.slot < 0:
                newcomers.append(utterance)
            else:
                self._seated[utterance] = self._seated.pop(utterance)
        for utterance in newcomers:
            if not self._free:
                idlest = next(iter(self._seated))
                idlest.parked = self.backend.save(idlest.slot)
                self._unseat(idlest)
            self._seated[utterance] = None
            utterance.slot = heapq.heappop(self._free)
            if utterance.position:
                self.backend.restore(utterance.slot, utterance.parked)
                utterance.parked = None
            else:
                utterance.decoding = Decoding(self.model.decoder)
        if fresh := [utterance.slot for utterance in newcomers if not utterance.position]:
            self.backend.reset(fresh)

    def _unseat(self, utterance: Utterance) -> None:
        if utterance.slot >= 0:
            del self._seated[utterance]
            heapq.heappush(self._free, utterance.slot)
            utterance.slot = -1

    def _prime(self, works: Sequence[Work]) -> list[Work]:
        network, failed = self.model.network, []
        for done in range(0, self._priming if works else 0, self.backend.window):
            forced = np.full(min(self.backend.window, self._priming - done), network.start[-1], network.sample_dtype)
            failed += self._start([
                dataclasses.replace(
                    work, steps=len(forced), forced=forced, priming=True,
                    uniforms=None, samples=None, audio=None, outputs=None,
                )
                for work in works
            ])()  # fmt: skip
        return failed

    def _start(self, works: Sequence[Work]) -> Callable[[], list[Work]]:
        finish = self.backend.start(works)
        for work in works:
            utterance = work.utterance
            utterance.position += work.steps
            self._positions[utterance.slot] = utterance.position
        return finish

    def _not_finite(self, work: Work) -> VocoderError:
        sample = max(work.utterance.position - self._priming, 0)
        narrow = self.backend.precision == "float16" and self.backend.device != "cpu"  # which narrows only weights
        message = f"the network's activations overflowed {'float16' if narrow else 'float32'} before sample {sample}"
        if narrow:
            return VocoderError(f'{message}; load the model with precision="float32" (--precision float32)')
        return VocoderError(f"{message}, and no precision is wider; check the model's weights and the mel's scale")


_all_slots: weakref.WeakSet[Slots] = weakref.WeakSet()


@atexit.register
def _close_all() -> None:
    """Waits for work in progress: PyCUDA aborts the process if a thread ends with the GPU's context still current."""
    for slots in list(_all_slots):
        slots.close()
