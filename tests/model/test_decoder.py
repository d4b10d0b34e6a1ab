import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.model.kinds import MLSA
from vocoder.model import Decoder
from vocoder.model.decoder import Decoding, mu_law_table

TABLE = mu_law_table(256)
DECODERS = {
    "plain": Decoder(),
    "table": Decoder(table=TABLE),
    "emphasised table": Decoder(table=TABLE, emphasis=0.85, gain=2),
    "mu-law": Decoder(mu=255, emphasis=0.97, gain=0.5),
    "shaped": Decoder(table=TABLE, mlsa=MLSA, mlsa_alpha=0.42),
}


def some_samples(decoder, count=300):
    rng = np.random.default_rng(0)
    return rng.uniform(-1, 1, count).astype(np.float32) if decoder.table is None else rng.integers(256, size=count)


def test_the_mu_law_table_is_symmetric_about_an_exact_zero():
    assert (TABLE[0], TABLE[128], TABLE[192]) == (-1, 0, np.float32(15 / 255))
    np.testing.assert_array_equal(TABLE[1:], -TABLE[:0:-1])


def test_expansion_comes_before_de_emphasis_and_gain():
    audio = Decoder(mu=255, emphasis=0.5, gain=3).decode(np.array([1, 0, -0.5], np.float32))
    np.testing.assert_allclose(audio, 3 * np.array([1, 0.5, 0.25 - 15 / 255]), rtol=1e-6)
    assert audio.dtype == np.float32


def test_an_unwarped_mlsa_filter_is_the_exponential_of_its_cepstrum():
    spectrum = np.fft.rfft(Decoder(mlsa=MLSA).decode(np.eye(256, dtype=np.float32)[0]))
    np.testing.assert_allclose(np.log(spectrum), np.fft.rfft(MLSA, 256), atol=2e-3)


@pytest.mark.parametrize("name", DECODERS)
def test_encoding_undoes_decoding(name):
    decoder = DECODERS[name]
    samples = some_samples(decoder)
    np.testing.assert_allclose(decoder.encode(decoder.decode(samples)), samples, atol=1e-4)


def test_encoding_picks_the_nearest_class_even_beyond_full_scale():
    audio = np.random.default_rng(0).normal(0, 0.6, 2000) ** 3
    assert audio.min() < -1 and audio.max() > 1
    np.testing.assert_array_equal(DECODERS["table"].encode(audio), np.abs(audio[:, None] - TABLE).argmin(1))


@pytest.mark.parametrize("name", DECODERS)
def test_silence_stays_silent_and_nothing_stays_nothing(name):
    decoder = DECODERS[name]
    for length in (0, 1, 50):
        np.testing.assert_array_equal(decoder.decode(decoder.encode(np.zeros(length))), np.zeros(length))


@pytest.mark.parametrize("name", DECODERS)
@given(cuts=st.lists(st.integers(0, 300), max_size=6))
def test_chunks_give_the_same_bits(name, cuts):
    decoder = DECODERS[name]
    samples, decoding = some_samples(decoder), Decoding(decoder)
    chunks = [decoding.decode(chunk) for chunk in np.split(samples, sorted(cuts))]
    np.testing.assert_array_equal(np.concatenate(chunks), decoder.decode(samples))
