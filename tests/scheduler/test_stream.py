import itertools
import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.scheduler.kit import (
    PATIENCE,
    Instant,
    count_submissions,
    in_thread,
    joined,
    mel_of,
    pieces_of,
    tiny_model,
    until,
    voice_on,
    with_margin,
)
from vocoder import Vocoder, VocoderError
from vocoder.errors import InputError
from vocoder.scheduler import listener

MODELS = [tiny_model(), with_margin(tiny_model(priming=5, kind="logistic", O=6), 2), tiny_model(C=0)]


@pytest.mark.parametrize("model", MODELS)
def test_any_pieces_give_the_one_shot_audio(model, device, monkeypatch):
    monkeypatch.setattr(listener, "_PUSH", 12)
    monkeypatch.setattr(listener, "_LONG_PIECE", 7)
    mel = mel_of(model, 16)
    with Vocoder.load(model, device=device) as voice:
        whole = voice.synthesize(mel, seed=2)
        assert np.array_equal(joined(voice.stream(mel, seed=2)), whole)

        @given(st.lists(st.integers(0, len(mel)), max_size=8))
        def check(cuts):
            chunks = list(voice.stream(np.split(mel, sorted(cuts)), seed=2, layout="frames-first"))
            assert all(chunk.dtype == np.float32 and len(chunk) and len(chunk) % voice.hop == 0 for chunk in chunks)
            assert np.array_equal(joined(chunks), whole)

        check()


@pytest.mark.parametrize("count", [1, 3])
def test_only_streams_that_start_together_begin_with_a_lead(model, watched, count):
    voice, backend = watched(3)
    run, pause = backend.start, threading.Event()
    backend.start = lambda round: pause.wait(0.005) or run(round)  # so that readers see every round
    submitted = count_submissions(voice)
    backend.hold()
    streams = [voice.stream(mel_of(model, 500)) for _ in range(count)]
    firsts = [in_thread(next, stream) for stream in streams]
    until(lambda: len(submitted) == count)
    backend.release()
    assert [len(first.result(PATIENCE)) >= listener._LEAD for first in firsts] == [count > 1] * count


