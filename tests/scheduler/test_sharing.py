"""Fairness, cancelling and closing on each real engine, whose rounds no test can hold up."""

import asyncio
import itertools

import numpy as np
import pytest

from tests.scheduler.kit import PATIENCE, WAYS, count_submissions, in_thread, mel_of, until
from vocoder import Vocoder, VocoderError

ENDLESS = 10**6  # frames, which outlast a test on any engine


@pytest.fixture
def voice(model, device):
    with Vocoder.load(model, device=device, max_streams=2) as voice:
        yield voice


def assert_every_way_is_served(voice, mel, wanted):
    for name, way in WAYS.items():
        assert np.array_equal(in_thread(way, voice, mel).result(PATIENCE), wanted), name


@pytest.mark.parametrize("way", WAYS)
def test_later_calls_pass_long_ones_that_fill_the_slots(model, voice, way):
    mel, endless, slots = mel_of(model, 8), mel_of(model, ENDLESS), voice.status().slots
    wanted, submitted = voice.synthesize(mel), count_submissions(voice)
    calls = [in_thread(WAYS[way], voice, endless) for _ in range(slots)]
    until(lambda: len(submitted) == slots == voice.status().running)
    assert_every_way_is_served(voice, mel, wanted)
    assert not any(call.done() for call in calls)


def test_stalled_readers_hold_up_no_one_and_cancelling_frees_their_slots(model, voice):
    mel = mel_of(model, 8)
    wanted = voice.synthesize(mel)

    async def stall(heard):
        async for _ in voice.astream(itertools.repeat(mel, ENDLESS)):
            heard.set()
            await asyncio.Event().wait()

    async def pass_and_cancel():
        heard = [asyncio.Event() for _ in range(voice.status().slots)]
        readers = [asyncio.create_task(stall(event)) for event in heard]
        for event in heard:
            await event.wait()
        assert voice.status().running == len(readers)
        await asyncio.to_thread(assert_every_way_is_served, voice, mel, wanted)
        for reader in readers:
            reader.cancel()
        await asyncio.wait(readers)
        until(lambda: voice.status()[:2] == (0, 0))

    asyncio.run(asyncio.wait_for(pass_and_cancel(), PATIENCE))


def test_closing_fails_every_way_of_waiting(model, voice):
    mel, submitted = mel_of(model, ENDLESS), count_submissions(voice)
    calls = [in_thread(way, voice, mel) for way in WAYS.values()]
    until(lambda: len(submitted) == len(calls))
    voice.close()
    for call in calls:
        with pytest.raises(VocoderError, match="closed"):
            call.result(PATIENCE)
