from dataclasses import replace

import numpy as np
import pytest

from tests.test_inspection import MEL, MODEL, SIZES, overwrite
from vocoder import devices
from vocoder.cli import main
from vocoder.model import Recipe
from vocoder.model.shapes import random_model


@pytest.fixture
def dump(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    MODEL.save("model")
    np.save("mel.npy", MEL.T)

    def run(*words):
        status = main(["dump", "--model", "model", "--device", "cpu", *map(str, words)])
        return status, *capsys.readouterr()

    return run


def test_it_lists_and_writes_what_the_engine_holds(dump, device):
    status, out, _ = dump("mel.npy", "-o", "out/dump.npz", "--samples", 50, "--seed", 4, "--check", "--device", device)
    assert status == 0 and "all 50 steps" in out
    with np.load("out/dump.npz") as saved, devices.open_engine(MODEL, device=device) as engine:
        assert saved["sample"] == engine.generate(MEL.T, seed=4)[49]
        np.testing.assert_array_equal(saved["layers.1.taps"], engine.dump()["layers.1.taps"])
        assert [line.split()[0] for line in out.splitlines()[2:-1]] == list(saved) == list(engine.dump())


@pytest.mark.parametrize(
    "model",
    [
        MODEL,
        replace(MODEL, recipe=Recipe(name="small", n_fft=64, window_length=64, hop=8, bins=6, padding="hifigan")),
        random_model(**SIZES | {"C": 0}),
    ],
)
def test_it_needs_no_mel(dump, model):
    model.save("model")
    status, out, _ = dump("--check")
    assert status == 0 and "After 53 samples" in out


def test_no_samples_and_a_short_mel(dump):
    assert "After 0 samples" in dump("--samples", 0, "--check")[1]
    np.save("short.npy", MEL[:2].T)
    assert "After 16 samples" in dump("short.npy", "--check")[1]


def tampering(monkeypatch, name, value):
    open_engine = devices.open_engine

    def open_and_tamper(*arguments, **options):
        engine = open_engine(*arguments, **options)
        overwrite("cpu", engine.buffers(0)[name], value)
        return engine

    monkeypatch.setattr("vocoder.cli.dump.open_engine", open_and_tamper)


def test_a_wrong_weight_fails_the_check_and_is_still_written(dump, monkeypatch):
    tampering(monkeypatch, "layers.3.skip", 2.5)
    status, _, err = dump("-o", "dump.npz", "--check")
    assert status == 1 and "layers.3.skip differs from the file" in err
    with np.load("dump.npz") as saved:
        assert saved["layers.3.skip"][0, 0] == 2.5


def test_a_wrong_step_fails_the_check(dump, monkeypatch):
    open_engine = devices.open_engine

    def open_faulty(model, **options):
        engine = open_engine(replace(model, network=replace(model.network, residual_scale=0.5)), **options)
        engine.model = model
        return engine

    monkeypatch.setattr("vocoder.cli.dump.open_engine", open_faulty)
    status, _, err = dump("--check")
    assert status == 1 and "step 0, layer 0's residual" in err


def test_an_overflow_is_dumped_and_then_reported(dump, monkeypatch):
    tampering(monkeypatch, "output_bias", np.inf)
    status, out, err = dump()
    assert status == 1 and "overflowed" in err
    assert next(line for line in out.splitlines() if line.startswith("outputs")).split()[-1] == "1"


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["mel.npy", "--samples", 97], "gives only 96"),
        (["--samples", -1], "--samples"),
        (["--samples", 10**12], "--samples"),
        (["-o", "dump.wav"], ".npz"),
        (["mel.npz", "-o", "./mel.npz"], "overwrite"),
        (["absent.npy"], "absent.npy"),
    ],
)
def test_bad_input_is_named(dump, words, cause):
    np.savez("mel.npz", mel=MEL.T)
    status, out, err = dump(*words)
    assert (status, out) == (2, "") and cause in err
