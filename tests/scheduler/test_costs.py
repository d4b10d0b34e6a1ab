"""What the host does for many tasks, counted rather than timed."""

import asyncio
import sys
import threading

import numpy as np
import pytest

from tests.scheduler.kit import PATIENCE, Instant, count_submissions, mel_of, until, voice_on
from vocoder import Vocoder
from vocoder.bench.host import InstantBackend
from vocoder.scheduler import batch, memory


class Counting(InstantBackend):
    """Counts the lines of Python that the scheduler's thread runs from the start of each round to the next."""

    def __init__(self, model, slots):
        super().__init__(model, slots)
        self.window, self.rounds, self.open = 8, [], threading.Event()

    def most_steps(self, tasks):
        return self.window

    def start(self, round):
        assert self.open.wait(PATIENCE)
        self.rounds.append([len(round.tasks), 0])
        sys.settrace(self._trace)
        return super().start(round)

    def _trace(self, frame, event, argument):
        self.rounds[-1][1] += 1
        return self._trace


@pytest.mark.parametrize("parallel", [False, True])
def test_a_round_runs_as_much_python_for_thousands_of_tasks_as_for_a_few(model, parallel):
    def usual_lines(mels):
        backend = Counting(model, 4000)
        with voice_on(backend) as voice:
            submit, submitted = voice.engine.submit, []

            def submit_and_open(call, utterances):
                submit(call, utterances)
                submitted.extend(utterances)
                if len(submitted) == mels:
                    backend.open.set()

            voice.engine.submit = submit_and_open
            voice.synthesize_batch([mel_of(model, 72)] * mels, parallel=parallel)
        most = max(tasks for tasks, _ in backend.rounds)
        assert most == mels * (3 if parallel else 1)
        return np.median([lines for tasks, lines in backend.rounds if tasks == most])

    assert usual_lines(1000) == usual_lines(4)


def test_a_round_wakes_an_event_loop_once_for_all_its_streams(model, watched):
    voice, backend = watched(40)
    submitted, wake_ups = count_submissions(voice), []

    async def listen():
        loop = asyncio.get_running_loop()
        wake = loop.call_soon_threadsafe

        def wake_and_wait(callback):
            """The loop then gets its turn at once, as it may whenever the GIL is released."""
            wake_ups.append(len(backend.rounds))
            wake(callback)
            wake((done := threading.Event()).set)
            assert done.wait(PATIENCE)

        streams = [voice.astream(mel_of(model, 3)) for _ in range(40)]
        firsts = asyncio.gather(*map(anext, streams))
        await asyncio.to_thread(until, lambda: len(submitted) == 40)
        loop.call_soon_threadsafe = wake_and_wait
        backend.release()
        await firsts
        del loop.call_soon_threadsafe

    backend.hold()
    asyncio.run(listen())
    assert 0 < len(wake_ups) == len(set(wake_ups)) <= 2


def share_from(samples, monkeypatch):
    for module in (batch, memory):
        monkeypatch.setattr(module, "SHARED_SAMPLES", samples)


def test_a_shared_array_is_used_again_but_not_while_a_view_of_a_result_lives(model, monkeypatch):
    share_from(160, monkeypatch)
    mels, kept, memories = [mel_of(model, 10, seed) for seed in range(120)], {}, []
    with Vocoder.load(model, device="cpu", max_streams=4) as voice:
        for index, audio in voice.synthesize_each(enumerate(mels)):
            if audio.base is not None:
                memories.append(audio.base.base.obj)
            if index % 20 == 0:
                kept[index] = audio[3:]
        assert all(np.array_equal(audio, voice.synthesize(mels[index])[3:]) for index, audio in kept.items())
    assert len(set(map(id, memories))) < len(memories) / 6


def test_only_the_results_of_a_large_batch_share_arrays_and_none_of_those_is_huge(model, monkeypatch):
    share_from(1000, monkeypatch)
    with voice_on(Instant(model, 64)) as voice:
        assert all(audio.base is None for audio in voice.synthesize_batch([mel_of(model, 10)] * 6))
        mels = enumerate([mel_of(model, 10)] * 10 + [mel_of(model, 300)] + [mel_of(model, 10)] * 50)
        audios = dict(voice.synthesize_each(mels))
    assert audios.pop(10).base is None
    assert {len(audio.base) for audio in audios.values()} == {400, 1000}
    assert len({audio.ctypes.data for audio in audios.values()}) == 60
