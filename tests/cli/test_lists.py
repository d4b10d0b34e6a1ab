"""Lists and folders: which files they name, and what the results are called."""

import csv
import io
import itertools
import os
from pathlib import Path
from unicodedata import normalize

import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from tests.cli.running import ON_CPU, TINY, files, frames_made, save
from tests.formats.writers import write_ark
from tests.mel.samples import mel_in, syllables
from vocoder.corpus import lists


def save_all(frames):
    for name, count in frames.items():
        save(name, mel_in(frames=count))


def speak(vocoder, name, *lines, encoding="utf-8"):
    """The errors, and the frames of each result."""
    Path(name).write_bytes("".join(f"{line}\r\n" for line in lines).encode(encoding))
    status, _, errors = vocoder("synth", name, "-o", "out", *ON_CPU)
    assert status == (2 if errors else 0)
    return errors, frames_made("out")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_a_list_as_people_save_it(vocoder, encoding):
    save_all({"set/é 1.npy": 1, "set/sub/b.npy": 2, "set/c.npy": 3, "c.npy": 9, "set/d.npy": 4, "set/more/e.npy": 5})
    lines = [
        "# chapter one",
        ' "é 1.npy" ',
        "",
        "||",
        "sub\\b.npy",
        "c.npy|A\u2028transcript.",
        "d.npy\t4",
        "more",
        "a.npy",
    ]
    assert speak(vocoder, "set/list.txt", *lines, encoding=encoding) == (
        [],
        {"é 1": 1, "b": 2, "c": 3, "d": 4, "e": 5, "a": 20},
    )


def test_a_list_in_windows_own_encoding(vocoder):
    save("é.npy")
    assert speak(vocoder, "list.txt", "a.npy|Café", "é.npy", encoding="cp1252") == ([], {"a": 20, "é": 20})


@pytest.mark.parametrize(
    "lines",
    [
        ["take 1.npy"],
        ["take 1.npy", "take 2.npy"],
        ["gone.npy|Hello ."],
        ["gone.npy\t."],
        ["gone .", "lost ."],
    ],
)
def test_a_missing_file_is_never_taken_for_another(vocoder, lines):
    save_all({"1.npy": 1, "2.npy": 2})
    errors, made = speak(vocoder, "list.txt", *lines)
    assert len(errors) == len(lines) and all("No such file" in error for error in errors) and not made


def test_names_with_spaces_are_not_ids_where_one_of_them_exists(vocoder):
    save_all({"1.npy": 1, "2.npy": 2, "good 2.npy": 3})
    (error,), made = speak(vocoder, "list.txt", "take 1.npy", "good 2.npy")
    assert "take 1.npy: No such file" in error and ".scp" in error and made == {"good 2": 3}


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ("|Hello.", "No such file"),
        ("s1|s1/gone.npy|Hello.", "No such file"),
        ("gone.npy|a.npy", "several files"),
        ("a.npy,s1/b.npy", "several files"),
        ("x s1/b.npy", ".scp"),
    ],
)
def test_a_row_must_name_exactly_one_file(vocoder, row, words):
    save("s1/b.npy")
    (error,), made = speak(vocoder, "list.txt", row)
    assert "line 1" in error and words in error and not made


@pytest.mark.parametrize("name", ["list.txt", "list.csv", "list.tsv"])
@pytest.mark.parametrize("delimiter", "|\t,;")
@pytest.mark.parametrize("header", [[], [["speaker", "text", "path"]]])
def test_a_table_as_the_csv_module_writes_it(vocoder, name, delimiter, header):
    save_all({"s1/b, c; d.npy": 2, "s1/other.npy": 1})
    text = io.StringIO()
    rows = [["s1", 'Hello, "you"; hi', "a.npy"], ["s1", "Bye.", "s1/b, c; d.npy"]]
    csv.writer(text, delimiter=delimiter).writerows(header + rows)
    assert speak(vocoder, name, *text.getvalue().splitlines()) == ([], {"a": 20, "b, c; d": 2})


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("list.csv", 'a.npy,"Two\r\nlines"\r\nb.npy,x'),
        ("list.csv", 'a.npy|"An open quote\nb.npy|closed"'),
        ("list.txt", "Hello\r|a.npy\nBye\r|b.npy\n"),
        ("list.txt", '"An open quote|a.npy\nclosed"|b.npy'),
        ("list.txt", "a.npy\rb.npy\r"),
    ],
)
def test_where_a_row_ends(vocoder, name, text):
    save_all({"b.npy": 2})
    Path(name).write_bytes(text.encode())
    assert vocoder("synth", name, "-o", "out", *ON_CPU).errors == [] and frames_made("out") == {"a": 20, "b": 2}


def test_a_name_may_begin_as_a_comment_does_and_a_row_commented_out_is_told(vocoder):
    save_all({"#1.npy": 1})
    Path("list.txt").write_text("# my list\n#1.npy\n#old|a.npy\n")
    status, _, (warning,) = vocoder("synth", "list.txt", "-o", "out", *ON_CPU)
    assert (status, frames_made("out")) == (0, {"#1": 1}) and "line 3 of list.txt (a comment)" in warning


@pytest.mark.parametrize(("folder", "file", "listed"), list(itertools.product(("NFC", "NFD"), repeat=3)))
def test_accents_find_each_other_in_either_form(vocoder, folder, file, listed):
    save(f"{normalize(folder, 'été')}/{normalize(file, 'café')}.npy")
    assert speak(vocoder, "list.txt", normalize(listed, "été/café.npy")) == ([], {normalize(file, "café"): 20})


