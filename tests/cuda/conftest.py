import dataclasses

import pytest

from tests.cuda.emulator import EmulatedGpu
from vocoder.cuda import backend
from vocoder.cuda.driver import Gpu
from vocoder.engine.engine import Engine


@pytest.fixture(params=["emulated", pytest.param("real", marks=pytest.mark.gpu)])
def open_case(request, monkeypatch):
    """Opens a `Case` on the emulator, and on the GPU."""
    engines = []

    def open_engine(case):
        if request.param == "emulated":
            gpu = EmulatedGpu(case.limits)
            monkeypatch.setattr(backend, "PATIENCE", 10**12)
        else:
            gpu = Gpu(0)
            if case.cluster > 1 and not gpu.limits.clusters:
                pytest.skip("this GPU has no clusters")
            gpu.limits = dataclasses.replace(
                gpu.limits,
                sms=min(case.limits.sms, gpu.limits.sms),
                shared_bytes=min(case.limits.shared_bytes, gpu.limits.shared_bytes),
                clusters=gpu.limits.clusters and case.limits.clusters,
            )
        with monkeypatch.context() as patch:
            if case.team or case.groups:
                patch.setattr(backend, "choose_plan", case.choose)
            engines.append(Engine(backend.CudaBackend(case.model, gpu, case.precision, case.streams)))
        return engines[-1]

    yield open_engine
    for engine in engines:
        engine.close()
