import contextlib
import dataclasses
import itertools
import pickle
from pathlib import Path

import numpy as np
import pytest
import soundfile

from tests.scheduler.kit import PATIENCE, in_thread, joined, mel_of, pieces_of, tiny_model
from vocoder import Vocoder, VocoderError, VocoderWarning
from vocoder.errors import InputError
from vocoder.model.decoder import Decoder, mu_law_table
from vocoder.model.recipes import RECIPES

MODEL = tiny_model()
SPEAKING = dataclasses.replace(tiny_model(C=80, unfolds=(4, 64)), recipe=RECIPES["tacotron2"])
SENTENCE = np.load(Path(__file__).parents[1] / "examples" / "mel.npy")
FLOOR = np.log(1e-5)


@pytest.fixture(scope="module")
def voice():
    with Vocoder.load(SPEAKING, device="cpu") as voice:
        yield voice


@pytest.mark.parametrize("frames", [0, 1, 4])
def test_a_mel_shorter_than_the_lookahead_gives_frames_times_hop_samples(frames, device):
    model = tiny_model(unfolds=(2, 4))
    first, second = model.conditioner.stages
    far = dataclasses.replace(first, weight=np.tile(first.weight, (1, 1, 2, 1)))
    model = dataclasses.replace(model, conditioner=dataclasses.replace(model.conditioner, stages=(far, second)))
    mel = mel_of(model, frames)
    with Vocoder.load(model, device=device) as voice:
        assert (voice.hop, voice.lookahead) == (8, 5)
        audio = voice.synthesize(mel)
        assert (audio.shape, audio.dtype) == ((frames * 8,), np.float32)
        assert np.array_equal(joined(voice.stream(pieces_of(mel, 1))), audio)
        assert np.array_equal(voice.synthesize_batch([mel])[0], audio)


def test_seed_temperature_and_speaker(device):
    model = dataclasses.replace(tiny_model(speakers=2), speakers=("ann", "bo"))
    mel = mel_of(model, 20)
    with Vocoder.load(model, device=device) as voice:

        def same(first, second):
            return np.array_equal(voice.synthesize(mel, **first), joined(voice.stream(mel, **second)))

        assert same({}, {"seed": 0, "speaker": "ann", "temperature": model.network.sampler.temperature})
        assert same({"seed": 1, "temperature": 0}, {"seed": 2, "temperature": 0})
        assert same({"speaker": 1}, {"speaker": "bo"})
        assert not same({}, {"speaker": "bo"})
        assert not same({}, {"seed": 1 << 32})


def test_predict_gives_the_outputs_that_greedy_synthesis_followed(device):
    model = tiny_model(speakers=2)
    mel = mel_of(model, 20)
    with Vocoder.load(model, device=device, precision="float32") as voice:
        audio = voice.synthesize(mel, temperature=0, speaker=1)
        samples = voice.encode(audio)
        outputs = voice.predict(mel, samples[:-3], speaker=1)
        np.testing.assert_allclose(voice.decode(samples), audio, atol=1e-5)
    assert outputs.shape == (77, 16)
    assert np.array_equal(outputs.argmax(1), samples[:-3])


def test_decode_does_not_clip_and_save_does_at_the_models_rate(tmp_path):
    model = dataclasses.replace(MODEL, decoder=Decoder(table=mu_law_table(16), emphasis=0.9), sample_rate=16_000)
    with Vocoder.load(model, device="reference") as voice:
        audio = voice.decode([15] * 50)
        voice.save(tmp_path / "loud.wav", audio)
    written, rate = soundfile.read(tmp_path / "loud.wav", dtype="int16")
    assert audio[-1] > 2
    assert (rate, written[-1]) == (16_000, 32767)


def test_mel_makes_what_synthesize_takes(voice):
    mel = voice.mel(np.random.default_rng(0).normal(0, 0.01, 8000), 16_000)
    assert mel.shape == (80, 44)
    assert len(voice.synthesize(mel)) == 44 * voice.hop


def test_every_call_converts_a_named_recipe_alike(voice):
    mel = SENTENCE[:, 30:60] / np.log(10)
    options = {"recipe": "kan-bayashi", "layout": "bins-first"}
    audio = voice.synthesize(mel, **options)
    assert not np.array_equal(audio, voice.synthesize(mel, recipe="tacotron2"))
    assert np.array_equal(voice.synthesize_batch(mel[None], **options)[0], audio)
    assert np.array_equal(joined(voice.stream(mel, **options)), audio)
    assert np.array_equal(joined(voice.stream(np.array_split(mel, 13, 1), **options)), audio)


def test_a_stream_is_refused_only_before_its_first_audio(voice):
    speech, decibels = SENTENCE[:, 30:40], SENTENCE[:, 40:90] * 8.686
    with pytest.raises(InputError, match="recipe"):
        next(voice.stream([speech[:, :1], decibels]))
    with pytest.warns(VocoderWarning, match="recipe"):
        assert len(joined(voice.stream([speech, decibels]))) == 60 * voice.hop


def test_a_suspect_item_is_warned_of_at_the_callers_line(voice):
    with pytest.warns(VocoderWarning, match="log10") as caught:
        voice.synthesize_batch([SENTENCE[:, :90] / np.log(10)])
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    "options",
    [{"seed": -1}, {"seed": 1.5}, {"temperature": -1}, {"temperature": "hot"}, {"speaker": 0}, {"layout": "sideways"}],
)
@pytest.mark.parametrize("call", ["synthesize", "synthesize_batch", "stream"])
def test_bad_options_are_refused_at_the_call(voice, call, options):
    with pytest.raises(InputError, match=next(iter(options))):
        getattr(voice, call)(SENTENCE[None], **options)


