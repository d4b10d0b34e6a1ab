"""What happens to audio after the engine: its rate, its timing, and the way to 16 bits."""

import asyncio
import io
import pickle
from pathlib import Path

import numpy as np
import pytest
import soundfile
import soxr
from hypothesis import given
from hypothesis import strategies as st

from tests.scheduler.kit import joined, mel_of, pieces_of, tiny_model
from vocoder import InputError, Vocoder, VocoderError
from vocoder.audio import to_pcm, write_audio
from vocoder.audio.delivery import Delivery
from vocoder.audio.limiter import limit, limited
from vocoder.audio.pcm import is_within_full_scale

RATE = 22_050
SENTENCE = np.load(Path(__file__).parents[1] / "examples" / "mel.npy")
CUTS = st.lists(st.integers(0, 6000), max_size=8).map(sorted)


def noise(samples, level=0.2):
    return (level * np.random.default_rng(0).standard_normal(samples)).astype(np.float32)


def vowel(level, seconds=1.0):
    phase = 2 * np.pi * 120 * np.arange(round(seconds * RATE)) / RATE
    wave = sum(np.sin(harmonic * phase) / harmonic for harmonic in range(1, 9))
    return (level * wave / np.abs(wave).max()).astype(np.float32)


def saved(audio, format="wav"):
    file = io.BytesIO()
    write_audio(file, audio, RATE, format)
    return soundfile.read(io.BytesIO(file.getvalue()), dtype="float32")[0]


@given(st.sampled_from([RATE, 1, 8000, 16_000, 24_000, 44_101, 48_000]), st.sampled_from([0, -128, 128]), CUTS)
def test_chunks_are_delivered_as_the_whole_is(rate, late, cuts):
    audio, delivery = noise(6000), Delivery(RATE, rate, late)
    whole = Delivery(RATE, rate, late).push(audio, last=True)
    assert len(whole) == round(6000 * rate / RATE)
    assert np.array_equal(np.concatenate([*map(delivery.push, np.split(audio, cuts)), delivery.finish()]), whole)
    assert not len(delivery.finish())


@pytest.mark.parametrize("samples", [0, 50, 1000])
def test_early_audio_is_put_off_and_late_audio_brought_forward(samples):
    audio, silence = noise(samples), np.zeros(128)
    assert np.array_equal(Delivery(RATE, RATE, -128).push(audio, last=True), np.r_[silence, audio][:samples])
    assert np.array_equal(Delivery(RATE, RATE, 128).push(audio, last=True), np.r_[audio, silence][128:])


@pytest.mark.parametrize("rate", [8000, 48_000])
@pytest.mark.parametrize("frames", [0, 1, 700])
def test_every_call_gives_the_same_audio_at_the_rate_asked_for(rate, frames):
    model = tiny_model()
    mel = mel_of(model, frames)

    async def listen(voice):
        return [chunk async for chunk in voice.astream(pieces_of(mel, 7))]

    with Vocoder.load(model, device="cpu") as plain, Vocoder.load(model, device="cpu", sample_rate=rate) as voice:
        assert (voice.sample_rate, voice.hop) == (rate, model.hop)
        audio = voice.synthesize(mel)
        assert (len(audio), audio.dtype) == (round(frames * model.hop * rate / model.sample_rate), np.float32)
        np.testing.assert_allclose(audio, soxr.resample(plain.synthesize(mel), model.sample_rate, rate), atol=1e-6)
        chunks = list(voice.stream(pieces_of(mel, 3)))
        assert all(map(len, chunks))
        assert np.array_equal(joined(chunks), audio)
        assert np.array_equal(joined(asyncio.run(listen(voice))), audio)
        assert np.array_equal(voice.synthesize_batch([mel])[0], audio)
        assert np.array_equal(dict(voice.synthesize_each([("only", mel)]))["only"], audio)
        with pickle.loads(pickle.dumps(voice)) as copy:
            assert copy.sample_rate == rate


@pytest.mark.parametrize("rate", [0, -8000, 8000.5, "8000", True, 10**9])
def test_a_bad_rate_is_named(rate):
    with pytest.raises(VocoderError, match="sample_rate"):
        Vocoder.load(sample_rate=rate)


