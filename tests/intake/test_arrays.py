import numpy as np
import pytest

from tests.mel.samples import FLOOR, mel_in, model_for, model_without_conditioner
from vocoder.errors import InputError
from vocoder.intake.arrays import as_frames
from vocoder.intake.mels import read_mel

pytestmark = pytest.mark.filterwarnings("error")

MEL = np.round(mel_in(frames=30) * 8) / 8  # every dtype holds these values exactly
readers = pytest.mark.parametrize("read", [as_frames, read_mel])

FORMS = {
    "bins first": lambda mel: mel.T.copy(),
    "frames first": lambda mel: mel,
    "batch of one, bins first": lambda mel: mel.T[None],
    "batch of one, frames first": lambda mel: mel[None],
    "float16": lambda mel: mel.astype(np.float16),
    "float64": lambda mel: mel.astype(np.float64),
    "big-endian": lambda mel: mel.astype(">f4"),
    "Fortran order": np.asfortranarray,
    "strided": lambda mel: np.repeat(mel, 2, 1)[:, ::2],
    "reversed": lambda mel: mel[::-1].copy()[::-1],
    "unaligned": lambda mel: np.frombuffer(b"\0" + mel.tobytes(), np.float32, offset=1).reshape(mel.shape),
    "lists": np.ndarray.tolist,
}


@readers
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_frames(read, form):
    frames = read(model_for(), FORMS[form](MEL))
    assert frames.dtype == np.float32 and frames.flags.c_contiguous and frames.flags.aligned
    np.testing.assert_array_equal(frames, MEL)


@pytest.mark.parametrize("where", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_tensors(dtype, where):
    torch = pytest.importorskip("torch")
    tensor = torch.tensor(MEL, dtype=getattr(torch, dtype), device=where, requires_grad=True)
    np.testing.assert_array_equal(read_mel(model_for(), tensor.T[None]), MEL)


@pytest.mark.gpu
def test_a_tensor_is_read_after_its_stream_has_written_it():
    torch = pytest.importorskip("torch")
    values, tensor = torch.tensor(MEL, device="cuda"), torch.zeros(MEL.shape, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        tensor.copy_(values)
        np.testing.assert_array_equal(read_mel(model_for(), tensor), MEL)


def test_a_tensor_without_values():
    torch = pytest.importorskip("torch")
    with pytest.raises(InputError, match="meta"):
        read_mel(model_for(), torch.empty(80, 3, device="meta"))


@readers
def test_a_square_mel_lies_as_layout_says(read):
    square = mel_in(frames=80)
    np.testing.assert_array_equal(read(model_for(), square, layout="frames-first"), square)
    np.testing.assert_array_equal(read(model_for(), square.T, layout="bins-first"), square)
    with pytest.raises(InputError, match="layout"):
        read(model_for(), square.T)


@pytest.mark.parametrize(("layout", "words"), [("bins-first", "other axis"), ("rows", "bins-first, frames-first")])
def test_a_wrong_layout(layout, words):
    with pytest.raises(InputError, match=words):
        read_mel(model_for(), MEL, layout=layout)


@pytest.mark.parametrize(
    ("shape", "words"),
    [
        ((513, 200), "linear spectrogram"),
        ((1, 100, 513), "linear spectrogram"),
        ((513, 5000), "linear spectrogram"),
        ((100, 200), "another recipe.*bigvgan, vocos"),
        ((128, 200), "another recipe"),
        ((40_000,), "audio.*`vocoder mel`"),
        ((1, 40_000), "audio.*`vocoder mel`"),
        ((40_000, 2), "audio.*`vocoder mel`"),
        ((3, 80, 50), "batch of 3.*synthesize_batch"),
        ((), r"\[80, frames\]"),
    ],
)
def test_other_shapes_are_named(shape, words):
    with pytest.raises(InputError, match=words):
        read_mel(model_for(), np.zeros(shape, np.float32))


@pytest.mark.parametrize("thing", [None, "mel.npy", {"mel": MEL}, [[1.0], [1.0, 2.0]], MEL.astype(complex), MEL > 0])
def test_other_things_are_refused(thing):
    with pytest.raises(InputError, match="the mel"):
        read_mel(model_for(), thing)


@readers
@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (np.inf, r"\+inf"), (1e300, r"\+inf")])
def test_a_value_that_is_no_number_is_located(read, value, word):
    mel = np.tile(MEL, (50, 1)).astype(np.float64)
    mel[1234, 7] = value
    with pytest.raises(InputError, match=rf"frame 1234 .*{word} \(bin 7\)"):
        read(model_for(), mel.T)


@readers
def test_the_log_of_zero_is_floored_in_a_copy(read):
    mel, floored = MEL.copy(), MEL.copy()
    mel[3:9], floored[3:9] = -np.inf, FLOOR
    np.testing.assert_array_equal(read(model_for(), mel), floored)
    assert np.isneginf(mel[3:9]).all()


@readers
@pytest.mark.parametrize("shape", [(80, 0), (0, 80), (1, 80, 0), (0,)])
def test_no_frames(read, shape):
    assert read(model_for(), np.empty(shape)).shape == (0, 80)


@readers
def test_a_model_with_no_conditioner_takes_cond_input_and_no_mel(read):
    model, values = model_without_conditioner(), np.random.default_rng(0).normal(0, 9, (5, 2, 16)).astype(np.float32)
    for form in (values, values.reshape(5, 32), values[None], values.transpose(2, 1, 0)[:, None]):
        np.testing.assert_array_equal(read(model, form), values.reshape(5, 32))
    with pytest.raises(InputError, match=r"no conditioner.*cond_input"):
        read(model, MEL.T)