@pytest.mark.parametrize("options", [{"device": "gpu"}, {"precision": "int4"}, {"max_streams": 0}])
def test_bad_load_options_are_refused(options):
    with pytest.raises(InputError, match=next(iter(options))):
        Vocoder.load(MODEL, **options)


def test_the_constructor_points_to_load():
    for arguments in [(), ("my.safetensors",)]:
        with pytest.raises(VocoderError, match=r"Vocoder\.load"):
            Vocoder(*arguments)


def test_a_voice_pickles_as_the_arguments_that_load_it(tmp_path, monkeypatch):
    MODEL.save(tmp_path / "model.safetensors")
    monkeypatch.chdir(tmp_path)
    mel = mel_of(MODEL, 9)
    with Vocoder.load("model.safetensors", precision="float32", max_streams=3) as voice:
        monkeypatch.chdir(tmp_path.parent)
        pickled = pickle.dumps(voice)
        with pickle.loads(pickled) as twin:
            assert repr(twin) == repr(voice)
            assert np.array_equal(twin.synthesize(mel), voice.synthesize(mel))
    assert len(pickled) < 600
    assert b"auto" in pickled


def test_a_voice_loaded_from_a_model_object_pickles_with_it():
    mel = mel_of(MODEL, 9)
    with Vocoder.load(MODEL, device="cpu") as voice, pickle.loads(pickle.dumps(voice)) as twin:
        assert np.array_equal(twin.synthesize(mel), voice.synthesize(mel))


def test_options_are_keyword_only(voice):
    with pytest.raises(TypeError):
        voice.synthesize(SENTENCE, 1)


GAP = 172  # frames: two seconds


def with_gap(speech):
    return np.concatenate([speech, np.full((80, GAP), FLOOR, np.float32), speech], 1)


def peak_in_gap(audio, start):
    """Leaves out the frames at each end that the conditioner and the history blend with speech."""
    return np.abs(audio[(start + 12) * 256 : (start + GAP - 8) * 256]).max()


@pytest.mark.parametrize(("device", "seeds"), [("cpu", 2), pytest.param("cuda", 256, marks=pytest.mark.gpu)])
@pytest.mark.parametrize("name", ["voice", "nv-large"])
def test_two_seconds_at_the_floor_hold_no_burst(name, device, seeds):
    speech = SENTENCE[:, 30:55]
    with Vocoder.load(name, device=device) as voice:
        audios = voice.synthesize_batch([with_gap(speech)] * seeds, seed=range(seeds))
    assert min(np.abs(audio[-25 * 256 :]).max() for audio in audios) > 0.05
    assert max(peak_in_gap(audio, 25) for audio in audios) < 10 ** (-70 / 20)


@pytest.mark.gpu
def test_ten_minutes_hold_no_burst_in_their_silences():
    period, speech = with_gap(SENTENCE), SENTENCE.shape[1]
    with Vocoder.load(device="cuda") as voice:
        count = 600 * voice.sample_rate // (period.shape[1] * voice.hop) + 1
        periods = voice.synthesize(np.tile(period, count)).reshape(count, -1)
    assert max(peak_in_gap(audio, speech) for audio in periods) < 0.01
    assert 0.5 < periods[-1].std() / periods[0].std() < 2


@pytest.mark.gpu
def test_64_threads_each_stream_a_minute():
    minute = np.tile(SENTENCE, 30)[:, :5168]
    with Vocoder.load(device="cuda") as voice:
        wanted = voice.synthesize_batch([minute] * 64, seed=range(64))
        streams = [voice.stream(np.array_split(minute, 100 + 10 * seed, 1), seed=seed) for seed in range(64)]
        heard = [in_thread(joined, stream) for stream in streams]
        for audio, reading in zip(wanted, heard, strict=True):
            assert np.array_equal(reading.result(3 * PATIENCE), audio)


@pytest.mark.gpu
def test_a_streams_first_audio_needs_one_frame_and_the_lookahead():
    with Vocoder.load(device="cuda") as voice:
        frames = iter(np.split(SENTENCE, SENTENCE.shape[1], 1))
        with voice.stream(frames) as stream:
            assert np.array_equal(next(stream), voice.synthesize(SENTENCE)[: voice.hop])
        assert len(list(frames)) == SENTENCE.shape[1] - 1 - voice.lookahead


@pytest.mark.gpu
def test_ten_minutes_take_the_device_memory_of_one():
    torch = pytest.importorskip("torch")
    with Vocoder.load(device="cuda") as voice:
        free = []
        for repeats in (27, 270):
            voice.synthesize(np.tile(SENTENCE, repeats))
            free.append(torch.cuda.mem_get_info()[0])
    assert free[0] == free[1]


def test_each_mel_of_an_endless_source_gets_its_audio_or_its_own_error():
    model, drawn = tiny_model(), []

    def mels():
        for index in itertools.count():
            drawn.append(index)
            yield index, np.full((3, model.bins), np.nan) if index == 1 else mel_of(model, 9, index)

    with Vocoder.load(model, device="cpu", max_streams=2) as voice:
        with contextlib.closing(voice.synthesize_each(mels(), seed=3)) as results:
            made = dict(itertools.islice(results, 6))
        assert len(drawn) < 20 and voice.status()[:2] == (0, 0)
        assert isinstance(made.pop(1), InputError)
        for index, audio in made.items():
            np.testing.assert_array_equal(audio, voice.synthesize(mel_of(model, 9, index), seed=3))
