"""Whatever a file holds, converting it ends in a model or an InputError, and allocates nothing large on the way."""

import contextlib
import functools
import json
import tracemalloc
import warnings

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.convert import originals
from vocoder import InputError, VocoderError, VocoderWarning
from vocoder.model.load import load_model

_NV = {"L": 2, "R": 2, "S": 2, "A": 130}
TARGETS = {
    "nv-zip": (functools.partial(originals.nv_trained, **_NV), "wavenet_7"),
    "nv-legacy": (functools.partial(originals.nv_trained, zipped=False, **_NV), "wavenet_7"),
    "nv-config": (functools.partial(originals.nv_trained, form="state_dict", **_NV), "config.json"),
    "nv-exported": (functools.partial(originals.nv_exported, **_NV), "model.pt"),
    "r9y9": (functools.partial(originals.r9y9, version=2, layers=2), "checkpoint_ema.pth"),
    "r9y9-config": (functools.partial(originals.r9y9, version=2, layers=2), "hparams.json"),
    "r9y9-stats": (functools.partial(originals.r9y9, version=2, layers=2), "stats.npy"),
    "binaries": (functools.partial(originals.nv_binaries, **_NV), "*.bin"),
    "kan-bayashi": (functools.partial(originals.kan_bayashi, depth=1, A=4), "*.*"),
    "kan-bayashi-stats": (functools.partial(originals.kan_bayashi, depth=1, A=4), "stats.h5"),
}
ODD_VALUES = [None, True, -1, 0, 1 << 40, 10**400, 0.5, 1e300, float("nan"), "", "x", [], [1], {}, {"mode": 1}]


def damage(data, random):
    data = bytearray(data)
    for _ in range(random.randint(1, 3)):
        # The structure is at the ends, and the middle is mostly weights.
        near = random.randrange(min(len(data), 6000) + 1)
        place = random.choice([near, near, len(data) - near, random.randrange(len(data) + 1)])
        removed, added = random.choice([(len(data), 0), (1, 1), (1, 1), (1, 1), (4, 4), (3, 0), (0, 4)])
        data[place : place + removed] = random.choice([random.randbytes(added), b"\xff" * added, bytes(added)])
    return data


@contextlib.contextmanager
def little_memory():
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < 40 << 20
    finally:
        tracemalloc.stop()


def attempt(case, folder):
    """A model that comes out must be one that a model file can hold."""
    with warnings.catch_warnings(), little_memory():
        warnings.simplefilter("ignore", VocoderWarning)
        try:
            model = case.convert()
        except InputError:
            return
    model.save(folder / "model.safetensors")
    assert load_model(folder / "model.safetensors").network.shape == model.network.shape


@pytest.mark.parametrize("target", TARGETS)
def test_cut_and_corrupted_files(tmp_path, tmp_path_factory, target):
    write, pattern = TARGETS[target]
    case, results = write(tmp_path), tmp_path_factory.mktemp("results")

    @settings(max_examples=6 if "kan" in target else 40)  # each reading of HDF5 starts a process
    @given(st.randoms(use_true_random=True))
    def check(random):
        path = random.choice(sorted(tmp_path.glob(pattern)))
        whole = path.read_bytes()
        path.write_bytes(damage(whole, random))
        try:
            attempt(case, results)
        finally:
            path.write_bytes(whole)

    check()


@pytest.mark.parametrize("version", [1, 2])
def test_any_value_for_any_setting(tmp_path, version):
    case = originals.r9y9(tmp_path, version, input_type="mulaw", layers=2, upsample=version == 2)
    config = json.loads((tmp_path / "hparams.json").read_text())

    @settings(max_examples=100)
    @given(st.dictionaries(st.sampled_from(sorted(config)), st.sampled_from(ODD_VALUES), min_size=1, max_size=2))
    def check(changes):
        (tmp_path / "hparams.json").write_text(json.dumps(config | changes))
        attempt(case, tmp_path)

    check()


def shared_by_many_names(state):
    large = torch.zeros(1 << 18)
    state.update({f"conv_layers.{layer}.conv.weight_v": large for layer in range(1000)})


def expanded(state):
    state["first_conv.weight_v"] = torch.ones(1).expand(1 << 20, 1 << 20, 1)


def wide_and_banded(state):
    state.update({name: torch.ones(12, 16_000, 1) for name in state if name.endswith("1x1c.weight_v")})


def doubling(state):
    for _ in range(60):
        state["nest"] = [state.get("nest")] * 2


def circular(state):
    state["again"] = state


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (shared_by_many_names, "swollen"),
        (expanded, "swollen"),
        (wide_and_banded, "the upsampler would take"),
        (doubling, "too many entries"),
        (circular, "nested too deeply"),
    ],
)
def test_a_small_file_cannot_ask_for_much_memory(tmp_path, change, message):
    case = originals.r9y9(tmp_path, 1, layers=2)
    case.edit(lambda saved: change(saved["state_dict"]))
    with little_memory(), pytest.raises(VocoderError, match=message):
        case.convert()
