"""What other toolkits hand to their vocoders, laid out as they lay it out."""

import os
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest

from tests.cli.running import ON_CPU, files, frames_made, samples, save, spoken
from tests.formats.writers import KALDI_KINDS, write_ark, write_h5
from tests.mel.samples import mel_in, some_stats

MELS = {"one": mel_in(frames=80), "two.1": mel_in(frames=9)}  # the first is square


def assert_spoken(folder, mels, **options):
    assert [name for name in files(folder) if name.endswith(".wav")] == sorted(f"{name}.wav" for name in mels)
    for name, mel in mels.items():
        np.testing.assert_array_equal(samples(f"{folder}/{name}.wav"), spoken(mel, layout="frames-first", **options))


def write_lines(path, lines):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("".join(f"{line}\n" for line in lines))


@pytest.mark.parametrize("protocol", [0, 3, 5])
def test_autovcs_results(vocoder, protocol):
    mels = {"axb": mel_in("autovc", 80), "bxa": mel_in("autovc", 50)}
    Path("results.pkl").write_bytes(pickle.dumps(list(mels.items()), protocol))
    assert vocoder("synth", "results.pkl", "--recipe", "autovc", *ON_CPU).errors == []
    assert_spoken(".", mels, recipe="autovc")


@pytest.mark.parametrize("name", ["feats.ark", "feats.scp"])
def test_kaldis_archive_and_its_index(vocoder, name):
    write_lines("feats.scp", write_ark("feats.ark", MELS.items()))
    assert vocoder("synth", name, *ON_CPU).errors == []
    assert_spoken(".", MELS)


@pytest.mark.parametrize("kind", KALDI_KINDS)
def test_an_archive_of_any_kind_may_be_called_txt(vocoder, kind):
    write_ark("feats.txt", MELS.items(), kind)
    assert vocoder("synth", "feats.txt", *ON_CPU).errors == [] and frames_made() == {"one": 80, "two.1": 9}


def test_an_index_has_ranges_and_looks_in_the_working_folder_first(vocoder):
    one, two = write_ark("feats.ark", MELS.items())
    write_lines("data/feats.scp", [two, f"{one}[10:19]", f"more_{one}[10:19,0:79]"])
    write_ark("data/feats.ark", [("one", mel_in(frames=3))])
    assert vocoder("synth", "data/feats.scp", "-o", "out", *ON_CPU).errors == []
    assert_spoken("out", {"two.1": MELS["two.1"], "one": MELS["one"][10:20], "more_one": MELS["one"][10:20]})


def test_bad_entries_of_an_index_are_reported_and_no_command_runs(vocoder):
    good = write_ark("feats.ark", MELS.items())[1]
    bad = {"touch ran |": "never run", "| touch ran": "never run", "feats.ark:5": "no Kaldi matrix"}
    bad |= {"feats.ark:999999": "cut short", "feats.ark:4[70:99]": "outside"}
    write_lines("feats.scp", [*(f"id{number} {value}" for number, value in enumerate(bad)), good])
    status, _, errors = vocoder("synth", "feats.scp", *ON_CPU)
    assert (status, frames_made()) == (2, {"two.1": 9}) and "ran" not in files()
    assert all(words in error for words, error in zip(bad.values(), errors, strict=True)), errors


def test_an_archive_that_is_cut_short_gives_what_is_whole_and_resumes(vocoder):
    write_ark("feats.ark", MELS.items())
    os.truncate("feats.ark", os.path.getsize("feats.ark") - 1)
    status, _, (error,) = vocoder("synth", "feats.ark", *ON_CPU)
    assert (status, frames_made()) == (2, {"one": 80}) and "'two.1': it is cut short" in error
    write_ark("feats.ark", MELS.items())
    assert vocoder("synth", "feats.ark", "--skip-existing", *ON_CPU) == (0, "two.1.wav\n", [])
    assert_spoken(".", MELS)


def test_parallel_wavegans_dump(vocoder):
    os.mkdir("dump")
    for name, mel in MELS.items():
        write_h5(f"dump/{name}.h5", {"wave": np.zeros(99), "feats": mel, "excitation": np.zeros((9, 256))})
    status, _, (warning,) = vocoder("synth", "dump", *ON_CPU)
    assert status == 0 and "excitation" in warning
    assert_spoken("dump", MELS)


@pytest.mark.parametrize("name", ["feats.h5", "feats.scp"])
def test_espnets_hdf5_archive_and_its_index(vocoder, name):
    write_h5("feats.h5", MELS, compression="gzip")
    write_lines("feats.scp", [f"{name} feats.h5:{name}" for name in MELS])
    assert vocoder("synth", name, *ON_CPU).errors == []
    assert_spoken(".", MELS)


def test_coquis_statistics(vocoder):
    mean, deviation = stats = some_stats()
    save("plain_stats.npy", stats)
    save("scale_stats.npy", {"mel_mean": mean, "mel_std": deviation, "audio_config": {"num_mels": 80}})
    save("a.npy", (mel_in("espnet") - mean) / deviation)
    for name in ("plain_stats", "scale_stats"):
        assert (
            vocoder("synth", "a.npy", "--recipe", "coqui", "--stats", f"{name}.npy", "-o", name, *ON_CPU).errors == []
        )
    np.testing.assert_array_equal(samples("scale_stats/a.wav"), samples("plain_stats/a.wav"))


