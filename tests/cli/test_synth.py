import gc
import io
import os
import pickle
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import soundfile

from tests.cli.running import ON_CPU, as_saved, files, frames_made, samples, save, spoken
from tests.formats.writers import write_ark, write_h5
from tests.mel.samples import mel_in, model_for, model_without_conditioner, some_stats, syllables
from vocoder import Vocoder
from vocoder.mel.analysis import make_mel
from vocoder.model.recipes import RECIPES


def test_a_mel_becomes_a_wav_beside_it(vocoder):
    assert vocoder("synth", "a.npy", "--seed", 5, "--temperature", 0.5, *ON_CPU) == (0, "a.wav\n", [])
    assert soundfile.info("a.wav").samplerate == 22_050
    np.testing.assert_array_equal(samples("a.wav"), spoken(np.load("a.npy"), seed=5, temperature=0.5))


@pytest.mark.parametrize("frames", [0, 1, 4])
def test_the_shortest_mels(vocoder, frames):
    save("a.npy", mel_in(frames=frames))
    assert vocoder("synth", "a.npy", *ON_CPU).status == 0
    assert len(samples("a.wav")) == frames * model_for().hop


def test_a_folder_is_mirrored_and_each_file_equals_its_solo_run(vocoder):
    lengths = {"x": 30, "v1.2/y.z": 7, **{f"many/{count}": count for count in range(1, 9)}}
    for name, frames in lengths.items():
        save(f"in/{name}.npy", mel_in(frames=frames))
    Path("in/._x.npy").write_bytes(b"\0\5\26\7")
    Path("in/notes.md").write_text("not a mel")
    assert vocoder("synth", "in", "in/x.npy", "-o", "out", "--format", "flac", "--max-streams", 2, *ON_CPU).status == 0
    assert files("out") == sorted(f"{name}.flac" for name in lengths)
    for name, frames in lengths.items():
        np.testing.assert_array_equal(samples(f"out/{name}.flac"), spoken(mel_in(frames=frames)))


@pytest.mark.parametrize(("name", "container"), [("new/b.flac", "FLAC"), ("b.ogg", "OGG"), ("b.WAV", "WAV")])
def test_the_extension_names_the_format(vocoder, name, container):
    assert vocoder("synth", "a.npy", "-o", name, *ON_CPU).status == 0
    assert soundfile.info(name).format == container


def test_bad_files_are_reported_and_the_rest_made(vocoder):
    save("nan.npy", np.full((80, 3), np.nan))
    save("db.npy", mel_in("tacotron2-db"))
    Path("cut.npy").write_bytes(Path("a.npy").read_bytes()[:-9])
    os.mkdir("empty")
    bad = ["empty", "absent.txt", "cut.npy", "absent.npy", "nan.npy", "db.npy"]
    status, _, errors = vocoder("synth", *bad, "a.npy", "-o", "out", *ON_CPU)
    assert (status, files("out")) == (2, ["a.wav"])
    assert [line.count(name) for name, line in zip(bad, errors, strict=True)] == [1] * len(bad)


def test_a_warning_names_each_file_once(vocoder):
    save("b.npy", mel_in("tacotron2-log10"))
    save("c.npy", mel_in("tacotron2-log10"))
    for output in ("out", "-"):
        status, _, errors = vocoder("synth", "a.npy", "b.npy", "c.npy", "-o", output, *ON_CPU)
        assert (status, [line[:24] for line in errors]) == (0, ["vocoder: warning: b.npy:", "vocoder: warning: c.npy:"])
    assert vocoder("synth", "b.npy", "--recipe", "tacotron2", *ON_CPU).errors == []


@pytest.mark.parametrize("turn", [np.asarray, np.transpose])
def test_a_square_mel_lies_as_its_files_others_do_or_else_as_its_runs(vocoder, turn):
    square = mel_in(frames=80)
    save("in/long.npy", turn(mel_in()))
    save("in/square.npy", turn(square))
    np.savez("both.npz", other=turn(mel_in()).T, turned=turn(square).T)
    assert vocoder("synth", "in", "-o", "out", *ON_CPU).errors == []
    status, _, (error,) = vocoder("synth", "in", "both.npz", "-o", "out", *ON_CPU)
    assert status == 2 and "square.npy" in error and "--layout" in error
    for name in ("square", "turned"):
        np.testing.assert_array_equal(samples(f"out/{name}.wav"), spoken(square, layout="frames-first"))


