import contextlib
import io
import os
import struct
import warnings

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from tests.mel.samples import syllables
from vocoder.audio import as_mono, read_audio, resample, write_audio
from vocoder.errors import InputError, VocoderError, VocoderWarning


@pytest.mark.parametrize(
    ("name", "container", "error"), [("a.wav", "WAV", 2e-5), ("a.FLAC", "FLAC", 2e-5), ("a.ogg", "OGG", 0.05)]
)
def test_the_extension_names_the_format_and_the_header_the_rate(tmp_path, name, container, error):
    write_audio(tmp_path / name, syllables(), 22_050)
    audio, rate = read_audio(tmp_path / name)
    assert (soundfile.info(tmp_path / name).format, rate, os.listdir(tmp_path)) == (container, 22_050, [name])
    np.testing.assert_allclose(audio, syllables(), atol=error)


@pytest.mark.parametrize("format", ["wav", "FLAC", ".ogg"])
def test_a_binary_file_gets_what_a_path_does_and_need_not_seek(tmp_path, format):
    write_audio(tmp_path / "audio", syllables()[:9000], 22_050, format)
    ours, theirs = os.pipe()
    with open(ours, "rb") as source:
        with open(theirs, "wb") as sink:
            write_audio(sink, syllables()[:9000], 22_050, format)
        audio, rate = soundfile.read(io.BytesIO(source.read()), dtype="float32")
    assert rate == 22_050 and soundfile.info(tmp_path / "audio").format == format.strip(".").upper()
    np.testing.assert_array_equal(audio, read_audio(tmp_path / "audio")[0])


@pytest.mark.parametrize(
    ("target", "format", "words"),
    [(io.BytesIO(), None, "give a format"), (io.BytesIO(), "mp3", "'mp3'"), (io.StringIO(), "wav", "binary file")],
)
def test_a_file_must_be_binary_and_have_a_format(target, format, words):
    with pytest.raises(InputError, match=words):
        write_audio(target, [0.0], 8000, format)
    assert not target.getvalue()


@pytest.mark.parametrize("batch", [[np.zeros(90), np.ones(90)], (np.zeros(90), np.ones(70)), np.zeros((2, 1, 90))])
def test_two_results_of_a_batch_are_not_averaged(tmp_path, batch):
    with pytest.raises(InputError, match="each result of a batch by itself"):
        write_audio(tmp_path / "a.wav", batch, 8000)
    write_audio(tmp_path / "a.wav", batch[:1], 8000)
    assert soundfile.info(tmp_path / "a.wav").frames == 90


def test_an_mp3_of_a_low_bit_rate_is_what_one_read_gives(tmp_path):
    noisy = np.tile(syllables(), 4) + np.random.default_rng(0).normal(0, 0.01, 4 * len(syllables()))
    soundfile.write(tmp_path / "a.mp3", noisy, 44_100, compression_level=0.99, bitrate_mode="CONSTANT")
    whole = soundfile.read(tmp_path / "a.mp3", dtype="float32")[0]
    assert len(whole) > 100_000
    np.testing.assert_array_equal(read_audio(tmp_path / "a.mp3")[0], whole)


@pytest.mark.parametrize("container", ["WAV", "WAVEX", "RF64", "W64", "AIFF", "AU", "CAF", "NIST"])
def test_a_file_cut_short_of_its_header_is_warned_of(tmp_path, container):
    soundfile.write(tmp_path / "a", syllables(), 22_050, "PCM_16", format=container)
    whole = read_audio(tmp_path / "a")[0]
    os.truncate(tmp_path / "a", os.path.getsize(tmp_path / "a") - 2000)
    with pytest.warns(VocoderWarning, match="cut short") as caught:
        audio = read_audio(tmp_path / "a")[0]
    assert len(caught) == 1 and len(audio) < len(whole)
    np.testing.assert_array_equal(audio, whole[: len(audio)])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("riff", "data"), [(2**32 - 1,) * 2, (0x7FFFF024, 0x7FFFF000), (2**31 + 36, 2**31), (36, 0), (0, 0)]
)
def test_a_streamed_wav_with_no_length_is_read_whole_and_quietly(tmp_path, riff, data):
    write_audio(path := tmp_path / "a.wav", syllables(), 22_050)
    whole, saved = read_audio(path)[0], path.read_bytes()
    path.write_bytes(saved[:4] + struct.pack("<I", riff) + saved[8:40] + struct.pack("<I", data) + saved[44:])
    np.testing.assert_array_equal(read_audio(path)[0], whole)


