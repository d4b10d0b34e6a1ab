"""What the host's side costs, measured on a backend that takes no time, so that it can be tuned with no GPU."""

import statistics
from collections.abc import Callable

import numpy as np

from vocoder.backend.interface import Backend, Buffer, Outcome, Round
from vocoder.bench.playback import mel_pieces, playback
from vocoder.bench.speed import RUNS, corpus_mels, speaking_seconds, timed
from vocoder.cuda.backend import LONGEST_WINDOW
from vocoder.intake.arrays import BINS_FIRST
from vocoder.model import Model
from vocoder.scheduler.engine import Engine
from vocoder.vocoder import Vocoder

CORPUS_MELS = 1500  # by default
BATCH_SECONDS, LIVE_SECONDS = 2, 10  # of audio in each utterance
_ROUND_STEPS = 1 << 22  # of all its tasks, which is what fits a GPU's pinned memory with the default voice


class InstantBackend(Backend):
    """Does only the host's share of a GPU's round, in reused buffers. Its audio is silence."""

    device, precision, description = "cpu", "float32", "a backend that takes no time"

    def __init__(self, model: Model, slots: int) -> None:
        self.model, self.slots, self.window = model, slots, min(_ROUND_STEPS // slots, LONGEST_WINDOW)
        self._frames, self._audio = np.empty(0, np.uint8), np.empty(0, np.float32)

    def most_steps(self, tasks: int) -> int:
        return min(self.window * (self.slots // tasks), LONGEST_WINDOW)

    def start(self, round: Round) -> Callable[[], Outcome]:
        if (size := round.mels.host_bytes.sum()) > len(self._frames):
            self._frames = np.empty(2 * size, np.uint8)
        round.mels.gather(self._frames)
        if (samples := round.tasks["audio_samples"].sum()) > len(self._audio):
            self._audio = np.full(2 * samples, 0, np.float32)  # written, so that its pages are real
        return lambda: Outcome(self._audio, np.zeros(len(round.tasks), bool))

    def save(self, slot: int) -> None:
        pass

    def restore(self, slot: int, state: None) -> None:
        pass

    def buffers(self, slot: int, position: int) -> dict[str, Buffer]:
        return {}


def host_costs(model: Model, slots: int, mel_count: int | None) -> dict[str, float]:
    """A corpus in parallel segments, a batch that fills the slots, and a live stream in each slot on one event loop."""
    mels = [mel.copy() for mel in corpus_mels(model, mel_count or CORPUS_MELS)]
    samples, pieces = BATCH_SECONDS * model.sample_rate, len(mel_pieces(model, LIVE_SECONDS))
    with Vocoder(Engine(InstantBackend(model, slots))) as voice:

        def speak_corpus() -> None:
            for _ in voice.synthesize_each(enumerate(mels), layout=BINS_FIRST, parallel=True):
                pass

        corpus = _median(lambda: timed(speak_corpus))
        batch = _median(lambda: speaking_seconds(voice, slots, samples))
        live = _median(lambda: timed(lambda: playback(voice, slots, LIVE_SECONDS, event_loop=True)))
    return {
        "host_ms_per_parallel_mel": 1e3 * corpus / len(mels),
        "host_samples_per_second": slots * samples / batch,
        "host_us_per_piece": 1e6 * live / (slots * pieces),
    }


def _median(seconds: Callable[[], float]) -> float:
    return statistics.median(seconds() for _ in range(RUNS))
