"""What setup.cfg cannot say: the CPU kernel, and a list of packages that is found, not written."""

from glob import glob

from setuptools import Extension, find_packages, setup

kernel = Extension(
    "vocoder.cpu._kernel",
    sources=sorted(glob("kernels/cpu/*.c")),
    depends=sorted(glob("kernels/cpu/*.h")),
    # A compiler left to fuse products and sums may fuse them differently for each batch size.
    extra_compile_args=["-std=c11", "-O3", "-g0", "-ffp-contract=off", "-fvisibility=hidden", "-pthread"],
    extra_link_args=["-pthread"],
    libraries=["m"],
    py_limited_api=True,
    optional=True,  # without a compiler the install still succeeds, and the reference runs
)

setup(
    packages=[*find_packages(include=["vocoder", "vocoder.*"]), "vocoder.kernels", "vocoder.weights"],
    ext_modules=[kernel],
)
