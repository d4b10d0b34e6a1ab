import threading

import numpy as np
import pytest

from tests.scheduler.kit import (
    PATIENCE,
    WAYS,
    count_submissions,
    in_thread,
    joined,
    mel_of,
    on_a_loop,
    pieces_of,
    until,
)
from vocoder import Vocoder, VocoderError


def test_one_mel_and_seed_give_the_same_samples_every_way(model, device):
    mel, other = mel_of(model, 70), mel_of(model, 23, 1)
    with Vocoder.load(model, device=device) as voice:
        alone = voice.synthesize(mel, seed=9)
        ways = [
            in_thread(voice.synthesize, mel, seed=9),
            in_thread(lambda: voice.synthesize_batch([other, other, mel], seed=9)[2]),
            in_thread(joined, voice.stream(pieces_of(mel, 1), seed=9)),
            in_thread(joined, voice.stream(pieces_of(mel, 30), seed=9)),
            in_thread(lambda: joined(on_a_loop(voice.astream(pieces_of(mel, 7), seed=9)))),
        ]
        assert np.array_equal(voice.synthesize(mel, seed=9), alone)
        assert all(np.array_equal(way.result(PATIENCE), alone) for way in ways)
        assert not np.array_equal(voice.synthesize(mel, seed=10), alone)


def test_200_short_mels_from_five_threads_are_batched_together(model, watched):
    voice, backend = watched(8)
    mel, submitted = mel_of(model, 8), count_submissions(voice)
    alone = voice.synthesize(mel)
    submitted.clear()
    backend.rounds.clear()
    backend.hold()
    threads = [in_thread(lambda n=n: [voice.synthesize(mel, seed=40 * n + k) for k in range(40)]) for n in range(5)]
    until(lambda: len(submitted) == 5)
    backend.release()
    audios = [audio for thread in threads for audio in thread.result(PATIENCE)]
    assert np.array_equal(audios[0], alone)
    assert len(backend.rounds[1]) == 5
    assert np.mean([len(seeds) for seeds in backend.rounds]) > 2


@pytest.mark.parametrize("way", WAYS)
def test_more_callers_than_slots_take_turns(model, watched, way):
    voice, backend = watched(2)
    mel, submitted = mel_of(model, 80), count_submissions(voice)
    backend.hold()
    calls = [in_thread(WAYS[way], voice, mel, seed=seed) for seed in range(5)]
    until(lambda: len(submitted) == 5)
    backend.release()
    audios = [call.result(PATIENCE) for call in calls]
    turns = [[index for index, seeds in enumerate(backend.rounds) if seed in seeds] for seed in range(5)]
    assert max(turn[0] for turn in turns) < min(turn[-1] for turn in turns)
    assert backend.parked < len(backend.rounds) / 2
    assert backend.parked or way == "parallel"  # whose segments end before their turn does
    assert all(np.array_equal(audio, WAYS[way](voice, mel, seed=seed)) for seed, audio in enumerate(audios))


def test_a_large_batch_does_not_hold_up_a_later_call(model, watched):
    voice, backend = watched(2)
    submitted = count_submissions(voice)
    backend.hold()
    large = in_thread(voice.synthesize_batch, [mel_of(model, 20)] * 6, seed=range(6))
    assert backend.entered.wait(PATIENCE)
    small = in_thread(voice.synthesize, mel_of(model, 8), seed=99)
    until(lambda: len(submitted) == 2)
    backend.release()
    small.result(PATIENCE)
    assert np.array_equal(large.result(PATIENCE)[1], voice.synthesize(mel_of(model, 20), seed=1))
    assert 99 in backend.rounds[1]
    assert backend.parked == 1


def test_a_stalled_stream_gives_up_the_only_slot_and_resumes(model, watched):
    voice, backend = watched(1)
    mel, stalled, resume = mel_of(model, 20), threading.Event(), threading.Event()

    def source():
        yield mel[:9]
        stalled.set()
        resume.wait(PATIENCE)
        yield mel[9:]

    reading = in_thread(joined, voice.stream(source()))
    assert stalled.wait(PATIENCE)
    whole = voice.synthesize(mel)
    resume.set()
    assert np.array_equal(reading.result(PATIENCE), whole)
    assert backend.parked == 1


def test_a_lone_call_leaves_its_state_in_slot_0(model, device):
    mel = mel_of(model, 9)
    with Vocoder.load(model, device=device) as voice:
        voice.engine.generate(mel, seed=4)
        wanted = voice.engine.dump()
        voice.synthesize_batch([mel[:3], mel[:4], mel[:5]])
        list(voice.stream(mel))
        voice.synthesize(mel, seed=4)
        found = voice.engine.dump(slot=0)
    for name in ("sample", "outputs", "layers.2.history"):
        assert np.array_equal(found[name], wanted[name])


@pytest.mark.parametrize("failure", [VocoderError("a wait expired"), OSError("a wait expired")])
def test_an_engine_failure_reaches_every_waiting_caller(model, watched, failure):
    voice, backend = watched(1)
    mel, submitted = mel_of(model, 40), count_submissions(voice)
    backend.hold()
    calls = [in_thread(voice.synthesize_batch, [mel] * 5), *(in_thread(way, voice, mel) for way in WAYS.values())]
    until(lambda: len(submitted) == len(calls))
    backend.failure = failure
    backend.release()
    for call in calls:
        with pytest.raises(VocoderError, match="a wait expired"):
            call.result(PATIENCE)
    backend.failure = None
    assert np.array_equal(voice.synthesize(mel), watched(1)[0].synthesize(mel))


@pytest.mark.parametrize("later", WAYS)
def test_a_long_parallel_call_does_not_hold_up_a_later_one(model, watched, later):
    voice, backend = watched(4)
    submitted = count_submissions(voice)
    backend.hold()
    long = in_thread(voice.synthesize, mel_of(model, 400), parallel=True)
    assert backend.entered.wait(PATIENCE)
    short = in_thread(WAYS[later], voice, mel_of(model, 8), seed=99)
    until(lambda: len(submitted) == 2)
    backend.release()
    short.result(PATIENCE)
    assert np.array_equal(long.result(PATIENCE), voice.synthesize(mel_of(model, 400), parallel=True))
    assert 99 in backend.rounds[1]


def test_threads_may_predict_and_generate_at_once(model, device):
    mels = [mel_of(model, 40, seed) for seed in range(4)]
    with Vocoder.load(model, device=device) as voice:

        def both(mel):
            return voice.predict(mel, voice.engine.generate(mel))

        together = [in_thread(both, mel) for mel in mels]
        assert all(np.array_equal(found.result(PATIENCE), both(mel)) for found, mel in zip(together, mels, strict=True))


def test_status_counts_what_runs_what_waits_and_what_was_made(model, watched):
    voice, backend = watched(2)
    assert voice.status() == (0, 0, 2, 0)
    backend.hold()
    call = in_thread(voice.synthesize_batch, [mel_of(model, 9)] * 3)
    assert backend.entered.wait(PATIENCE)
    assert voice.status()._asdict() == {"running": 2, "waiting": 1, "slots": 2, "samples": 0}
    backend.release()
    call.result(PATIENCE)
    assert voice.status() == (0, 0, 2, 3 * 9 * voice.hop)
