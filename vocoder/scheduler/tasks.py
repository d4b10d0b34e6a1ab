"""From the slots' rows to a round's tasks, for all of them at once."""

import numpy as np

from vocoder.engine.backend import AUDIBLE, FIRST, LAST, PRIMING
from vocoder.engine.timing import Timing


def next_tasks(timing: Timing, rows: np.ndarray, slots: np.ndarray, steps: int) -> tuple[np.ndarray, np.ndarray]:
    """Tasks of up to so many steps, and the first frame of each, in the mel that its row describes."""
    hop, bands, feed, start, tasks = timing.hop, timing.bands, rows["feed"], rows["next"], rows["task"].copy()
    priming, sample, most = start < 0, np.maximum(start, 0), steps * bands
    to_a_frames_end = most - sample % hop if most >= hop else most  # so that none is conditioned twice
    stop = np.minimum(start + to_a_frames_end, np.where(priming, 0, feed["ready"]))
    tasks["slot"], tasks["steps"] = slots, (stop - start) // bands
    tasks["position"], tasks["sample"] = (start + timing.priming) // bands, tasks["sample"] + sample

    first = np.maximum((sample - feed["origin"]) // hop - timing.behind, 0)
    last = (np.maximum(stop - 1, 0) - feed["origin"]) // hop + timing.ahead
    tasks["frames"] = frames = np.minimum(last + 1, feed["frames"]) - first
    tasks["first_frame"], tasks["offset"] = np.cumsum(frames) - frames, (sample - feed["origin"] - first * hop) // bands

    ends = stop == feed["length"]
    tasks["flags"] = np.where(priming, PRIMING, tasks["flags"]) | FIRST * (start == -timing.priming) | LAST * ends
    heard = np.where(ends, stop, timing.audio_after(stop)) - timing.audio_after(sample)
    tasks["heard"] = np.where(tasks["flags"] & AUDIBLE, heard, 0)
    tasks["first_heard"] = np.cumsum(tasks["heard"]) - tasks["heard"]
    return tasks, first
