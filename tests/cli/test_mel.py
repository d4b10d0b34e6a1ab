import os
from pathlib import Path

import numpy as np
import pytest
import soundfile

from tests.cli.running import TINY, files, save
from tests.mel.samples import mel_in, some_stats, syllables


@pytest.fixture(autouse=True)
def recording(vocoder):
    soundfile.write("b.wav", syllables(), 22_050, "FLOAT")


def test_audio_becomes_a_mel_beside_it(vocoder):
    assert vocoder("mel", "b.wav", *TINY) == (0, "b.npy\n", [])
    np.testing.assert_array_equal(np.load("b.npy"), mel_in().T)


def test_any_rate_and_channel_count(vocoder):
    time = np.arange(48_000) / 48_000
    tone = np.sin(2 * np.pi * 440 * time)
    soundfile.write("wide.flac", np.stack([0.6 * tone, 0 * tone, 0.3 * tone], 1), 48_000)
    soundfile.write("plain.flac", 0.3 * tone[::2], 24_000)
    assert vocoder("mel", "wide.flac", "plain.flac", *TINY).status == 0
    assert np.load("wide.npy").shape == (80, 87)
    np.testing.assert_allclose(np.exp(np.load("wide.npy")), np.exp(np.load("plain.npy")), atol=0.01)


def test_a_named_recipe_with_and_without_statistics(vocoder):
    save("stats.npy", stats := some_stats())
    assert vocoder("mel", "b.wav", "--recipe", "espnet", "-o", "raw.npy").status == 0
    assert vocoder("mel", "b.wav", "--recipe", "espnet", "--stats", "stats.npy").status == 0
    np.testing.assert_array_equal(np.load("raw.npy"), mel_in("espnet").T)
    np.testing.assert_allclose(np.load("b.npy").T * stats[1] + stats[0], mel_in("espnet"), atol=1e-5)


@pytest.mark.parametrize("name", ["tacotron2", "hifigan", "speecht5"])
def test_matches_each_projects_own_function(vocoder, shared, name):
    assert vocoder("mel", shared / "mels/recipes/clip.wav", "--recipe", name, "-o", ".").status == 0
    np.testing.assert_allclose(np.load("clip.npy").T, np.load(shared / "mels/recipes/expected.npz")[name], atol=1e-3)


def test_bad_files_are_reported_and_the_rest_made(vocoder):
    soundfile.write("empty.wav", [], 8000)
    soundfile.write("b.flac", syllables(), 22_050)
    status, _, errors = vocoder("mel", "a.npy", "empty.wav", "b.wav", "b.flac", "-o", "out", *TINY)
    assert (status, files("out")) == (2, ["b.npy"])
    assert all(words in line for words, line in zip(["overwrite", "as audio", "no samples"], errors, strict=True))


@pytest.mark.parametrize("output", ["b.wav", "-"])
def test_the_output_must_be_npy(vocoder, output):
    assert vocoder("mel", "b.wav", "-o", output, *TINY).status == 2
    assert soundfile.info("b.wav").frames == len(syllables())


def test_skip_existing_resumes(vocoder):
    os.link("b.wav", "a.wav")
    assert vocoder("mel", ".", "--skip-existing", *TINY)[:2] == (0, "b.npy\n")
    assert np.load("a.npy").shape == (80, 20)


@pytest.mark.parametrize(("command", "ending"), [("mel", "npy"), ("synth", "wav")])
def test_a_folder_gives_its_audio_under_any_name_and_one_line_tells_the_rest(vocoder, command, ending):
    os.mkdir("rec")
    for name, container in {"a.aifc": "AIFF", "b.rf64": "RF64", "c": "CAF", "d.au": "AU", "e.mp3": "MP3"}.items():
        soundfile.write(f"rec/{name}", syllables()[:3000], 8000, format=container)
    Path("rec/a.lab").write_text("Hello there. " * 99, "utf-16")
    Path("rec/b.lab").write_text("xylophone")
    status, _, (warning,) = vocoder(command, "rec", "-o", "out", *TINY)
    assert (status, files("out")) == (0, [f"{name}.{ending}" for name in "abcde"])
    assert "a.lab" in warning and "b.lab" in warning
