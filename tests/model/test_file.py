import contextlib
import dataclasses
import json
import os
import struct
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.model.kinds import KINDS
from vocoder import Vocoder
from vocoder.devices import open_engine
from vocoder.errors import InputError, VocoderError
from vocoder.mel.analysis import mel_for
from vocoder.model import container, file, limits
from vocoder.model.shapes import random_mel

DATA = Path(__file__).parent / "data"


def assert_same(found, wanted):
    assert type(found) is type(wanted)
    if dataclasses.is_dataclass(wanted):
        for field in dataclasses.fields(wanted):
            assert_same(getattr(found, field.name), getattr(wanted, field.name))
    elif isinstance(wanted, tuple):
        for pair in zip(found, wanted, strict=True):
            assert_same(*pair)
    else:
        np.testing.assert_array_equal(found, wanted, strict=True)


class Saved:
    """A model's file, taken apart so that a test can spoil it."""

    def __init__(self, folder, kind="everything"):
        self.path = folder / "model.safetensors"
        KINDS[kind].save(self.path)
        self.bytes = self.path.read_bytes()
        self.data_start = 8 + struct.unpack("<Q", self.bytes[:8])[0]
        self.index = json.loads(self.bytes[8 : self.data_start])
        self.header = json.loads(self.index["__metadata__"]["vocoder"])
        self.settings, self.tensors = self.header["model"], safetensors.numpy.load(self.bytes)

    def read_bytes(self, data):
        self.path.write_bytes(data)
        return file.read(self.path)

    def read_index(self):
        """After an edit to safetensors' own header."""
        text = json.dumps(self.index).encode()
        return self.read_bytes(struct.pack("<Q", len(text)) + text + self.bytes[self.data_start :])

    def read(self, checksum=True):
        """After an edit to the settings or the tensors, which a recomputed checksum hides."""
        if checksum:
            self.header["checksum"] = container.checksum(self.settings, self.tensors)
        return self.read_bytes(safetensors.numpy.save(self.tensors, {"vocoder": json.dumps(self.header)}))


@pytest.fixture
def saved(tmp_path):
    return Saved(tmp_path)


@pytest.mark.parametrize("kind", KINDS)
def test_a_model_comes_back_as_it_was_and_saves_to_the_same_bytes(tmp_path, kind):
    saved = Saved(tmp_path, kind)
    model = file.read(saved.path)
    assert_same(model, KINDS[kind])
    model.save(saved.path)
    assert saved.path.read_bytes() == saved.bytes
    assert os.listdir(tmp_path) == [saved.path.name]


@pytest.mark.parametrize("name", ["voix d'été", os.fsdecode(b"latin-\xe9")])
def test_any_name_will_do(tmp_path, name):
    KINDS["softmax"].save(tmp_path / name)
    assert_same(file.read(tmp_path / name), KINDS["softmax"])


def test_a_transposed_tensor_is_saved_by_value(tmp_path):
    model = KINDS["softmax"]
    network = dataclasses.replace(model.network, hidden=np.asfortranarray(model.network.hidden))
    dataclasses.replace(model, network=network).save(tmp_path / "model")
    assert_same(file.read(tmp_path / "model"), model)


def test_a_file_of_format_version_1_keeps_its_meaning(device):
    """Never make these two files again: they stand for the files that people already have."""
    model = file.read(DATA / "version-1.safetensors")
    assert (model.speakers, model.recipe.name, model.sample_rate, model.hop) == (("Ása", "二"), "tiny", 22_050, 6)
    assert (model.network.sampler.temperature, model.network.sampler.probability_floor) == (0.9, 0.02)
    assert model.match_mel is False and model.why_not_analysable() is None
    with np.load(DATA / "version-1.npz") as wanted, open_engine(model, device=device, precision="float32") as engine:
        np.testing.assert_allclose(engine.predict(wanted["mel"], wanted["samples"]), wanted["outputs"], atol=1e-4)
        np.testing.assert_array_equal(engine.generate(wanted["mel"], seed=1), wanted["samples"])
        np.testing.assert_allclose(model.decoder.decode(wanted["samples"]), wanted["audio"], atol=1e-6)


def test_the_recipes_in_files_of_format_version_1_keep_their_meaning(saved):
    """Each is the JSON that the first release stored, with the mel that it made of the audio."""
    saved.header["format_version"] = 1
    del saved.settings["match_mel"]
    with np.load(DATA / "version-1-recipes.npz") as wanted:
        for text in wanted["recipes"]:
            fields = saved.settings["recipe"] = json.loads(str(text))
            model = saved.read()
            assert fields.items() <= dataclasses.asdict(model.recipe).items() and not model.match_mel
            mel = mel_for(model, wanted["audio"], 22_050)
            np.testing.assert_allclose(mel, wanted[fields["name"]], rtol=1e-5, atol=1e-5, err_msg=fields["name"])


