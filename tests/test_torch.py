import copy
import io
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import soxr

from tests.scheduler.kit import tiny_model
from vocoder import InputError, Vocoder
from vocoder.model.recipes import RECIPES

torch = pytest.importorskip("torch")

from vocoder.torch import VocoderModule  # noqa: E402

pytestmark = pytest.mark.filterwarnings("error::vocoder.VocoderWarning")

ROOT = Path(__file__).parents[1]
MODEL = replace(tiny_model(C=80, unfolds=(4, 64)), sample_rate=22_050, recipe=RECIPES["tacotron2"])
SENTENCE = torch.from_numpy(np.load(ROOT / "examples" / "mel.npy"))
MEL = SENTENCE[:, 40:60]
SPEECHT5 = {"recipe": "speecht5", "sample_rate": 16_000, "layout": "frames-first"}


@pytest.fixture(scope="module")
def voice():
    with Vocoder.load(MODEL) as voice:
        yield voice


@pytest.fixture(scope="module")
def transformers():
    return pytest.importorskip("transformers")


def batch_of(lengths, padding=0.0, frames=20):
    mels = torch.full((len(lengths), 80, frames), padding)
    for padded, length in zip(mels, lengths, strict=True):
        padded[:, :length] = MEL[:, :length]
    return mels


def assert_rows_are(audios, expected):
    for row, audio in zip(audios, expected, strict=True):
        assert np.array_equal(row[: len(audio)], audio) and not row[len(audio) :].any()


@pytest.mark.parametrize(
    ("mel", "options"),
    [
        (MEL, {}),
        (MEL.T, {"seed": 3, "temperature": 0.5}),
        (SENTENCE[:, :80].T, {"layout": "frames-first"}),
        (MEL / 2.3, {"recipe": "speecht5"}),
        ((MEL + 5) / 2, {"recipe": "espnet", "stats": "typical"}),
        (SENTENCE.repeat(1, 2), {"parallel": True}),
    ],
)
def test_it_is_synthesize_with_its_options_bound(voice, mel, options):
    module, expected = VocoderModule(voice, **options), voice.synthesize(mel, **options)
    assert np.array_equal(module(mel), expected)
    assert np.array_equal(module(mel[None]), expected[None])


def test_a_speaker_for_each_item():
    with Vocoder.load(tiny_model(speakers=2)) as voice:
        mel = torch.ones(9, 6)
        expected = [voice.synthesize(mel, speaker=speaker) for speaker in (1, 0)]
        assert not np.array_equal(*expected)
        assert_rows_are(VocoderModule(voice, speaker=[1, 0])(torch.stack([mel, mel])), expected)


@pytest.mark.parametrize("frames_first", [False, True])
def test_lengths_in_frames_give_lengths_in_samples(voice, frames_first):
    mels = batch_of([7, 20, 0], padding=torch.nan)
    audios, lengths = VocoderModule(voice)(mels.mT if frames_first else mels, torch.tensor([7, 20, 0]))
    assert (audios.shape, lengths.dtype, lengths.tolist()) == ((3, 20 * 256), torch.int64, [7 * 256, 20 * 256, 0])
    assert_rows_are(audios, [voice.synthesize(MEL[:, :length]) for length in (7, 20, 0)])


def test_without_lengths_only_the_zeros_at_the_end_are_padding(voice):
    mels = batch_of([7, 12, 0])
    mels[1, :, 4] = 0
    audios = VocoderModule(voice)(mels)
    assert audios.shape == (3, 20 * 256)
    assert_rows_are(audios, [voice.synthesize(mels[0, :, :7]), voice.synthesize(mels[1, :, :12]), []])


def test_nothing_in_is_nothing_out(voice):
    module = VocoderModule(voice, sample_rate=16_000)
    assert (module(MEL[:, :0]).shape, module(batch_of([])).shape[0]) == ((0,), 0)


@pytest.mark.parametrize(("rate", "hop"), [(16_000, 256), (48_000, 768)])
def test_resampled_audio_has_exactly_a_hop_for_each_frame(voice, rate, hop):
    module = VocoderModule(voice, recipe="speecht5", sample_rate=rate)
    for frames in range(1, 12):
        mel = MEL[:, :frames] / 2.3
        audio, expected = module(mel), soxr.resample(voice.synthesize(mel, recipe="speecht5"), 22_050, rate)
        assert len(audio) == frames * hop and abs(len(expected) - len(audio)) < hop
        assert np.array_equal(audio[: len(expected)], expected[: len(audio)])


def test_a_model_that_speaks_slower_than_its_recipe_is_not_cut_short():
    with Vocoder.load(replace(MODEL, sample_rate=11_025)) as voice:
        assert len(VocoderModule(voice, recipe="hifigan", sample_rate=22_050)(MEL)) == 2 * 20 * 256


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_any_float_gives_float32_with_no_gradient(voice, dtype):
    mel = MEL.to(dtype).requires_grad_()
    for audio in (VocoderModule(voice).to(dtype)(mel), VocoderModule(voice)(mel[None])[0]):
        assert (audio.dtype, audio.requires_grad) == (torch.float32, False)
        assert np.array_equal(audio, voice.synthesize(mel.detach().float().numpy()))


