import json

import numpy as np
import pytest

from tests.cli.running import ON_CPU, TINY, save
from tests.mel.samples import mel_in, model_for, model_without_conditioner, syllables
from vocoder import Recipe, __version__
from vocoder.audio import write_audio
from vocoder.cpu.versions import usable_versions
from vocoder.cuda.presence import gpu_present
from vocoder.devices import open_engine


def test_a_model_and_its_kernel(vocoder):
    status, out, _ = vocoder("info", "tiny.safetensors", "--device", "cpu")
    with open_engine(model_for(), device="cpu") as engine:
        assert engine.description in out
    assert status == 0 and all(words in out for words in ("22050 Hz", "2 layers", "tacotron2", "softmax"))


@pytest.mark.parametrize("device", ["cpu", "reference"])
def test_the_cpu_kernels_version_is_named_where_it_runs(vocoder, device):
    facts = json.loads(vocoder("info", "tiny.safetensors", "--device", device, "--json").out)
    assert facts["cpu_kernel"] == (usable_versions()[0].name if device == "cpu" else None)


def test_threads_and_int8_reach_the_engine(vocoder):
    status, out, _ = vocoder("info", "tiny.safetensors", "--threads", "3", "--precision", "int8")
    assert status == 0 and "cpu, int8, 24 streams" in out and "over 3 cores" in out
    assert vocoder("info", "tiny.safetensors", "--threads", "0").status == 2


def test_a_model_with_no_conditioner(vocoder):
    model_without_conditioner().save("bare")
    assert "cond_input, [samples, 2, 16]" in vocoder("info", "bare", "--device", "cpu").out


def test_the_machine(vocoder):
    status, out, errors = vocoder("info", *TINY)
    assert (status, errors) == (0, []) and "cores" in out and "hifigan" in out
    assert gpu_present() or "not used: " in out


def test_the_machines_cores_are_those_of_its_quota(vocoder, monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr("vocoder.backend.cores._quota", lambda _: 3)
    assert json.loads(vocoder("info", *TINY, "--device", "reference", "--json").out)["cores"] == 3


@pytest.mark.parametrize(
    ("mel", "words"),
    [
        (mel_in(), ["(130, 80), float32", "natural log (tacotron2", "130 frames", "accepted"]),
        (mel_in("autovc"), ["[0, 1] (r9y9-0.1, autovc", "refused"]),
        (mel_in(frames=80), ["refused", "layout"]),
        (np.full((80, 2), np.nan), ["refused", "NaN"]),
        (np.zeros((513, 9)), ["refused", "linear spectrogram"]),
    ],
)
def test_a_mel(vocoder, mel, words):
    save("a.npy", mel)
    status, out, errors = vocoder("info", "a.npy", *ON_CPU)
    assert (status, errors) == (0, []) and all(word in out for word in words)


def test_audio(vocoder):
    write_audio("a.flac", syllables(), 22_050)
    assert "1.50 s at 22050 Hz" in vocoder("info", "a.flac").out


def test_json_gives_numbers_as_numbers(vocoder):
    def facts(*arguments):
        status, out, errors = vocoder("info", *arguments, "--json", *ON_CPU)
        assert (status, errors) == (0, [])
        return json.loads(out)

    machine, model = facts(), facts("tiny.safetensors")
    assert machine["version"] == __version__ and "hifigan" in machine["recipes"] and machine["device"] == "cpu"
    assert (model["sample_rate"], model["layers"], Recipe(**model["recipe"])) == (22_050, 2, model_for().recipe)
    mel = facts("a.npy")
    assert (mel["shape"], mel["frames"], mel["max"], mel["verdict"]) == (
        [80, 20],
        20,
        np.load("a.npy").max(),
        "accepted",
    )
    save("b.npy", np.full((80, 2), np.nan))
    assert facts("b.npy")["verdict"] == "refused"
    write_audio("a.flac", syllables(), 22_050)
    assert facts("a.flac")["seconds"] == 1.5


def test_no_such_file(vocoder):
    status, _, (error,) = vocoder("info", "absent")
    assert status == 2 and "No such file" in error


def test_the_lookahead_counts_mel_matching(vocoder):
    described = [vocoder("info", "--device", "cpu", "--json", flag) for flag in ("--match-mel", "--no-match-mel")]
    facts = [json.loads(out) for _, out, _ in described]
    assert [(each["match_mel"], each["lookahead"]) for each in facts] == [(True, 7), (False, 4)]


def test_the_shipped_voices_are_listed_and_go_by_name(vocoder):
    assert json.loads(vocoder("info", "--json", *ON_CPU).out)["voices"] == ["nv-large", "voice", "voice-24k"]
    assert "voice-24k   bigvgan mels, 24000 Hz" in vocoder("info", *ON_CPU).out
    assert "4 bands a step, under the mel's envelope" in vocoder("info", "voice", "--device", "cpu").out
    assert "one sample a step\n" in vocoder("info", "nv-large", "--device", "cpu").out
    assert vocoder("convert", "nv-large", "-o", "copy.safetensors").status == 0
