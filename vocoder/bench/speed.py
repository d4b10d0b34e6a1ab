"""How fast a voice speaks, and how soon."""

import contextlib
import math
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from vocoder.checks import check_engine, steps_to_check
from vocoder.errors import VocoderError
from vocoder.mel.synthetic import sample_mel
from vocoder.model import Model
from vocoder.vocoder import Vocoder

RUNS = 5
FIRST_AUDIO_TRIALS = 200
LAYOUT = "frames-first"
CORPUS_SAMPLES = 150 * 256, 860 * 256  # the shortest mel's and the longest's, as in LJ Speech


def check(voice: Vocoder, streams: int) -> float:
    """The largest relative error against the reference, with that many streams running. Raises if it is too large."""
    model = voice.engine.model
    mel = sample_mel(model, steps_to_check(model) * model.network.bands)
    return check_engine(voice.engine, [np.roll(mel, index, 0) for index in range(streams)], inspected=2)


def speaking_seconds(voice: Vocoder, streams: int, samples: int, *, parallel: bool = False) -> float:
    mel = sample_mel(voice.engine.model, samples)
    if streams == 1:
        return timed(lambda: voice.synthesize(mel, layout=LAYOUT, parallel=parallel))
    return timed(lambda: voice.synthesize_batch([mel] * streams, seed=range(streams), layout=LAYOUT))


def throughput(voice: Vocoder, streams: int, seconds: float, utterance: float | None = None) -> dict[str, Any]:
    """The median of a few calls whose utterances last `utterance` seconds.

    Without that, a call lasts about `seconds` longer than one of single frames, which thousands of streams make slow.
    """
    hop = samples = voice.hop
    taken = speaking_seconds(voice, streams, samples)
    aim = taken + seconds
    while utterance is None and taken < aim - 0.1 * seconds:
        samples = math.ceil(samples * min(aim / taken, 10) / hop) * hop
        taken = speaking_seconds(voice, streams, samples)
    if utterance is not None:
        samples = math.ceil(utterance * voice.sample_rate / hop) * hop
    rates = sorted(samples / speaking_seconds(voice, streams, samples) / 1e3 for _ in range(RUNS))
    khz = statistics.median(rates)
    return {
        "samples_per_stream": samples,
        "khz_per_stream": khz,
        "khz_range": [rates[0], rates[-1]],
        "samples_per_second": khz * 1e3 * streams,
        "times_real_time": khz * 1e3 / voice.sample_rate,
    }


def first_audio(voice: Vocoder, seconds: float) -> dict[str, float]:
    """From opening a stream whose frames are all there to its first chunk."""
    mel = sample_mel(voice.engine.model, (voice.lookahead + 8) * voice.hop)
    waits: list[float] = []
    while len(waits) < 3 or (len(waits) < FIRST_AUDIO_TRIALS and sum(waits) < seconds):
        began = time.perf_counter()
        with contextlib.closing(voice.stream([mel], layout=LAYOUT)) as stream:
            next(stream)
            waits.append(time.perf_counter() - began)
    median, worst = np.percentile(waits, [50, 99]) * 1e3
    return {"first_audio_ms_median": median, "first_audio_ms_p99": worst}


def parallel(voice: Vocoder, seconds: float) -> dict[str, Any]:
    """One mel of so many seconds, in parallel segments."""
    samples = round(seconds * voice.sample_rate)
    times = sorted(speaking_seconds(voice, 1, samples, parallel=True) * 1e3 for _ in range(RUNS))
    return {
        "parallel_audio_seconds": seconds,
        "parallel_ms": statistics.median(times),
        "parallel_ms_range": times[:: RUNS - 1],
    }


def corpus_mels(model: Model, count: int) -> list[np.ndarray]:
    """Mels of many lengths, laid out as toolkits save them."""
    shortest, longest = (math.ceil(samples / model.hop) for samples in CORPUS_SAMPLES)
    mel = sample_mel(model, 2 * longest * model.hop)
    spans = np.random.default_rng(0).integers((0, shortest), longest + 1, (count, 2))
    mels = [mel[start : start + frames] for start, frames in spans]
    return mels if model.conditioner is None else [mel.T for mel in mels]


def corpus(model: Model, count: int, options: Sequence[str]) -> dict[str, Any]:
    """`vocoder synth --parallel` on a folder of mels, from its start to its exit, with its kernel already compiled."""
    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder, "model"))
        Path(folder, "mels").mkdir()
        for index, mel in enumerate(corpus_mels(model, count)):
            np.save(Path(folder, "mels", str(index)), mel.copy())
        command = [sys.executable, "-m", "vocoder", "synth", f"{folder}/mels", "--model", f"{folder}/model"]
        command += ["--parallel", *options]

        def speak(run: int) -> None:
            done = subprocess.run([*command, "-o", f"{folder}/{run}"], capture_output=True, text=True)
            if done.returncode:
                raise VocoderError(f"synth failed: {done.stderr.strip()}")

        _, *times = (timed(partial(speak, run)) for run in range(4))
    return {
        "corpus_mels": count,
        "corpus_seconds": statistics.median(times),
        "corpus_seconds_range": [min(times), max(times)],
    }


def timed(call: Callable[[], object]) -> float:
    began = time.perf_counter()
    result = call()  # noqa: F841 (kept until the clock has been read: freeing it is not part of the call)
    return time.perf_counter() - began
