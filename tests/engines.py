"""Ways to drive an engine that only tests need."""

import numpy as np

from vocoder.backend.interface import Arrays
from vocoder.backend.options import Sampling
from vocoder.scheduler.utterance import Utterance


def backend_of(engine):
    return engine._rounds._backend


def run_in_step(engine, mels, cuts, audible=False, samplings=None, **arrays):
    """Runs the mels together, in slots 0 on, up to each cut in turn. `arrays` have a row for each mel.

    Cuts are in samples. Returns their audio and their errors. By default, a mel's place in the list is its seed.
    """
    audio = np.zeros((len(mels), cuts[-1]), np.float32)
    with engine.call() as call:
        utterances = [
            Utterance(
                call,
                samplings[index] if samplings else Sampling(index, 1.0),
                audio=audio[index] if audible else None,
                arrays=Arrays(**{name: rows[index] for name, rows in arrays.items()}),
                length=cuts[-1],
            ).push(mel, last=True)
            for index, mel in enumerate(mels)
        ]
        for cut in cuts:
            for utterance in utterances:
                utterance.feed = utterance.feed._replace(ready=cut)
            engine.submit(call, utterances)
            while not all(utterance.idle for utterance in utterances):
                engine.wait(call)
    return audio, [utterance.error for utterance in utterances]