def test_a_file_of_format_version_2_keeps_its_meaning(device):
    """Never make these two files again either."""
    model = file.read(DATA / "version-2.safetensors")
    assert model.match_mel and model.network.bands == 1 and model.envelope is None
    with np.load(DATA / "version-2.npz") as wanted, Vocoder.load(model, device=device, precision="float32") as voice:
        np.testing.assert_allclose(voice.synthesize(wanted["mel"], seed=1), wanted["audio"], atol=1e-4)


def test_a_new_file_has_version_3_and_every_field_of_its_recipe(saved):
    assert (saved.header["format_version"], saved.settings["match_mel"]) == (3, False)
    assert saved.settings["recipe"] == dataclasses.asdict(KINDS["everything"].recipe)
    dataclasses.replace(KINDS["everything"], match_mel=True).save(saved.path)
    assert file.read(saved.path).match_mel is True


def test_a_changed_byte_is_refused_in_every_tensor(saved):
    for name in saved.tensors:
        data = bytearray(saved.bytes)
        data[saved.data_start + saved.index[name]["data_offsets"][0]] ^= 1
        with pytest.raises(InputError, match="checksum"):
            saved.read_bytes(data)


def test_a_changed_setting_is_refused(saved):
    saved.settings["sample_rate"] = 16_000
    with pytest.raises(InputError, match="checksum"):
        saved.read(checksum=False)
    assert saved.read().sample_rate == 16_000


def test_a_newer_version_asks_for_an_upgrade_whatever_it_holds(saved):
    saved.header = {"format_version": container.FORMAT_VERSION + 1}
    saved.tensors = {"new": np.zeros(4, np.int8)}
    with pytest.raises(InputError, match="upgrade vocoder"):
        saved.read(checksum=False)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: None, "No such file"),
        (Path.mkdir, "not a regular file"),
        (os.mkfifo, "not a regular file"),
        (Path.touch, "it is empty"),
        (lambda path: path.write_bytes(b"PK\x03\x04" + bytes(99)), "vocoder convert"),
        (lambda path: path.write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\n"), "git lfs pull"),
        (lambda path: path.write_bytes(struct.pack("<Q", 1 << 62) + b"{}"), "not a whole model file"),
        (lambda path: safetensors.numpy.save_file({"weight": np.zeros(2)}, path), "not a vocoder model"),
    ],
)
def test_what_is_no_model_is_named(tmp_path, make, cause):
    make(tmp_path / "thing")
    with pytest.raises(InputError, match=cause) as caught:
        file.read(tmp_path / "thing")
    assert "thing" in str(caught.value)


def test_a_tensor_that_claims_more_than_the_file_holds(saved):
    end = len(saved.bytes) - saved.data_start
    saved.index["huge"] = {"dtype": "F32", "shape": [1 << 20, 1 << 20], "data_offsets": [end, end + (4 << 40)]}
    with pytest.raises(InputError, match="not a whole model file"):
        saved.read_index()


@pytest.mark.parametrize("shape", [[0, 1 << 62, 1 << 62], [0, (1 << 64) - 1], [0] * 100])
def test_an_empty_tensor_of_an_absurd_shape(saved, shape):
    saved.index["empty"] = {"dtype": "F32", "shape": shape, "data_offsets": [0, 0]}
    with pytest.raises(InputError):
        saved.read_index()


def test_a_file_over_the_limit_is_not_read(saved):
    os.truncate(saved.path, limits.MAX_FILE_BYTES + 1)  # sparse
    with pytest.raises(InputError, match="over the limit"):
        file.read(saved.path)


@pytest.mark.parametrize("dtype", ["BF16", "I16"])
def test_another_dtype_is_named(saved, dtype):
    saved.index["layers.1.taps"]["dtype"] = dtype
    with pytest.raises(InputError, match=rf"layers\.1\.taps is {dtype}.*float16 or float32"):
        saved.read_index()