def encoded(container, audio=None, **options):
    soundfile.write(file := io.BytesIO(), syllables() if audio is None else audio, 22_050, format=container, **options)
    return file.getvalue()


def read_bytes(folder, data):
    (folder / "a").write_bytes(data)
    return read_audio(folder / "a")[0]


def id3(size):
    return b"ID3\3\0\0" + bytes(size >> shift & 127 for shift in (21, 14, 7, 0)) + bytes(size)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("pause", [0, 9000])
@pytest.mark.parametrize("tag", [b"", id3(300_000)], ids=["bare", "with a picture"])
def test_an_mp3_with_no_xing_frame_is_read_whole_however_its_first_frame_misleads(tmp_path, pause, tag):
    audio = np.concatenate([np.zeros(pause), np.random.default_rng(0).normal(0, 0.2, 3000), syllables()])
    data = encoded("MP3", audio)
    second_frame = data.index(data[:2], data.index(b"Xing") + 150)
    assert len(audio) <= len(read_bytes(tmp_path, tag + data[second_frame:])) < len(audio) + 3 * 576


@pytest.mark.parametrize("container", ["OGG", "MP3", "FLAC", "WAV", "AIFF", "AU", "CAF", "RF64", "W64", "NIST"])
@pytest.mark.parametrize("second", [800, None])
def test_joined_recordings_are_refused(tmp_path, container, second):
    with pytest.raises(InputError):
        read_bytes(tmp_path, encoded(container) + encoded(container, syllables()[9000:][:second]))


@pytest.mark.parametrize("fields", [(4, 40), (40,)])
def test_a_wav_longer_than_its_header_is_refused(tmp_path, fields):
    data, short = bytearray(encoded("WAV")), encoded("WAV", syllables()[:9000])
    for field in fields:
        data[field : field + 4] = short[field : field + 4]
    with pytest.raises(InputError, match=r"follows its first 0\.41 s"):
        read_bytes(tmp_path, data)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("container", ["WAV", "AIFF", "FLAC", "OGG", "MP3"])
@pytest.mark.parametrize(
    "tag",
    [b"TAG" + b"x" * 125, id3(3000), b"id3 " + struct.pack("<I", 4000) + b"x" * 4000, bytes(999)],
    ids=["ID3v1", "ID3v2", "a chunk", "zeros"],
)
def test_tags_after_the_audio_change_nothing(tmp_path, container, tag):
    data = encoded(container)
    np.testing.assert_array_equal(read_bytes(tmp_path, data + tag), read_bytes(tmp_path, data))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("container", ["OGG", "MP3", "FLAC"])
@pytest.mark.parametrize("share", [0.6, 0.99])
def test_a_cut_stream_is_never_taken_in_silence(tmp_path, container, share):
    data = encoded(container)
    with pytest.raises((InputError, VocoderWarning), match="cut short"):
        read_bytes(tmp_path, data[: int(share * len(data))])


def test_a_recording_over_the_limit_is_refused_before_it_is_decoded(tmp_path, monkeypatch):
    monkeypatch.setattr("vocoder.audio.reading.MAX_SAMPLES", 999)
    monkeypatch.delattr(soundfile.SoundFile, "read")
    with pytest.raises(InputError, match="cut it into parts"):
        read_bytes(tmp_path, encoded("WAV"))


@pytest.mark.parametrize("stem", ["x" * 251, "é" * 120, "音" * 80])
def test_the_longest_names(tmp_path, stem):
    write_audio(tmp_path / f"{stem}.wav", [0.0], 8000)
    assert os.listdir(tmp_path) == [f"{stem}.wav"]


