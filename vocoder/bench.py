"""Measures a voice through its public calls: from mels on the host to audio on the host."""

import contextlib
import functools
import math
import re
import statistics
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from vocoder.engine.checks import check_engine, steps_to_check
from vocoder.engine.engine import slots_of
from vocoder.errors import InputError, VocoderError, require
from vocoder.mel.analysis import analyse
from vocoder.model import Model
from vocoder.model.shapes import random_mel
from vocoder.vocoder import Vocoder

RUNS = 5
FIRST_AUDIO_TRIALS = 200
LAYOUT = "frames-first"


@functools.lru_cache(maxsize=1)  # after an analysis BLAS's threads spin, on cores that the timed call needs
def sample_mel(model: Model, samples: int) -> np.ndarray:
    """[frames, bins] for at least so many samples: of a wavering buzz, if the model has a recipe, or else noise."""
    frames = math.ceil(samples / model.hop)
    if model.recipe is None:
        period = random_mel(model, min(frames, 1009))
    else:
        seconds = np.arange(2 * model.sample_rate) / model.sample_rate
        sawtooth = (140 * seconds + 4 * np.sin(2 * np.pi * seconds)) % 1 - 0.5
        audio = np.convolve(sawtooth * np.sin(3 * np.pi * seconds) ** 2, 0.03 * 0.9 ** np.arange(64), "same")
        period = analyse(audio + np.random.default_rng(0).normal(0, 1e-4, len(audio)), model.sample_rate, model.recipe)
        if model.recipe.standardised:
            period = (period - period.mean(0)) / (period.std(0) + 1e-3)
    return period[np.arange(frames) % len(period)]


def check(voice: Vocoder, streams: int) -> float:
    """The largest relative error against the reference, with that many streams running. Raises if it is too large."""
    slots = slots_of(voice.engine)
    mel = sample_mel(slots.model, steps_to_check(slots.model))
    return check_engine(slots, [np.roll(mel, index, 0) for index in range(streams)], inspected=2)


def throughput(voice: Vocoder, streams: int, seconds: float) -> dict[str, Any]:
    """The median of a few calls that each last about `seconds`."""
    model = slots_of(voice.engine).model

    def speak(samples: int) -> float:
        mel = sample_mel(model, samples)
        if streams == 1:
            return _timed(lambda: voice.synthesize(mel, layout=LAYOUT))
        return _timed(lambda: voice.synthesize_batch([mel] * streams, seed=range(streams), layout=LAYOUT))

    samples = model.hop
    while (taken := speak(samples)) < 0.9 * seconds:  # several times, since part of a call's cost is fixed
        samples = math.ceil(samples * min(seconds / taken, 10) / model.hop) * model.hop
    rates = sorted(samples / speak(samples) / 1e3 for _ in range(RUNS))
    khz = statistics.median(rates)
    return {
        "samples_per_stream": samples,
        "khz_per_stream": khz,
        "khz_range": [rates[0], rates[-1]],
        "samples_per_second": khz * 1e3 * streams,
        "times_real_time": khz * 1e3 / model.sample_rate,
    }


def first_audio(voice: Vocoder, seconds: float) -> dict[str, float]:
    """From opening a stream whose frames are all there to its first chunk."""
    mel = sample_mel(slots_of(voice.engine).model, (voice.lookahead + 8) * voice.hop)
    waits: list[float] = []
    while len(waits) < 3 or (len(waits) < FIRST_AUDIO_TRIALS and sum(waits) < seconds):
        began = time.perf_counter()
        with contextlib.closing(voice.stream([mel], layout=LAYOUT)) as stream:
            next(stream)
            waits.append(time.perf_counter() - began)
    median, worst = np.percentile(waits, [50, 99]) * 1e3
    return {"first_audio_ms_median": median, "first_audio_ms_p99": worst}


def playback(voice: Vocoder, streams: int, seconds: float) -> dict[str, Any]:
    """Each of `streams` threads streams `seconds` of audio, to a player that starts at the first chunk."""
    mel = sample_mel(slots_of(voice.engine).model, round(seconds * voice.sample_rate))
    piece = max(voice.sample_rate // 3 // voice.hop, 1)

    def least_lead(seed: int) -> float:
        pieces = (mel[start : start + piece] for start in range(0, len(mel), piece))
        lead, played_until = math.inf, None
        for chunk in voice.stream(pieces, seed=seed, layout=LAYOUT):
            now = time.perf_counter()
            if played_until is not None:
                lead = min(lead, played_until - now)
            played_until = (played_until or now) + len(chunk) / voice.sample_rate
        return lead

    with ThreadPoolExecutor(streams) as pool:
        leads = list(pool.map(least_lead, range(streams)))
    return {"streams_behind_playback": sum(lead < 0 for lead in leads), "least_lead_ms": min(*leads, seconds) * 1e3}


def peer_khz(program: str, model: Model, streams: int, precision: str) -> float:
    """The best that nv-wavenet's `nv_wavenet_perf` reports for this shape, over its modes and its block sizes."""
    shape = model.network.shape
    fits = shape.K == 2 and shape.H == shape.R and shape.M == shape.A
    require(fits, "nv-wavenet cannot run this model's shape; leave --peer out")
    # It stores all the samples' conditioning, and counts those bytes in a 32-bit int.
    samples = min(max((1 << 27) // (streams * shape.L * shape.R), 1), 8192)
    sizes = {"l": shape.L, "r": shape.R, "s": shape.S, "a": shape.A, "d": max(model.network.dilations)}
    sizes |= {"b": streams, "n": samples, "p": 32 if precision == "float32" else 16}
    rates = []
    for mode, per_block in [(mode, size) for mode in (1, 2, 3) for size in (1, 2, 4) if streams % size == 0]:
        options = [f"-{name}{value}" for name, value in (sizes | {"m": mode, "c": per_block}).items()]
        try:
            printed = subprocess.run([program, *options], capture_output=True, text=True, timeout=20).stdout
        except subprocess.TimeoutExpired:  # its waits have no bound
            continue
        except OSError as error:
            raise InputError(f"cannot run {program}: {error.strerror}") from error
        rates += [float(rate) for rate in re.findall(r"Sample rate: ([0-9.]+) kHz", printed)]
    if not any(rates):
        raise VocoderError(f"{program} reported no speed: it is not nv_wavenet_perf, or cannot run these sizes")
    return max(rates)


def _timed(call: Callable[[], object]) -> float:
    began = time.perf_counter()
    result = call()  # noqa: F841 (kept until the clock has been read: freeing it is not part of the call)
    return time.perf_counter() - began
