"""Callers that stall or vanish must leave nothing held: no place, slot, memory, task or connection."""

import asyncio
import gc
import os
import tracemalloc

import numpy as np
import pytest

from tests.scheduler.kit import Instant, voice_on
from tests.serve.kit import (
    LONG,
    MODEL,
    SHORT,
    STREAM_HEAD,
    TIMEOUT,
    binary_frame,
    npy,
    read_all,
    read_to_close,
    serving,
    skip,
    skip_until,
    speak_head,
    until,
)

CROWD = 100
BODY = npy(LONG.astype(np.float16))
# What a caller sends before it stops, the route that it reaches, and whether it then has a place.
STAGES = {
    "in its headers": (speak_head(len(BODY))[:30], None, False),
    "in its upload": (speak_head(len(BODY)) + BODY[:1000], "/speak", False),
    "reading a WAV": (speak_head(len(BODY)) + BODY, "/speak", True),
    "before a piece": (STREAM_HEAD, "/stream", True),
    "reading a WebSocket": (STREAM_HEAD + binary_frame(BODY), "/stream", True),
}


def descriptors():
    return len(os.listdir("/dev/fd"))


@pytest.mark.parametrize("stage", STAGES)
@pytest.mark.parametrize("status", [408, 499], ids=["stalled", "dropped"])
async def test_a_hundred_callers_leave_nothing_held(stage, status):
    data, route, placed = STAGES[stage]
    async with serving(voice_on(Instant(MODEL, CROWD)), capacity=CROWD) as running:
        await until(lambda: len(asyncio.all_tasks()) == 1)
        unheld = descriptors()
        connections = [await running.send(data) for _ in range(CROWD)]
        await until(lambda: descriptors() == unheld + 2 * CROWD and running.callers == CROWD * placed)
        await until(lambda: stage != "in its upload" or running.service.uploading == CROWD * 1000)
        if status == 408:
            await skip_until(lambda: descriptors() == unheld + CROWD)  # the callers' own ends
        for connection in connections:
            connection.close()
        await until(lambda: running.is_idle() and descriptors() == unheld and len(asyncio.all_tasks()) == 1)
        assert route is None or running.ended(route, status) == CROWD
        assert (await running.post(npy(SHORT)))[0].status == 200


@pytest.mark.parametrize("status", [408, 499], ids=["stalled", "dropped"])
async def test_a_failed_uploads_bytes_are_freed_without_the_garbage_collector(status):
    size = 8 << 20
    async with serving() as running:
        gc.disable()
        tracemalloc.start()
        try:
            connection = await running.send(speak_head(size + 1) + bytes(size))
            await until(lambda: running.service.uploading == size)
            assert tracemalloc.get_traced_memory()[0] > size
            skip(TIMEOUT) if status == 408 else connection.close()
            await until(lambda: running.ended("/speak", status) and tracemalloc.get_traced_memory()[0] < size / 2)
        finally:
            tracemalloc.stop()
            gc.enable()


async def test_a_stalled_upload_is_told_so_when_its_time_is_up_and_no_sooner():
    async with serving() as running:
        connection = await running.send(STAGES["in its upload"][0])
        await until(lambda: running.service.uploading)
        skip(TIMEOUT * 0.9)
        await running.get("/health")
        assert running.service.uploading
        skip(TIMEOUT * 0.1)
        await until(lambda: running.ended("/speak", 408))
        skip(TIMEOUT)
        answer = await read_to_close(connection)
    assert answer.startswith(b"HTTP/1.1 408") and b"waited 10000 s for the end of the body" in answer


async def test_a_websocket_that_keeps_sending_may_outlast_the_limit_and_one_that_stops_is_told():
    async with serving() as running, running.session.ws_connect("/stream") as websocket:
        await websocket.receive_json()
        for _ in range(3):
            skip(TIMEOUT * 0.6)
            await websocket.send_bytes(npy(SHORT))
            made = running.service.voice.status().samples
            await until(lambda made=made: running.service.voice.status().samples > made)
        assert running.callers == 1
        await skip_until(lambda: not running.callers)
        _, texts, _ = await read_all(websocket)
    assert texts[-1]["status"] == 408 and "a piece" in texts[-1]["error"]


async def test_a_slow_reader_may_outlast_the_limit():
    async with serving(voice_on(Instant(MODEL, 2))) as running:
        connection, loop, count = await running.send(STAGES["reading a WAV"][0]), asyncio.get_running_loop(), 0
        while count < 2 * LONG.shape[1] * MODEL.hop:
            size = len(await loop.sock_recv(connection, 1 << 14))
            assert size
            count += size
            skip(TIMEOUT * size / 500_000)
            await asyncio.sleep(0)
        await until(lambda: running.ended("/speak", 200))
        assert loop.skipped > 2 * TIMEOUT
