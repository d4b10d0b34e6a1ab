import json
import os
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import soundfile
from matplotlib.image import imread

from tests.cli.running import ON_CPU, files, save, start
from tests.mel.samples import some_stats, syllables
from tests.scheduler.kit import tiny_model
from vocoder.audio import read_audio
from vocoder.evaluation import plot
from vocoder.evaluation.pairing import Pair
from vocoder.evaluation.report import Scores, badness
from vocoder.model.recipes import RECIPES
from vocoder.results import has_mark

score = pytest.importorskip("vocoder.evaluation.measures").score  # it needs pesq

RATE = 22_050


@pytest.fixture(autouse=True)
def recordings(vocoder):
    model = replace(tiny_model(C=80, unfolds=(4, 64)), sample_rate=RATE, recipe=RECIPES["tacotron2"])
    model.save("tiny.safetensors")
    os.mkdir("rec")
    soundfile.write("rec/a.wav", syllables(4), RATE)
    soundfile.write("rec/b.flac", syllables(1.5, 48_000) / 2, 48_000)


@pytest.fixture
def evaluate(vocoder):
    def run(*arguments):
        status, out, errors = vocoder("evaluate", *arguments, *ON_CPU, "--json")
        return status, json.loads(out, parse_constant=pytest.fail), errors

    return run


@pytest.mark.parametrize(
    "options",
    [
        "",
        "--seed 3 --temperature 0.5 --precision float32 --max-streams 1",
        "--match-mel",
        "--parallel",
        "--recipe espnet --stats stats.npy",
    ],
)
def test_it_scores_what_synth_makes(vocoder, evaluate, options):
    save("stats.npy", some_stats())
    assert vocoder("synth", "rec/a.wav", "-o", "out.wav", *ON_CPU, *options.split()).status == 0
    expected = score(Pair(*read_audio("rec/a.wav"), *read_audio("out.wav")))
    status, report, errors = evaluate("rec/a.wav", *options.split())
    assert (status, errors, report["files"]) == (0, [], [{"file": "rec/a.wav", **expected._asdict()}])


def test_folders_and_lists_in_order_with_their_mean_and_worst(evaluate):
    Path("list.txt").write_text("rec/b.flac|Hello.\nrec/a.wav|Goodbye.\n")
    before, (status, report, _) = files(), evaluate("rec")
    a, b = report["files"]
    assert (status, a["file"], b["file"], files()) == (0, "rec/a.wav", "rec/b.flac", before)
    assert evaluate("list.txt")[1]["files"] == [b, a]
    for name, worst in {"pesq": min, "stoi": min, "mel_error": max, "dropped_frames": max}.items():
        assert report["mean"][name] == pytest.approx((a[name] + b[name]) / 2)
        assert report["worst"][name] == worst(a[name], b[name])


def test_clips_without_a_score_spoil_neither_the_mean_nor_the_table(vocoder, evaluate):
    soundfile.write("short.wav", syllables()[3000:5000], RATE)
    soundfile.write("silent.wav", np.zeros(RATE), RATE)
    inputs = "short.wav", "rec/b.flac", "silent.wav"
    status, report, errors = evaluate(*inputs)
    short, b, silent = report["files"]
    assert status == 0 and sorted(line.split(": ")[2] for line in errors) == ["short.wav", "silent.wav"]
    for name in ("pesq", "stoi"):
        assert (short[name], silent[name], report["scored"][name]) == (None, None, 1)
        assert report["mean"][name] == report["worst"][name] == pytest.approx(b[name])
    lines = [line.split() for line in vocoder("evaluate", *inputs, *ON_CPU).out.splitlines()]
    assert [line[-1] for line in lines] == ["file", *inputs, "mean", "worst", "scored"]
    assert [line[0] for line in lines] == ["PESQ", "-", shown := f"{b['pesq']:.2f}", "-", shown, shown, "1"]


def test_bad_files_are_reported_and_the_rest_scored(evaluate):
    soundfile.write("empty.wav", [], RATE)
    soundfile.write("click.wav", [0.5] * 20, RATE)
    bad = "a.npy", "gone.wav", "empty.wav", "click.wav"
    status, report, errors = evaluate(*bad, "rec/b.flac", "--recipe", "hifigan")
    assert (status, [file["file"] for file in report["files"]]) == (2, ["rec/b.flac"])
    assert all(f"error: {name}: " in line for name, line in zip(bad, errors, strict=True))


