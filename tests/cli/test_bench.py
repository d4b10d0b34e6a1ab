import json
import sys
from pathlib import Path

import pytest

from vocoder import bench
from vocoder.cli import main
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


def test_the_figures_agree_with_each_other(device, model_file, peer, capsys):
    options = ["--model", model_file, "--device", device, "--streams", "3", "--seconds", "0.01", "--playback", "0.01"]
    assert main(["bench", *options, "--peer", peer, "--json"]) == 0
    results = json.loads(capsys.readouterr().out)
    assert results["samples_per_second"] == pytest.approx(3000 * results["khz_per_stream"])
    assert results["khz_range"][0] <= results["khz_per_stream"] <= results["khz_range"][1]
    assert 0 < results["first_audio_ms_median"] <= results["first_audio_ms_p99"]
    assert results["peer_khz_per_stream"] == 3
    assert main(["bench", *options]) == 0
    assert "kHz" in capsys.readouterr().out


@pytest.mark.parametrize("streams", [1, 528, 4096])
def test_the_peer_is_asked_for_no_more_conditioning_than_it_can_count(peer, streams):
    Path(peer).write_text(Path(peer).read_text().replace("'-m'", "'-n'"))  # now it reports its samples
    samples = bench.peer_khz(peer, random_model(**SHAPES["nv-large"]), streams, "float16")
    assert 0 < samples * streams * 20 * 128 * 4 < 2**31


def test_our_figures_outlive_a_peer_that_fails(model_file, peer, capsys):
    Path(peer).write_text("#!/bin/sh\nexit 1")
    assert main(["bench", "--model", model_file, "--seconds", "0.01", "--peer", peer, "--json"]) == 1
    printed = capsys.readouterr()
    assert json.loads(printed.out)["khz_per_stream"] > 0
    assert "reported no speed" in printed.err


def test_an_engine_that_fails_its_check_is_not_timed(model_file, monkeypatch, capsys):
    monkeypatch.setattr("vocoder.engine.checks.TOLERANCES", {"float16": 0, "float32": 0, "float64": 0})
    monkeypatch.delattr(bench, "throughput")
    assert main(["bench", "--model", model_file, "--device", "cpu"]) == 1
    assert "from the reference's" in capsys.readouterr().err


@pytest.mark.parametrize(
    "options", [["--streams", "0"], ["--seconds", "nan"], ["--shape", "nv-large"], ["--peer", "absent"]]
)
def test_bad_usage_exits_with_2(model_file, options):
    assert main(["bench", "--model", model_file, "--seconds", "0.01", *options]) == 2
