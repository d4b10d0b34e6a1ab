import asyncio
import io

import aiohttp
import numpy as np
import pytest

from tests.scheduler.kit import Watched, voice_on
from tests.serve.kit import (
    LONG,
    MEL,
    MODEL,
    SHORT,
    SUSPECT,
    heard,
    npy,
    read_to_close,
    serving,
    speak_head,
    spoken,
    until,
)
from vocoder import VocoderWarning
from vocoder.errors import warn
from vocoder.serve.inputs import read_array


async def test_callers_at_once_each_get_the_audio_of_synthesize():
    square = MEL[:, :80].T
    async with serving() as running:
        (response, first), (_, second) = await asyncio.gather(
            running.post(npy(MEL)), running.post(npy(square), "seed=7&temperature=0.5&layout=frames-first")
        )
    assert (response.status, response.content_type) == (200, "audio/wav")
    assert np.array_equal(heard(first), spoken(MEL))
    assert np.array_equal(heard(second), spoken(square, seed=7, temperature=0.5, layout="frames-first"))


@pytest.mark.parametrize("frames", [0, 1])
async def test_a_mel_shorter_than_the_lead_is_spoken(frames):
    async with serving() as running:
        _, wav = await running.post(npy(SHORT[:, :frames]))
    assert np.array_equal(heard(wav), spoken(SHORT[:, :frames]))


BAD = [
    (b"", "", "np.save"),
    (b"Hello, this is text.", "", "np.save"),
    (npy(MEL)[:-4], "", "a whole mel"),
    (npy(MEL) * 2, "", "62,528 bytes follow"),
    (npy(MEL).replace(b"(80, 195), }" + b" " * 12, b"(80, 195" + b"0" * 12 + b"), }"), "", "np.save"),
    (npy(np.array([{"mel": MEL}])), "", "allow_pickle"),
    (npy(np.array(["text"])), "", "real numbers"),
    (npy(MEL[:79]), "", "[80, frames]"),
    (npy(np.where(np.arange(195) == 190, np.nan, MEL)), "", "frame 190"),
    (npy(MEL), "seed=x", "seed must be a whole number, not 'x'"),
    (npy(MEL), "seed=-1", "a seed must"),
    (npy(MEL), "seed=1&seed=2", "seed twice"),
    (npy(MEL), "temperature=nan", "temperature must"),
    (npy(MEL), "speaker=1", "no speakers"),
    (npy(MEL), "recipe=recipe.json", "the query takes"),
    (npy(MEL), "stats=stats.npy", "the query takes"),
]


@pytest.mark.parametrize(("body", "query", "cause"), BAD, ids=range(len(BAD)))
async def test_bad_input_is_400_with_its_cause(body, query, cause):
    async with serving() as running:
        response, text = await running.post(body, query)
        assert (response.status, response.content_type) == (400, "text/plain")
        assert cause in text.decode()
        assert running.is_idle()


async def test_a_body_over_the_limit_is_413_whether_or_not_it_gave_its_length():
    async def chunked():
        yield npy(MEL[:, :31])

    async with serving(max_bytes=len(npy(SHORT))) as running:
        for body in (npy(MEL[:, :31]), chunked()):
            response, text = await running.post(body)
            assert response.status == 413 and "9,728 bytes" in text.decode()
        assert (await running.post(npy(SHORT)))[0].status == 200
        assert running.is_idle()


async def test_uploads_share_a_limit_on_memory_and_hold_no_place():
    body = npy(SHORT)
    async with serving(capacity=1, max_bytes=len(body)) as running:
        stalled = [await running.send(speak_head(len(body)) + body[:-1]) for _ in range(16)]
        await until(lambda: running.service.uploading == 16 * (len(body) - 1))
        response, _ = await running.post(body)
        assert (response.status, response.headers["Retry-After"]) == (503, "1")
        stalled[0].close()
        await until(lambda: running.ended("/speak", 499))
        assert (await running.post(body))[0].status == 200