def test_with_nothing_scored_there_is_json_and_no_plot(evaluate):
    status, report, _ = evaluate("gone.wav", "--plot", "plot.png")
    assert (status, report["files"], report["mean"]["pesq"], os.path.exists("plot.png")) == (2, [], None, False)


@pytest.mark.parametrize("option", ["--seed=-1", "--speaker=x", "--recipe=x", "--stats=x", "--plot=a.wav", "--plot="])
def test_a_bad_option_is_reported_once(vocoder, option):
    status, out, errors = vocoder("evaluate", "rec", option, *ON_CPU)
    assert (status, out, len(errors)) == (2, "", 1)


@pytest.mark.parametrize("package", ["pesq", "pystoi", "matplotlib"])
def test_a_missing_package_names_the_extra(vocoder, monkeypatch, package):
    monkeypatch.setitem(sys.modules, package, None)
    status, _, (error,) = vocoder("evaluate", "rec", "--plot", "plot.png", *ON_CPU)
    assert status == 1 and f"needs {package};" in error and "[evaluate]" in error


def test_help_needs_no_extra():
    with start("evaluate", "--help", python=["-X", "importtime"]) as process:
        imported = {line.decode().rpartition("|")[2].strip() for line in process.stderr}
    assert "numpy" in imported and not imported & {"pesq", "pystoi", "matplotlib"}


def test_the_plot_is_a_small_picture_of_the_worst_clip(evaluate):
    status, report, errors = evaluate("rec", "--plot", "new/all.png")
    best, worst = sorted(report["files"], key=lambda file: -file["pesq"])
    assert (status, errors) == (0, []) and os.path.getsize("new/all.png") < 300_000
    for file in (best, worst):
        evaluate(file["file"], "--plot", "one.png")
        assert np.array_equal(imread("one.png"), imread("new/all.png")) == (file is worst)


def test_a_clip_without_pesq_is_the_worst_only_if_its_speech_was_lost():
    short, good, bad, lost = (
        Scores(None, None, 9, 0),
        Scores(4, 1, 0.3, 2),
        Scores(2, 1, 0.2, 0),
        Scores(None, 0, 4, 90),
    )
    assert sorted([bad, lost, short, good], key=badness) == [short, good, bad, lost]


def test_the_plot_shows_what_is_missing_at_its_time_and_frequency():
    noise, time = np.random.default_rng(0).normal(0, 0.01, 30 * RATE), np.arange(30 * RATE) / RATE
    tone = np.sin(2 * np.pi * 3000 * time) * (time > 20) / 10
    figure = plot.draw(Pair(noise + tone, RATE, noise, RATE), "")
    recording, output, difference = (axes.images[0] for axes in figure.axes[:3])
    rows, columns = np.nonzero(difference.get_array() < -20)
    (_, seconds, _, kilohertz), (height, width) = difference.get_extent(), difference.get_array().shape
    assert columns.min() / width * seconds == pytest.approx(20, abs=0.1)
    assert rows.mean() / height * kilohertz == pytest.approx(3, abs=0.05)
    assert recording.get_array().max() == 0 and output.get_array().max() < -20


@pytest.mark.parametrize(("name", "start"), [("p.PNG", b"\x89PNG"), ("p.svg", b"<?xml"), ("p.pdf", b"%PDF")])
def test_any_clip_can_be_plotted_under_any_name(evaluate, name, start):
    soundfile.write(odd := b"$\\x$ \xff.wav", np.zeros(20), RATE)
    status, _, errors = evaluate(os.fsdecode(odd), "--plot", name)
    assert (status, len(errors)) == (0, 1) and Path(name).read_bytes().startswith(start)
    assert has_mark(name, "evaluate")


@pytest.mark.parametrize("target", ["rec/a.wav", "list.txt", "tiny.safetensors"])
def test_the_plot_never_replaces_an_input(vocoder, target):
    Path("list.txt").write_text("rec\n")
    os.symlink(target, "link.png")
    before = Path(target).read_bytes()
    for name, words in ((target, ".png"), ("link.png", "overwrite the input")):
        status, _, (error,) = vocoder("evaluate", "list.txt", "--plot", name, "--overwrite", *ON_CPU)
        assert status == 2 and words in error
    assert Path(target).read_bytes() == before
