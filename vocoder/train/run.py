"""A run of training: its budget, its schedule, its reports and its files."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import torch

from vocoder.errors import InputError, VocoderError, naming, require
from vocoder.model import Model
from vocoder.model.limits import check_integer, check_number
from vocoder.train.batches import Batches
from vocoder.train.checkpoint import Checkpoint, Progress
from vocoder.train.corpus import Corpus, load_corpora
from vocoder.train.recordings import Recording
from vocoder.train.trainer import Trainer
from vocoder.train.wavenet import WaveNet, check_trainable

WARM_UP_STEPS = 300
DECAY_SHARE = 0.7  # the rate falls linearly over this last part of the budget
GPU_ROUND = 32  # steps between waits for the GPU
REPORT_SECONDS = 10
VALIDATION_BATCHES = {"cuda": 32, "cpu": 8}  # at most


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The command's options, whose help says what each means."""

    seconds: float
    steps: int | None
    learning_rate: float
    batch: int | None
    frames: int
    cooling: float
    seed: int
    device: str
    compiled: bool
    checkpoint_seconds: float
    overwrite: bool

    def __post_init__(self) -> None:
        check_number("--seconds", self.seconds, 1e-3, math.inf)
        check_number("--learning-rate", self.learning_rate, 0, 1)
        check_number("--cooling", self.cooling, 0, 0.9)
        check_number("--checkpoint-seconds", self.checkpoint_seconds, 0)
        check_integer("--frames", self.frames, 1, 1 << 12)
        if self.steps is not None:
            check_integer("--steps", self.steps, 1, 1 << 40)
        if self.batch is not None:
            check_integer("--batch", self.batch, 1, 1 << 12)

    def share_done(self, progress: Progress) -> float:
        return min(max(progress.seconds / self.seconds, progress.steps / (self.steps or math.inf)), 1)

    def seconds_left(self, progress: Progress, steps_a_second: float) -> float:
        steps = (self.steps or math.inf) - progress.steps
        return max(min(self.seconds - progress.seconds, steps / steps_a_second), 0)

    def rate(self, progress: Progress) -> float:
        rising = (progress.steps + GPU_ROUND) / WARM_UP_STEPS
        return self.learning_rate * min(rising, 1, (1 - self.share_done(progress)) / DECAY_SHARE + 0.01)