@pytest.mark.parametrize("recipe", ["bigvgan-44k", "hifigan", "cosyvoice2", "vocos"])
def test_a_converted_mel_keeps_its_timing(recipe):
    def loudness(audio):
        return np.convolve(np.square(audio[:length], dtype=np.float64), np.hanning(441)) ** 0.3

    with Vocoder.load(device="cpu") as voice:
        speech = voice.synthesize(SENTENCE)
        mel = voice.mel(speech, RATE, recipe=recipe)
        own, converted = voice.synthesize(voice.mel(speech, RATE)), voice.synthesize(mel, recipe=recipe)
        assert np.array_equal(joined(voice.stream(np.array_split(mel, 5, 1), recipe=recipe)), converted)
    length, shifts = min(len(own), len(converted)), np.arange(-256, 257, 4)
    wanted, made = loudness(own), loudness(converted)
    best = shifts[np.argmin([np.square(np.roll(made, shift) - wanted).sum() for shift in shifts])]
    assert abs(best) < 0.002 * RATE


@pytest.mark.usefixtures("either_build")
def test_16_bits_are_the_nearest_and_never_wrap():
    halves = np.arange(-70_000, 70_001) / 2
    audio = np.r_[halves / 32768, 1e30, -1e30, np.random.default_rng(0).uniform(-1, 1, 999)].astype(np.float32)
    for part in (audio, audio[::-3], audio[:1], audio[:0]):
        pcm = to_pcm(part)
        assert pcm.dtype == "<i2" and pcm.tolist() == [min(max(round(x * 32768), -32768), 32767) for x in part.tolist()]
    within = np.r_[1, -1, audio[-999:]].astype(np.float32)
    assert is_within_full_scale(within) and is_within_full_scale(within[:0])
    for beyond in (1.0000001, -1.0000001, np.nan, -np.inf):
        assert not any(is_within_full_scale(np.insert(within, place, beyond)) for place in (0, 500, len(within)))


@pytest.mark.parametrize("format", ["wav", "flac"])
def test_audio_within_full_scale_is_untouched(format):
    audio = np.r_[vowel(1.0), 1, -1].astype(np.float32)
    assert np.array_equal(saved(audio, format), to_pcm(audio) / 32768)


@pytest.mark.parametrize("level", [1.05, 2, 20])
def test_loud_audio_is_turned_down_and_not_clipped(level):
    quiet, loud = vowel(0.5), vowel(level)
    audio = np.r_[quiet, loud, quiet]
    made = limit(audio, RATE)
    assert np.abs(made).max() == pytest.approx(1, abs=1e-6)
    assert np.abs(made).max() <= 1
    assert np.array_equal(made[: RATE - 111], quiet[:-111])
    assert np.array_equal(made[-RATE * 4 // 5 :], quiet[-RATE * 4 // 5 :])
    heard = np.flatnonzero(np.abs(audio) > 1e-3)
    assert np.abs(np.diff(made[heard] / audio[heard]) / np.diff(heard)).max() < 0.01
    assert np.array_equal(saved(audio), to_pcm(made) / 32768)


def test_limiting_distorts_far_less_than_clipping():
    def distortion(made):
        return np.square(made - audio * (made @ audio) / (audio @ audio)).sum() / np.square(made).sum()

    audio = vowel(2)
    assert distortion(saved(audio)) < 1e-3 < 1e-2 < distortion(audio.clip(-1, 1))


@given(st.sampled_from([0.25, 0.4, 3.0]), CUTS)
def test_chunks_are_limited_as_the_whole_is(level, cuts):
    audio = noise(6000, level)
    whole = limit(audio, RATE)
    assert len(whole) == len(audio)
    assert np.array_equal(np.concatenate([*limited(np.split(audio, cuts), RATE)]), whole)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_the_limiter_refuses_what_is_no_number(value):
    with pytest.raises(InputError, match="NaN or infinity"):
        limit(np.array([0, value, 0], np.float32), 22_050)
