"""A run of training: its budget, its schedule, its reports and its files."""

import logging
import math
import time
from dataclasses import dataclass
from pathlib import Path

import torch

from vocoder.errors import InputError, VocoderError, require
from vocoder.model import Model
from vocoder.model.limits import check_integer, check_number
from vocoder.train.batches import Batches
from vocoder.train.checkpoint import Checkpoint, Progress
from vocoder.train.corpus import load_corpus
from vocoder.train.trainer import Trainer
from vocoder.train.wavenet import WaveNet

log = logging.getLogger("vocoder.train")

WARM_UP_STEPS = 300
DECAY_SHARE = 0.7  # the rate falls linearly over this last part of the budget
GPU_ROUND = 32  # steps between waits for the GPU
REPORT_SECONDS = 10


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
        return max(progress.seconds / self.seconds, progress.steps / (self.steps or math.inf))

    def rate(self, progress: Progress) -> float:
        rising = (progress.steps + GPU_ROUND) / WARM_UP_STEPS
        return self.learning_rate * min(rising, 1, (1 - self.share_done(progress)) / DECAY_SHARE + 0.01)


class Run:
    """Continues from the checkpoint beside `output`, if there is one."""

    def __init__(self, origin: Model, folder: Path, output: Path, settings: Settings) -> None:
        self._output, self._settings, self._checkpoint = output, settings, Checkpoint(output, origin)
        saved, self.progress = self._checkpoint.read()
        device = _choose_device(settings.device)
        gpu = device.type == "cuda"
        net = WaveNet(origin).to(device)
        corpus = load_corpus(folder, origin.sample_rate, device)
        log.info("Read %d files, %.1f minutes. Preparing to train on %s", corpus.files, corpus.seconds / 60, device)
        size = settings.batch or (16 if gpu else 2)
        self._round, self._samples_a_step = GPU_ROUND if gpu else 1, size * settings.frames * origin.hop
        self._batches = Batches(origin, corpus, size=size, frames=settings.frames, cooling=settings.cooling)
        self._batches.generator.manual_seed(settings.seed)
        self._trainer = Trainer(net, self._batches.draw(1)[0], compiled=gpu and settings.compiled)
        if saved:
            self._checkpoint.restore(saved, self._trainer.optimiser.state())
            log.info(
                "Resuming %s at step %d, %.0f s", self._checkpoint.path, self.progress.steps, self.progress.seconds
            )

    def train(self) -> list[float]:
        """Spends the rest of the budget, and returns the loss of each round of steps."""
        settings, progress = self._settings, self.progress
        if settings.share_done(progress) >= 1:
            log.info("The budget is spent. Raise it to train on, or delete %s to start again", self._checkpoint.path)
        losses: list[float] = []
        began = time.monotonic() - progress.seconds
        saved_at, reported, reported_rounds = progress.seconds, Progress(progress.steps, progress.seconds), 0
        while settings.share_done(progress) < 1:
            losses.append(self._train_round())
            progress.seconds = time.monotonic() - began
            if not reported_rounds or progress.seconds - reported.seconds >= REPORT_SECONDS:
                self._report(reported, losses[reported_rounds:])
                reported, reported_rounds = Progress(progress.steps, progress.seconds), len(losses)
            if progress.seconds - saved_at >= settings.checkpoint_seconds:
                self.save()
                saved_at = progress.seconds
        if losses[reported_rounds:]:
            self._report(reported, losses[reported_rounds:])
        self.save()
        return losses

    def save(self) -> None:
        model = self._trainer.net.export()  # first: it refuses weights that are not finite
        self._checkpoint.write(self._trainer.optimiser.state(), self.progress)
        model.save(self._output)

    def _train_round(self) -> float:
        settings, progress = self._settings, self.progress
        count = self._round if settings.steps is None else min(self._round, settings.steps - progress.steps)
        # Seeded by the step, so that a resumed run draws what an unbroken one would have.
        self._batches.generator.manual_seed((settings.seed * 0x9E37_79B9 + progress.steps + 1) % (1 << 63))
        loss = self._trainer.train(self._batches.draw(count), settings.rate(progress))
        if not math.isfinite(loss):
            raise VocoderError(f"training diverged after step {progress.steps}; resume it with a lower --learning-rate")
        progress.steps += count
        return loss

    def _report(self, since: Progress, losses: list[float]) -> None:
        now = self.progress
        speed = (now.steps - since.steps) * self._samples_a_step / max(now.seconds - since.seconds, 1e-9)
        done, loss = min(self._settings.share_done(now), 1), sum(losses) / len(losses)
        log.info(
            "%3.0f%%  %5.0f s  step %6d  loss %.3f  %.3g M samples/s",
            100 * done,
            now.seconds,
            now.steps,
            loss,
            speed / 1e6,
        )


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
