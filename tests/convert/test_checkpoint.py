"""What every family shares: wrappers, precision, side files and options."""

import functools
import json
import subprocess
import sys

import numpy as np
import pytest
import torch

from tests.convert import originals
from vocoder import VocoderError
from vocoder.convert import convert
from vocoder.mel.stats import load_stats

FAMILIES = {
    "nv": functools.partial(originals.nv_trained, form="state_dict", L=2),
    "r9y9-0.1": functools.partial(originals.r9y9, version=1, layers=2, speakers="table"),
    "r9y9-0.2": functools.partial(originals.r9y9, version=2, layers=2),
    "kan-bayashi": functools.partial(originals.kan_bayashi, depth=1),
}


@pytest.fixture(params=FAMILIES)
def bare(request, tmp_path):
    """A case of each family, saved as a bare state dict."""
    case = FAMILIES[request.param](tmp_path)
    case.edit(lambda saved: dict(saved.get("state_dict") or saved.get("model") or saved))
    if request.param == "kan-bayashi":  # reading HDF5 starts a process, which is slow to do for every tensor
        np.save(tmp_path / "stats.npy", load_stats(tmp_path / "stats.h5"))
        case.options["stats"] = tmp_path / "stats.npy"
    return case


@pytest.fixture
def case(tmp_path):
    return originals.r9y9(tmp_path, 1)


@pytest.mark.parametrize("prefix", ["", "module.", "_orig_mod.module."])
def test_wrappers_and_other_entries(bare, prefix):
    bare.edit(lambda state: {"net": {prefix + name: value for name, value in state.items()}, "losses": torch.ones(3)})
    bare.check()


def test_a_wrappers_own_tensors_are_not_dropped(bare):
    bare.edit(lambda state: {f"net.{name}": value for name, value in state.items()} | {"prenet.bias": torch.ones(3)})
    with pytest.raises(VocoderError, match=r"no place for prenet\.bias"):
        bare.convert()


def test_a_long_record_of_losses_is_passed_over(case):
    case.edit(lambda saved: saved | {"losses": [0.5] * 70_000})
    case.check()


def test_every_tensor_is_needed_and_no_other_is_allowed(bare):
    state = torch.load(bare.path)
    for name in state:
        for damaged in ({}, {name: state[name][..., None, None]}, {name: state[name] * torch.nan}):
            torch.save({other: value for other, value in state.items() if other != name} | damaged, bare.path)
            with pytest.raises(VocoderError):
                bare.convert()
    torch.save(state | {"postnet.weight": torch.ones(2)}, bare.path)
    with pytest.raises(VocoderError, match=r"no place for postnet\.weight"):
        bare.convert()


@pytest.mark.parametrize(
    ("saved", "kept", "tolerance"),
    [
        (torch.float32, np.float32, 1e-4),
        (torch.float64, np.float32, 1e-4),
        (torch.float16, np.float16, 5e-3),
        (torch.bfloat16, np.float32, 4e-2),  # its own rounding, against outputs from the unrounded weights
    ],
)
def test_weights_keep_their_precision(bare, saved, kept, tolerance):
    bare.edit(lambda state: {name: value.to(saved) for name, value in state.items()})
    model = bare.convert()
    assert {tensor.dtype.type for tensor in model.network.tensors().values()} == {kept}
    assert bare.error(model) < tolerance


def test_weight_norm_as_a_parametrization(case):
    def rename(name):
        name = name.replace("weight_g", "parametrizations.weight.original0")
        return name.replace("weight_v", "parametrizations.weight.original1")

    case.edit(lambda saved: {rename(name): value for name, value in saved["state_dict"].items()})
    case.check()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda saved: saved | {"ema": saved["state_dict"]}, "more than one WaveNet, under state_dict and ema"),
        (lambda saved: {"generator": {"conv_pre.weight": torch.ones(1)}}, "its tensors begin generator.conv_pre"),
        (lambda saved: {"embed.weight": torch.ones(1)}, "no checkpoint of nv-wavenet"),
        (lambda saved: saved["state_dict"].update(extra=torch.eye(2).to_sparse()), "extra is no ordinary dense"),
    ],
)
def test_what_is_not_one_wavenet_is_refused(case, change, message):
    case.edit(change)
    with pytest.raises(VocoderError, match=message):
        case.convert()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "latin-1"])
def test_json_as_editors_save_it(case, tmp_path, encoding):
    config = json.loads((tmp_path / "hparams.json").read_text()) | {"name": "José", "stacks": 2.0}
    text = json.dumps(config, indent="\t", ensure_ascii=False).replace("\n", "\r\n")
    (tmp_path / "hparams.json").write_bytes(text.encode(encoding))
    case.check()


def test_finding_the_configuration(case, tmp_path):
    right = (tmp_path / "hparams.json").rename(tmp_path / "20180212_arctic.json")
    (tmp_path / "notes.json").write_text("[1, 2")
    case.check()
    (tmp_path / "other.json").write_text(right.read_text().replace('"stacks": 2', '"stacks": 1'))
    with pytest.raises(VocoderError, match=r"20180212_arctic\.json, other\.json; choose one with --config"):
        case.convert()
    case.check(case.convert(config=right))
    case.check(case.convert(preset=str(right)))
    right.rename(case.path.with_suffix(".json"))
    case.check()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"stack": 2}, "stack has no bearing on this checkpoint; did you mean stacks"),
        ({"max_dilation": 4}, "max_dilation has no bearing"),
        ({"stacks": "two"}, "stacks must be a whole number"),
        ({"sample_rate": 0}, "sample_rate must be a whole number"),
        ({"preset": "wavernn"}, "no preset wavernn; use autovc"),
        ({"preset": "nv-wavenet"}, "is for nv-wavenet checkpoints"),
        ({"config": "absent.json"}, "absent.json.*No such file"),
        ({"config": "hparams.py"}, "never run"),
        ({"config": 3}, "config must be a name or a path"),
        ({"stats": __file__}, "not standardised"),
        ({"recipe": "mine"}, "no recipe 'mine'"),
    ],
)
def test_bad_options(case, options, message):
    with pytest.raises(VocoderError, match=message):
        case.convert(**options)


@pytest.mark.parametrize(("source", "message"), [(None, "source must be"), ("absent.pth", "absent.pth.*No such file")])
def test_bad_sources(source, message):
    with pytest.raises(VocoderError, match=message):
        convert(source)


def test_converting_needs_no_torch(case):
    program = f"import sys, vocoder.convert as c; c.convert({str(case.path)!r}); sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)
