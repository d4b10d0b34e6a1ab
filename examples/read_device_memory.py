"""Reads what a kernel of your own left on the GPU. Needs PyCUDA, and nvcc on the PATH."""

import numpy as np
import pycuda.driver as cuda
from pycuda.compiler import SourceModule

from vocoder.cuda import read_memory, read_pointee, read_symbol

KERNEL = """
__constant__ float gains[4] = {1, 2, 3, 4};
__device__ float* latest;

extern "C" __global__ void amplify(float* data) {
  data[threadIdx.x] *= gains[threadIdx.x];
  latest = data + 2;
}
"""

cuda.init()
context = cuda.Device(0).retain_primary_context()
context.push()
try:
    module = SourceModule(KERNEL, no_extern_c=True, options=["-g", "-G"])
    data = cuda.to_device(np.array([0.5, 1.5, 2.5, 3.5], np.float32))
    module.get_function("amplify")(data, block=(4, 1, 1))

    print("allocation:", read_memory(data, np.float32))
    print("address:   ", read_memory(int(data) + 4, np.float32, 2))
    print("array:     ", read_symbol(module, "gains", np.float32))
    print("pointer:   ", read_pointee(module, "latest", np.float32))
finally:
    context.pop()