async def test_one_caller_too_many_is_refused_before_its_body_until_another_hangs_up():
    async with serving(capacity=2) as running:
        listeners = [await running.send(speak_head(len(npy(LONG))) + npy(LONG)) for _ in range(2)]
        await until(lambda: running.callers == 2)
        answer = await asyncio.get_running_loop().sock_recv(await running.send(speak_head(1000)), 1000)
        assert answer.startswith(b"HTTP/1.1 503") and b"Retry-After: 1\r\n" in answer
        listeners[0].close()
        await until(lambda: running.callers == 1)
        assert np.array_equal(heard((await running.post(npy(MEL)))[1]), spoken(MEL))  # beside one who does not read


async def test_a_place_that_was_taken_during_the_upload_is_not_given_twice():
    body = npy(SHORT)
    async with serving(capacity=1) as running:
        late = await running.send(speak_head(len(body)) + body[:-1])
        await until(lambda: running.service.uploading)
        async with running.session.ws_connect("/stream"):
            late.send(body[-1:])
            assert (await asyncio.get_running_loop().sock_recv(late, 1000)).startswith(b"HTTP/1.1 503")


async def test_audio_comes_as_it_is_made_and_hanging_up_ends_the_work():
    mel = np.tile(MEL, 200)
    async with serving() as running:
        async with running.session.post("/speak", data=io.BytesIO(npy(mel))) as response:
            start = np.frombuffer((await response.content.readexactly(44 + 2000))[44:], "<i2")
        assert np.array_equal(start, spoken(MEL)[:1000])
        await until(lambda: running.is_idle() and running.ended("/speak", 499))
        assert running.service.voice.status().samples < mel.shape[1] * MODEL.hop


async def test_a_warning_reaches_its_own_caller_every_time():
    with pytest.warns(VocoderWarning) as caught:
        spoken(SUSPECT)
    async with serving(capacity=4) as running:
        answers = await asyncio.gather(*(running.post(npy(mel)) for mel in (SUSPECT, SHORT) * 2))
    warned = [response.headers.getall("Vocoder-Warning", []) for response, _ in answers]
    assert warned == [[str(caught[0].message)], []] * 2


async def test_a_warning_stays_text_in_its_header(monkeypatch):
    def warning_of_text(*arguments):
        warn("a\r\nSet-Cookie: é")
        return read_array(*arguments)

    monkeypatch.setattr("vocoder.serve.speak.read_array", warning_of_text)
    async with serving() as running:
        response, _ = await running.post(npy(SHORT))
    assert response.headers.getall("Vocoder-Warning") == [r"a\r\nSet-Cookie: \xe9"]


async def test_the_servers_statistics_are_read_once(tmp_path):
    stats = np.stack([np.full(80, -2.0), np.full(80, 0.8)])
    mel = (SHORT / np.float32(np.log(10)) + 2) / 0.8
    np.save(path := tmp_path / "stats.npy", stats)
    async with serving(recipe="espnet", stats=str(path)) as running:
        path.unlink()
        _, wav = await running.post(npy(mel))
    assert np.array_equal(heard(wav), spoken(mel, recipe="espnet", stats=stats))


async def test_an_engine_that_fails_before_the_first_audio_is_500():
    backend = Watched(MODEL, 2)
    backend.failure = RuntimeError("no power")
    async with serving(voice_on(backend)) as running:
        response, text = await running.post(npy(SHORT))
        assert response.status == 500 and "no power" in text.decode()


async def test_an_engine_that_fails_later_breaks_the_connection():
    backend = Watched(MODEL, 2, window=256)
    async with serving(voice_on(backend), lead=0) as running:
        async with running.session.post("/speak", data=npy(LONG)) as response:
            backend.failure = RuntimeError("no power")
            with pytest.raises(aiohttp.ClientPayloadError):
                await response.read()
        assert (response.status, running.ended("/speak", 500)) == (200, 1)


async def test_a_broken_chunk_of_the_body_is_400():
    head = b"POST /speak HTTP/1.1\r\nHost: test\r\nTransfer-Encoding: chunked\r\n\r\n"
    async with serving() as running:
        assert b" 400 " in (await read_to_close(await running.send(head + b"no length\r\n")))[:20]
