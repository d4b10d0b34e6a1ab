"""`synth` replaces only the audio that it made."""

import os
import wave
from pathlib import Path

import numpy as np
import pytest
import soundfile

from tests.cli.running import ON_CPU, TINY, files, samples, save, spoken
from tests.mel.samples import mel_in, model_for, syllables
from vocoder import Vocoder
from vocoder.audio import read_audio, write_audio
from vocoder.cli import synth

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
    status, out, (error,) = vocoder(*command)
    assert (status, out, contents()) == (2, "", before) and "--overwrite" in error and f"b.{format} and 1 more" in error

    assert vocoder(*command, "--skip-existing") == (0, f"rec/a.{format}\n", [])
    assert before.items() < contents().items()
    assert vocoder(*command, "--overwrite").status == 0
    assert len(samples(f"rec/b.{format}")) == len(mel_in()) * model_for().hop


def test_naming_the_very_file_replaces_it_but_not_the_files_of_a_batch(vocoder):
    save("batch.npy", np.stack([mel_in(frames=9)] * 2))
    for name in ("b.wav", "b_1.wav"):
        soundfile.write(name, syllables(), 22_050)
    assert vocoder("synth", "batch.npy", "-o", "b.wav", *ON_CPU).status == 2 and "b_0.wav" not in files()
    assert vocoder("synth", "a.npy", "-o", "b.wav", *ON_CPU).status == 0 and len(samples("b.wav")) == LENGTH


@each_format
def test_its_own_result_is_replaced_whatever_its_length(vocoder, format):
    for frames in (20, 7):
        save("a.npy", mel_in(frames=frames))
        assert vocoder("synth", "a.npy", "--format", format, *ON_CPU).errors == []
        assert len(samples(f"a.{format}")) == frames * model_for().hop


@each_format
@pytest.mark.parametrize("recipe", ["tacotron2", "espnet-24k"])
def test_an_unmarked_result_of_exactly_the_length_is_replaced(vocoder, format, recipe):
    save("a.npy", mel := mel_in(recipe))
    with Vocoder.load(model_for(), device="cpu") as voice:  # which saves as the first release's synth did
        voice.save(f"a.{format}", voice.synthesize(mel, recipe=recipe, seed=1))
    before = contents()
    assert vocoder("synth", "a.npy", "--format", format, "--recipe", recipe, *ON_CPU).errors == []
    assert contents() != before


@each_format
@pytest.mark.parametrize(
    "record",
    [
        lambda path: write_audio(path, np.zeros(LENGTH + 1), 22_050),
        lambda path: write_audio(path, np.zeros(LENGTH), 16_000),
        lambda path: soundfile.write(path, np.zeros((LENGTH, 2)), 22_050),
        lambda path: soundfile.write(path, np.zeros(LENGTH), 22_050, "PCM_24", format="WAV"),
        lambda path: Path(path).write_text("not even audio"),
        lambda path: Path(path).touch(),
    ],
    ids=["longer", "other rate", "stereo", "24 bits", "text", "empty"],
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
