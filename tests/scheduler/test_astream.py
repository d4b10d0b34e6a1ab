import asyncio
import itertools
import threading

import numpy as np
import pytest

from tests.scheduler.kit import PATIENCE, Instant, collected, joined, mel_of, on_a_loop, pieces_of, voice_on
from vocoder import InputError, Vocoder, VocoderError
from vocoder.scheduler import listener


def run(coroutine):
    return asyncio.run(asyncio.wait_for(coroutine, PATIENCE))


async def arriving(pieces):
    for piece in pieces:
        await asyncio.sleep(0)
        yield piece


def test_one_mel_an_iterable_and_an_asynchronous_one_give_the_one_shot_audio(model, device):
    mel = mel_of(model, 40)
    with Vocoder.load(model, device=device) as voice:
        for source in (mel, pieces_of(mel, 3), arriving(pieces_of(mel, 7))):
            assert np.array_equal(joined(on_a_loop(voice.astream(source, seed=4))), voice.synthesize(mel, seed=4))
        assert on_a_loop(voice.astream([])) == []


def test_more_streams_than_slots_share_one_loop_and_start_no_thread(model, device):
    mels, threads = [mel_of(model, 10 + index, index) for index in range(12)], set()

    async def speak(mel):
        chunks = []
        async for chunk in voice.astream(arriving(pieces_of(mel, 4))):
            threads.update(threading.enumerate())
            chunks.append(chunk)
        return joined(chunks)

    async def speak_all():
        return await asyncio.gather(*map(speak, mels))

    with Vocoder.load(model, device=device, max_streams=3) as voice:
        before = set(threading.enumerate())
        assert all(map(np.array_equal, run(speak_all()), voice.synthesize_batch(mels)))
    assert threads <= before


@pytest.mark.parametrize("waiting_for", ["audio", "a piece", "something else"])
def test_cancelling_frees_the_slot(model, watched, waiting_for):
    voice, backend = watched(2)

    async def source():
        yield mel_of(model, 9)
        if waiting_for == "a piece":
            await asyncio.Event().wait()
        yield mel_of(model, 100_000)

    async def listen(heard):
        async for _ in voice.astream(source(), seed=1):
            heard.set()
            if waiting_for == "something else":
                await asyncio.Event().wait()

    async def cancel():
        task = asyncio.create_task(listen(heard := asyncio.Event()))
        await heard.wait()
        assert voice.status().running == 1
        task.cancel()
        await asyncio.wait([task])
        assert task.cancelled() and voice.status()[:2] == (0, 0)
        await collected(voice.astream(mel_of(model, 2), seed=2))

    run(cancel())
    assert backend.rounds[-1] == {2: 0}


def test_a_slow_reader_holds_up_only_itself(model):
    backend = Instant(model, 1)

    async def speak():
        async with voice.astream(itertools.repeat(mel_of(model, 100_000))) as slow:
            first = await anext(slow)
            spoken = len(joined(await collected(voice.astream(mel_of(model, 100_000)))))
            assert backend.steps - spoken <= len(first) + 2 * listener._PUSH
            assert len(await anext(slow))
        assert await collected(slow) == []

    with voice_on(backend) as voice:
        run(speak())


def test_the_loop_runs_on_while_the_engine_is_held_and_closing_ends_the_wait(model, watched):
    voice, backend = watched(1)

    async def close_while_waiting():
        stream = voice.astream(mel_of(model, 20))
        reading = asyncio.create_task(collected(stream))
        while not backend.entered.is_set():
            await asyncio.sleep(0.001)
        await stream.aclose()
        return await reading

    backend.hold()
    assert run(close_while_waiting()) == []


def test_errors_reach_their_own_reader(model, watched):
    voice, backend = watched(3)
    backend.poisoned[1] = 0

    async def broken():
        yield mel_of(model, 5)
        raise KeyError("the acoustic model broke")

    async def speak():
        sources = [mel_of(model, 9), mel_of(model, 9), broken(), [np.full((9, model.bins), np.nan)]]
        streams = [collected(voice.astream(source, seed=seed)) for seed, source in enumerate(sources)]
        return await asyncio.gather(*streams, return_exceptions=True)

    assert [type(result) for result in run(speak())] == [list, VocoderError, KeyError, InputError]
    assert voice.status().running == 0
    with pytest.raises(InputError, match="load it first"):
        voice.astream("mel.npy")


def test_a_stream_outlives_the_loop_that_began_it(model, watched):
    voice, _ = watched(1)
    mel = mel_of(model, 300)
    stream = voice.astream(mel)
    assert np.array_equal(joined([run(anext(stream)), *on_a_loop(stream)]), voice.synthesize(mel))


@pytest.mark.parametrize("waiting_for", ["audio", "a piece"])
def test_it_goes_on_after_a_wait_times_out(model, watched, waiting_for):
    (voice, backend), mel = watched(1), mel_of(model, 40)

    async def speak():
        async def source():
            yield mel[:1]
            await released.wait()
            yield mel[1:]

        released = asyncio.Event()
        if waiting_for == "audio":
            backend.hold()
            released.set()
        async with voice.astream(source()) as stream:
            for _ in range(3):
                with pytest.raises(asyncio.TimeoutError):
                    await asyncio.wait_for(anext(stream), 0.01)
            released.set()
            backend.release()
            return await collected(stream)

    assert np.array_equal(joined(run(speak())), voice.synthesize(mel))


def test_a_stream_whose_reader_was_cancelled_ends_its_source_and_does_not_seem_complete(model, watched):
    voice, _ = watched(1)

    async def speak():
        async def source():
            try:
                asked.set()
                yield await asyncio.Event().wait()
            finally:
                ended.set()

        asked, ended, stream = asyncio.Event(), asyncio.Event(), voice.astream(source())
        reader = asyncio.create_task(collected(stream))
        await asked.wait()
        reader.cancel()
        await ended.wait()
        with pytest.raises(VocoderError, match="not complete"):
            await anext(stream)

    run(speak())