def test_one_file_takes_one_mel_and_key_picks_it(vocoder):
    np.savez("b.npz", mel=mel_in(frames=3), mel_postnet=mel_in(frames=4))
    status, _, (error,) = vocoder("synth", "b.npz", "-o", "b.wav", *ON_CPU)
    assert status == 2 and all(word in error for word in ("'mel'", "'mel_postnet'", "--key"))
    status, _, (error,) = vocoder("synth", "b.npz", "--key", "mel", "--key", "typo", *ON_CPU)
    assert status == 2 and "typo" in error and not frames_made()
    assert vocoder("synth", "b.npz", "--key", "mel_postnet", *ON_CPU).errors == [] and frames_made() == {"b": 4}


def test_a_folder_gives_mels_of_every_format_and_one_line_tells_the_rest(vocoder):
    save("in/a.npy", mel_in(frames=3))
    write_h5("in/b.h5", {"feats": mel_in(frames=4), "spectrum": np.zeros((4, 513))})
    write_ark("in/feats.ark", [("c", mel_in(frames=5))])
    Path("in/d.mel").write_bytes(pickle.dumps(mel_in(frames=6)))
    save("in/stats.npy", some_stats())
    Path("in/model.pkl").write_bytes(pickle.dumps({"state_dict": {"w": mel_in()}}))
    Path("in/notes.md").write_text("not a mel")
    status, _, (warning,) = vocoder("synth", "in", "-o", "out", *ON_CPU)
    assert (status, frames_made("out")) == (0, {"a": 3, "b": 4, "c": 5, "d": 6})
    assert all(name in warning for name in ("spectrum", "stats.npy", "model.pkl", "notes.md"))


@pytest.mark.parametrize("link", [os.link, os.symlink])
@pytest.mark.parametrize("victim", ["a.npy", "tiny.safetensors"])
def test_results_never_overwrite_an_input(vocoder, link, victim):
    before = Path(victim).read_bytes()
    link(victim, "a.wav")
    status, _, (error,) = vocoder("synth", "a.npy", *ON_CPU)
    assert status == 2 and "overwrite the input" in error and Path(victim).read_bytes() == before


def test_skip_existing_resumes(vocoder):
    save("b.npy")
    Path("a.wav").write_text("kept")
    assert vocoder("synth", "a.npy", "b.npy", "--skip-existing", *ON_CPU) == (0, "b.wav\n", [])
    assert Path("a.wav").read_text() == "kept"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["-o", "one.wav"], "give -o a folder"),
        (["-o", "one.mp3"], ".wav or .flac or .ogg"),
        (["-o", "-", "--format", "ogg"], "only WAV"),
        (["--seed", "-1"], "seed"),
        (["--speaker", "3"], "no speakers"),
        (["--recipe", "mine"], "tacotron2"),
        (["--stats", "absent.npy"], "absent.npy"),
        (["--device", "tpu"], "device"),
        (["--model", "a.npy"], "a.npy"),
        (["--seed", "x"], "vocoder synth --help"),
    ],
)
def test_a_bad_option_is_one_line_and_makes_nothing(vocoder, options, words):
    save("b.npy")
    status, out, (error,) = vocoder("synth", "a.npy", "b.npy", *ON_CPU, *options)
    assert (status, out, files()) == (2, "", ["a.npy", "b.npy", "tiny.safetensors"]) and words in error


def test_recipe_and_statistics_convert(vocoder):
    mean, deviation = stats = some_stats()
    save("in/stats.npy", stats)
    save("in/b.npy", mel := (mel_in("espnet-24k") - mean) / deviation)
    options = ["--recipe", "espnet-24k", "--stats", "in/stats.npy", *ON_CPU]
    assert vocoder("synth", "in", *options) == (0, f"{Path('in/b.wav')}\n", [])
    np.testing.assert_array_equal(samples("in/b.wav"), spoken(mel, recipe="espnet-24k", stats=stats))
    assert vocoder("synth", "in", "-o", "-", *options).out.encode("latin-1") == Path("in/b.wav").read_bytes()


def test_standard_output_gets_one_wav_of_all_the_mels(vocoder):
    save("b.npy", mel_in(frames=7))
    status, out, errors = vocoder("synth", "a.npy", "absent.npy", "b.npy", "-o", "-", *ON_CPU)
    assert (status, len(errors)) == (2, 1)
    with Vocoder.load(model_for(), device="cpu") as voice:
        wanted = np.concatenate([voice.synthesize(np.load(name)) for name in ("a.npy", "b.npy")])
    np.testing.assert_array_equal(samples(io.BytesIO(out.encode("latin-1"))), as_saved(wanted))


def test_a_file_a_stream_and_a_join_have_the_rate_asked_for(vocoder):
    save("b.npy", mel_in(frames=7))
    options = ("--sample-rate", 8000, *ON_CPU)
    assert vocoder("synth", "a.npy", "b.npy", *options).status == 0
    np.testing.assert_array_equal(samples("a.wav"), spoken(np.load("a.npy"), sample_rate=8000))
    assert vocoder("synth", "a.npy", "b.npy", "--join", "-o", "both.wav", *options).status == 0
    assert [soundfile.info(name).samplerate for name in ("a.wav", "both.wav")] == [8000, 8000]
    assert len(samples("both.wav")) == len(samples("a.wav")) + len(samples("b.wav"))
    streamed = vocoder("synth", "a.npy", "b.npy", "-o", "-", *options).out
    assert streamed.encode("latin-1") == Path("both.wav").read_bytes()


