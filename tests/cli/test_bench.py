import json
import sys
import types
from pathlib import Path

import pytest

from tests.scheduler.kit import Instant, voice_on
from vocoder.bench import speed
from vocoder.bench.peer import peer_khz
from vocoder.bench.playback import Player
from vocoder.cli import main
from vocoder.cpu.versions import usable_versions
from vocoder.model.shapes import SHAPES, random_model


@pytest.fixture
def model_file(tmp_path):
    random_model(L=2, R=8, H=8, S=8, M=16, O=16, C=4, unfolds=(2, 8)).save(tmp_path / "tiny.safetensors")
    return str(tmp_path / "tiny.safetensors")


@pytest.fixture
def peer(tmp_path):
    """Reports its mode as its speed."""
    program = tmp_path / "perf"
    program.write_text(
        f"#!{sys.executable} -S\nimport sys\nprint(*(f'Sample rate: {{a[2:]}} kHz' for a in sys.argv if a[:2] == '-m'))"
    )
    program.chmod(0o755)
    return str(program)


def test_the_figures_are_those_of_an_engine_of_known_speed(monkeypatch):
    """On a clock that only the engine moves, by 10 microseconds a step."""
    backend, clock = Instant(random_model(L=1, unfolds=(2, 8)), 4), types.SimpleNamespace(now=0.0)
    start = backend.start

    def timed_start(round):
        clock.now += 1e-5 * round.tasks["steps"].max()
        return start(round)

    backend.start = timed_start
    monkeypatch.setattr(speed, "time", types.SimpleNamespace(perf_counter=lambda: clock.now))
    with voice_on(backend) as voice:
        results = speed.throughput(voice, 3, 0.5)
        assert (results["khz_per_stream"], results["samples_per_second"]) == pytest.approx((100, 300_000))
        assert results["times_real_time"] == pytest.approx(100 / 22.05)
        assert 45_000 <= results["samples_per_stream"] <= 50_016
        assert speed.throughput(voice, 1, 0.5, utterance=2)["samples_per_stream"] == 44_112
        assert 4410 / 4 < speed.parallel(voice, 20)["parallel_ms"] < 4410 / 2


def test_a_player_is_behind_by_what_it_lacked():
    player = Player(1000)
    for samples, now in [(100, 5.0), (100, 5.08), (100, 5.23), (100, 5.24)]:
        player.take(samples, now)
    assert player.least_lead == pytest.approx(-0.03)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_every_option_adds_its_result(device, model_file, peer, capsys):
    options = ["--model", model_file, "--device", device, "--streams", "3", "--seconds", "0.01", "--playback", "0.01"]
    more = ["--event-loop", "--parallel", "1", "--corpus", "1", "--wrapper", "--peer", peer, "--json"]
    assert main(["bench", *options, *more]) == 0
    results = json.loads(capsys.readouterr().out)
    assert all(results[name] > 0 for name in ("parallel_ms", "corpus_seconds", "wrapper_khz_per_stream"))
    assert results["peer_khz_per_stream"] == 3
    assert results["cpu_kernel"] == (usable_versions()[0].name if device == "cpu" else None)
    assert main(["bench", *options]) == 0
    labels = [line[:12].strip() for line in capsys.readouterr().out.splitlines()]
    assert labels[-2:] == ["first audio", "playback"]


def test_the_host_is_timed_with_no_engine(model_file, capsys, monkeypatch):
    monkeypatch.delattr("vocoder.cli.bench.load_voice")
    options = ["bench", "--host", "--model", model_file, "--streams", "3", "--corpus", "2"]
    assert main([*options, "--json"]) == 0
    results = json.loads(capsys.readouterr().out)
    assert set(results) == {"host_ms_per_parallel_mel", "host_samples_per_second", "host_us_per_piece"}
    assert main(options) == 0
    assert len(capsys.readouterr().out.splitlines()) == 3


@pytest.mark.gpu
def test_plans_are_timed_beside_their_estimates(model_file, capsys):
    assert main(["bench", "--model", model_file, "--plans", "--streams", "600", "--seconds", "0.05", "--json"]) == 0
    rows = json.loads(capsys.readouterr().out)
    assert len({row["plan"] for row in rows}) == len(rows) > 1
    assert all(set(row) == {"plan", "lone_cycles", "lone_estimate", "full_cycles", "full_estimate"} for row in rows)


@pytest.mark.parametrize("streams", [1, 528, 4096])
def test_the_peer_is_asked_for_no_more_conditioning_than_it_can_count(peer, streams):
    Path(peer).write_text(Path(peer).read_text().replace("'-m'", "'-n'"))  # now it reports its samples
    samples = peer_khz(peer, random_model(**SHAPES["nv-large"]), streams, "float16")
    assert 0 < samples * streams * 20 * 128 * 4 < 2**31


def test_our_figures_outlive_a_peer_that_fails(model_file, peer, capsys):
    Path(peer).write_text("#!/bin/sh\nexit 1")
    assert main(["bench", "--model", model_file, "--seconds", "0.01", "--peer", peer, "--json"]) == 1
    printed = capsys.readouterr()
    assert json.loads(printed.out)["khz_per_stream"] > 0
    assert "reported no speed" in printed.err


@pytest.mark.parametrize("options", [["--wrapper"], ["--peer", "perf"]])
def test_a_shape_that_nv_wavenet_cannot_run_is_refused_before_any_timing(options, monkeypatch, capsys):
    monkeypatch.delattr("vocoder.cli.bench.load_voice")
    assert main(["bench", *options]) == 2
    assert "--model nv-large" in capsys.readouterr().err


def test_an_engine_that_fails_its_check_is_not_timed(model_file, monkeypatch, capsys):
    monkeypatch.setattr("vocoder.checks.TOLERANCES", {"float16": 0, "float32": 0, "float64": 0})
    monkeypatch.delattr(speed, "throughput")
    assert main(["bench", "--model", model_file, "--device", "cpu"]) == 1
    assert "from the reference's" in capsys.readouterr().err


@pytest.mark.parametrize(
    "options",
    [
        ["--streams", "0"],
        ["--seconds", "nan"],
        ["--shape", "nv-large"],
        ["--peer", "absent"],
        ["--event-loop"],
        ["--host", "--parallel", "1"],
        ["--plans", "--device", "cpu"],
        ["--plans", "--precision", "int8"],
    ],
)
def test_bad_usage_exits_with_2(model_file, options):
    assert main(["bench", "--model", model_file, "--seconds", "0.01", *options]) == 2