@pytest.mark.parametrize(
    ("name", "line", "mel"),
    [
        ("eval/map.txt", "Some words.|eval/mel-0.npy|<no_g>", "eval/mel-0"),
        ("data/train.txt", "audio-1.npy|mel-1.npy|linear-1.npy|2304|9|Some words.", "data/mels/mel-1"),
        ("data", "", "data/mels/mel-1"),
        ("dump/train.txt", "a-wave.npy|a-feats.npy|80|dummy", "dump/a-feats"),
        ("dump", "", "dump/a-feats"),
        ("old/train.txt", "lj-audio-00001.npy|lj-mel-00001.npy|2304|Some words.|3", "old/lj-mel-00001"),
        ("old", "", "old/lj-mel-00001"),
    ],
)
def test_rayhanes_and_r9y9s_tables_and_folders(vocoder, name, line, mel):
    mels = {"eval/mel-0": 5, "data/mels/mel-1": 9, "dump/a-feats": 8, "old/lj-mel-00001": 7}
    for path, frames in mels.items():
        save(path, mel_in(frames=frames))
    for path in ("data/audio/audio-1", "data/linear/linear-1", "dump/a-wave", "old/lj-audio-00001"):
        save(path, np.zeros(2304))
    if line:
        write_lines(name, [line])
    status, out, told = vocoder("synth", name, *ON_CPU)
    assert (status, out, len(told)) == (0, f"{mel}.wav\n", 0 if line else 1)
    assert_spoken(".", {mel: mel_in(frames=mels[mel])})


def test_a_mel_that_is_only_named_like_a_waveform_is_spoken(vocoder):
    save("in/audio-1.npy")
    save("in/sine-wave.npy")
    assert vocoder("synth", "in", *ON_CPU).errors == [] and len(frames_made("in")) == 2


def test_archives_that_share_their_names(vocoder):
    for name, frames in (("b", 1), ("c", 2)):
        np.savez(name, pamela_001=mel_in(frames=frames), john_001=mel_in(frames=3))
    assert vocoder("synth", "b.npz", "c.npz", *ON_CPU).errors == []
    assert frames_made() == {"b/pamela_001": 1, "b/john_001": 3, "c/pamela_001": 2, "c/john_001": 3}


def write_npz(path, pairs):
    with zipfile.ZipFile(path, "w") as archive:
        for name, mel in pairs:
            with archive.open(f"{name}.npy", "w") as file:
                np.save(file, mel)


WRITERS = {
    "in/x.npz": write_npz,
    "in/x.pkl": lambda path, pairs: Path(path).write_bytes(pickle.dumps(pairs)),
    "in/x.ark": write_ark,
    "in/x.scp": lambda path, pairs: write_lines(path, write_ark("in/x.ark", pairs)),
}
UNFIT = ["../up", "sub/../../up", "..\\up", "{folder}/top", "..", ".", "end/", "bell\7", "x" * 300]


@pytest.mark.parametrize("output", [None, "in/out", "in/out.wav"])
@pytest.mark.parametrize("path", WRITERS)
def test_no_name_in_a_file_leads_out_of_the_folder(vocoder, path, output):
    os.makedirs("in/out")
    for link in ("in/link", "in/out/link"):
        os.symlink(os.getcwd(), link)
    unfit = [name.format(folder=os.getcwd()) for name in UNFIT] + [""] * path.endswith(("npz", "pkl"))
    WRITERS[path](path, [(name, mel_in(frames=1)) for name in unfit] + [("link/good", mel_in(frames=2))])
    before = files()
    status, _, errors = vocoder("synth", path, *(["-o", output] if output else []), *ON_CPU)
    if output == "in/out.wav":
        assert (status, files()) == (2, before)
    else:
        wanted = {None: "in/link_good", "in/out": "in/out/link_good"}[output]
        assert (status, len(errors), frames_made()) == (2, len(unfit), {wanted: 2})


@pytest.mark.filterwarnings("ignore:Duplicate name")
@pytest.mark.parametrize("names", [("b", "b"), ("b_c", "b/c")])
@pytest.mark.parametrize("path", WRITERS)
def test_a_repeated_name_never_replaces_another_result(vocoder, path, names):
    os.mkdir("in")
    WRITERS[path](path, [(names[0], mel_in(frames=1)), (names[1], mel_in(frames=2))])
    status, _, (error,) = vocoder("synth", path, "-o", "out", "--overwrite", *ON_CPU)
    refused_whole = "two arrays named" in error
    assert (status, frames_made("out")) == (2, {} if refused_whole else {names[0]: 1})


@pytest.mark.parametrize(
    ("arguments", "made"),
    [
        (["results.pkl", "--recipe", "autovc"], ["axb", "bxa"]),
        (["feats.ark"], ["one", "two"]),
        (["feats.scp"], ["one", "two"]),
        (["utterance.h5"], ["utterance"]),
        (["eval/map.txt"], ["mel-0"]),
        (["dump/train.txt"], ["a-feats"]),
        (["dump"], ["a-feats"]),
    ],
)
def test_files_made_elsewhere(vocoder, shared, tmp_path, monkeypatch, arguments, made):
    monkeypatch.chdir(shared / "inputs")
    assert vocoder("synth", *arguments, "-o", tmp_path / "out", "--model", tmp_path / "tiny.safetensors").status == 0
    assert list(frames_made(tmp_path / "out")) == made
