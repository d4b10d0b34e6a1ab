import numpy as np
import pytest
import torch

from tests.convert.originals import Weights, nv_export, nv_forward
from vocoder import VocoderError, nv_wavenet
from vocoder.backend import sampling
from vocoder.checks import wrong_draws
from vocoder.model import Sampler
from vocoder.nv_wavenet import Impl, NVWaveNet


def cond_input(wavenet, batch, steps):
    """A permuted view, as `get_cond_input` returns."""
    return Weights().random(batch, wavenet.num_layers, 2 * wavenet.R, steps).permute(2, 0, 1, 3)


def check_draws(export, cond, samples, seed):
    for item, drawn in enumerate(samples.cpu()):
        logits = nv_forward(export, cond[:, item].cpu(), drawn.long()).numpy()
        uniforms = sampling.uniforms(seed + item, 0, len(drawn))
        assert not len(wrong_draws(Sampler(), logits, uniforms, 1.0, drawn.numpy(), 1e-4))


@pytest.fixture
def wavenet():
    return NVWaveNet(**nv_export(), device="reference")


def test_a_batch_of_three_with_dilations_to_512(device):
    export = nv_export(L=10, max_dilation=512)
    wavenet = NVWaveNet(**export, device=device)
    cond = cond_input(wavenet, 3, 1100)
    samples = wavenet.infer(cond, Impl.PERSISTENT, seed=5)
    assert (samples.dtype, samples.shape, samples.device) == (torch.int32, (3, 1100), cond.device)
    check_draws(export, cond, samples, 5)
    wavenet.close()


@pytest.mark.gpu
def test_tensors_on_the_gpu_give_a_result_there():
    export = nv_export()
    wavenet = NVWaveNet(**export | {"dilate_weights": [weight.cuda() for weight in export["dilate_weights"]]})
    cond = cond_input(wavenet, 70, 50).cuda()
    samples = wavenet.infer(cond, Impl.PERSISTENT, seed=0)
    assert samples.device == cond.device
    check_draws(export, cond, samples, 0)
    wavenet.close()


def test_more_items_than_slots_in_several_pieces(wavenet, monkeypatch):
    monkeypatch.setattr(nv_wavenet, "_PIECE", 1000)
    cond = cond_input(wavenet, 9, 20)
    check_draws(nv_export(), cond, wavenet.infer(cond, Impl.AUTO, seed=2), 2)


def test_random_numbers_are_fresh_for_each_item_and_call_unless_seeded(wavenet):
    cond = cond_input(wavenet, 1, 30).expand(-1, 2, -1, -1)
    results = [*wavenet.infer(cond, Impl.AUTO), *wavenet.infer(cond, Impl.AUTO)]
    assert len({tuple(result.tolist()) for result in results}) == 4
    assert torch.equal(wavenet.infer(cond, Impl.SINGLE_BLOCK, seed=1), wavenet.infer(cond, 2, seed=1))


def test_it_takes_what_the_original_takes(wavenet):
    export = nv_export()
    export["res_weights"] = [torch.nn.Parameter(weight[..., 0]) for weight in export["res_weights"]]
    positional = [
        "embedding_prev", "embedding_curr", "conv_out_weight", "conv_end_weight", "dilate_weights", "dilate_biases",
        "max_dilation", "res_weights", "res_biases", "skip_weights", "skip_biases", "use_embed_tanh",
    ]  # fmt: skip
    other, cond = NVWaveNet(*map(export.get, positional)), cond_input(wavenet, 1, 20)
    assert (other.R, other.S, other.A, other.num_layers, other.max_dilation) == (5, 9, 256, 3, 2)
    check_draws(nv_export(), cond, other.infer(cond_input=cond.clone().requires_grad_(), implementation=3, seed=0), 0)
    assert len(export["res_weights"]) == 2
    other.close()


def test_numpy_in_gives_numpy_out_and_nothing_gives_nothing(wavenet):
    samples = wavenet.infer(cond_input(wavenet, 2, 5).numpy())
    assert (type(samples), samples.dtype, samples.shape) == (np.ndarray, np.int32, (2, 5))
    assert wavenet.infer(cond_input(wavenet, 2, 0)).shape == (2, 0)
    assert wavenet.infer(cond_input(wavenet, 0, 5)).shape == (0, 5)


def test_bad_input_is_named_and_harms_no_later_call(wavenet):
    cond = cond_input(wavenet, 2, 8)
    wanted, spoilt = wavenet.infer(cond, seed=0), cond.clone()
    spoilt[0, 1, 0, 3] = torch.nan
    for arguments, message in (
        ((cond.transpose(0, 1),), r"must be \[10, batch, 3, samples\]"),
        ((spoilt,), "NaN or infinity in item 1"),
        ((cond, "persistent"), "one of Impl's"),
    ):
        with pytest.raises(VocoderError, match=message):
            wavenet.infer(*arguments)
    assert torch.equal(wavenet.infer(cond, seed=0), wanted)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"skip_biases": [torch.zeros(9)] * 2}, r"skip_biases\.2 is missing"),
        ({"skip_biases": [torch.zeros(9)] * 4}, r"no place for skip_biases\.3"),
        ({"embedding_prev": torch.zeros(5, 256)}, r"embedding_prev has shape \[5, 256\]"),
        ({"max_dilation": 0}, "max_dilation must be"),
    ],
)
def test_bad_weights(change, message):
    with pytest.raises(VocoderError, match=message):
        NVWaveNet(**nv_export() | change, device="reference")
