"""`synth --parallel`, `--join`, `--match-mel`, and audio as its input."""

import dataclasses
import io
from pathlib import Path

import numpy as np
import pytest
import soundfile

from tests.cli.running import ON_CPU, TINY, as_saved, files, samples, save
from tests.mel.samples import mel_in
from tests.scheduler.kit import tiny_model
from vocoder import Recipe, Vocoder
from vocoder.cli import speaking
from vocoder.corpus import joined
from vocoder.scheduler import segments

MODEL = dataclasses.replace(tiny_model(C=80, unfolds=(4, 64)), recipe=Recipe(name="tacotron2"))
LENGTHS = {"in/a.npy": 150, "in/b.npy": 3, "in/c.npy": 79}


@pytest.fixture
def voice(vocoder):
    MODEL.save("tiny.safetensors")
    for path, frames in LENGTHS.items():
        save(path, np.resize(mel_in(frames=20), (frames, 80)))
    with Vocoder.load(MODEL, device="cpu") as loaded:
        yield loaded


def test_parallel_files_are_those_of_the_parallel_call(vocoder, voice, monkeypatch):
    seams, make = [], segments.make_seams
    monkeypatch.setattr(segments, "make_seams", lambda earlier, *rest: seams.extend(earlier) or make(earlier, *rest))
    assert vocoder("synth", "in", "--parallel", "--seed", 3, *ON_CPU).errors == []
    assert len(seams) >= 3
    for path in LENGTHS:
        wanted = voice.synthesize(np.load(path), seed=3, parallel=True)
        np.testing.assert_array_equal(samples(path.replace("npy", "wav")), as_saved(wanted))


@pytest.mark.parametrize("parallel", [False, True])
@pytest.mark.parametrize("output", ["new/all.wav", "all.flac", "-"])
@pytest.mark.parametrize("group", [1000, 1 << 18])
def test_join_puts_the_mels_in_order_in_one_file(vocoder, voice, monkeypatch, parallel, output, group):
    monkeypatch.setattr(joined, "_GROUP_SAMPLES", group)
    again = ["in/b.npy", "in/b.npy"]
    status, out, errors = vocoder("synth", "in", *again, "--join", "-o", output, *["--parallel"] * parallel, *ON_CPU)
    wanted = np.concatenate(voice.synthesize_batch([np.load(path) for path in [*LENGTHS, *again]], parallel=parallel))
    assert (status, errors) == (0, [])
    np.testing.assert_array_equal(
        samples(io.BytesIO(out.encode("latin-1")) if output == "-" else output), as_saved(wanted)
    )


@pytest.mark.parametrize(
    ("options", "words"),
    [([], "--join needs -o"), (["-o", "out/"], "--join needs -o"), (["-o", "take.wav"], "the input")],
)
def test_join_needs_a_file_that_is_no_input(vocoder, options, words):
    soundfile.write("take.wav", np.zeros(999), 22_050)
    status, _, (error,) = vocoder("synth", "a.npy", "take.wav", "--join", *options, *ON_CPU)
    assert status == 2 and words in error and len(samples("take.wav")) == 999


@pytest.mark.parametrize(
    ("options", "streams"), [([], None), (["--parallel"], 77), (["--parallel", "--max-streams", 5], 5)]
)
def test_only_parallel_sizes_the_engine_to_the_job(vocoder, voice, monkeypatch, options, streams):
    asked, load = [], Vocoder.load
    monkeypatch.setattr(speaking, "on_a_terminal", lambda: True)
    monkeypatch.setattr(speaking, "streams_for", lambda *_: 77)
    monkeypatch.setattr(
        Vocoder, "load", lambda model, **given: asked.append(given["max_streams"]) or load(model, **given)
    )
    assert vocoder("synth", "in", *options, *ON_CPU).errors == []
    assert asked == [streams]


@pytest.mark.parametrize(
    ("frames", "options", "terminal", "said"),
    [
        (2000, [], True, 1),
        (2000, [], False, 0),
        (2000, ["--parallel"], True, 0),
        (2000, ["--max-streams", 1], True, 0),
        (300, [], True, 0),
    ],
)
def test_a_long_run_that_would_gain_much_says_so_on_a_terminal(
    vocoder, voice, monkeypatch, frames, options, terminal, said
):
    save("long.npy", np.resize(mel_in(frames=20), (frames, 80)))
    monkeypatch.setattr(speaking, "on_a_terminal", lambda: terminal)
    assert ["--parallel" in line for line in vocoder("synth", "long.npy", *options, *ON_CPU).errors] == [True] * said


@pytest.mark.parametrize(
    ("in_file", "flags", "wanted"),
    [(False, ["--match-mel"], True), (True, [], True), (True, ["--no-match-mel"], False)],
)
def test_the_flags_overrule_the_model_on_matching(vocoder, in_file, flags, wanted):
    dataclasses.replace(MODEL, match_mel=in_file).save("tiny.safetensors")
    assert vocoder("synth", "a.npy", *flags, *ON_CPU).errors == []
    with Vocoder.load(MODEL, device="cpu", match_mel=wanted) as voice:
        np.testing.assert_array_equal(samples("a.wav"), as_saved(voice.synthesize(np.load("a.npy"))))


@pytest.mark.parametrize("recipe", [[], ["--recipe", "vocos"]])
def test_audio_is_analysed_first_and_never_replaced(vocoder, recipe):
    Path("rec").mkdir()
    soundfile.write("rec/clip.wav", np.random.default_rng(0).normal(0, 0.01, 6000), 16_000)
    before = Path("rec/clip.wav").read_bytes()
    assert vocoder("mel", "rec/clip.wav", "-o", "clip.npy", *recipe, *TINY).status == 0
    assert vocoder("synth", "clip.npy", *recipe, *ON_CPU).status == 0
    assert vocoder("synth", "rec/clip.wav", "-o", "one.wav", *recipe, *ON_CPU).errors == []
    assert vocoder("synth", "rec", "-o", "out", *recipe, *ON_CPU).errors == []
    assert Path("one.wav").read_bytes() == Path("out/clip.wav").read_bytes() == Path("clip.wav").read_bytes()
    for output in ([], ["--overwrite"], ["-o", "rec/clip.wav"]):
        status, _, (error,) = vocoder("synth", "rec/clip.wav", *output, *ON_CPU)
        assert status == 2 and "overwrite the input" in error
    assert files("rec") == ["clip.wav"] and Path("rec/clip.wav").read_bytes() == before
