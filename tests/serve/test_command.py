"""`vocoder serve`, its example client and its benchmark, as processes on loopback."""

import contextlib
import json
import os
import re
import signal
import socket
import subprocess
import sys
from http.client import HTTPConnection

import numpy as np
import pytest

from tests.cli.running import start
from tests.scheduler.kit import PATIENCE
from tests.serve.kit import LONG, MEL, MODEL, ROOT, heard, npy, spoken
from vocoder.cli import main

TINY = ("--model", "tiny.safetensors", "--device", "cpu")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("VOCODER_TOKEN", raising=False)
    MODEL.save("tiny.safetensors")


@contextlib.contextmanager
def serving(*options):
    """Yields the process, all that it said as it started, and a connection to it."""
    with start("serve", *TINY, "--port", "0", *options, text=True) as process:
        try:
            said = ""
            while not (ready := re.search(r"http://127\.0\.0\.1:(\d+)", said)):
                line = process.stderr.readline()
                assert line, said
                said += line
            with contextlib.closing(HTTPConnection("127.0.0.1", int(ready[1]), timeout=PATIENCE)) as connection:
                yield process, said, connection
        finally:
            process.kill()


def run_python(script, *arguments):
    command, environment = [sys.executable, ROOT / script, *arguments], os.environ | {"PYTHONPATH": str(ROOT)}
    return subprocess.run(command, env=environment, capture_output=True, timeout=2 * PATIENCE)


def test_sigterm_lets_a_running_call_finish(monkeypatch):
    monkeypatch.setenv("VOCODER_TOKEN", "secret\n")
    with serving("--headroom", "0.001", "--max-callers", "3", "--grace", "600") as (process, said, connection):
        assert "for 3 caller(s)" in said
        connection.request("GET", "/status")
        assert (response := connection.getresponse()).status == 401 and response.read()
        connection.request("POST", "/speak", npy(LONG), {"Authorization": "Bearer secret"})
        response = connection.getresponse()
        process.terminate()
        assert json.loads(process.stderr.readline())["status"] == 401
        assert "stopping" in process.stderr.readline()
        assert np.array_equal(heard(response.read()), spoken(LONG))
        out, err = process.communicate(timeout=PATIENCE)
    assert (process.returncode, out, json.loads(err)["status"]) == (0, "", 200)


@pytest.mark.parametrize(("grace", "signals"), [("0", 1), ("600", 2)], ids=["the deadline", "a second signal"])
def test_a_call_that_does_not_finish_is_cut_short_by(grace, signals):
    with serving("--headroom", "0", "--grace", grace, "--timeout", "600") as (process, _, connection):
        connection.request("POST", "/speak", npy(np.tile(LONG, 10)))
        response = connection.getresponse()
        assert response.status == 200
        process.terminate()
        assert "stopping" in process.stderr.readline()
        if signals == 2:
            process.send_signal(signal.SIGINT)
        assert (process.wait(PATIENCE), json.loads(process.stderr.read())["status"]) == (0, 503)
        response.close()


def test_an_engine_that_is_too_slow_says_so_and_serves_one():
    with serving("--device", "reference", "--headroom", "100") as (_, said, _):
        assert "even one caller gets less than 100 times" in said and "for 1 caller(s)" in said


def test_the_example_client():
    np.save("bad.npy", MEL * np.nan)
    with serving("--headroom", "0") as (_, _, connection):
        url = f"ws://127.0.0.1:{connection.port}/stream?seed=1"
        good, bad = (
            run_python("examples/stream_client.py", url, mel) for mel in (ROOT / "examples/mel.npy", "bad.npy")
        )
    assert good.returncode == 0 and good.stdout == spoken(MEL, seed=1).tobytes()
    assert bad.returncode == 1 and b"holds NaN" in bad.stderr


def test_the_example_client_sends_its_pieces_in_order():
    names = [f"{index}.npy" for index in range(9)]
    for name, piece in zip(names, np.array_split(LONG, len(names), axis=1), strict=True):
        np.save(name, piece)
    with serving("--headroom", "0", "--max-bytes", "100000") as (_, _, connection):  # which has room for only two
        done = run_python("examples/stream_client.py", f"ws://127.0.0.1:{connection.port}/stream", *names)
    assert done.returncode == 0 and done.stdout == spoken(LONG).tobytes()


@pytest.mark.parametrize("way", [(), ("--websocket", "10")], ids=["post", "websocket"])
def test_the_benchmark_counts_its_callers(way):
    server = (*TINY, "--headroom", "0", "--max-callers", "2")
    done = run_python("scripts/bench_serve.py", "--seconds", "0.5", "--frames", "100", *way, *server)
    assert done.returncode == 0, done.stderr
    counts = {name: int(count) for name, count in re.findall(r"^(\w+) +(-?\d+)", done.stdout.decode(), re.M)}
    assert (counts["capacity"], counts["offered"]) == (2, 6)
    assert counts["admitted"] >= 2 and counts["admitted"] + counts["refused"] >= 6


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--port", "70000"], "--port must"),
        (["--timeout", "0"], "--timeout must"),
        (["--headroom", "nan"], "--headroom must"),
        (["--max-callers", "0"], "--max-callers must"),
        (["--host", "::g"], "is no address"),
        (["--recipe", "nobodys"], "nobodys"),
    ],
)
def test_a_bad_option_is_refused_at_the_start(options, cause, capsys):
    assert main(["serve", *TINY, "--port", "0", *options]) == 2
    assert cause in capsys.readouterr().err


@pytest.mark.parametrize("host", ["0.0.0.0", "::"])
@pytest.mark.parametrize(
    ("token", "options", "allowed"),
    [("", [], False), (" ", [], False), ("a", [], True), ("", ["--allow-anonymous"], True)],
)
def test_beyond_loopback_takes_a_token_or_a_waiver(host, token, options, allowed, monkeypatch, capsys):
    def never_listen(address, **_):
        raise OSError(0, f"it reached {address[0]}")

    monkeypatch.setattr(socket, "create_server", never_listen)
    monkeypatch.setenv("VOCODER_TOKEN", token)
    assert main(["serve", *TINY, "--host", host, *options]) == (1 if allowed else 2)
    assert (f"it reached {host}" if allowed else "set VOCODER_TOKEN") in capsys.readouterr().err


def test_a_port_that_is_taken_is_named(capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        assert main(["serve", *TINY, "--port", port]) == 1
    assert port in capsys.readouterr().err


def test_without_the_extra_it_says_what_to_install(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "prometheus_client", None)
    assert main(["serve", *TINY]) == 1
    assert "`serve` extra" in capsys.readouterr().err
