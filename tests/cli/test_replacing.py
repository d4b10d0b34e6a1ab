"""A command replaces only what is empty or what it made, and leaves no file half written."""

import os
import wave
from pathlib import Path

import numpy as np
import pytest
import soundfile

from tests.cli.running import ON_CPU, TINY, files, samples, save, spoken, start
from tests.mel.samples import mel_in, model_for, syllables
from vocoder.audio import read_audio, write_audio
from vocoder.cli import synth
from vocoder.files import replacing

each_format = pytest.mark.parametrize("format", ["wav", "flac", "ogg"])
LENGTH = 20 * model_for().hop  # of a.npy's audio


def contents():
    return {name: Path(name).read_bytes() for name in files()}


@each_format
def test_mel_and_then_synth_leave_the_recordings_and_write_nothing(vocoder, format):
    os.mkdir("rec")
    for name in "bc":
        soundfile.write(f"rec/{name}.{format}", syllables(), 22_050)
    assert vocoder("mel", "rec", *TINY).status == 0
    save("rec/a.npy")
    before, command = contents(), ("synth", "rec", "--format", format, *ON_CPU)
    status, out, (_, error) = vocoder(*command)
    assert (status, out, contents()) == (2, "", before) and "--overwrite" in error and f"b.{format} and 1 more" in error

    assert vocoder(*command, "--skip-existing")[:2] == (0, f"rec/a.{format}\n")
    assert before.items() < contents().items()
    assert vocoder(*command, "--overwrite").status == 0
    assert len(samples(f"rec/b.{format}")) == len(mel_in()) * model_for().hop


COMMANDS = {
    "synth": ("out.wav", ["synth", "a.npy", *ON_CPU, "-o"]),
    "synth --join": ("out.ogg", ["synth", "a.npy", "--join", *ON_CPU, "-o"]),
    "mel": ("out.npy", ["mel", "take.wav", *TINY, "-o"]),
    "convert": ("out.safetensors", ["convert", "tiny.safetensors", "-o"]),
    "dump": ("out.npz", ["dump", "--samples", 4, *ON_CPU, "-o"]),
    "recipe": ("out.json", ["recipe", "take.wav", "a.npy", "-o"]),
}
FOREIGN = {
    ".wav": lambda path: write_audio(path, np.zeros(LENGTH), 22_050),
    ".ogg": lambda path: write_audio(path, np.zeros(LENGTH), 22_050),
    ".npy": lambda path: np.save(path, mel_in().T.copy()),
    ".safetensors": lambda path: model_for().save(path),
    ".npz": lambda path: np.savez(path, mel=mel_in()),
    ".json": lambda path: Path(path).write_text('{"sample_rate": 22050}'),
}


@pytest.mark.parametrize("command", COMMANDS)
def test_even_a_file_that_is_named_is_replaced_only_if_empty_or_its_own_or_with_overwrite(
    vocoder, monkeypatch, command
):
    monkeypatch.setattr("vocoder.cli.recipe.identify_recipe", lambda *_, **__: (model_for().recipe, 0))
    soundfile.write("take.wav", syllables(), 22_050)
    output, arguments = COMMANDS[command]
    FOREIGN[Path(output).suffix](output)
    before = contents()
    status, _, (error,) = vocoder(*arguments, output)
    assert (status, contents()) == (2, before) and "--overwrite" in error
    assert vocoder(*arguments, output, "--overwrite").status == 0 and contents() != before
    assert vocoder(*arguments, output).status == 0
    Path(output).write_bytes(b"")
    Path(".vocoder-0123456789abcdef.part").write_text("of a run that was killed")
    assert vocoder(*arguments, output).status == 0 and os.path.getsize(output)
    assert files() == sorted(before)


def test_the_scratch_file_of_a_run_that_is_still_writing_is_left(vocoder):
    with replacing("other.wav") as scratch:
        scratch.write_text("half")
        assert vocoder("synth", "a.npy", *ON_CPU).status == 0
    assert Path("other.wav").read_text() == "half"


