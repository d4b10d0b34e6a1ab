import numpy as np
import pytest

from tests.scheduler.kit import Instant, Overlapping, joined, mel_of, tiny_model, voice_on, with_margin
from vocoder import Vocoder, VocoderError
from vocoder.backend.options import Sampling
from vocoder.errors import InputError
from vocoder.intake.mels import Mel
from vocoder.scheduler import batch


def test_mels_of_706_and_773_frames_each_equal_their_solo_run(device):
    model = tiny_model(L=2, unfolds=(1, 1) if device == "reference" else (2, 8))
    mels = [mel_of(model, 706), mel_of(model, 773, 1)]
    with Vocoder.load(model, device=device) as voice:
        for mel, audio in zip(mels, voice.synthesize_batch(mels, seed=3), strict=True):
            assert len(audio) == len(mel) * voice.hop
            assert np.array_equal(audio, voice.synthesize(mel, seed=3))


def test_more_mels_than_slots_each_with_its_own_options(device):
    model = tiny_model(speakers=3)
    mels = [mel_of(model, frames, frames) for frames in (9, 0, 31, 1, 4, 17, 2)]
    seeds, speakers, temperatures = np.arange(7), [0, "1", 2, 0, 1, 2, None], [1, 0.5, 0, None, 2, 1, 1]
    with Vocoder.load(model, device=device, max_streams=2) as voice:
        audios = voice.synthesize_batch(iter(mels), seed=seeds, speaker=speakers, temperature=temperatures)
        for mel, audio, seed, speaker, temperature in zip(mels, audios, seeds, speakers, temperatures, strict=True):
            assert np.array_equal(audio, voice.synthesize(mel, seed=seed, speaker=speaker, temperature=temperature))
        assert voice.synthesize_batch([]) == []


def test_a_padded_batch_is_cut_to_its_lengths(model, watched):
    voice, _ = watched(4)
    padded, lengths = np.stack([mel_of(model, 20, seed).T for seed in range(3)]), [20, 7, 11]
    for mel, length, audio in zip(padded, lengths, voice.synthesize_batch(padded, lengths=lengths), strict=True):
        assert np.array_equal(audio, voice.synthesize(mel[:, :length]))


@pytest.mark.parametrize("push", [4, 12, 100])
@pytest.mark.parametrize("model", [tiny_model(), with_margin(tiny_model(priming=5), 2), tiny_model(C=0)])
def test_pushes_leave_no_seam(model, push, device, monkeypatch):
    monkeypatch.setattr(batch, "_PUSH", push)
    mel = mel_of(model, 40)
    with Vocoder.load(model, device=device) as voice:
        whole = voice.decode(voice.engine.generate(mel, seed=5))
        np.testing.assert_allclose(voice.synthesize(mel, seed=5), whole, atol=1e-5)


def test_a_batch_starts_together_and_hands_slots_on_without_parking(model, watched):
    voice, backend = watched(4)
    voice.synthesize_batch([mel_of(model, frames) for frames in [8] * 30 + [40]], seed=range(31))
    assert set(backend.rounds[0]) == {30, 0, 1, 2}
    assert backend.parked == 0
    assert np.mean([len(seeds) for seeds in backend.rounds]) > 3


def test_bad_input_names_its_item_before_any_is_spoken(model, watched):
    voice, backend = watched(2)
    mels = [mel_of(model, 9) for _ in range(20)]
    with pytest.raises(InputError, match=r"item 19 .*seed"):
        voice.synthesize_batch(mels, seed=[*range(19), -1])
    with pytest.raises(InputError, match="20 mels, but seed has 2 values"):
        voice.synthesize_batch(mels, seed=[1, 2])
    mels[17][5, 2] = np.nan
    with pytest.raises(InputError, match=r"item 17 .*frame 5"):
        voice.synthesize_batch(mels)
    assert not backend.rounds


def test_an_overflow_names_its_item_and_ends_the_batch(model, watched):
    voice, backend = watched(3)
    backend.poisoned[1] = 0
    with pytest.raises(VocoderError, match=r"item 1 .*overflowed"):
        voice.synthesize_batch([mel_of(model, 5000)] * 3, seed=range(3))
    voice.synthesize(mel_of(model, 9), seed=7)
    assert backend.rounds[-1] == {7: 0}


def test_each_item_fails_alone_and_progress_adds_up(model, watched):
    voice, backend = watched(2)
    mel, drawn, made = mel_of(model, 9), [], []
    backend.poisoned[4] = 0

    def items():
        for seed in range(12):
            drawn.append(seed)
            yield seed, Mel(model, mel), Sampling(seed, 1.0)

    results = {}
    for seed, result in batch.run_batch(voice.engine, items(), progress=made.append):
        assert len(drawn) - len(results) <= 8
        results[seed] = result
    assert "overflowed" in str(results.pop(4))
    assert sum(made) == 11 * 9 * voice.hop
    assert len(results) == 11
    assert all(np.array_equal(audio, voice.synthesize(mel, seed=seed)) for seed, audio in results.items())


def test_results_leave_as_fast_as_mels_are_drawn(model, monkeypatch):
    monkeypatch.setattr(batch, "_GROUP", 2)
    monkeypatch.setattr(batch, "_SETTLED", 2)
    monkeypatch.setattr(batch, "_MOST_WAITING", 2)
    mel, drawn = Mel(model, mel_of(model, 2)), []

    def items():
        for seed in range(200):
            drawn.append(seed)
            yield seed, mel, Sampling(seed, 1.0)

    with voice_on(Instant(model, 32)) as voice:
        held = [len(drawn) - given for given, _ in enumerate(batch.run_batch(voice.engine, items(), parallel=True))]
    assert len(held) == 200
    assert max(held) <= 32 + 2 + 2  # the slots, those that wait for one, and a group


def test_ten_thousand_mels(model):
    backend = Instant(model, 64)
    with voice_on(backend) as voice:
        audios = voice.synthesize_batch([mel_of(model, 2), mel_of(model, 3)] * 5000)
    assert [len(audio) for audio in audios] == [8, 12] * 5000
    assert backend.steps == 100_000


def test_rounds_that_overlap_give_the_same_audio_and_keep_a_failure_to_itself(monkeypatch):
    monkeypatch.setattr(batch, "_PUSH", 40)
    model = tiny_model()
    mels = [mel_of(model, frames, frames) for frames in (31, 2, 17, 25, 9)]
    backend = Overlapping(model, 3)
    backend.poisoned = {3: 32}
    with voice_on(backend) as voice, Vocoder.load(model, device="reference") as plain:
        results = dict(
            batch.run_batch(
                voice.engine, [(seed, Mel(model, mel), Sampling(seed, 1.0)) for seed, mel in enumerate(mels)]
            )
        )
        assert isinstance(results.pop(3), VocoderError)
        assert sorted(results) == [0, 1, 2, 4]
        for seed, audio in results.items():
            assert np.array_equal(audio, plain.synthesize(mels[seed], seed=seed))
        assert backend.most_in_flight == 2


def test_rounds_do_not_overlap_while_somebody_listens():
    model = tiny_model()
    backend = Overlapping(model, 3)
    with voice_on(backend) as voice:
        assert len(joined(voice.stream(mel_of(model, 31)))) == 31 * voice.hop
    assert backend.most_in_flight == 1
