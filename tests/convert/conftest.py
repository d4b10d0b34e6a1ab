import warnings

import pytest

from vocoder import VocoderWarning


@pytest.fixture(autouse=True)
def no_unexpected_warning():
    with warnings.catch_warnings():
        warnings.simplefilter("error", VocoderWarning)
        yield
