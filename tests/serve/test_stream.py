import asyncio
import contextlib
import math

import aiohttp
import numpy as np
import pytest

from tests.scheduler.kit import Watched, voice_on
from tests.serve.kit import MEL, MODEL, SHORT, SUSPECT, npy, read_all, serving, spoken, until
from vocoder.model.recipes import RECIPES


def pieces(mel, size):
    return [npy(mel[:, start : start + size]) for start in range(0, mel.shape[1], size)]


@pytest.mark.parametrize("size", [1, 7, 195])
async def test_pieces_of_any_size_give_the_audio_of_synthesize(size):
    async with serving() as running:
        samples, texts, code = await running.stream([*pieces(MEL, size), "end"], "seed=3&temperature=0.5")
        await until(lambda: running.ended("/stream", 200))
        assert running.is_idle()
    assert np.array_equal(samples, spoken(MEL, seed=3, temperature=0.5))
    assert (texts, code) == ([{"sample_rate": MODEL.sample_rate}, {"samples": len(samples)}], 1000)


async def test_pieces_may_be_frames_first_single_frames_empty_or_of_any_float():
    parts = [MEL.T[:80], MEL.T[80], MEL.T[:0], MEL.T[None, 81:].astype(np.float64)]
    async with serving() as running:
        samples, texts, _ = await running.stream([*map(npy, parts), "end"], "layout=frames-first")
    assert np.array_equal(samples, spoken(MEL)) and len(texts) == 2


async def test_pieces_are_in_the_servers_recipe():
    recipe = next(recipe for recipe in RECIPES.values() if recipe.bins == 100)
    async with serving(recipe=recipe.name) as running:
        mel = running.service.voice.mel(np.random.default_rng(0).normal(0, 0.01, 9000), 24_000, recipe=recipe)
        samples, _, _ = await running.stream([*pieces(mel, 5), "end"])
    assert np.array_equal(samples, spoken(mel, recipe=recipe))


async def test_no_pieces_are_no_audio():
    async with serving() as running:
        _, texts, code = await running.stream(["end"])
    assert (texts[-1], code) == ({"samples": 0}, 1000)


async def test_a_caller_that_waits_for_audio_before_its_next_piece_gets_less_than_the_lead():
    async with serving(lead=60) as running, running.session.ws_connect("/stream") as websocket:
        await websocket.receive_json()
        await websocket.send_bytes(npy(SHORT))
        spoken, held = (30 - running.service.voice.lookahead) * MODEL.hop, math.ceil(0.005 * MODEL.sample_rate)
        assert len(await websocket.receive_bytes()) == 2 * (spoken - held)


async def test_the_first_audio_is_a_whole_lead():
    async with serving(lead=1) as running, running.session.ws_connect("/stream") as websocket:
        await websocket.receive_json()
        await websocket.send_bytes(npy(MEL))
        assert len(await websocket.receive_bytes()) >= 2 * MODEL.sample_rate


async def test_the_lead_is_longer_in_a_crowd():
    async with serving(lead=0, capacity=501) as running:
        with contextlib.ExitStack() as others:
            for _ in range(500):
                others.enter_context(running.service.admission.place())
            async with running.session.ws_connect("/stream") as websocket:
                await websocket.receive_json()
                await websocket.send_bytes(npy(MEL))
                assert len(await websocket.receive_bytes()) >= 2 * MODEL.sample_rate


async def test_while_the_engine_is_busy_pings_are_answered_and_pieces_are_joined():
    backend = Watched(MODEL, 2, window=4 * MODEL.hop)
    backend.hold()
    async with serving(voice_on(backend)) as running:
        engine, pushes = running.service.voice.engine, []
        engine.submit = lambda *arguments, submit=engine.submit: pushes.append(submit(*arguments))
        async with running.session.ws_connect("/stream", autoping=False) as websocket:
            await websocket.receive_json()
            await websocket.send_bytes(npy(SHORT[:, :5]))
            await until(backend.entered.is_set)
            for piece in pieces(SHORT[:, 5:15], 1):
                await websocket.send_bytes(piece)
            await websocket.send_str("end")
            await websocket.ping()
            assert (await websocket.receive()).type is aiohttp.WSMsgType.PONG
            backend.release()
            assert len((await read_all(websocket))[0]) == 15 * MODEL.hop
    assert len(pushes) == 3  # the first piece, the other ten, and the end


async def test_a_mel_may_be_longer_than_the_limit_on_a_piece():
    async with serving(max_bytes=len(pieces(MEL, 10)[0])) as running:
        samples, _, _ = await running.stream([*pieces(MEL, 10), "end"])
    assert np.array_equal(samples, spoken(MEL))


BAD = [
    ([b"Hello"], "", 400, "np.save"),
    ([npy(SHORT)[:-4]], "", 400, "a whole mel"),
    ([npy(SHORT), npy(SHORT[:79])], "", 400, "[80, frames]"),
    ([npy(SHORT), npy(SHORT.T)], "", 400, "earlier pieces"),
    ([npy(SHORT), npy(SHORT * np.nan)], "", 400, "frame 30"),
    (["stop"], "", 400, "the text 'end'"),
    ([npy(SHORT), "end", npy(SHORT)], "", 400, "nothing may follow"),
    ([], "seed=x", 400, "seed must"),
    ([], "layout=sideways", 400, "layout must"),
    ([], "recipe=recipe.json", 400, "the query takes"),
    ([npy(MEL[:, :31])], "", 413, "9,728 bytes"),
]


@pytest.mark.parametrize(("messages", "query", "status", "cause"), BAD, ids=range(len(BAD)))
async def test_an_error_is_the_last_message(messages, query, status, cause):
    async with serving(max_bytes=len(npy(SHORT))) as running:
        _, texts, code = await running.stream(messages, query)
        assert texts[-1]["status"] == status and cause in texts[-1]["error"]
        assert code == {400: 1008, 413: 1009}[status]
        await until(lambda: running.is_idle() and running.ended("/stream", status))


async def test_an_engines_failure_is_a_message():
    backend = Watched(MODEL, 2)
    backend.failure = RuntimeError("no power")
    async with serving(voice_on(backend)) as running:
        _, texts, code = await running.stream([npy(SHORT)])
    assert (texts[-1]["status"], code) == (500, 1011) and "no power" in texts[-1]["error"]


async def test_a_warning_is_a_message_to_its_own_caller():
    suspect, plain = [npy(SUSPECT), "end"], [npy(SHORT), "end"]
    async with serving(capacity=4) as running:
        answers = await asyncio.gather(*map(running.stream, (suspect, plain) * 2))
    warned = [["do not look like" in text["warning"] for text in texts[1:-1]] for _, texts, _ in answers]
    assert warned == [[True], []] * 2


async def test_one_caller_too_many_is_refused_at_the_handshake_until_another_closes():
    async with serving(capacity=1) as running:
        async with running.session.ws_connect("/stream"):
            with pytest.raises(aiohttp.WSServerHandshakeError) as refused:
                await running.stream([])
        assert (refused.value.status, refused.value.headers["Retry-After"]) == (503, "1")
        await until(lambda: running.ended("/stream", 499))
        assert (await running.stream(["end"]))[2] == 1000


async def test_a_plain_get_is_told_what_the_route_is():
    async with serving() as running:
        response, text = await running.get("/stream")
    assert response.status == 400 and "WebSocket" in text