@pytest.mark.parametrize(
    ("part", "setting", "value", "cause"),
    [
        ("network", "dilations", [1, 2, 1 << 40], "a dilation"),
        ("network", "dilations", [1, 0, 1], "a dilation"),
        ("network", "dilations", [1, 2, "4); evil("], "a dilation"),
        ("network", "dilations", [1] * 100_000, "number of layers"),
        ("network", "dilations", [1] * 4, r"layers\.3\.taps is missing"),
        ("network", "dilations", [1] * 2, r"no part of the model uses: layers\.2"),
        ("network", "priming", 1 << 40, "priming"),
        ("network", "start", [0, 8], "start class"),
        ("network", "residual_scale", float("nan"), "residual_scale"),
        ("network", "embedding_tanh", 1.0, "embedding_tanh"),
        ("conditioner", "margin", 1 << 30, "margin"),
        ("recipe", "n_fft", 1 << 40, "n_fft"),
        (None, "recipe", 0, "damaged"),
        (None, "speakers", "ab", "list of names"),
        (None, "sample_rate", 0, "sample rate"),
    ],
)
def test_an_absurd_setting_is_named(saved, part, setting, value, cause):
    (saved.settings[part] if part else saved.settings)[setting] = value
    with pytest.raises(InputError, match=cause):
        saved.read()


def test_an_absurd_width_is_named(saved):
    saved.tensors["hidden"] = np.zeros((limits.MAX_WIDTH + 1, 5), np.float16)
    saved.tensors["output"] = np.zeros((8, limits.MAX_WIDTH + 1), np.float16)
    with pytest.raises(InputError, match="hidden channels"):
        saved.read()


def test_a_file_may_leave_no_tensor_to_its_default(saved):
    for name in ("decoder.table", "output_bias", "layers.0.gate_bias", "layers.2.skip_bias", "layers.2.residual"):
        tensor = saved.tensors.pop(name)
        with pytest.raises(InputError, match=f"{name} is missing"):
            saved.read()
        saved.tensors[name] = tensor


def test_a_layer_of_another_shape_is_named(saved):
    saved.tensors["layers.1.skip"] = np.zeros((2, 2), np.float32)
    with pytest.raises(InputError, match=r"layers\.1\.skip has shape"):
        saved.read()


@given(data=st.data())
def test_a_truncated_file_is_refused(tmp_path, data):
    saved = Saved(tmp_path)
    with pytest.raises(InputError):
        saved.read_bytes(saved.bytes[: data.draw(st.integers(0, len(saved.bytes) - 1))])


@settings(max_examples=150)
@given(data=st.data())
def test_a_corrupted_file_is_refused_or_unharmed(tmp_path, data):
    saved = Saved(tmp_path)
    spoilt = bytearray(saved.bytes)
    for place, byte in data.draw(
        st.dictionaries(st.integers(0, len(spoilt) - 1), st.integers(0, 255), min_size=1, max_size=3)
    ).items():
        spoilt[place] = byte
    with contextlib.suppress(InputError):
        assert_same(saved.read_bytes(spoilt), KINDS["everything"])


def places(node):
    """Every (container, key) in some JSON."""
    for key in list(node) if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places(node[key])


def use_if_accepted(saved):
    """A file that loads has to run too, though huge weights may overflow."""
    try:
        model = saved.read()
    except InputError:
        return
    mel = random_mel(model, 1).reshape(-1 if model.conditioner else 1, model.bins)
    for device in ("reference", "cpu"):
        with open_engine(model, device=device, max_streams=1) as engine:
            try:
                samples = engine.generate(mel)
            except VocoderError as error:
                assert "activations overflowed" in str(error)
            else:
                assert len(model.decoder.decode(samples)) == model.hop


ODD_VALUES = [None, True, False, 0, 1, -1, 2, 1.0, 0.5, 1e30, 10**30, float("nan"), float("inf"), "", "x", [], [1], {}]


@settings(max_examples=200)
@given(kind=st.sampled_from(list(KINDS)), data=st.data())
def test_any_edit_to_the_settings_ends_in_a_result_or_our_error(tmp_path, kind, data):
    saved = Saved(tmp_path, kind)
    everywhere = list(places(saved.settings))
    node, key = everywhere[data.draw(st.integers(0, len(everywhere) - 1))]
    if data.draw(st.integers(0, 9)):
        node[key] = data.draw(st.sampled_from(ODD_VALUES))
    else:
        del node[key]
    use_if_accepted(saved)


@settings(max_examples=100)
@given(kind=st.sampled_from(list(KINDS)), data=st.data())
def test_any_edit_to_the_tensors_ends_in_a_result_or_our_error(tmp_path, kind, data):
    saved = Saved(tmp_path, kind)
    name = data.draw(st.sampled_from(sorted(saved.tensors)))
    shape = data.draw(st.just(saved.tensors.pop(name).shape) | st.lists(st.integers(0, 4), max_size=5))
    if data.draw(st.integers(0, 9)):
        value, dtype = data.draw(
            st.sampled_from([(0, "f2"), (1, "f4"), (3e38, "f4"), (np.nan, "f2"), (1, "f8"), (1, "i4")])
        )
        saved.tensors[name] = np.full(shape, value, dtype)
    use_if_accepted(saved)
