"""The program as a process: usage, signals, pipes, terminals and what it imports."""

import contextlib
import errno
import os
import signal
from pathlib import Path

import numpy as np
import pytest

from tests.cli.running import ON_CPU, TINY, files, save, start
from tests.mel.samples import mel_in
from vocoder import __version__
from vocoder.cli import COMMANDS, main, synth

SLOWLY = (*TINY, "--device", "reference")


def save_long(path):
    save(path, np.tile(mel_in().astype(np.float16), (400, 1)))


def test_help_lists_every_command(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--help"])
    out = capsys.readouterr().out
    assert all(f"  {name} " in out for name in COMMANDS)


def test_the_version(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out == f"vocoder {__version__}\n"


@pytest.mark.parametrize("arguments", [[], ["speak"], ["synth"], ["synth", "a.npy", "--loud"]])
def test_bad_usage_is_one_line(vocoder, arguments):
    status, out, (error,) = vocoder(*arguments)
    assert (status, out) == (2, "") and "--help" in error


@pytest.mark.parametrize("error", [MemoryError(), KeyError("surprise")])
def test_other_exceptions_are_one_line(vocoder, monkeypatch, error):
    def fail(args):
        raise error

    monkeypatch.setattr(synth, "run", fail)
    status, _, errors = vocoder("synth", "a.npy")
    assert (status, len(errors)) == (1, 1)


def test_a_full_disk_ends_the_run_and_leaves_nothing(vocoder, monkeypatch):
    def full(audio):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr("vocoder.audio.writing.to_pcm", full)
    save("b.npy")
    status, _, (error,) = vocoder("synth", "a.npy", "b.npy", "-o", "out", *ON_CPU)
    assert (status, files("out")) == (1, []) and "No space left" in error


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_standard_output_on_a_full_disk(vocoder):
    with open("/dev/full", "wb") as full, start("synth", "a.npy", "-o", "-", *ON_CPU, stdout=full) as process:
        (error,) = process.stderr.readlines()
    assert process.returncode == 1 and b"No space left" in error


def test_audio_flows_before_the_end_and_a_closed_pipe_stops_it(vocoder):
    save_long("a.npy")
    with start("synth", "a.npy", "-o", "-", *SLOWLY) as process:
        assert process.stdout.read(100).startswith(b"RIFF")
        process.stdout.close()
        (error,) = process.stderr.readlines()
    assert process.returncode == 1 and b"closed the pipe" in error


def test_a_named_pipe_is_streamed_to(vocoder):
    os.mkfifo("player")
    with start("synth", "a.npy", "-o", "player", *ON_CPU):
        heard = Path("player").read_bytes()
    vocoder("synth", "a.npy", *ON_CPU)
    assert heard == Path("a.wav").read_bytes()


@pytest.mark.parametrize("output", ["/dev/stdout", "/dev/fd/1"])
def test_standard_output_by_name_may_lead_to_a_file(vocoder, output):
    with open("heard", "wb") as file, start("synth", "a.npy", "-o", output, *ON_CPU, stdout=file) as process:
        assert process.stderr.read() == b""
    vocoder("synth", "a.npy", *ON_CPU)
    assert Path("heard").read_bytes() == Path("a.wav").read_bytes()


@pytest.mark.parametrize(("disposition", "status"), [(signal.SIG_DFL, 129), (signal.SIG_IGN, 0)])
@pytest.mark.parametrize("joined", [[], ["--join"]])
def test_a_hangup_in_mid_write_leaves_no_scratch_file_and_nohup_holds(vocoder, disposition, status, joined):
    """A file that is being made as it is written is dropped. One that only has to be written is finished."""
    script = (
        "import os, signal, sys, vocoder.audio, vocoder.cli; to_pcm = vocoder.audio.writing.to_pcm\n"
        "vocoder.audio.writing.to_pcm = lambda block: (signal.raise_signal(signal.SIGHUP), to_pcm(block))[1]\n"
        "sys.exit(vocoder.cli.main(sys.argv[3:]))"
    )
    options = {"python": ["-c", script], "preexec_fn": lambda: signal.signal(signal.SIGHUP, disposition)}
    with start("synth", "a.npy", "-o", "out/a.wav", *joined, *ON_CPU, **options) as process:
        process.communicate()
    assert (process.returncode, files("out")) == (status, [] if status and joined else ["a.wav"])


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_keeps_what_is_whole_and_nothing_else(vocoder, number):
    save_long("b.npy")

    def heed_interrupts():  # a shell's background jobs ignore them
        signal.signal(number, signal.SIG_DFL)

    with start("synth", "a.npy", "b.npy", "-o", "out", *SLOWLY, preexec_fn=heed_interrupts) as process:
        assert b"a.wav" in process.stdout.readline()
        process.send_signal(number)
        assert len(process.stderr.readlines()) <= 1
    assert (process.returncode, files("out")) == (128 + number, ["a.wav"])


def test_a_terminal_gets_a_progress_bar_and_no_wav(vocoder):
    def on_terminal(*arguments):
        ours, theirs = os.openpty()
        with start(*arguments, *ON_CPU, stdout=theirs, stderr=theirs) as process, open(ours, "rb", 0) as screen:
            os.close(theirs)
            shown = b""
            with contextlib.suppress(OSError):  # how Linux reports the end
                while text := screen.read(999):
                    shown += text
        return process.returncode, shown.decode()

    status, shown = on_terminal("synth", "a.npy")
    assert status == 0 and "%|" in shown
    status, shown = on_terminal("synth", "a.npy", "-o", "-")
    assert status == 2 and "pipe it to a player" in shown and "RIFF" not in shown


def test_synth_imports_nothing_heavy(vocoder):
    with start("synth", "a.npy", *ON_CPU, python=["-X", "importtime"]) as process:
        imported = {line.decode().rpartition("|")[2].strip() for line in process.stderr}
    assert process.returncode == 0 and "numpy" in imported
    assert not imported & {"torch", "pycuda", "vocoder.convert", "vocoder.train", "soundfile", "tqdm", "h5py"}