@pytest.mark.parametrize("gap", [" ", "\t", "   "])
def test_an_id_is_not_a_folder_and_the_result_keeps_its_files_name(vocoder, gap):
    save_all({"s1/other.npy": 1, "b c.npy": 2})
    assert speak(vocoder, "list.scp", f"s1{gap}a.npy", f"s2{gap}b c.npy") == ([], {"a": 20, "b c": 2})


def test_a_scp_file_may_have_bare_paths(vocoder):
    save_all({"1.npy": 1, "take 1.npy": 2})
    assert speak(vocoder, "list.scp", "a.npy", "take 1.npy") == ([], {"a": 20, "take 1": 2})


@pytest.mark.parametrize(
    ("name", "ids", "wanted"),
    [
        ("list.txt", ["", "", ""], ["s1/001", "s2/001", "002"]),
        ("list.scp", ["x ", "y.1 ", "z "], ["x", "y.1", "002"]),
        ("list.scp", ["x ", "../y ", "/z "], ["x", "s2/001", "002"]),
    ],
)
def test_files_of_one_name_are_made_under_their_ids_or_folders(vocoder, name, ids, wanted):
    save_all(frames := {"mels/s1/001.npy": 1, "mels/s2/001.npy": 2, "mels/s2/002.npy": 3})
    assert speak(vocoder, name, *map(str.__add__, ids, frames)) == ([], dict(zip(wanted, (1, 2, 3), strict=True)))


def test_folders_with_files_of_one_name(vocoder):
    save_all({"s1/001.npy": 1, "s2/001.npy": 2})
    for options, printed in (([], 2), (["--skip-existing"], 0)):
        status, out, _ = vocoder("synth", "s1", "s2", "-o", "out", *options, *ON_CPU)
        assert (status, len(out.split()), frames_made("out")) == (0, printed, {"s1/001": 1, "s2/001": 2})


def test_two_ids_for_one_file_make_both(vocoder):
    assert speak(vocoder, "list.scp", "x a.npy", "y a.npy") == ([], {"x": 20, "y": 20})


def test_a_namesake_that_is_added_renames_no_other_result_and_makes_no_double(vocoder):
    save_all({"s1/001.npy": 1, "s2/002.npy": 2})
    command = ("synth", "s1", "s2", "-o", "out", "--skip-existing", *ON_CPU)
    assert vocoder(*command).status == 0
    save_all({"s2/001.npy": 3, "s2/004.npy": 4})
    status, _, errors = vocoder(*command)
    assert (status, frames_made("out")) == (2, {"001": 1, "002": 2, "004": 4}) and "out/s1/001.wav" in errors[0]
    os.renames("out/001.wav", "out/s1/001.wav")
    assert vocoder(*command) == (0, "out/s2/001.wav\n", [])


@pytest.mark.parametrize("options", [[], ["--skip-existing"], ["--overwrite"]])
def test_two_results_that_no_name_tells_apart(vocoder, options):
    save("b.npy", mel_in(frames=3))
    os.mkdir("out")
    os.symlink("a.wav", "out/b.wav")
    status, _, (error,) = vocoder("synth", "a.npy", "b.npy", "-o", "out", *options, *ON_CPU)
    assert status == 2 and "b.npy" in error and "overwrite" in error and frames_made("out")["a"] == 20


def test_a_linked_folder_is_followed_once_even_round_a_loop(vocoder):
    save_all({"in/real/b.npy": 1, "elsewhere/c.npy": 2})
    for link, target in {
        "in/alias": "real",
        "in/far": "../elsewhere",
        "elsewhere/back": "../in",
        "in/self": ".",
    }.items():
        os.symlink(target, link)
    status, out, _ = vocoder("synth", "in", "-o", "out", *ON_CPU)
    assert (status, len(out.split()), frames_made("out")) == (0, 2, {"real/b": 1, "far/c": 2})


def test_mel_reads_the_same_lists(vocoder):
    for folder in ("s1", "s2"):
        os.mkdir(folder)
        soundfile.write(f"{folder}/001.wav", syllables(), 22_050)
    Path("wav.scp").write_text("x s1/001.wav\ny s2/001.wav\nz sox s1/001.wav -t wav - |\n")
    status, _, (error,) = vocoder("mel", "wav.scp", "-o", "out", *TINY)
    assert (status, files("out")) == (2, ["x.npy", "y.npy"]) and "never run" in error


@pytest.mark.parametrize("name", ["list.scp", "list.txt"])
def test_a_damaged_list_ends_in_audio_or_in_bad_input(vocoder, name):
    one, two = write_ark("x.ark", [("one", mel_in(frames=3)), ("two", mel_in(frames=2))])
    whole = f"{one}\n{two}[0:1,0:79]\nthree a.npy\n".encode()
    places = st.integers(0, len(whole) - 1)

    @given(st.dictionaries(places, st.sampled_from(b'\0\t\n "#,09:[]|\xff'), max_size=3), st.none() | places)
    def check(changes, size):
        Path(name).write_bytes(bytes(changes.get(place, byte) for place, byte in enumerate(whole))[:size])
        status, out, errors = vocoder("synth", name, "-o", "out", *ON_CPU)
        assert status == 2 * any("error: " in line for line in errors) and (out or errors)
        assert all(path.startswith("out") for path in out.splitlines())

    check()


@pytest.mark.parametrize(
    ("limit", "line", "words"),
    [("MAX_BYTES", "a.npy", "over the limit"), ("MAX_LINE", "a.npy", "a line has over"), ("", "a.npy\0", "text")],
)
def test_limits(vocoder, monkeypatch, limit, line, words):
    if limit:
        monkeypatch.setattr(lists, limit, 4)
    (error,), made = speak(vocoder, "list.txt", line)
    assert words in error and not made