def test_a_standardised_model_streams_what_it_writes(vocoder):
    mean, deviation = stats = some_stats()
    replace(model_for("espnet"), stats=stats).save("tiny.safetensors")
    save("a.npy", (mel_in("espnet") - mean) / deviation)
    assert vocoder("synth", "a.npy", *ON_CPU).errors == []
    assert vocoder("synth", "a.npy", "-o", "-", *ON_CPU).out.encode("latin-1") == Path("a.wav").read_bytes()


@pytest.mark.parametrize("output", ["-", "out"])
@pytest.mark.parametrize("name", ["in", "in.npz"])
def test_memory_is_flat_over_many_mels(vocoder, name, output, monkeypatch):
    # pathlib interns every file's name, and Python's table of those takes megabytes whenever it is made anew.
    monkeypatch.setattr("sys.intern", str)

    def peak(count):
        mels = {f"utt{number}": np.tile(mel_in(), (4, 1)) for number in range(count)}
        np.savez("in.npz", **mels)
        for key, mel in mels.items():
            save(f"in/{key}.npy", mel)
        gc.disable()  # or else chance would decide how many mels a reference cycle holds
        tracemalloc.start()
        try:
            assert vocoder("synth", name, "-o", output, "--max-streams", 4, *ON_CPU).status == 0
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
            gc.enable()

    few = peak(20)
    assert peak(100) - few < 3_000_000  # of the 13 MB that the other mels have


def test_a_name_of_244_bytes(vocoder):
    assert vocoder("synth", "a.npy", "-o", name := "音" * 80 + ".wav", *ON_CPU).status == 0 and name in files()


@pytest.mark.parametrize("name", ["cond_input.pt", "cond_input.bin"])
def test_a_batch_of_cond_input_gives_a_file_each(vocoder, name):
    torch, model = pytest.importorskip("torch"), model_without_conditioner()
    model.save("tiny.safetensors")
    values = np.random.default_rng(0).standard_normal((3, 50, 2, 16), np.float32)
    torch.save(torch.tensor(values).permute(3, 0, 2, 1), "cond_input.pt")
    values.transpose(1, 2, 0, 3).tofile("cond_input.bin")
    assert vocoder("synth", name, "--batch", 3, "-o", "out.wav", *ON_CPU).status == 0
    for index, conditioning in enumerate(values):
        np.testing.assert_array_equal(samples(f"out_{index}.wav"), spoken(conditioning, model))
    status, _, (error,) = vocoder("synth", "a.npy", *ON_CPU)
    assert status == 2 and "no conditioner" in error and "cond_input" in error


def test_nv_wavenets_own_files(vocoder, shared):
    folder = shared / "checkpoints"
    for name, output in (("nv_binaries/cond_input.bin", "bin.wav"), ("nv_exported/cond_input.pt", "pt.wav")):
        options = ["--model", folder / "nv_binaries", "--sample-rate", 16_000, "--device", "cpu"]
        assert vocoder("synth", folder / name, "-o", output, *options).errors == []
    assert len(samples("bin.wav")) == 300
    np.testing.assert_array_equal(samples("bin.wav"), samples("pt.wav"))


@pytest.mark.parametrize("model", [[], ["--model", "nv-large"]], ids=["by default", "by name"])
def test_a_shipped_voice_speaks(vocoder, model):
    assert vocoder("synth", "a.npy", "--device", "cpu", *model) == (0, "a.wav\n", [])
    assert vocoder("mel", "a.wav", "-o", "again.npy").status == 0
    heard, wanted = np.load("again.npy")[:, :20], np.load("a.npy")
    assert np.corrcoef(heard.ravel(), wanted.ravel())[0, 1] > 0.7


@pytest.mark.parametrize(
    ("recipe", "rate"),
    [("bigvgan", 24_000), ("vocos", 24_000), ("bigvgan-44k", 24_000), ("cosyvoice2", 22_050), ("coqui", 22_050)],
)
def test_with_no_model_a_full_band_recipe_gets_the_full_band_voice(vocoder, recipe, rate):
    save("a.npy", make_mel(syllables(0.2), 22_050, RECIPES[recipe], None))
    Path("voice-24k").write_text("a file that was not asked for")
    assert vocoder("synth", "a.npy", "--recipe", recipe, "--device", "cpu").status == 0
    assert soundfile.info("a.wav").samplerate == rate
