from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from vocoder.cuda.presence import gpu_present

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=25, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: needs an NVIDIA GPU")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not gpu_present():
        pytest.skip("needs an NVIDIA GPU, and this machine has none")


@pytest.fixture(scope="session")
def shared():
    """Recordings, mels and checkpoints that are not ours to ship."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("needs the test data in ../shared, which is absent")
    return folder


@pytest.fixture(params=["reference", "cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param