@pytest.mark.parametrize("bad", ["typo.npy", "nan.npy"])
def test_a_join_with_a_bad_part_leaves_the_old_file(vocoder, bad):
    save("nan.npy", np.full((80, 3), np.nan))
    vocoder("synth", "a.npy", "a.npy", "--join", "-o", "book.wav", *ON_CPU)
    before = contents()
    assert vocoder("synth", "a.npy", bad, "--join", "-o", "book.wav", *ON_CPU)[:2] == (2, "") and contents() == before


def test_a_run_that_is_stopped_has_printed_every_file_that_it_made(vocoder):
    for number in range(300):
        save(f"in/{number}.npy")
    with start("synth", "in", "-o", "out", "--parallel", *ON_CPU) as process:
        first = process.stdout.readline()
        process.terminate()
        printed = (first + process.stdout.read()).decode().split()
    assert sorted(printed) == [f"out/{name}" for name in files("out")]


@each_format
def test_its_own_result_is_replaced_whatever_its_length(vocoder, format):
    for frames in (20, 7):
        save("a.npy", mel_in(frames=frames))
        assert vocoder("synth", "a.npy", "--format", format, *ON_CPU).errors == []
        assert len(samples(f"a.{format}")) == frames * model_for().hop


@each_format
@pytest.mark.parametrize(
    "record",
    [
        lambda path: write_audio(path, np.zeros(LENGTH), 22_050),
        lambda path: write_audio(path, np.zeros(LENGTH), 16_000),
        lambda path: soundfile.write(path, np.zeros((LENGTH, 2)), 22_050),
        lambda path: soundfile.write(path, np.zeros(LENGTH), 22_050, "PCM_24", format="WAV"),
        lambda path: Path(path).write_text("vocoder synth"),
    ],
    ids=["as long as the result", "other rate", "stereo", "24 bits", "text"],
)
def test_anything_else_is_kept(vocoder, format, record):
    record(f"a.{format}")
    before = contents()
    assert vocoder("synth", "a.npy", "--format", format, *ON_CPU).status == 2 and contents() == before


def test_a_recording_behind_a_link_is_kept(vocoder):
    soundfile.write("master.wav", syllables(), 22_050)
    os.symlink("master.wav", "a.wav")
    assert vocoder("synth", "a.npy", *ON_CPU).status == 2 and len(samples("master.wav")) == len(syllables())


def test_a_recording_that_appears_during_the_run_is_kept(vocoder, monkeypatch):
    def open_voice(*arguments, load=synth.open_voice):
        soundfile.write("a.wav", syllables(), 22_050)
        return load(*arguments)

    monkeypatch.setattr(synth, "open_voice", open_voice)
    status, _, (error,) = vocoder("synth", "a.npy", *ON_CPU)
    assert status == 2 and "--overwrite" in error and len(samples("a.wav")) == len(syllables())


@pytest.mark.parametrize("format", ["wav", "flac"])
def test_the_mark_is_a_software_tag_and_the_same_every_time(vocoder, format):
    for output in ("first", "second"):
        vocoder("synth", "a.npy", "-o", output, "--format", format, *ON_CPU)
    assert Path(f"first/a.{format}").read_bytes() == Path(f"second/a.{format}").read_bytes()
    with soundfile.SoundFile(f"first/a.{format}") as sound:
        assert sound.software.startswith("vocoder synth")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("frames", [0, 20])
def test_a_marked_wav_reads_as_a_plain_one(vocoder, frames):
    save("a.npy", mel_in(frames=frames))
    vocoder("synth", "a.npy", *ON_CPU)
    wanted = spoken(mel_in(frames=frames))
    with wave.open("a.wav") as file:
        assert file.readframes(999) == wanted.tobytes() == Path("a.wav").read_bytes()[44:][: wanted.nbytes]
    np.testing.assert_array_equal(read_audio("a.wav")[0] * 32768, wanted)
