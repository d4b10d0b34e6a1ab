"""examples/http_server.py, as a process on loopback."""

import contextlib
import io
import json
import os
import re
import subprocess
import sys
from http.client import HTTPConnection

import numpy as np
import pytest
import soundfile

from tests.scheduler.kit import PATIENCE, in_thread, until
from tests.test_examples import MODEL, ROOT
from vocoder import Vocoder
from vocoder.audio import to_pcm

pytest.importorskip("aiohttp")

MEL = np.load(ROOT / "examples" / "mel.npy")
LONG = np.tile(MEL, 260)  # its 26 MB of audio fill a socket's buffers, so it cannot end until it is read


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


@contextlib.contextmanager
def serving(folder, *options):
    """Yields a function that opens a connection. The server must end cleanly, with nothing on stderr."""
    MODEL.save(model := folder / "model.safetensors")
    command = [sys.executable, "-u", ROOT / "examples" / "http_server.py", "--port", "0", "--model", model, *options]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as child:
        try:
            host, port = re.search(r"http://(.+):(\d+)", child.stdout.readline() or child.stderr.read()).groups()
            assert host == "127.0.0.1"
            yield lambda: contextlib.closing(HTTPConnection(host, int(port), timeout=PATIENCE))
            child.terminate()
            assert (child.communicate(timeout=PATIENCE)[1], child.returncode) == ("", 0)
        finally:
            child.kill()


@pytest.fixture(scope="module")
def connect(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("server"), "--max-callers", "2") as connect:
        yield connect


def post(connect, body, query=""):
    with connect() as connection:
        connection.request("POST", f"/speak?{query}", body)
        response = connection.getresponse()
        return response.status, response.read()


def status(connect):
    with connect() as connection:
        connection.request("GET", "/status")
        return json.load(connection.getresponse())


def is_idle(connect):
    return not any(map(status(connect).get, ["callers", "running", "waiting"]))


@contextlib.contextmanager
def listening(connect):
    """A caller that reads the start of a long answer, and hangs up at the end of the block."""
    with connect() as connection:
        connection.request("POST", "/speak", npy(LONG))
        with connection.getresponse() as response:
            assert (response.status, response.headers["Content-Type"]) == (200, "audio/wav")
            yield np.frombuffer(response.read(44 + 2000)[44:], "<i2")


def spoken(mel, **options):
    with Vocoder.load(MODEL) as voice:
        return to_pcm(voice.synthesize(mel, **options))


def heard(answer):
    samples, rate = soundfile.read(io.BytesIO(answer[1]), dtype="int16")
    assert (answer[0], rate) == (200, MODEL.sample_rate)
    return samples


def test_callers_at_once_each_get_their_own_audio(connect):
    square = MEL[:, :80].T
    first = in_thread(post, connect, npy(MEL))
    second = post(connect, npy(square), "seed=7&temperature=0.5&layout=frames-first")
    assert np.array_equal(heard(first.result(PATIENCE)), spoken(MEL))
    assert np.array_equal(heard(second), spoken(square, seed=7, temperature=0.5, layout="frames-first"))


BAD = [
    (b"", "", "np.save"),
    (b"Hello, this is text.", "", "np.save"),
    (npy(MEL)[:-4], "", "np.save"),
    (npy(MEL).replace(b"(80, 195), }" + b" " * 12, b"(80, 195" + b"0" * 12 + b"), }"), "", "np.save"),
    (npy(np.array([{"mel": MEL}])), "", "allow_pickle"),
    (npy(np.array(["text"])), "", "real numbers"),
    (npy(MEL[:79]), "", "[80, frames]"),
    (npy(np.where(np.arange(195) == 190, np.nan, MEL)), "", "frame 190"),
    (npy(MEL), "seed=x", "'x'"),
    (npy(MEL), "seed=-1", "a seed must"),
    (npy(MEL), "speaker=1", "no speakers"),
    (npy(MEL), "recipe=recipe.json", "the query takes"),
    (npy(MEL), "stats=stats.npy", "the query takes"),
]


@pytest.mark.parametrize(("body", "query", "cause"), BAD, ids=range(len(BAD)))
def test_bad_input_is_400_with_its_cause(connect, body, query, cause):
    code, text = post(connect, body, query)
    assert code == 400 and cause in text.decode()
    assert is_idle(connect)


def test_audio_comes_as_it_is_made_and_hanging_up_ends_the_work(connect):
    before = status(connect)["samples"]
    with listening(connect) as start:
        assert np.array_equal(start, spoken(MEL)[: len(start)])
        assert status(connect)["callers"] == 1
    until(lambda: is_idle(connect))
    assert 0 < status(connect)["samples"] - before < LONG.shape[1] * MODEL.hop


def test_one_caller_too_many_is_503_until_another_hangs_up(connect):
    with listening(connect):
        with listening(connect):
            assert post(connect, npy(MEL))[0] == 503
        until(lambda: status(connect)["callers"] == 1)
        assert np.array_equal(heard(post(connect, npy(MEL))), spoken(MEL))  # beside one who has stopped reading
    until(lambda: is_idle(connect))


def test_hanging_up_during_the_upload_frees_the_place(connect):
    with connect() as connection:
        connection.request("POST", "/speak", npy(MEL)[:1000], {"Content-Length": str(len(npy(MEL)))})
        until(lambda: status(connect)["callers"] == 1)
    until(lambda: is_idle(connect))


def test_the_servers_own_recipe_and_size_limit(tmp_path):
    mel = MEL[:, :30] / np.float32(np.log(10))
    with serving(tmp_path, "--recipe", "speecht5", "--max-bytes", "10000") as connect:
        assert post(connect, npy(MEL[:, :31]))[0] == 413
        assert post(connect, iter([npy(MEL[:, :31])]))[0] == 413  # chunked, so with no length in advance
        assert np.array_equal(heard(post(connect, npy(mel))), spoken(mel, recipe="speecht5"))
