import numpy as np
import pytest

from tests.mel.samples import FLOOR, mel_in, model_for
from vocoder.errors import InputError
from vocoder.intake.batches import split_batch
from vocoder.intake.mels import MelStream, read_mel
from vocoder.mel.scales import silence
from vocoder.model.recipes import RECIPES

pytestmark = pytest.mark.filterwarnings("error")


def padded(lengths, recipe="tacotron2", filler=0.0):
    mel = mel_in(recipe)
    return np.stack([np.pad(mel[:n], ((0, max(lengths) - n), (0, 0)), constant_values=filler) for n in lengths])


def read_batch(mels, model=None, recipe=None, **options):
    model = model or model_for()
    split = split_batch(model, mels, recipe=recipe, **options)
    return [read_mel(model, mel, layout="frames-first", recipe=recipe) for mel in split]


@pytest.mark.parametrize(
    "form", [np.asarray, lambda batch: batch.transpose(0, 2, 1), list, lambda batch: batch[:, None]]
)
def test_items_are_cut_to_their_lengths(form):
    lengths = [100, 80, 0, 1]  # 80 frames would be ambiguous alone
    for frames, length in zip(read_batch(form(padded(lengths, filler=np.nan)), lengths=lengths), lengths, strict=True):
        np.testing.assert_array_equal(frames, mel_in(frames=length))


def test_tensors_with_tensors_of_lengths():
    torch = pytest.importorskip("torch")
    batch, lengths = torch.tensor(padded([9, 4]), requires_grad=True), torch.tensor([9, 4])
    for form in (lengths, list(lengths)):
        assert [len(frames) for frames in read_batch(batch, lengths=form)] == [9, 4]


def test_a_batch_with_other_bins():
    assert len(read_batch(padded([50, 47], "vocos"), recipe="vocos", lengths=[50, 47])[1]) == 43


@pytest.mark.parametrize("shortest", [0, 2, 99])
def test_zero_padding_without_lengths_becomes_silence(shortest):
    whole, short = read_batch(padded([100, shortest]))
    np.testing.assert_array_equal(whole, mel_in(frames=100))
    np.testing.assert_array_equal(short, padded([100, shortest], filler=FLOOR)[1])


@pytest.mark.parametrize("recipe", ["tacotron2", "coqui", "vocos"])
def test_zeros_are_silence_in_a_stream_too_and_between_items(recipe):
    mel, stream = np.concatenate(padded([9, 4, 9, 2], recipe)), MelStream(model_for(), recipe=recipe)
    floored = np.concatenate(padded([9, 4, 9, 2], recipe, silence(RECIPES[recipe])))
    found = np.concatenate([*map(stream.push, np.array_split(mel, 12)), stream.finish()])
    np.testing.assert_array_equal(found, read_mel(model_for(), floored, recipe=recipe))


def test_padding_that_is_silence_needs_no_warning():
    assert len(read_batch(padded([100, 30], filler=FLOOR))) == 2
    assert len(read_batch(padded([90, 30], "autovc"), model_for("autovc"))) == 2


@pytest.mark.parametrize(
    ("mels", "lengths", "words"),
    [
        (padded([5, 3]), [5], "2 mels, but lengths has 1"),
        (padded([5, 3]), [5, 6], "item 1 .* 6 frames, but it has 5"),
        (padded([5, 3]), [-1, 3], "item 0 .* -1 frames"),
        (padded([5, 3]), [1.0, 0.6], "relative lengths"),
        (padded([5]), [1.0], "relative lengths"),
        (padded([80, 80]), None, "layout"),
        ([mel_in(frames=80), mel_in(), mel_in().T], None, "item 0 .*layout"),
        (mel_in(), None, "three dimensions"),
        ({"mel": mel_in()}, None, "not a dict"),
        (None, None, "not a NoneType"),
    ],
)
def test_bad_batches(mels, lengths, words):
    with pytest.raises(InputError, match=words):
        read_batch(mels, lengths=lengths)


@pytest.mark.parametrize("turn", [np.asarray, np.transpose])
def test_a_square_item_lies_as_the_others_do(turn):
    square, _ = read_batch([turn(mel_in(frames=80)), turn(mel_in())])
    np.testing.assert_array_equal(square, mel_in(frames=80))


def test_a_stream_that_opens_with_a_square_piece_is_refused():
    with pytest.raises(InputError, match="layout"):
        MelStream(model_for()).push(mel_in(frames=80))
