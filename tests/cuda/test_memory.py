import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from vocoder import VocoderError
from vocoder.cuda import read_memory, read_pointee, read_symbol
from vocoder.cuda.cache import cubin_for
from vocoder.cuda.driver import active
from vocoder.cuda.source import Source

pytestmark = pytest.mark.gpu

KERNEL = """
__device__ float squares[6];
__constant__ int primes[4] = {2, 3, 5, 7};
__device__ float *pointer, *unset;
extern "C" __global__ void fill(float* data) {
  for (long long began = clock64(); clock64() - began < 20000000;) {}  // a reader that did not wait would miss it
  squares[threadIdx.x] = threadIdx.x * threadIdx.x;
  data[threadIdx.x] = -1.0f * primes[threadIdx.x % 4];
  pointer = data + 2;
}
"""


@pytest.fixture
def filled():
    with active(0) as cuda:
        cubin = cubin_for(Source("fill.cu", {"fill.cu": KERNEL}), cuda.Device(0).compute_capability())
        module, data, stream = cuda.module_from_buffer(cubin), cuda.mem_alloc(24), cuda.Stream(1)
        module.get_function("fill")(data, block=(6, 1, 1), stream=stream)
        yield module, data
        data.free()


def test_each_reader_returns_what_the_kernel_wrote(filled):
    module, data = filled
    assert read_memory(data, np.float32, (2, 3)).tolist() == [[-2, -3, -5], [-7, -2, -3]]
    assert read_memory(int(data) + 16, np.float32).tolist() == [-2, -3]
    assert read_symbol(module, "squares", np.float32).tolist() == [0, 1, 4, 9, 16, 25]
    assert read_symbol(module, "primes", np.int32, 3).tolist() == [2, 3, 5]
    assert read_pointee(module, "pointer", np.float32).tolist() == [-5, -7, -2, -3]


def test_each_usual_mistake_is_named(filled):
    module, data = filled
    mistakes = {
        "28 bytes were asked for.* has 24": lambda: read_memory(data, np.float32, 7),
        "20 bytes were asked for.* has 16": lambda: read_pointee(module, "pointer", np.float32, 5),
        "24 bytes were asked for, but pointer has 8": lambda: read_symbol(module, "pointer", np.float32, 6),
        r"\(address, size\) pair": lambda: read_memory(module.get_global("squares"), np.float32),
        "no pointer": lambda: read_pointee(module, "squares", np.float32),
        "null pointer": lambda: read_pointee(module, "unset", np.float32),
        "no variable cubes": lambda: read_symbol(module, "cubes", np.float32),
        "in no allocation": lambda: read_memory(np.zeros(4).ctypes.data, np.float32),
        "not a ndarray": lambda: read_memory(np.zeros(4), np.float32),
    }
    for message, mistake in mistakes.items():
        with pytest.raises(VocoderError, match=message):
            mistake()


def test_a_torch_tensor_is_read_with_no_context_pushed():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    tensor = torch.arange(5, device="cuda")
    assert read_memory(tensor.data_ptr(), np.int64, 5).tolist() == [0, 1, 2, 3, 4]


def test_the_example_prints_what_the_docs_show():
    if not shutil.which("nvcc"):
        pytest.skip("the example compiles with nvcc")
    root = Path(__file__).parents[2]
    printed = subprocess.check_output([sys.executable, "-m", "examples.read_device_memory"], cwd=root, text=True)
    assert len(printed.splitlines()) == 4
    assert printed in (root / "docs" / "debugging.md").read_text()
