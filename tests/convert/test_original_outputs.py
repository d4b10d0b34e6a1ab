"""Checkpoints that the original projects wrote, against what their own code computed. See data/README.md."""

import functools
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.convert.originals import write_hdf5
from tests.shared import shared_folder
from vocoder import Vocoder
from vocoder.checks import TOLERANCES, relative_error
from vocoder.convert import binaries, convert
from vocoder.formats.pickles import load_torch
from vocoder.mel.stats import read_datasets
from vocoder.model.load import load_model

DATA = Path(__file__).parent / "data"
# The cases under shared/ are larger, and some were written by PyTorch 1.0. Without that folder they are skipped.
SOURCES = {
    "nv_checkpoint": "wavenet_3",
    "nv_exported": "model.pt",
    "nv_binaries": "",
    "r9y9_v01_mol": "checkpoint_step000000003_ema.pth",
    "r9y9_v01_speakers": "checkpoint_step000000003_ema.pth",
    "r9y9_v01_mulaw256": "checkpoint_step000000003_ema.pth",
    "r9y9_v02_mol": "checkpoint_step000000003_ema.pth",
    "r9y9_v02_gaussian": "checkpoint_step000000003_ema.pth",
    "r9y9_v02_mulaw256": "checkpoint_step000000003_ema.pth",
    "kanbayashi_softmax": "checkpoint-final.pkl",
    "shared/nv_checkpoint_legacy": "wavenet_147000",
    "shared/nv_checkpoint_zip": "wavenet_2000",
    "shared/nv_exported": "model.pt",
    "shared/nv_binaries": "",
    "shared/r9y9_v01_mol": "checkpoint_step000320000_ema.pth",
    "shared/r9y9_v01_speakers": "checkpoint_step000740000_ema.pth",
    "shared/r9y9_v02_mol": "checkpoint_step001000000_ema.pth",
    "shared/r9y9_v02_gaussian": "checkpoint_step000200000_ema.pth",
    "shared/r9y9_v02_mulaw256": "checkpoint_step000500000_ema.pth",
    "shared/kanbayashi_softmax": "checkpoint-200000.pkl",
}
RATES = {"nv_exported": 16_000, "nv_binaries": 16_000, "kanbayashi_softmax": 22_050}


@pytest.fixture(scope="module")
def folder_of(tmp_path_factory):
    unpacked = tmp_path_factory.mktemp("nv_binaries")
    for name, values in np.load(DATA / "nv_exported/buffers.npz").items():
        values.tofile(unpacked / f"{name}.bin")
    (unpacked / "shape.json").write_text('{"max_dilation": 4, "use_embed_tanh": false}')
    shutil.copy(DATA / "nv_exported/expected.npz", unpacked)

    def find(name):
        if name.startswith("shared/"):
            return shared_folder() / "checkpoints" / Path(name).name
        return unpacked if name == "nv_binaries" else DATA / name

    return find


@pytest.fixture(scope="module")
def converted(folder_of, tmp_path_factory):
    """A case's model, after a trip through a model file, and its expected arrays."""

    @functools.cache
    def load(name):
        folder, kind = folder_of(name), Path(name).name
        path = tmp_path_factory.mktemp(kind) / "model.safetensors"
        convert(folder / SOURCES[name], sample_rate=RATES.get(kind)).save(path)
        model, expected = load_model(path), dict(np.load(folder / "expected.npz"))
        if kind == "nv_exported":
            expected["mel"] = load_torch(folder / "cond_input.pt")[:, 0].T
        elif kind == "nv_binaries":
            expected["mel"] = np.fromfile(folder / "cond_input.bin", "<f4").reshape(len(expected["samples"]), -1)
        return model, expected

    return load


@pytest.mark.parametrize("precision", ["float32", "float16"])
@pytest.mark.parametrize("name", SOURCES)
def test_outputs_and_audio_match(converted, name, device, precision):
    if (device, precision) == ("reference", "float16"):
        pytest.skip("the reference has one precision")
    model, expected = converted(name)
    speaker = int(expected["speaker"]) if "speaker" in expected else None
    with Vocoder.load(model, device=device, precision=precision, max_streams=1) as voice:
        outputs = voice.predict(expected["mel"], expected["samples"], speaker=speaker)
        audio = voice.decode(expected["samples"])
    assert relative_error(outputs, expected["outputs"]) < TOLERANCES[precision]
    whole = len(audio) // model.hop * model.hop
    np.testing.assert_allclose(audio[:whole], expected.get("audio_shaped", expected["audio"])[:whole], atol=2e-6)


@pytest.mark.parametrize("name", [name for name in SOURCES if name.startswith("shared/nv_")])
def test_nv_wavenet_uniforms_give_its_samples(converted, name, device):
    model, expected = converted(name)
    with Vocoder.load(model, device=device, precision="float32", max_streams=1) as voice:
        samples = voice.engine.generate(expected["mel"], uniforms=expected["uniforms"])
    np.testing.assert_array_equal(samples, expected["samples"])


@pytest.mark.parametrize("name", [name for name in SOURCES if "v02" in name])
def test_statistics_turn_the_raw_mel_into_the_one_passed(converted, name):
    model, expected = converted(name)
    assert model.recipe.standardised
    np.testing.assert_allclose((expected["mel_raw"] - model.stats[0]) / model.stats[1], expected["mel"], atol=1e-5)


def test_a_converted_model_makes_the_original_projects_mel(shared):
    folder, recipes = shared / "checkpoints/r9y9_v02_mol", np.load(shared / "mels/recipes/expected.npz")
    with Vocoder.load(model := convert(folder / SOURCES["shared/r9y9_v02_mol"]), device="reference") as voice:
        mel = voice.mel(recipes["audio"], 22_050).T[:: 256 // model.hop]
    np.testing.assert_allclose(mel * model.stats[1] + model.stats[0], recipes["r9y9_v02_highpass"], atol=1e-3)


@pytest.mark.parametrize("case", ["kanbayashi_softmax", "shared/kanbayashi_softmax"])
def test_the_filter_made_from_a_mean_cepstrum_is_the_stored_one(folder_of, converted, case, tmp_path):
    folder, (model, _) = folder_of(case), converted(case)
    datasets = read_datasets(folder / "stats.h5")
    write_hdf5(tmp_path / "old.h5", {name: values for name, values in datasets.items() if "mlsa" not in name})
    derived = convert(folder / SOURCES[case], stats=tmp_path / "old.h5", sample_rate=22_050).decoder
    np.testing.assert_allclose(derived.mlsa, model.decoder.mlsa, atol=1e-6)
    assert derived.mlsa_alpha == model.decoder.mlsa_alpha


@pytest.mark.parametrize("place", ["", "shared/"])
def test_exported_weights_become_the_same_binaries_byte_for_byte(folder_of, converted, place, tmp_path):
    binaries.write(converted(f"{place}nv_exported")[0], tmp_path / "out")
    wanted = {path.name: path.read_bytes() for path in folder_of(f"{place}nv_binaries").glob("*.bin")}
    del wanted["cond_input.bin"]
    assert {path.name: path.read_bytes() for path in (tmp_path / "out").glob("*.bin")} == wanted
