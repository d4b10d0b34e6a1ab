"""The wrong file, a WaveNet of another design, and settings that were lost: each error says what to do next."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import torch

from tests.convert import originals
from vocoder import InputError, VocoderWarning
from vocoder.convert import convert

PAGE = "docs/writing-a-converter.md"


def test_a_folder_and_plain_weights_both_point_to_the_averaged_ones(tmp_path):
    case = originals.r9y9(tmp_path, 1)
    for step in ("step000900", "step001000", "step000900_ema", "step001000_ema"):
        shutil.copy(case.path, tmp_path / f"checkpoint_{step}.pth")
    case.path.unlink()
    with pytest.raises(InputError, match=r"is a folder.*checkpoint_step001000_ema\.pth"):
        convert(tmp_path)
    with pytest.warns(VocoderWarning, match=r"checkpoint_step000900_ema\.pth holds this step's averaged weights"):
        case.check(convert(tmp_path / "checkpoint_step000900.pth"))
    case.check(convert(tmp_path / "checkpoint_step000900_ema.pth"))


@pytest.mark.parametrize(
    "names", [("wavenet_9000", "wavenet_10000"), ("checkpoint-200000.pkl", "checkpoint-final.pkl")]
)
def test_a_folder_points_to_its_latest_checkpoint(tmp_path, names):
    for name in names:
        (tmp_path / name).touch()
    with pytest.raises(InputError, match=f"such as .*{names[1]}"):
        convert(tmp_path)


def assert_another_design(path, cause):
    with pytest.raises(InputError, match=cause) as caught:
        convert(path)
    assert "another design" in str(caught.value) and PAGE in str(caught.value) and str(path) in str(caught.value)
    assert (Path(__file__).parents[2] / PAGE).is_file()


@pytest.mark.parametrize("configured", [True, False])
@pytest.mark.parametrize(
    ("gone", "added", "cause"),
    [
        ("upsample", {"upsample_layers.0.weight": torch.ones(1, 1, 3, 32)}, r"upsample\.weight is missing"),
        ("conv_end", {"conv_end.conv.weight": torch.ones(256, 256, 3)}, r"conv_end\.conv\.weight has shape"),
        ("nothing", {"norm.weight": torch.ones(5)}, r"no place for norm\.weight"),
        ("", {"blocks.0.filter.weight": torch.ones(4, 4, 2)}, r"its tensors begin blocks\.0"),
    ],
)
def test_a_fork_or_a_stranger_is_another_design(tmp_path, gone, added, cause, configured):
    case = originals.nv_trained(tmp_path, form="state_dict")
    case.edit(lambda saved: {k: v for k, v in saved.get("model", saved).items() if not k.startswith(gone)} | added)
    if not configured:
        (tmp_path / "config.json").unlink()
    assert_another_design(case.path, cause)


@pytest.mark.parametrize("name", ["", "checkpoint", "m.ckpt-9", "m.ckpt-9.index", "m.ckpt-9.data-00000-of-00001"])
def test_tensorflows_checkpoint_is_another_design_by_any_of_its_names(tmp_path, name):
    (tmp_path / "checkpoint").write_text('model_checkpoint_path: "m.ckpt-9"\n')
    for ending in ("index", "meta", "data-00000-of-00001"):
        (tmp_path / f"m.ckpt-9.{ending}").write_bytes(bytes(range(99)))
    assert_another_design(tmp_path / name, "TensorFlow")


def test_weights_in_other_files_are_another_design(tmp_path):
    weights = {"causal/W": np.ones((4, 4, 2), np.float32)}
    np.savez(tmp_path / "chainer.npz", **weights)
    originals.write_hdf5(tmp_path / "keras.h5", weights)
    safetensors.numpy.save_file(weights, tmp_path / "model.safetensors")
    for path in tmp_path.iterdir():
        assert_another_design(path, "torch.save")


def test_a_damaged_checkpoint_is_not_called_another_design(tmp_path):
    case = originals.r9y9(tmp_path, 1)
    case.path.write_bytes(case.path.read_bytes()[:-99])
    with pytest.raises(InputError, match=r"cut short") as caught:
        case.convert()
    assert "design" not in str(caught.value)


def asked_for(case):
    with pytest.raises(InputError, match="cannot tell") as caught:
        convert(case.path)
    return re.search("cannot tell (.*?); give", str(caught.value))[1].split(", "), str(caught.value)


@pytest.mark.parametrize(
    ("version", "variant", "phrases"),
    [
        (1, {"layers": 24}, ["stacks=VALUE (one of 1, 2, 3, 4, 6, 8, 12, 24)", "legacy=VALUE (true or false)"]),
        (2, {}, ["(Logistic or Normal)", "(raw, or mulaw with quantize_channels)", "(inv_preemphasis or none)"]),
        (2, {"activation": ("ReLU", {})}, ["upsample_activation=VALUE (ReLU or LeakyReLU", "--sample-rate HZ"]),
    ],
)
def test_all_that_the_json_held_is_asked_for_at_once(tmp_path, version, variant, phrases):
    case = originals.r9y9(tmp_path, version, **variant)
    config = json.loads((tmp_path / "hparams.json").read_text())
    (tmp_path / "hparams.json").unlink()
    names, message = asked_for(case)
    assert [phrase for phrase in phrases if phrase not in message] == []
    known = {"legacy": True} | config | config.get("upsample_params", {})
    stats = {"stats": tmp_path / "stats.npy"} if version == 2 else {}
    np.save(tmp_path / "stats.npy", np.ones((2, originals.BINS)))
    case.check(convert(case.path, **stats, **{name: known[name] for name in names}))


def test_lost_statistics_are_asked_for_with_the_settings(tmp_path):
    case = originals.kan_bayashi(tmp_path)
    (tmp_path / "model.conf").unlink()
    (tmp_path / "stats.h5").unlink()
    assert asked_for(case)[0] == ["dilation_depth", "sample_rate", "its features' statistics"]
