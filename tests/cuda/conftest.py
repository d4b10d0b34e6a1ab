import dataclasses

import pytest

from tests.cuda.emulator import EmulatedGpu
from vocoder.cuda import backend
from vocoder.cuda.driver import Gpu
from vocoder.scheduler.engine import Engine


@pytest.fixture(params=["emulated", pytest.param("real", marks=pytest.mark.gpu)])
def open_case(request, monkeypatch):
    """Opens a `Case` on the emulator, and on the GPU."""
    engines = []

    def open_engine(case):
        if request.param == "emulated":
            gpu = EmulatedGpu(case.limits)
            monkeypatch.setattr(backend, "PATIENCE", 1000)
        else:
            gpu = Gpu(0)
            needs_hopper = dict(case.constants).get("CLUSTER", 1) > 1 or case.source == "warpgroup"
            if needs_hopper and not gpu.limits.clusters:
                pytest.skip("this GPU is no Hopper")
            gpu.limits = dataclasses.replace(
                gpu.limits,
                sms=min(case.limits.sms, gpu.limits.sms),
                shared_bytes=min(case.limits.shared_bytes, gpu.limits.shared_bytes),
                clusters=gpu.limits.clusters and case.limits.clusters,
            )
        made = backend.CudaBackend(case.model, gpu, case.precision, case.streams, case.choose)
        engines.append(Engine(made))
        return engines[-1]

    yield open_engine
    for engine in engines:
        engine.close()
