import numpy as np
import pytest
import soundfile


def hum(seconds, rate, pitch=140):
    """A vowel-like sound that swells and fades."""
    time = np.arange(int(seconds * rate)) / rate
    harmonics = sum(np.sin(2 * np.pi * pitch * k * time) / k**2 for k in range(1, 6))
    noise = np.random.default_rng(0).standard_normal(len(time))
    return (0.3 * harmonics * (0.6 + 0.4 * np.sin(9 * time)) + 0.001 * noise).astype(np.float32)


@pytest.fixture
def recordings(tmp_path):
    folder = tmp_path / "recordings"
    (folder / "more").mkdir(parents=True)
    soundfile.write(folder / "mono.wav", hum(1, 22_050), 22_050)
    soundfile.write(folder / "more" / "stereo.FLAC", np.stack([hum(1, 48_000, 190)] * 2, 1), 48_000)
    soundfile.write(folder / "a narrow one.ogg", hum(0.5, 16_000, 110), 16_000)
    return folder
