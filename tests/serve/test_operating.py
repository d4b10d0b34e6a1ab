"""Health, metrics, the log, the token and stopping."""

import asyncio
import json

import aiohttp
import numpy as np
import pytest

from tests.scheduler.kit import Watched, voice_on
from tests.serve.kit import (
    LONG,
    MODEL,
    SHORT,
    heard,
    npy,
    read_all,
    read_to_close,
    serving,
    skip,
    speak_head,
    spoken,
    until,
)
from vocoder.serve.log import logging_to_stderr

SAMPLES = SHORT.shape[1] * MODEL.hop


async def test_the_metrics_count_what_happened():
    async with serving(capacity=1) as running:
        await running.post(npy(SHORT))
        await running.stream([npy(SHORT), "end"])
        await running.post(b"no mel")
        await running.get("/made-up")
        async with running.session.ws_connect("/stream"):
            await running.post(npy(SHORT))
            metrics, status = await running.metrics(), json.loads((await running.get("/status"))[1])
    requests = {key[1:]: count for key, count in metrics.items() if key[0] == "vocoder_requests_total"}
    ended = [("/speak", "200"), ("/stream", "200"), ("/speak", "400"), ("other", "404"), ("/speak", "503")]
    assert requests == dict.fromkeys(ended, 1)
    assert [metrics["vocoder_refusals_total", reason] for reason in ("capacity", "memory", "stopping")] == [1, 0, 0]
    assert metrics["vocoder_samples_total",] == status["samples"] == 2 * SAMPLES
    assert metrics["vocoder_first_audio_seconds_count",] == 2 and metrics["vocoder_first_audio_seconds_sum",] > 0
    assert metrics["vocoder_callers",] == status["callers"] == metrics["vocoder_capacity",] == status["capacity"] == 1
    assert metrics["vocoder_slots",] == status["slots"] > 0


async def test_the_metrics_show_the_slots_in_use():
    backend = Watched(MODEL, 3)
    backend.hold()
    async with serving(voice_on(backend)) as running:
        await running.send(speak_head(len(npy(SHORT))) + npy(SHORT))
        await until(backend.entered.is_set)
        metrics = await running.metrics()
        backend.release()
    assert (metrics["vocoder_slots_used",], metrics["vocoder_slots",]) == (1, 3)


async def test_health_follows_the_engine_and_not_one_callers_overflow():
    backend = Watched(MODEL, 2, window=256)
    backend.poisoned[7] = 0

    async def statuses(query):
        return (await running.post(npy(SHORT), query))[0].status, (await running.get("/health"))[0].status

    async with serving(voice_on(backend)) as running:
        assert await statuses("seed=7") == (500, 200)
        backend.failure = RuntimeError("no power")
        assert await statuses("") == (500, 503)
        backend.failure = None
        assert (await running.get("/health"))[0].status == 200


async def test_a_wrong_method_is_told_the_right_one():
    async with serving() as running:
        response, _ = await running.get("/speak")
    assert (response.status, response.headers["Allow"]) == (405, "POST")


async def test_each_request_is_one_line_in_which_callers_text_stays_text(capsys):
    with logging_to_stderr():
        async with serving() as running:
            await running.post(npy(SHORT))
            await running.get("/a%0Ab%1B%5B2J%E2%80%A8%22%25s?token=secret")
            await running.post(npy(SHORT), "seed=%0D%0A%1B")
            await read_to_close(await running.send(b"GET /\x1b[2J\xff HTTP/1.1\r\nbad\x00 header\r\n\r\n"))
    lines = capsys.readouterr().err.splitlines()
    assert all(line.isascii() and line.isprintable() and "secret" not in line for line in lines)
    served, missing, bad, unparsed = map(json.loads, lines)
    assert served.items() >= {"remote": "127.0.0.1", "path": "/speak", "status": 200, "samples": SAMPLES}.items()
    assert 0 < served["first_audio_seconds"] <= served["seconds"]
    assert (missing["path"], missing["status"]) == ('/a\nb\x1b[2J\u2028"%s', 404)
    assert bad["status"] == 400 and "seed must" in bad["error"]
    assert "127.0.0.1" in unparsed["error"]


@pytest.mark.parametrize(
    "given", ["", "secret", "Bearer", "Bearer secre", "Bearer secrets", "Basic secret", "Bearer é"]
)
async def test_all_but_health_need_the_token(given):
    headers = {"Authorization": given} if given else {}
    async with serving(token="secret") as running:
        answers = [await running.get(path, headers=headers) for path in ("/metrics", "/status", "/made-up")]
        for response, _ in [*answers, await running.post(npy(SHORT), headers=headers)]:
            assert (response.status, response.headers["WWW-Authenticate"]) == (401, "Bearer")
        with pytest.raises(aiohttp.WSServerHandshakeError, match="401"):
            await running.session.ws_connect("/stream", headers=headers)
        assert (await running.get("/health", headers=headers))[0].status == 200


async def test_the_token_is_taken():
    async with serving(token="secret") as running:
        running.session.headers["Authorization"] = "bearer secret"
        assert (await running.post(npy(SHORT)))[0].status == (await running.get("/metrics"))[0].status == 200
        assert (await running.stream(["end"]))[2] == 1000


async def test_draining_refuses_new_calls_and_lets_an_upload_and_a_websocket_finish():
    body, go_on = npy(SHORT), asyncio.Event()

    async def halting():
        yield body[:500]
        await go_on.wait()
        yield body[500:]

    async with serving() as running, running.session.ws_connect("/stream") as websocket:
        upload = asyncio.create_task(running.post(halting()))
        await until(lambda: running.service.uploading)
        drained = asyncio.create_task(running.server.drain(1000))
        assert (await running.get("/health"))[0].status == 503
        response, _ = await running.post(body)
        assert (response.status, response.headers["Retry-After"]) == (503, "1")
        go_on.set()
        assert np.array_equal(heard((await upload)[1]), spoken(SHORT))
        assert not drained.done()
        await websocket.send_bytes(body)
        await websocket.send_str("end")
        assert np.array_equal((await read_all(websocket))[0], spoken(SHORT))
        await until(drained.done)


async def test_calls_that_outlast_the_deadline_are_cut_short_and_can_tell():
    async with serving() as running:
        websocket = await running.session.ws_connect("/stream")
        reading = asyncio.create_task(read_all(websocket))
        await running.send(speak_head(len(npy(LONG))) + npy(LONG))
        await until(lambda: running.callers == 2)
        drained = asyncio.create_task(running.server.drain(1000))
        await running.get("/health")
        skip(1000)
        await drained
        assert running.callers == 2
    _, texts, code = await reading
    assert (texts[-1]["status"], code) == (503, 1001)
    assert running.ended("/speak", 503) == running.ended("/stream", 503) == 1
