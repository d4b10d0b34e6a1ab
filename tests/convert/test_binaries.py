import dataclasses
import json
import re

import numpy as np
import pytest

from tests.convert import originals
from vocoder import Vocoder, VocoderError, VocoderWarning
from vocoder.checks import relative_error
from vocoder.convert import binaries, convert
from vocoder.model import nv
from vocoder.model.load import load_model
from vocoder.model.shapes import random_mel, random_model

FITS = {"L": 4, "R": 6, "H": 6, "S": 5, "M": 130, "O": 130, "C": 0, "cycle": 3}


def fitting(**changes):
    shape = FITS | changes
    model = random_model(**{"start": (128,) * shape.get("E", 1)} | shape)
    return dataclasses.replace(model, decoder=nv.decoder(130)) if model.network.shape.A else model


@pytest.fixture
def case(tmp_path):
    return originals.nv_binaries(tmp_path, L=2, head_biases=True)


@pytest.mark.parametrize("variant", [{"tanh": False}, {"head_biases": True}, {"L": 1}, {"R": 8, "S": 8}], ids=str)
def test_sizes_come_from_the_files(tmp_path, variant):
    originals.nv_binaries(tmp_path, **variant).check()


def test_a_folder_loads_directly_with_dilations_to_512(tmp_path, device):
    case = originals.nv_binaries(tmp_path, L=11, max_dilation=512, steps=1100)
    with Vocoder.load(tmp_path, device=device, precision="float32", **case.options) as voice:
        assert relative_error(voice.predict(case.mel, case.samples), case.outputs) < 1e-4


@pytest.mark.gpu
def test_the_gpu_engine_reads_a_folder(case):
    from vocoder.cuda import PersistentWaveNet

    with PersistentWaveNet(case.path, precision="float32", **case.options) as engine:
        assert relative_error(engine.predict(case.mel, case.samples), case.outputs) < 1e-4


@pytest.mark.parametrize("factor", [None, 0, 0.5, 0.9, 2, 4])
def test_any_file_that_is_missing_short_or_long_is_named_with_its_sizes(case, factor):
    for path in sorted(case.path.glob("*.bin")):
        if factor is None and path.stem in ("conv_out_bias", "conv_end_bias"):
            continue
        whole = path.read_bytes()
        size = int(len(whole) * (factor or 0))
        path.unlink() if factor is None else path.write_bytes((whole * 4)[:size])
        with pytest.raises(VocoderError, match=f"{re.escape(path.name)}.*expected {len(whole)} bytes.*found {size}$"):
            load_model(case.path, **case.options)
        path.write_bytes(whole)


def test_the_last_layer_needs_no_residual_files(case):
    for name in ("res_weights_1.bin", "res_biases_1.bin"):
        (case.path / name).unlink()
    case.check()


def test_other_files_are_ignored_but_unknown_weights_are_not(case):
    for name in ("cond_input.bin", "._embedding_curr.bin", "notes.txt"):
        (case.path / name).write_bytes(b"x")
    case.check()
    (case.path / "conv_mid_weight.bin").write_bytes(bytes(4))
    with pytest.raises(VocoderError, match=r"no use for conv_mid_weight\.bin"):
        case.convert()


@pytest.mark.parametrize(("name", "flag"), [("max_dilation", "--max-dilation"), ("embed_tanh", "--no-embed-tanh")])
def test_what_the_files_cannot_tell_is_asked_for(case, name, flag):
    with pytest.raises(VocoderError, match=flag):
        case.convert(**{name: None})


def test_options_overrule_shape_json(case):
    (case.path / "shape.json").write_text(json.dumps({"max_dilation": 1, "use_embed_tanh": True, "sample_rate": 8000}))
    assert load_model(case.path).network.dilations == (1, 1)
    assert case.check(load_model(case.path, max_dilation=2)).sample_rate == 8000


@pytest.mark.parametrize(
    ("claim", "message"),
    [
        ({"num_layers": 3}, r"dilate_weights_prev_2\.bin is missing"),
        ({"num_layers": 10**9}, "the number of layers must be"),
        ({"R": 16_000}, r"embedding_prev\.bin: expected 16384000 bytes"),
        ({"A": "many"}, "A must be a whole number"),
    ],
)
def test_shape_json_that_claims_more_than_there_is(case, claim, message):
    (case.path / "shape.json").write_text(json.dumps(claim))
    with pytest.raises(VocoderError, match=message):
        case.convert()


def test_a_file_of_nan_is_named(case):
    np.full(9, np.nan, np.float32).tofile(case.path / "skip_biases_0.bin")
    with pytest.raises(VocoderError, match=r"skip_biases_0\.bin holds NaN"):
        case.convert()


def test_a_folder_of_something_else(tmp_path):
    with pytest.raises(VocoderError, match=r"no embedding_curr\.bin"):
        convert(tmp_path)


def test_a_model_file_takes_none_of_a_folders_options(tmp_path):
    fitting().save(tmp_path / "model")
    with pytest.raises(VocoderError, match="are for a folder of binaries"):
        load_model(tmp_path / "model", sample_rate=8000)


@pytest.mark.parametrize(
    "changes",
    [{}, {"E": 2, "embedding_tanh": True}, {"K": 1}, {"H": 4}, {"H": 9}, {"M": 7}, {"residual_scale": 0.7}],
    ids=str,
)
def test_written_binaries_compute_the_same(tmp_path, changes):
    model = fitting(**changes)
    cond, samples = random_mel(model, 30).reshape(30, 4, -1), np.arange(30) * 4
    binaries.write(model, tmp_path / "out", [cond[:11], cond[11:]])
    written = np.fromfile(tmp_path / "out/cond_input.bin", "<f4").reshape(30, 4, -1)
    found = Vocoder.load(tmp_path / "out", device="reference").predict(written, samples)
    assert relative_error(found, Vocoder.load(model, device="reference").predict(cond, samples)) < 1e-6


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"K": 3}, "at most 2 taps"),
        ({"E": 3}, "at most 2 taps"),
        ({"kind": "logistic", "O": 6, "start": (0.0,)}, "a softmax head"),
        ({"M": 131}, "hidden channels"),
        ({"dilations": (1, 2, 2, 1)}, "dilations"),
        ({"speakers": 2}, "no speakers"),
        ({"priming": 3}, "no priming"),
        ({"start": (127,)}, "class 128"),
        ({"residual_scale": 0.0}, "residual scale"),
    ],
)
def test_a_model_that_nv_wavenet_cannot_hold_is_refused(tmp_path, changes, message):
    with pytest.raises(VocoderError, match=message):
        binaries.write(fitting(**changes), tmp_path / "out")
    assert not any(tmp_path.iterdir())


def test_what_binaries_leave_out_is_warned_of(tmp_path):
    with pytest.warns(VocoderWarning, match="conditioner.*decoder"):
        binaries.write(random_model(**FITS | {"C": 3, "start": (128,)}), tmp_path / "out")


def test_a_folder_appears_whole_or_not_at_all_and_replaces_nothing(tmp_path):
    def full_disk():
        raise OSError(28, "No space left on device")
        yield

    with pytest.raises(VocoderError, match="No space left"):
        binaries.write(fitting(), tmp_path / "out", full_disk())
    assert not any(tmp_path.iterdir())
    (tmp_path / "out").mkdir()
    binaries.write(fitting(), tmp_path / "out")
    with pytest.raises(VocoderError, match="exists already"):
        binaries.write(fitting(), tmp_path / "out")