@pytest.mark.parametrize("where", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_results_are_on_the_mels_device(voice, where):
    if where == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a torch with CUDA")
    module, mel = VocoderModule(voice), MEL.to(where)
    with torch.device("meta"):  # not the default device
        results = module(mel), module(mel[None]), *module(mel[None], [20])
    assert {result.device for result in results} == {mel.device}


@pytest.mark.filterwarnings("error:Dynamo")  # which warns if it traces into the voice
def test_as_a_submodule(voice):
    parent = torch.nn.Sequential(torch.nn.PReLU(init=1), VocoderModule(voice, seed=2))
    expected = voice.synthesize(parent[0](MEL), seed=2)
    assert list(parent.state_dict()) == ["0.weight"] and "22050" in repr(parent)
    parent.load_state_dict(parent.state_dict())
    torch.save(parent, file := io.BytesIO())
    copies = copy.deepcopy(parent), torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    for module in (parent.half().float().to("cpu").eval(), *copies, torch.compile(parent, backend="eager")):
        assert np.array_equal(module(MEL), expected)
    with torch.inference_mode(), torch.autocast("cpu"):
        assert np.array_equal(parent[1](MEL), voice.synthesize(MEL, seed=2))


@pytest.mark.parametrize(
    "options", [{"sample_rate": 0}, {"sample_rate": "16k"}, {"recipe": "none"}, {"layout": "up"}, {"stats": [1]}]
)
def test_a_bad_option_is_refused_at_once(voice, options):
    with pytest.raises(InputError, match=f"{next(iter(options))}|statistics"):
        VocoderModule(voice, **options)


def test_bad_input_names_its_cause(voice):
    with pytest.raises(InputError, match=r"Vocoder\.load"):
        VocoderModule("voice.safetensors")
    for arguments, cause in [
        ((MEL[0],), "two dimensions"),
        ((MEL, [20]), "go with a batch"),
        ((MEL[None], [21]), "21 frames"),
        ((batch_of([20, 7], torch.nan),), "item 1 .* NaN"),
    ]:
        with pytest.raises(InputError, match=cause):
            VocoderModule(voice)(*arguments)


def test_speaking_a_numpy_mel_imports_no_torch():
    program = (
        "import sys, numpy, vocoder\n"
        "vocoder.Vocoder.load(device='cpu').synthesize(numpy.load('examples/mel.npy')[:, :4])\n"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], cwd=ROOT, check=True)


@pytest.fixture(scope="module")
def speecht5(transformers):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "speech_decoder_prenet_units": 16, "speech_decoder_postnet_units": 16}
    for part in ("encoder", "decoder"):
        sizes |= {f"{part}_layers": 1, f"{part}_attention_heads": 2, f"{part}_ffn_dim": 16}
    model = transformers.SpeechT5ForTextToSpeech(transformers.SpeechT5Config(**sizes, speaker_embedding_dim=4))
    model.speech_decoder_postnet.feat_out.bias.data.fill_(-2)  # about the level of speech
    return model.eval()


def test_as_speecht5s_vocoder(voice, speecht5):
    def generate(**options):
        torch.manual_seed(0)  # its prenet drops out even in inference
        return speecht5.generate_speech(torch.tensor([[5, 6, 7]]), torch.ones(1, 4), minlenratio=5, **options)

    module, mel = VocoderModule(voice, **SPEECHT5), generate()
    assert len(mel) > 10 and generate(vocoder=module).shape == (256 * len(mel),)
    assert torch.equal(generate(vocoder=module), module(mel))


def test_as_speecht5s_vocoder_for_a_batch_with_output_lengths(voice, speecht5):
    def generate(**options):
        steps, stops = iter(range(1, 99)), torch.tensor([[9], [4], [6]])
        stop_at = speecht5.speech_decoder_postnet.prob_out.register_forward_hook
        with stop_at(lambda *_: torch.where(next(steps) >= stops, 9.0, -9.0)):
            torch.manual_seed(0)
            tokens = torch.arange(5, 14).view(3, 3)
            return speecht5.generate_speech(tokens, torch.ones(3, 4), return_output_lengths=True, **options)

    module = VocoderModule(voice, **SPEECHT5)
    (mels, frames), (audios, lengths) = generate(), generate(vocoder=module)
    assert (frames, lengths) == ([18, 8, 12], [18 * 256, 8 * 256, 12 * 256])
    assert_rows_are(audios, [module(mel[:count]) for mel, count in zip(mels, frames, strict=True)])


def test_in_transformers_pipeline(voice, transformers, speecht5):
    from tokenizers import Tokenizer, models

    words = Tokenizer(models.WordLevel({"hello": 5}, "hello"))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words)
    speak = transformers.pipeline(
        "text-to-speech", speecht5, tokenizer=tokenizer, vocoder=VocoderModule(voice, **SPEECHT5), device="cpu"
    )
    result = speak("hello", forward_params={"speaker_embeddings": torch.ones(1, 4), "threshold": 9, "maxlenratio": 8})
    assert (result["sampling_rate"], result["audio"].shape) == (16_000, (8 * 256,))


def test_in_place_of_fastspeech2_conformers_hifigan(voice, transformers, tmp_path):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "speech_decoder_postnet_units": 16}
    sizes |= {f"{part}_predictor_channels": 16 for part in ("duration", "energy", "pitch")}
    for part in ("encoder", "decoder"):
        sizes |= {f"{part}_layers": 1, f"{part}_linear_units": 16}
    config = transformers.FastSpeech2ConformerWithHifiGanConfig(
        model_config=sizes, vocoder_config={"upsample_initial_channel": 16}
    )
    model, options = transformers.FastSpeech2ConformerWithHifiGan(config), {"recipe": "espnet", "stats": "typical"}
    model.vocoder = VocoderModule(voice, layout="frames-first", **options)
    result = model.eval().to("cpu")(torch.arange(5, 17).view(2, 6), return_dict=True)
    assert result.spectrogram.requires_grad and result.waveform.shape == (2, 256 * result.spectrogram.shape[1])
    assert result.waveform.any()
    assert_rows_are(result.waveform, [voice.synthesize(mel, **options) for mel in result.spectrogram])
    model.save_pretrained(tmp_path)