@pytest.mark.parametrize("name", ["a.wav", "a.flac"])
def test_full_scale_is_never_wrapped(tmp_path, name):
    write_audio(tmp_path / name, [1.0, -1.0, 0.5], 16_000)
    assert soundfile.read(tmp_path / name, dtype="int16")[0].tolist() == [32767, -32768, 16384]


@pytest.mark.parametrize(
    ("name", "audio", "rate", "words"),
    [
        ("a.mp4", [0.0], 8000, r"\.wav, \.flac, \.ogg"),
        ("a.wav", [np.nan], 8000, "NaN"),
        ("a.wav", np.zeros((80, 200)), 8000, "shape"),
        ("a.ogg", [0.0], 384_000, "384000 Hz"),
        ("a.flac", [], 8000, "cannot be empty"),
        ("absent/a.wav", [0.0], 8000, "No such file"),
    ],
)
def test_what_cannot_be_written_leaves_nothing(tmp_path, name, audio, rate, words):
    with pytest.raises(VocoderError, match=words):
        write_audio(tmp_path / name, audio, rate)
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize("name", ["a.wav", "a.flac", "a.ogg"])
@pytest.mark.parametrize("short_by", [1, 3000])
def test_running_out_of_room_keeps_the_old_file(tmp_path, name, short_by):
    resource = pytest.importorskip("resource")
    write_audio(tmp_path / name, syllables(), 22_050)
    old, limits = (tmp_path / name).read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(old) - short_by, limits[1]))
    try:
        with pytest.raises(VocoderError, match=f"cannot write .*{name}: File too large"):
            write_audio(tmp_path / name, syllables(), 22_050)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert os.listdir(tmp_path) == [name] and (tmp_path / name).read_bytes() == old


def test_a_pipe_is_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "a.wav")
    with pytest.raises(VocoderError, match="not a regular file"):
        write_audio(tmp_path / "a.wav", [0.0], 8000)
    assert (tmp_path / "a.wav").is_fifo()


@pytest.mark.parametrize(
    "audio",
    [
        np.array([0.5, -0.25, 0]),
        np.array([[0.5, -0.25, 0]], ">f4"),
        np.array([[1, -0.5, 0.1], [0, 0, -0.1]]),
        np.array([[1, -0.5, 0.1], [0, 0, -0.1]]).T,
        np.array([16384, -8192, 0], np.int16),
        np.array([2**30, -(2**29), 0], np.int32),
        np.array([192, 96, 128], np.uint8),
    ],
)
def test_arrays_of_audio(audio):
    assert as_mono(audio).tolist() == [0.5, -0.25, 0]


def test_floats_on_the_scale_of_integers_are_warned_of():
    with pytest.warns(VocoderWarning, match="32768"):
        as_mono(syllables() * 32768)


def test_resampling_keeps_a_tone():
    def tone(rate):
        return np.sin(2 * np.pi * 440 * np.arange(rate) / rate).astype(np.float32)

    np.testing.assert_allclose(resample(tone(48_000), 48_000, 22_050)[500:-500], tone(22_050)[500:-500], atol=1e-4)


@pytest.mark.parametrize("rate", [0, -1, None, "22050", float("nan"), 1])
def test_bad_rates(rate):
    with pytest.raises(InputError, match="rate"):
        resample(syllables(), rate, 22_050)


@pytest.mark.parametrize("name", ["a.wav", "a.flac", "a.ogg"])
@given(data=st.data())
def test_a_damaged_file_ends_in_audio_or_our_own_error(tmp_path, name, data):
    write_audio(tmp_path / name, syllables()[:2000], 22_050)
    damaged = bytearray((tmp_path / name).read_bytes())
    places = st.integers(0, len(damaged) - 1) | st.integers(0, 63)
    for place, byte in data.draw(st.lists(st.tuples(places, st.integers(0, 255)), max_size=4)):
        damaged[place] = byte
    (tmp_path / name).write_bytes(damaged[: data.draw(st.none() | places)])
    with contextlib.suppress(InputError), warnings.catch_warnings():
        warnings.simplefilter("ignore", VocoderWarning)
        assert np.isfinite(read_audio(tmp_path / name)[0]).all()
