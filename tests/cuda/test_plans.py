import dataclasses

import pytest

from tests.cuda.cases import GPUS, small_model
from vocoder.cuda.plans import default_precision, ranked_plans


def kernels_and_precision(name):
    limits = dataclasses.replace(GPUS["sm_75"], name=name)
    plans = ranked_plans(small_model().network.shape, "float16", 64, limits)
    return {plan.source for plan in plans}, default_precision(limits)


@pytest.mark.parametrize(
    "name",
    ["NVIDIA GeForce GTX 1660 Ti", "GeForce GTX 1650", "NVIDIA GeForce MX450", "Quadro T2000", "NVIDIA T400 4GB"],
)
def test_turing_without_tensor_cores_gets_no_kernel_that_needs_them(name):
    assert kernels_and_precision(name) == ({"general"}, "float32")


@pytest.mark.parametrize("name", ["Tesla T4", "NVIDIA T4G", "NVIDIA GeForce RTX 2060", "Quadro RTX 4000"])
def test_turing_with_tensor_cores_uses_them(name):
    assert kernels_and_precision(name) == ({"ring", "batch", "general"}, "float16")