def test_all_that_can_be_spoken_is_handed_out_before_the_next_piece_is_asked_for(model, watched):
    voice, _ = watched(1)
    heard, lags = [], []

    def source():
        for count, piece in enumerate(pieces_of(mel_of(model, 21), 3), 1):
            yield piece
            lags.append(3 * count - len(joined(heard)) // voice.hop)

    for chunk in voice.stream(source()):
        heard.append(chunk)
    assert voice.lookahead > 0
    assert lags == [voice.lookahead] * 7


def test_a_source_may_reuse_its_array_and_runs_on_the_readers_thread(model, watched):
    voice, _ = watched(1)
    mel, threads = mel_of(model, 20), set()

    def source():
        buffer = np.empty((2, model.bins), np.float32)
        for piece in pieces_of(mel, 2):
            threads.add(threading.current_thread())
            buffer[:] = piece
            yield buffer

    assert np.array_equal(joined(voice.stream(source())), voice.synthesize(mel))
    assert threads == {threading.current_thread()}


def test_one_thread_interleaves_more_streams_than_slots(model, device):
    mels = [mel_of(model, 10 + index, index) for index in range(5)]
    with Vocoder.load(model, device=device, max_streams=2) as voice:
        turns = list(itertools.zip_longest(*(voice.stream(pieces_of(mel, 2)) for mel in mels), fillvalue=joined([])))
        for mel, chunks in zip(mels, zip(*turns, strict=True), strict=True):
            assert np.array_equal(joined(chunks), voice.synthesize(mel))


@pytest.mark.parametrize("wrap", [lambda mel: mel, lambda mel: [mel], itertools.repeat])
def test_a_stream_that_is_not_read_stops_working(model, wrap):
    backend, probe = Instant(model, 2), mel_of(model, 100_000)
    with voice_on(backend) as voice:
        stream = voice.stream(wrap(mel_of(model, 100_000)))
        next(stream)
        spoken = len(voice.synthesize(probe))  # in whose rounds the stream could have run to its end
        assert backend.steps - spoken <= 2 * listener._PUSH


@pytest.mark.parametrize("ending", ["close", "drop", "with", "exhaust"])
def test_ending_a_stream_frees_its_slot(model, watched, ending):
    voice, backend = watched(2)
    stream = voice.stream(pieces_of(mel_of(model, 20), 4), seed=1)
    next(stream)
    voice.synthesize(mel_of(model, 2), seed=2)
    assert backend.rounds[-1][2] == 1
    if ending == "close":
        stream.close()
    elif ending == "drop":
        stream = iter(())
    elif ending == "with":
        with stream:
            pass
    else:
        list(stream)
    voice.synthesize(mel_of(model, 2), seed=2)
    assert backend.rounds[-1] == {2: 0}
    assert list(stream) == []


def test_close_ends_a_wait_for_audio_in_another_thread(model, watched):
    voice, backend = watched(1)
    backend.hold()
    stream = voice.stream(mel_of(model, 20))
    reading = in_thread(list, stream)
    assert backend.entered.wait(PATIENCE)
    stream.close()
    assert reading.result(PATIENCE) == []


def test_a_closed_stream_ends_quietly_though_its_voice_closes_next(model, watched, monkeypatch):
    voice, backend = watched(1)
    stream = voice.stream(mel_of(model, 20))

    def wait_through_both(_):
        stream.close()
        backend.release()
        voice.close()
        voice.engine.check()

    backend.hold()
    monkeypatch.setattr(voice.engine, "wait", wait_through_both)
    assert list(stream) == []


def test_close_frees_the_slot_while_the_reader_is_blocked_in_its_source(model, watched):
    voice, backend = watched(2)
    blocked, resume, asked_again = threading.Event(), threading.Event(), []

    def source():
        yield mel_of(model, 5)
        blocked.set()
        resume.wait(PATIENCE)
        yield mel_of(model, 5)
        asked_again.append(True)

    stream = voice.stream(source(), seed=1)
    reading = in_thread(joined, stream)
    assert blocked.wait(PATIENCE)
    stream.close()
    voice.synthesize(mel_of(model, 2), seed=2)
    assert backend.rounds[-1] == {2: 0}
    resume.set()
    assert len(reading.result(PATIENCE)) == (5 - voice.lookahead) * voice.hop
    assert not asked_again


def test_close_races_with_reading(model):
    with voice_on(Instant(model, 2)) as voice:
        for wanted in range(30):
            stream, heard = voice.stream(itertools.repeat(mel_of(model, 3))), []
            reading = in_thread(heard.extend, stream)
            until(lambda heard=heard, wanted=wanted: len(heard) >= wanted)
            stream.close()
            reading.result(PATIENCE)


def test_a_sources_own_error_reaches_its_reader_alone(model, watched):
    voice, backend = watched(1)

    def source():
        yield mel_of(model, 5)
        raise KeyError("the acoustic model broke")

    with pytest.raises(KeyError, match="acoustic"):
        list(voice.stream(source()))
    voice.synthesize(mel_of(model, 2))
    assert backend.parked == 0


def test_audio_before_an_overflow_is_handed_out(model, watched):
    voice, backend = watched(1)
    mel, heard = mel_of(model, 20), []
    whole = voice.synthesize(mel)
    backend.poisoned[0] = 32
    with pytest.raises(VocoderError, match="overflowed"):
        heard.extend(voice.stream(mel))
    assert np.array_equal(joined(heard), whole[:32])


def test_what_is_no_source_is_refused_at_once(watched):
    async def asynchronous():
        yield

    voice, _ = watched(1)
    for source, cure in [(None, "iterable"), (3.5, "iterable"), ("mel.npy", "load"), (asynchronous(), "astream")]:
        with pytest.raises(InputError, match=cure):
            voice.stream(source)
    assert list(voice.stream([])) == []
