import pytest

from tests.scheduler.kit import Watched, tiny_model, voice_on, with_short_segments


@pytest.fixture(scope="session")
def model():
    return with_short_segments(tiny_model())


@pytest.fixture
def watched(model):
    """Makes a voice with so many slots, and returns it with its backend."""
    made = []

    def make(slots):
        backend = Watched(model, slots)
        made.append((voice_on(backend), backend))
        return made[-1]

    yield make
    for voice, backend in made:
        backend.release()
        voice.close()
