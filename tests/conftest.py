import pytest
from hypothesis import HealthCheck, settings

from tests.shared import shared_folder
from vocoder import native
from vocoder.backend.cores import usable_cores
from vocoder.cuda.presence import gpu_present

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=25, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: needs an NVIDIA GPU")


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """A GPU's tests measure its free memory, so they run alone. Each worker loads torch, hence the limit."""
    return 0 if gpu_present() else min(usable_cores(), 8)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not gpu_present():
        pytest.skip("needs an NVIDIA GPU, and this machine has none")


@pytest.fixture(params=["native", "pure"])
def either_build(request, monkeypatch):
    """With the module that is built from kernels/host, and as in a pure wheel."""
    assert native.host
    if request.param == "pure":
        monkeypatch.setattr(native, "host", None)


@pytest.fixture(scope="session")
def shared():
    return shared_folder()


@pytest.fixture(params=["reference", "cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param