class Run:
    """Continues from the checkpoint beside `output`, if there is one.

    `read` gives the recordings to train on and to validate with, once all else is known to be in order.
    """

    def __init__(
        self,
        origin: Model,
        read: Callable[[], tuple[list[Recording], list[Recording]]],
        output: Path,
        settings: Settings,
        say: Callable[[str], None],
    ) -> None:
        self._settings, self._say, self._checkpoint = settings, say, Checkpoint(output, origin)
        saved, self.progress = self._checkpoint.claim(settings.overwrite)
        device = _choose_device(settings.device)
        gpu = device.type == "cuda"
        check_trainable(origin)
        corpus, held_out = load_corpora(*read(), origin, device)
        net = WaveNet(origin, corpus.band).to(device)
        say(f"Read {corpus.files} files, {corpus.seconds / 60:.1f} minutes. Preparing to train on {device}")
        size = settings.batch or (16 * origin.network.bands if gpu else 2)
        self._sample_rate = origin.sample_rate
        self._round, self._samples_a_step = GPU_ROUND if gpu else 1, size * settings.frames * origin.hop

        def batches(corpus: Corpus, option: str, varied: bool) -> Batches:
            with naming(option):
                return Batches(
                    origin, corpus, size=size, frames=settings.frames, cooling=settings.cooling, varied=varied
                )

        self._batches, self._validation = batches(corpus, "the recordings", True), []
        if held_out:  # the same segments every time, so that the losses compare
            count = min(-(-len(held_out.audio) // self._samples_a_step), VALIDATION_BATCHES[device.type])
            self._validation = batches(held_out, "--validation", False).draw(count, 0)
        self._trainer = Trainer(net, self._batches.draw(1, settings.seed)[0], compiled=gpu and settings.compiled)
        if saved:
            self._checkpoint.restore(saved, self._trainer.optimiser.state())
            say(f"Resuming {self._checkpoint.path} at step {self.progress.steps}, {self.progress.seconds:.0f} s")

    def train(self, advance: Callable[[float], None]) -> list[float]:
        """Spends the rest of the budget, and returns the loss of each round of steps.

        `advance` is told each share of the budget that goes, the earlier runs' first.
        """
        settings, progress = self._settings, self.progress
        if settings.share_done(progress) >= 1:
            self._say("The budget is spent. Raise it to train on, or choose another output to start again")
        advance(done := settings.share_done(progress))
        self._validate()
        losses: list[float] = []
        saved_at, reported, reported_rounds = progress.seconds, Progress(progress.steps, progress.seconds), 0
        while done < 1:
            losses.append(self._train_round())
            before, done = done, settings.share_done(progress)
            advance(done - before)
            if done >= 1 or not reported_rounds or progress.seconds - reported.seconds >= REPORT_SECONDS:
                self._report(reported, losses[reported_rounds:])
                reported, reported_rounds = Progress(progress.steps, progress.seconds), len(losses)
            if done >= 1 or progress.seconds - saved_at >= settings.checkpoint_seconds:
                self.save()
                self._validate()
                saved_at = progress.seconds
        if not losses:
            self.save()  # what the file says may have changed
        return losses

    def save(self) -> None:
        self._checkpoint.write(self._trainer.net.export(), self._trainer.optimiser.state(), self.progress)

    def _train_round(self) -> float:
        settings, progress, began = self._settings, self.progress, time.monotonic()
        count = self._round if settings.steps is None else min(self._round, settings.steps - progress.steps)
        # Seeded by the step, so that a resumed run draws what an unbroken one would have.
        batches = self._batches.draw(count, (settings.seed * 0x9E37_79B9 + progress.steps + 1) % (1 << 63))
        loss = self._trainer.train(batches, settings.rate(progress))
        if not math.isfinite(loss):
            raise VocoderError(f"training diverged after step {progress.steps}; resume it with a lower --learning-rate")
        progress.steps += count
        progress.seconds += time.monotonic() - began
        return loss

    def _report(self, since: Progress, losses: list[float]) -> None:
        now = self.progress
        pace = (now.steps - since.steps) / max(now.seconds - since.seconds, 1e-9)  # steps a second
        speed, left = pace * self._samples_a_step / self._sample_rate, round(self._settings.seconds_left(now, pace))
        self._say(
            f"{self._settings.share_done(now):4.0%}  step {now.steps:6}  loss {sum(losses) / len(losses):.3f}  "
            f"{speed:,.{int(speed < 100)}f} times real time  {timedelta(seconds=left)} left"
        )

    def _validate(self) -> None:
        if self._validation:
            self._say(f"Step {self.progress.steps}: validation loss {self._trainer.evaluate(self._validation):.3f}")


@contextlib.contextmanager
def explaining_memory() -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        # On a CPU, PyTorch tells it only by its words.
        words = "DefaultCPUAllocator" in str(error) or "bad_alloc" in str(error)
        if not (words or isinstance(error, MemoryError | torch.cuda.OutOfMemoryError)):
            raise
        raise VocoderError("out of memory; lower --batch or --frames, or train on less audio") from None


def _choose_device(name: str) -> torch.device:
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    kind, _, index = name.partition(":")
    if kind not in ("auto", "cuda") or not (index or "0").isdecimal():
        raise InputError(f"--device must be auto, cpu, cuda or cuda:N, not {name!r}")
    device = torch.device("cuda", int(index or 0))
    require(int(index or 0) < torch.cuda.device_count(), f"PyTorch finds no {device}; --device cpu needs no GPU")
    torch.cuda.set_device(device)
    return device
